package network_test

import (
	"bufio"
	"embed"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

//go:embed testdata
var testdata embed.FS

func source(name string) string {
	text, err := testdata.ReadFile("testdata/" + name)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, got, want string) {
	t.Helper()
	if strings.TrimSpace(got) != strings.TrimSpace(want) {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

// python returns a script that runs a program after testdata/prelude.py.
func python(t testing.TB, format string, args ...any) string {
	harness.Require(t, "python3")
	return "exec python3 -ISBuc " + harness.Quote(source("prelude.py")+fmt.Sprintf(format, args...))
}

func sandbox(t testing.TB, network bvisor.Network) *bvisor.Sandbox {
	t.Helper()
	return harness.New(t, bvisor.Config{Dir: harness.Dir(t), Network: network})
}

// run returns a script's output and its denials, one a line.
func run(t testing.TB, sb *bvisor.Sandbox, script string) (out, denials string) {
	t.Helper()
	res, err := sb.Bash(harness.Context(t), script)
	check(t, err)
	if res.ExitCode != 0 {
		t.Fatalf("status %d\nstdout: %s\nstderr: %s", res.ExitCode, res.Stdout, res.Stderr)
	}
	for _, d := range res.Denials {
		if d.Kind == "network" {
			denials += d.Target + ": " + d.Rule + "\n"
		}
	}
	return string(res.Stdout), denials
}

// A guest is a script that runs until the test ends.
type guest struct {
	t     testing.TB
	lines *bufio.Scanner
	stdin io.Writer
}

func start(t testing.TB, sb *bvisor.Sandbox, script string) *guest {
	t.Helper()
	cmd := sb.Command(harness.Context(t), "bash", "-c", "exec 2>&1; "+script)
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Kill(), cmd.Wait() })
	return &guest{t, bufio.NewScanner(stdout), stdin}
}

// line is empty once the guest has ended.
func (g *guest) line() string {
	g.lines.Scan()
	return g.lines.Text()
}

func (g *guest) expect(want string) {
	g.t.Helper()
	if got := g.line(); got != want {
		g.t.Fatalf("the guest said %q, want %q; then %q, %q, %q", got, want, g.line(), g.line(), g.line())
	}
}

// proceed ends the guest's input().
func (g *guest) proceed() {
	_, err := io.WriteString(g.stdin, "\n")
	check(g.t, err)
}

func listen(t testing.TB, network, address string) net.Listener {
	t.Helper()
	l, err := net.Listen(network, address)
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func portOf(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

// greet says "hello" to each client, then echoes. It returns the count of clients.
func greet(l net.Listener) *atomic.Int32 {
	clients := new(atomic.Int32)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			clients.Add(1)
			go func() {
				_, _ = io.WriteString(conn, "hello")
				_, _ = io.Copy(conn, struct{ io.Reader }{conn})
				_ = conn.Close()
			}()
		}
	}()
	return clients
}

// untouched fails if anything has connected to a listener by the end of the test.
func untouched(t testing.TB, l net.Listener) {
	clients := greet(l)
	t.Cleanup(func() {
		// Once this connection is answered, every earlier one has been counted.
		address := strings.Replace(l.Addr().String(), "[::]", "127.0.0.1", 1)
		conn, err := net.Dial(l.Addr().Network(), address)
		check(t, err)
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.Close()
		if n := clients.Load() - 1; n != 0 {
			t.Errorf("the decoy at %s had %d connections", address, n)
		}
	})
}

// nameServer serves a zone of one address a name, on loopback.
func nameServer(t testing.TB, zone map[string]string) (servers []string, queries *atomic.Int32) {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	queries = new(atomic.Int32)
	started := make(chan struct{})
	server := &dns.Server{PacketConn: conn, NotifyStartedFunc: func() { close(started) }}
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		queries.Add(1)
		q, reply := query.Question[0], new(dns.Msg).SetReply(query)
		header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
		switch a, err := netip.ParseAddr(zone[strings.TrimSuffix(q.Name, ".")]); {
		case err != nil:
			reply.Rcode = dns.RcodeNameError
		case a.Is4() && q.Qtype == dns.TypeA:
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: a.AsSlice()}}
		case a.Is6() && q.Qtype == dns.TypeAAAA:
			reply.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: a.AsSlice()}}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
	return []string{conn.LocalAddr().String()}, queries
}
