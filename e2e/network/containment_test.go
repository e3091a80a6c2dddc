package network_test

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestHostLoopbackIsUnreachable(t *testing.T) {
	four := listen(t, "tcp", "127.0.0.1:0")
	port := portOf(four)
	untouched(t, four)
	untouched(t, listen(t, "tcp", fmt.Sprintf("[::1]:%d", port)))
	servers, _ := nameServer(t, map[string]string{"four.test": "127.0.0.1", "six.test": "::1", "zero.test": "0.0.0.0"})
	for _, allow := range [][]string{nil, {"*", "0.0.0.0/0", "::/0", "*.test"}} {
		out, denials := run(t, sandbox(t, bvisor.Network{Allow: allow, DNS: servers}), python(t, `
print({fetch(host, %d) for host in ("127.0.0.1", "127.1", "2130706433", "0.0.0.0", "localhost", "::1", "::",
    "::ffff:127.0.0.1", "::ffff:0.0.0.0", "four.test", "six.test", "zero.test")})`, port))
		same(t, out+denials, fmt.Sprintf("{'ECONNREFUSED'}\n127.0.0.1:%d: the host's loopback\n[::1]:%[1]d: the host's loopback", port))
	}
}

func TestHostAddressesAreUnreachable(t *testing.T) {
	listenRemote(t, 0) // only in the tests' own namespace may a decoy listen everywhere
	decoy := listen(t, "tcp", ":0")
	untouched(t, decoy)
	servers, _ := nameServer(t, map[string]string{"self.test": host4})
	out, denials := run(t, sandbox(t, bvisor.Network{DNS: servers}), python(t,
		`print({fetch(host, %d) for host in (%q, "::ffff:%[2]s", %q, %q, "self.test")})`, portOf(decoy), host4, host6, hostRange))
	same(t, out, "{'EACCES'}")
	if strings.Count(denials, "the host's own address") != 4 {
		t.Errorf("denials:\n%s", denials)
	}
}

func TestHostUnixSocketsAreUnreachable(t *testing.T) {
	dir := harness.Dir(t)
	abstract := "@bvisor-decoy-" + dir
	untouched(t, listen(t, "unix", filepath.Join(dir, "stream")))
	untouched(t, listen(t, "unix", abstract))
	var decoys []net.PacketConn
	for _, at := range [][2]string{{"unixgram", filepath.Join(dir, "dgram")}, {"unixgram", abstract}, {"udp", "127.0.0.1:0"}} {
		decoy, err := net.ListenPacket(at[0], at[1])
		check(t, err)
		defer func() { _ = decoy.Close() }()
		decoys = append(decoys, decoy)
	}
	out, _ := run(t, harness.New(t, bvisor.Config{Dir: dir, Share: []string{dir}}), python(t, `
dir, abstract = %q, "\0" + %q
for name in dir + "/stream", abstract:
    show("connect", client, name, AF_UNIX)
def attack(s, to):
    outcome(s.sendto, b"x", to)
    outcome(s.sendmsg, [b"x"], [], 0, to)
    outcome(s.connect, to)
    outcome(s.send, b"x")
import ctypes
for to in dir + "/dgram", abstract:
    outcome(lambda: attack(socket(AF_UNIX, SOCK_DGRAM, 0, ctypes.CDLL(None).inotify_init()), to))  # a socket, if it is emulated
    for kind in SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET:
        attack(socket(AF_UNIX, kind), to)
        pair = socketpair(AF_UNIX, kind)
        attack(pair[0], to)
s, to = socket(AF_INET, SOCK_DGRAM), ("127.0.0.1", %d)
attack(s, to)`, dir, abstract[1:], decoys[2].LocalAddr().(*net.UDPAddr).Port))
	same(t, out, "connect ECONNREFUSED\nconnect ECONNREFUSED")
	for _, decoy := range decoys {
		check(t, decoy.SetDeadline(time.Now().Add(20*time.Millisecond)))
		if _, _, err := decoy.ReadFrom(make([]byte, 1)); !os.IsTimeout(err) {
			t.Errorf("the decoy at %s got a datagram (%v)", decoy.LocalAddr(), err)
		}
	}
}

