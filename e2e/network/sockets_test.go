package network_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

var offline = bvisor.Network{Mode: bvisor.NoNetwork}

// likeNative compares a native run with one in a sandbox that has no network.
func likeNative(t *testing.T, script string) {
	t.Helper()
	harness.SameLines(t, harness.Native(t, harness.Dir(t), script), harness.Bash(t, sandbox(t, offline), script))
}

func TestLoopbackIsLikeLinux(t *testing.T) {
	t.Parallel()
	likeNative(t, python(t, "%s", source("tcp.py")))
}

func TestUnixSocketsAreLikeLinux(t *testing.T) {
	t.Parallel()
	likeNative(t, python(t, "%s", source("unix.py")))
}

// This is not parallel: a child that another test forks holds the supervisor's descriptors until it execs.
func TestCloseIsSeenAtOnce(t *testing.T) {
	likeNative(t, python(t, `
l, ends = server("s", AF_UNIX), set()
for _ in range(200):
    with client("s", AF_UNIX) as c:
        os.close(l._accept()[0])
        ends.add(outcome(c.recv, 1, MSG_DONTWAIT))
print(ends)`))
}

func TestUnixDatagrams(t *testing.T) {
	_, denials := run(t, sandbox(t, offline), python(t, `outcome(socket(AF_UNIX, SOCK_DGRAM).bind, "s")`))
	if denials != "" || harness.LayersOff() {
		same(t, denials, "a named unix datagram socket: it needs Landlock ABI 9")
		return
	}
	likeNative(t, python(t, `
a, b, c = (socket(AF_UNIX, SOCK_DGRAM) for _ in "abc")
a.bind("a")
b.bind("b")
b.sendto(b"ping", "a")
data, peer = a.recvfrom(9)
a.sendto(b"pong", peer)
c.connect("a")
send_fds(c, [b"fd"], [0])
print(data, b.recv(9), len(recv_fds(a, 9, 1)[1]), a.getsockname(), c.getpeername(), outcome(b.sendto, b"", "none"))
a.close()
show("closed", b.sendto, b"", "a")`))
}

// Each process hands the listener to a child and exits, as a daemon does, while a client
// makes the supervisor look for it.
func TestListenerSurvivesItsParents(t *testing.T) {
	t.Parallel()
	same(t, harness.Bash(t, sandbox(t, offline), python(t, `
done, finish = os.pipe()
l = server(("127.0.0.1", 80), backlog=4096)
if os.fork() == 0:
    for _ in range(200):
        if os.fork():
            os._exit(0)
    os.write(finish, b"x")
    signal.pause()
l.close()
ballast = [os.dup(done) for _ in range(900)]  # so that a search is slow
for _ in range(4000):
    if select.select([done], [], [], 0)[0]:
        break
    client(("127.0.0.1", 80)).close()
os.read(done, 1)
print(client(("127.0.0.1", 80)).getpeername())`)), "('127.0.0.1', 80)")
}

func TestSignalInterruptsABlockedSend(t *testing.T) {
	likeNative(t, python(t, `
l = server(("127.0.0.1", 0))
c = client(l.getsockname())
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
while libc("send", c.fileno(), bytes(1 << 20), 1 << 20, 0) == "ok":
    pass
print(libc("recv", c.fileno(), bytes(9), 9, 0))
signal.setitimer(signal.ITIMER_REAL, 0)`))
}

func TestEverySandboxHasItsOwnPorts(t *testing.T) { listenOnOnePort(t, 8) }

func TestHundredSandboxesOnOnePortSoak(t *testing.T) {
	harness.Soak(t)
	listenOnOnePort(t, 100)
}

func listenOnOnePort(t *testing.T, count int) {
	harness.Require(t, "perl")
	decoy := listen(t, "tcp", "127.0.0.1:0")
	untouched(t, decoy)
	port := portOf(decoy)
	var sandboxes []*bvisor.Sandbox
	for i := range count {
		sb := sandbox(t, bvisor.Network{})
		start(t, sb, fmt.Sprintf(`perl -MSocket -e '$| = 1; socket(L, AF_INET, SOCK_STREAM, 0);
			bind(L, pack_sockaddr_in(%d, INADDR_ANY)) && listen(L, 5) or die $!; print "up\n";
			while (accept(C, L)) { print C %d; close C }'`, port, i)).expect("up")
		sandboxes = append(sandboxes, sb)
	}
	for i, sb := range sandboxes {
		same(t, harness.Bash(t, sb, fmt.Sprintf("cat </dev/tcp/localhost/%d", port)), fmt.Sprint(i))
		conn, err := sb.DialContext(harness.Context(t), "tcp", fmt.Sprint(":", port))
		check(t, err)
		same(t, readAll(conn), fmt.Sprint(i))
	}
}

func readAll(conn net.Conn) string {
	defer func() { _ = conn.Close() }()
	text, _ := io.ReadAll(conn) // a reset is a refusal
	return string(text)
}

func TestInterfaces(t *testing.T) {
	harness.Require(t, "node", "ip")
	sb := sandbox(t, bvisor.Network{})
	same(t, harness.Bash(t, sb, `
		node -e 'for (const [name, list] of Object.entries(os.networkInterfaces())) console.log(name, list[0].cidr, list[0].internal)'
		ip -4 -o address | awk '{print $2, $4}'
		`+python(t, `
l = server(("0.0.0.0", 80))
c = client(("192.0.0.2", 80))
print(if_nameindex(), if_nametoindex("eth0"), if_indextoname(1), l.accept()[0].getsockname())
print(getaddrinfo("localhost", 80, AF_INET, SOCK_STREAM, 0, AI_ADDRCONFIG)[0][4], gethostbyname(gethostname())[:4])`)), `
lo 127.0.0.1/8 true
eth0 192.0.0.2/29 false
lo 127.0.0.1/8
eth0 192.0.0.2/29
[(1, 'lo'), (2, 'eth0')] 2 lo ('192.0.0.2', 80)
('127.0.0.1', 80) 127.`)
}

func descriptors(t testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	return len(entries)
}

func TestHandlesAreBoundedAndFreed(t *testing.T) {
	before := descriptors(t)
	sb := sandbox(t, bvisor.Network{Ports: []string{"0:80"}})
	g := start(t, sb, python(t, `
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
print("up"); input()
for _ in range(1500):
    socket().close()
    server(("127.0.0.1", 80)).close()
held = [outcome(socket) for _ in range(1100)]
print(isinstance(held[1000], socket), held[-1]); input()
del held
print("closed"); input()
held = server(("127.0.0.1", 80)), client(("127.0.0.1", 80)), client(("127.0.0.53", 53)), server("s", AF_UNIX)
print("open"); input()`))
	g.expect("up")
	idle := descriptors(t)
	g.proceed()
	g.expect("True ENFILE")
	g.proceed()
	g.expect("closed")
	harness.Eventually(t, "the handles to be swept", func() bool { return descriptors(t) <= idle })
	g.proceed()
	g.expect("open")
	check(t, sb.Close())
	harness.Eventually(t, "every socket to be closed", func() bool { return descriptors(t) <= before+2 })
	if conn, err := net.Dial("tcp", sb.Ports()[0].Host.String()); err == nil {
		t.Errorf("the mapped port outlived the sandbox: %q", strings.TrimSpace(readAll(conn)))
	}
}
