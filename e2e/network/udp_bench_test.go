package network_test

import (
	"fmt"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

// BenchmarkMessages times a sendmsg and its recvmsg. Without namespaces both are notified, on either kind of socket.
func BenchmarkMessages(b *testing.B) {
	script, sb := python(b, `
udp = socket(AF_INET, SOCK_DGRAM)
udp.bind(("127.0.0.1", 0))
for (a, b), *to in (socketpair(),), ((udp, udp), udp.getsockname()):
    began = time.perf_counter()
    for _ in range(10000):
        a.sendmsg([b"x"], [], 0, *to)
        b.recvmsg(1)
    print((time.perf_counter() - began) * 100)`), sandbox(b, offline)
	for b.Loop() {
		for where, out := range map[string]string{"native-": harness.Native(b, "/", script), "": harness.Bash(b, sb, script)} {
			var unix, udp float64
			_, err := fmt.Sscan(out, &unix, &udp)
			check(b, err)
			b.ReportMetric(unix, where+"unix-µs")
			b.ReportMetric(udp, where+"udp-µs")
		}
	}
}
