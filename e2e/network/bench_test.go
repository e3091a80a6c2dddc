package network_test

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func drain(l net.Listener) {
	block := make([]byte, 1<<17)
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		for err == nil {
			_, err = conn.Read(block)
		}
		_ = conn.Close()
	}
}

// compare runs testdata/load.c natively and in a sandbox by turns, and reports
// on the median seconds of each.
func compare(b *testing.B, load string, report func(b *testing.B, native, sandboxed float64)) {
	for _, route := range []string{"loopback", "outbound"} {
		b.Run(route, func(b *testing.B) {
			script := harness.CompileC(b, source("load.c")) + " " + load
			if route == "outbound" {
				remote := listenRemote(b, 16)
				go drain(remote)
				script += fmt.Sprint(" ", remote4, " ", portOf(remote))
			}
			sb := sandbox(b, bvisor.Network{})
			seconds := func(out string) float64 {
				n, err := strconv.ParseFloat(out, 64)
				check(b, err)
				return n
			}
			const rounds = 9
			var native, sandboxed []float64
			for b.Loop() {
				for range rounds {
					native = append(native, seconds(harness.Native(b, "/", script)))
					sandboxed = append(sandboxed, seconds(harness.Bash(b, sb, script)))
				}
			}
			slices.Sort(native)
			slices.Sort(sandboxed)
			b.ReportMetric(0, "ns/op")
			report(b, native[len(native)/2], sandboxed[len(sandboxed)/2])
		})
	}
}

func BenchmarkTCPThroughput(b *testing.B) {
	const blocks, megabytes = 4096, 4096 << 17 / 1e6
	compare(b, fmt.Sprint("bulk ", blocks), func(b *testing.B, native, sandboxed float64) {
		b.ReportMetric(megabytes/native, "native-MB/s")
		b.ReportMetric(megabytes/sandboxed, "MB/s")
		b.ReportMetric(100*native/sandboxed, "%-of-native")
	})
}

// BenchmarkTCPConnection times socket, connect, accept and both closes.
func BenchmarkTCPConnection(b *testing.B) {
	const connections = 1000
	compare(b, fmt.Sprint("connect ", connections), func(b *testing.B, native, sandboxed float64) {
		b.ReportMetric(native*1e6/connections, "native-µs/conn")
		b.ReportMetric(sandboxed*1e6/connections, "µs/conn")
		b.ReportMetric(sandboxed/native, "x-native")
	})
}
