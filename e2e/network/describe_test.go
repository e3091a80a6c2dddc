package network_test

import (
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestToolsFindWhoHoldsAPort(t *testing.T) {
	t.Parallel()
	harness.Require(t, "lsof", "fuser", "ss")
	listen(t, "tcp", "127.0.0.1:0") // the host's, which must not show
	sb := sandbox(t, offline)
	g := start(t, sb, python(t, `
held = [server(("127.0.0.1", 80)), server(("::", 81), AF_INET6), server("/tmp/s", AF_UNIX), socket(AF_INET, SOCK_DGRAM)]
held[-1].bind(("0.0.0.0", 82))
held += client(("127.0.0.1", 80)), held[0].accept()
server(("127.0.0.1", 83)).close()
print(os.getpid()); input()`))
	same(t, harness.Bash(t, sb, "exec 2>&1; pid="+g.line()+`
		ss -Hltunp 'sport != :53' | awk '{ print $1, $2, $5, $7 }' | sed "s/pid=$pid,.*/PID/; s/\[::\]/*/" | sort
		ss -Htn 'dport = :80' | awk '{ print $1, $5 }'
		ss -Hlx | awk '{ print $2, $5 }'
		echo $(lsof -nPwt -i :80; lsof -nPwt -i udp:82; fuser 81/tcp 2>/dev/null; fuser 82/udp 2>/dev/null) | sed "s/$pid/PID/g"
		fuser -k 80/tcp &>/dev/null; while kill -0 $pid 2>/dev/null; do sleep 0.01; done
		ss -Hatx | wc -l`), `
tcp LISTEN *:81 users:(("python3",PID
tcp LISTEN 127.0.0.1:80 users:(("python3",PID
udp UNCONN 0.0.0.0:82 users:(("python3",PID
ESTAB 127.0.0.1:80
LISTEN /tmp/s
PID PID PID PID
0`)
}

func TestLinksAndRoutes(t *testing.T) {
	t.Parallel()
	harness.Require(t, "ip")
	same(t, harness.Bash(t, sandbox(t, bvisor.Network{}), `exec 2>&1
		for link in /sys/class/net/*; do echo ${link##*/} $(cat $link/{ifindex,address,mtu}); done
		ip -4 route | sed 's, $,,'
		for to in 127.0.0.1 203.0.113.9; do ip route get $to | head -1 | xargs; done
		ip -4 -o address show dev eth0 | awk '{ print $2, $4 }'
		ip link show eth1 || ip route add 203.0.113.0/24 dev eth0 || true
		awk 'NR > 1 { print $1, $2, $3, $8 }' /proc/net/route; awk 'NR > 2 { print $1 }' /proc/net/dev`), `
eth0 2 02:62:76:00:00:02 1500
lo 1 00:00:00:00:00:00 65536
default via 192.0.0.1 dev eth0
192.0.0.0/29 dev eth0 proto kernel scope link src 192.0.0.2
local 127.0.0.1 dev lo src 127.0.0.1
203.0.113.9 via 192.0.0.1 dev eth0 src 192.0.0.2
eth0 192.0.0.2/29
Device "eth1" does not exist.
RTNETLINK answers: Operation not supported
eth0 00000000 010000C0 00000000
eth0 000000C0 00000000 F8FFFFFF
lo:
eth0:`)
}
