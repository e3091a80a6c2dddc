package network_test

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// compareHTTP has a Go client fetch a path on one HTTP/2 connection, by turns in a sandbox that does
// not intercept the host and in one that puts a secret in. It returns the median seconds of each.
func compareHTTP(b *testing.B, s *site, path string, count, rounds int, size int64) (direct, intercepted float64) {
	open := s.config()
	open.Env = append(open.Env, "KEY="+value)
	sandboxes := []*bvisor.Sandbox{harness.New(b, open), harness.New(b, s.config("api.test"))}
	var times [2][]float64
	for b.Loop() {
		for i := range 2 * rounds {
			var status int
			var got int64
			var seconds float64
			out := harness.Bash(b, sandboxes[i%2], goClient(b, path, count))
			if _, err := fmt.Sscan(out, &status, &got, &seconds); err != nil || status != http.StatusOK || got != size {
				b.Fatalf("the client said %q", out)
			}
			times[i%2] = append(times[i%2], seconds)
			s.take()
		}
	}
	b.ReportMetric(0, "ns/op")
	slices.Sort(times[0])
	slices.Sort(times[1])
	return times[0][len(times[0])/2], times[1][len(times[1])/2]
}

func BenchmarkInterceptedRequest(b *testing.B) {
	const requests = 1000
	direct, intercepted := compareHTTP(b, newSite(b), "/auth", requests, 5, int64(len("authorized\n")))
	b.ReportMetric(direct*1e6/requests, "direct-µs/req")
	b.ReportMetric(intercepted*1e6/requests, "µs/req")
	b.ReportMetric((intercepted-direct)*1e6/requests, "added-µs/req")
}

// BenchmarkInterceptedBody also gives the most that this process's heap held, with the server's share.
func BenchmarkInterceptedBody(b *testing.B) {
	const size = 1 << 30
	s := newSite(b)
	block := make([]byte, 1<<16)
	for i := range block {
		block[i] = byte(i * i >> 7)
	}
	s.Handle("/bulk", private(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(size))
		for range size / len(block) {
			_, _ = w.Write(block)
		}
	})))
	done, peak := make(chan struct{}), make(chan uint64, 1)
	go func() {
		var stats runtime.MemStats
		for most := uint64(0); ; most = max(most, stats.HeapInuse) {
			select {
			case <-time.After(50 * time.Millisecond):
				runtime.ReadMemStats(&stats)
			case <-done:
				peak <- most
				return
			}
		}
	}()
	direct, intercepted := compareHTTP(b, s, "/bulk", 1, 3, size)
	close(done)
	b.ReportMetric(size/1e6/direct, "direct-MB/s")
	b.ReportMetric(size/1e6/intercepted, "MB/s")
	b.ReportMetric(float64(<-peak)/(1<<20), "peak-heap-MiB")
}
