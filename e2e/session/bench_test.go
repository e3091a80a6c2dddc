package session

import (
	"testing"
	"time"

	"github.com/bvisor/bvisor"
)

// A script in a session and in a fresh shell, by turns. One that leaves a job also pays for new pipes.
func BenchmarkSessionCommand(b *testing.B) {
	for _, c := range []struct{ name, script string }{
		{"builtin", "echo hello"}, {"program", "/bin/true"}, {"pipeline", "seq 1000 | sort -r | wc -l"}, {"job", "sleep 0.1 >/dev/null 2>&1 &"},
	} {
		b.Run(c.name, func(b *testing.B) {
			sh := newShell(b, bvisor.Config{}, "")
			timed := func(result *bvisor.Result, err error) time.Time {
				must(b, err)
				equal(b, "the status", result.ExitCode, 0)
				return time.Now()
			}
			timed(sh.Run(b.Context(), c.script))
			var kept, fresh time.Duration
			for b.Loop() {
				start := time.Now()
				middle := timed(sh.Run(b.Context(), c.script))
				end := timed(sh.sb.Bash(b.Context(), c.script))
				kept, fresh = kept+middle.Sub(start), fresh+end.Sub(middle)
			}
			b.ReportMetric(float64(kept)/float64(b.N), "ns/op")
			b.ReportMetric(float64(fresh)/float64(b.N), "fresh-ns/op")
			b.ReportMetric(float64(kept)/float64(fresh), "x-fresh")
		})
	}
}
