package network_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// A udpServer is on the host's loopback. It answers each datagram in capitals.
type udpServer struct {
	port  int
	heard chan string
}

func serveUDP(t *testing.T) udpServer {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	s := udpServer{conn.LocalAddr().(*net.UDPAddr).Port, make(chan string, 1024)}
	go func() {
		buffer := make([]byte, 99)
		for {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			s.heard <- string(buffer[:n])
			_, _ = conn.WriteTo([]byte(strings.ToUpper(string(buffer[:n]))), from)
		}
	}()
	return s
}

func (s udpServer) rule() string { return fmt.Sprintf("localhost:%d/udp", s.port) }

// sinceLast returns what the server has heard. It sends a datagram of its own, which arrives after all of that.
func (s udpServer) sinceLast(t *testing.T) (heard string) {
	conn, err := net.Dial("udp", fmt.Sprint("127.0.0.1:", s.port))
	check(t, err)
	defer func() { _ = conn.Close() }()
	_, err = conn.Write([]byte("."))
	check(t, err)
	for {
		select {
		case text := <-s.heard:
			if text == "." {
				return heard
			}
			heard += text + " "
		case <-time.After(time.Minute):
			t.Fatal("the server hears nothing")
		}
	}
}

// bothKinds runs a test with the UDP that the setting gives, and with a rule that has the supervisor carry it anyway.
func bothKinds(t *testing.T, test func(t *testing.T, allow []string)) {
	t.Run("default", func(t *testing.T) { test(t, nil) })
	if harness.Setting() != harness.Container && !harness.LayersOff() {
		t.Run("carried", func(t *testing.T) { test(t, []string{serveUDP(t).rule()}) })
	}
}

func TestUDPIsLikeLinux(t *testing.T) {
	t.Parallel()
	script := python(t, "%s", source("udp.py"))
	want := harness.Native(t, harness.Dir(t), script)
	bothKinds(t, func(t *testing.T, allow []string) {
		harness.SameLines(t, want, harness.Bash(t, sandbox(t, bvisor.Network{Mode: bvisor.NoNetwork, Allow: allow}), script))
	})
}

func TestMuslLooksUpNames(t *testing.T) {
	t.Parallel()
	harness.Require(t, "musl-gcc")
	program := filepath.Join(harness.Dir(t), "lookup")
	compile := exec.Command("musl-gcc", "-xc", "-", "-o", program)
	compile.Stdin, compile.Stderr = strings.NewReader(source("lookup.c")), os.Stderr
	check(t, compile.Run())
	servers, _ := nameServer(t, map[string]string{"a.test": "203.0.113.5", "b.test": "203.0.113.6"})
	bothKinds(t, func(t *testing.T, allow []string) {
		sb := sandbox(t, bvisor.Network{DNS: servers, Allow: append(allow, "*.test"), Deny: []string{"b.test"}})
		out, denials := run(t, sb, program+" localhost a.test b.test")
		same(t, out+denials, "127.0.0.1\n203.0.113.5\nunresolved\nb.test: deny b.test")
	})
}

const exchange = `
def exchange(port, text):
    s = socket(AF_INET, SOCK_DGRAM)
    s.sendto(text, ("127.0.0.1", port))
    data, peer = s.recvfrom(9)
    return data, peer == ("127.0.0.1", port)
def try_each_call(port):
    s, to = socket(AF_INET, SOCK_DGRAM), ("127.0.0.1", port)
    return outcome(s.sendto, b"x", to), outcome(s.sendmsg, [b"x"], [], 0, to), outcome(s.connect, to), outcome(s.send, b"x")
`