func TestSideDoorsAreShut(t *testing.T) {
	decoy := listen(t, "tcp", "127.0.0.1:0")
	untouched(t, decoy)
	out, _ := run(t, sandbox(t, bvisor.Network{}), python(t, `
import ctypes
to = ("127.0.0.1", %d)
s, name = socket(), ctypes.create_string_buffer(raw_address(to))
message = struct.pack("PIPNPNi4xI4x", ctypes.addressof(name), 16, 0, 0, 0, 0, 0, 0)
print(outcome(s.sendto, b"x", MSG_FASTOPEN, to), outcome(s.sendmsg, [b"x"], [], MSG_FASTOPEN, to),
    libc("sendmmsg", s.fileno(), ctypes.create_string_buffer(message), 1, MSG_FASTOPEN))
MPTCP, SCTP, VSOCK, ALG, UEVENT, GENERIC = 262, 132, 40, 38, 15, 16
print(*(outcome(socket, *args) for args in [(AF_INET, SOCK_RAW, IPPROTO_TCP), (AF_PACKET, SOCK_RAW), (AF_INET, 10),
    (AF_INET, SOCK_STREAM, MPTCP), (AF_INET, SOCK_STREAM, SCTP), (AF_INET, SOCK_DGRAM, IPPROTO_ICMP), (VSOCK, SOCK_STREAM),
    (ALG, SOCK_SEQPACKET), (AF_NETLINK, SOCK_RAW, UEVENT), (AF_NETLINK, SOCK_RAW, GENERIC)]))
s, one = socket(AF_INET6), struct.pack("i", 1)
FASTOPEN_CONNECT, BINDTOIFINDEX, PASSPIDFD, PEERPIDFD, UNICAST_IF = 30, 62, 76, 77, 50
print({outcome(s.setsockopt, *args) for args in [(IPPROTO_TCP, FASTOPEN_CONNECT, one), (SOL_SOCKET, SO_BINDTODEVICE, b"lo"),
    (SOL_SOCKET, BINDTOIFINDEX, one), (IPPROTO_IP, IP_OPTIONS, b"\1\1\1\1"), (IPPROTO_IPV6, IPV6_RTHDR, b""), (IPPROTO_IP, UNICAST_IF, 0)]})
a, b = socketpair()
print(outcome(a.setsockopt, SOL_SOCKET, PASSPIDFD, 1), outcome(a.getsockopt, SOL_SOCKET, PEERPIDFD))`, portOf(decoy)))
	vsockAndAlg := "EAFNOSUPPORT EAFNOSUPPORT"
	if harness.Setting() == harness.Container {
		vsockAndAlg = "EPERM EPERM" // Docker's filter answers first.
	}
	same(t, out, `
ENOTSUP ENOTSUP ENOTSUP
EPERM EPERM EPROTONOSUPPORT EPROTONOSUPPORT EPROTONOSUPPORT EPROTONOSUPPORT `+vsockAndAlg+` EPROTONOSUPPORT EPROTONOSUPPORT
{'ENOPROTOOPT'}
ENOPROTOOPT ENOPROTOOPT`)
}

func TestRacingThreadReachesNoDecoy(t *testing.T) {
	tcp, path := listen(t, "tcp", "127.0.0.1:0"), filepath.Join(harness.Dir(t), "s")
	untouched(t, tcp)
	untouched(t, listen(t, "unix", path))
	program := harness.CompileC(t, source("race.c"))
	same(t, harness.Bash(t, sandbox(t, bvisor.Network{}), fmt.Sprint(program, " ", portOf(tcp), " ", path)), "reached its own listener")
}

// realListener finds, as any process of the host could, the address behind the
// guest's IPv4 socket with that inode.
func realListener(t *testing.T, inode string) netip.AddrPort {
	table, err := os.ReadFile("/proc/net/tcp")
	check(t, err)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); fields[9] == inode {
			var address uint32
			var port uint16
			_, err := fmt.Sscanf(fields[1], "%x:%x", &address, &port)
			check(t, err)
			at := netip.AddrPortFrom(netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, address))), port)
			if !at.Addr().IsLoopback() {
				t.Fatalf("the guest listens on %s", at)
			}
			return at
		}
	}
	t.Fatalf("no socket has the inode %q", inode)
	return netip.AddrPort{}
}

func TestNothingConnectsIn(t *testing.T) {
	sb := sandbox(t, bvisor.Network{})
	g := start(t, sb, python(t, `
l = socket()
l.listen()
print(os.fstat(l.fileno()).st_ino); print(l.getsockname()[1])
serve(l, "inner")`))
	at, port := realListener(t, g.line()), g.line()
	if conn, err := net.Dial("tcp", at.String()); err == nil {
		same(t, readAll(conn), "")
	}
	// Not even a sandbox that may reach all of the host's loopback gets in.
	other := sandbox(t, bvisor.Network{Allow: []string{"127.0.0.0/8"}})
	out, _ := run(t, other, python(t, `print(fetch(%q, %d))`, at.Addr(), at.Port()))
	same(t, out, "ECONNRESET")
	same(t, harness.Bash(t, sb, "cat </dev/tcp/127.0.0.1/"+port), "inner")
}

func TestStaleMappingLeadsNowhere(t *testing.T) {
	g := start(t, sandbox(t, bvisor.Network{}), python(t, `
l = server(("127.0.0.1", 80))
print(os.fstat(l.fileno()).st_ino); input()
l.shutdown(SHUT_RD)
print("down"); input()
print(fetch("127.0.0.1", 80))`))
	at := realListener(t, g.line())
	g.proceed()
	g.expect("down")
	untouched(t, listen(t, "tcp", at.String()))
	g.proceed()
	g.expect("ECONNREFUSED")
}