func TestUDPLeavesOnlyByARuleThatNamesIt(t *testing.T) {
	t.Parallel()
	allowed, forTCP, denied := serveUDP(t), serveUDP(t), serveUDP(t)
	tcp := listen(t, "tcp", "127.0.0.1:0")
	untouched(t, tcp)
	sb := sandbox(t, bvisor.Network{
		Allow: []string{allowed.rule(), denied.rule(), fmt.Sprint("localhost:", forTCP.port), fmt.Sprintf("localhost:%d/udp", portOf(tcp))},
		Deny:  []string{fmt.Sprint(":", denied.port)},
	})
	out, _ := run(t, sb, python(t, exchange+`
print(exchange(%d, b"one"))
s = client(("127.0.0.1", %[1]d), AF_INET, SOCK_DGRAM)
s.send(b"two")
print(s.recv(9))
try_each_call(%d), try_each_call(%d)
print(fetch("127.0.0.1", %d))`, allowed.port, forTCP.port, denied.port, portOf(tcp)))
	same(t, out, "(b'ONE', True)\nb'TWO'\nECONNREFUSED")
	harness.Bash(t, sb, fmt.Sprintf("printf last >/dev/udp/127.0.0.1/%d", allowed.port))
	check(t, sb.Close())
	same(t, allowed.sinceLast(t), "one two last")
	same(t, forTCP.sinceLast(t)+denied.sinceLast(t), "")
}

func TestUDPAvoidsNoHTTPRule(t *testing.T) {
	t.Parallel()
	server := serveUDP(t)
	sb := sandbox(t, bvisor.Network{Allow: []string{server.rule()}, DenyHTTP: []string{fmt.Sprintf("localhost:%d/admin", server.port)}})
	res, err := sb.Bash(harness.Context(t), python(t, exchange+`print(try_each_call(%d)[:2])`, server.port))
	check(t, err)
	same(t, string(res.Stdout), "('EACCES', 'EACCES')")
	if d := res.Denials; len(d) != 1 || d[0].Kind != "http" || d[0].Target != fmt.Sprintf("127.0.0.1:%d/udp", server.port) {
		t.Errorf("denials: %v", d)
	}
	check(t, sb.Close())
	same(t, server.sinceLast(t), "")
}

func TestNewRulesApplyToAConnectedUDPSocket(t *testing.T) {
	t.Parallel()
	server, other := serveUDP(t), serveUDP(t)
	allow := []string{server.rule()}
	sb := sandbox(t, bvisor.Network{Allow: allow, InstallCA: true})
	g := start(t, sb, python(t, `
s = client(("127.0.0.1", %d), AF_INET, SOCK_DGRAM)
while True:
    input(); s.send(b"x"); print(outcome(lambda: s.recvfrom(9)[0]))`, server.port))
	for _, step := range []struct {
		rules       bvisor.Network
		says, heard string
	}{
		{bvisor.Network{Allow: allow}, "b'X'", "x"},
		{bvisor.Network{Allow: []string{other.rule()}}, "ECONNREFUSED", ""},
		{bvisor.Network{Allow: allow}, "b'X'", "x"},
		{bvisor.Network{Allow: allow, AllowHTTP: []string{fmt.Sprintf("GET localhost:%d", server.port)}}, "EACCES", ""},
	} {
		check(t, sb.SetNetwork(harness.Context(t), step.rules))
		g.proceed()
		g.expect(step.says)
		same(t, server.sinceLast(t), step.heard)
	}

	// A sandbox that cannot obey a new rule says so.
	sb = sandbox(t, offline)
	if err := sb.SetNetwork(harness.Context(t), bvisor.Network{Allow: allow}); err == nil {
		same(t, harness.Bash(t, sb, python(t, exchange+`print(exchange(%d, b"x"))`, server.port)), "(b'X', True)")
	} else if harness.Setting() == harness.Container || !strings.Contains(err.Error(), "ends in /udp") {
		t.Error(err)
	}
}

func TestConnectHookSeesEachUDPDestination(t *testing.T) {
	t.Parallel()
	allowed, refused := serveUDP(t), serveUDP(t)
	var asked atomic.Int32
	sb := harness.New(t, bvisor.Config{
		Network: bvisor.Network{Allow: []string{allowed.rule(), refused.rule()}},
		Hooks: bvisor.Hooks{Connect: func(_ context.Context, r bvisor.ConnectRequest) error {
			if r.Address != fmt.Sprint("127.0.0.1:", allowed.port) {
				return errors.New("no")
			}
			asked.Add(1)
			return nil
		}},
	})
	out, _ := run(t, sb, python(t, exchange+`
s = socket(AF_INET, SOCK_DGRAM)
s.sendto(b"a", ("127.0.0.1", %d)), s.sendto(b"b", ("127.0.0.1", %[1]d))
print(try_each_call(%d)[:3])`, allowed.port, refused.port))
	same(t, fmt.Sprint(out, asked.Load(), " ", allowed.sinceLast(t), refused.sinceLast(t)), "('EACCES', 'EACCES', 'EACCES')\n1 a b")
}

// One thread keeps putting a UDP socket at a number on which another sends, so that some of the calls that the
// supervisor lets continue find that socket there.
func TestSwappedDescriptorSendsNoDatagramOut(t *testing.T) {
	t.Parallel()
	decoy := serveUDP(t)
	bothKinds(t, func(t *testing.T, allow []string) {
		sb := sandbox(t, bvisor.Network{Allow: allow})
		out, _ := run(t, sb, python(t, `
udp, other = socket(AF_INET, SOCK_DGRAM), socketpair(AF_UNIX, SOCK_SEQPACKET)
s = udp.dup()
def swap():
    while True:
        os.dup2(other[0].fileno(), s.fileno()), os.dup2(udp.fileno(), s.fileno())
threading.Thread(target=swap, daemon=True).start()
print(sum(outcome(s.sendmsg, [b"x"], [], MSG_DONTWAIT, ("127.0.0.1", %d)) == 1 for _ in range(1000)) > 0)
os._exit(0)`, decoy.port))
		check(t, sb.Close())
		same(t, out+decoy.sinceLast(t), "True")
	})
}

func TestUDPSocketsAreBoundedAndFreed(t *testing.T) {
	server := serveUDP(t)
	g := start(t, sandbox(t, bvisor.Network{Allow: []string{server.rule()}}), python(t, exchange+`
print("up"); input()
for _ in range(600):
    exchange(%d, b"x")
held = [outcome(socket, AF_INET, SOCK_DGRAM) for _ in range(600)]
print(isinstance(held[500], socket), held[-1])
del held
print("closed"); input()`, server.port))
	g.expect("up")
	idle := descriptors(t)
	g.proceed()
	g.expect("True ENFILE")
	g.expect("closed")
	harness.Eventually(t, "the handles to be swept", func() bool { return descriptors(t) <= idle+1 })
}

func TestUDPToARemoteHost(t *testing.T) {
	t.Parallel()
	conn := listenRemoteUDP(t)
	port := conn.LocalAddr().(*net.UDPAddr).Port
	go func() {
		for buffer := make([]byte, 9); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	servers, _ := nameServer(t, map[string]string{"time.test": remote4})
	sb := sandbox(t, bvisor.Network{Mode: bvisor.Outbound, DNS: servers, Allow: []string{"time.test/udp", remote6 + "/udp"}})
	out, denials := run(t, sb, python(t, `
s = socket(AF_INET, SOCK_DGRAM)
s.sendto(b"four", ("time.test", %d))
data, peer = s.recvfrom(9)
print(data, peer[0], outcome(s.sendto, b"x", (%q, %[1]d)))
s = client((%[3]q, %[1]d), AF_INET6, SOCK_DGRAM)
s.send(b"six")
print(s.recv(9))`, port, otherRemote4, remote6))
	same(t, out+denials, fmt.Sprintf("b'four' %s ENETUNREACH\nb'six'\n%s:%d/udp: no allow rule that ends in /udp matches", remote4, otherRemote4, port))
}
