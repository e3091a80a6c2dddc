package fork

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func forkWith(t *testing.T, sb *bvisor.Sandbox, options bvisor.ForkOptions) *bvisor.Sandbox {
	t.Helper()
	child, err := sb.ForkWith(harness.Context(t), options)
	must(t, err)
	t.Cleanup(func() { must(t, child.Close()) })
	return child
}

func TestForkOverridesLimitsAndVariables(t *testing.T) {
	parent := harness.New(t, bvisor.Config{Env: []string{"A=1", "B=1"}, Limits: bvisor.Limits{Memory: 256 << 20, Disk: 8 << 20}})
	disk := harness.ByEngine("$(ulimit -f)", "$(df -k --output=avail . | tail -1)")
	show := `echo $A $B ` + disk + ` $(grep -c 'MemTotal: *262144 ' /proc/meminfo)`
	child := forkWith(t, parent, bvisor.ForkOptions{ID: "child", Env: []string{"B=2"}, Limits: bvisor.Limits{Disk: 1 << 20}})
	expect(t, child, show, "1 2 1024 1\n")
	expect(t, forkWith(t, child, bvisor.ForkOptions{Limits: bvisor.Limits{Memory: bvisor.Unlimited}}), show, "1 2 1024 0\n")
	expect(t, parent, show, "1 1 8192 1\n")
	if child.ID() != "child" {
		t.Errorf("the id is %q", child.ID())
	}
	for want, options := range map[string]bvisor.ForkOptions{
		"NAME=value":      {Env: []string{"B"}},
		"memory limit":    {Limits: bvisor.Limits{Memory: 1}},
		"network mode":    {Network: bvisor.Network{Mode: "some"}},
		"can change only": {Network: bvisor.Network{DNS: []string{"127.0.0.1"}}},
	} {
		if _, err := parent.ForkWith(t.Context(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestForkOverridesTheNetwork(t *testing.T) {
	var rules [3]string
	script := ""
	for i := range rules {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer func() { _ = listener.Close() }()
		rules[i] = listener.Addr().String()
		script += fmt.Sprintf("if (: </dev/tcp/%s) 2>/dev/null; then printf %d; fi; ", strings.Replace(rules[i], ":", "/", 1), i)
	}
	parent := harness.New(t, bvisor.Config{Network: bvisor.Network{Allow: rules[:1], Deny: rules[2:], Ports: []string{"0:80"}}})
	for _, c := range []struct {
		network bvisor.Network
		reached string
		ports   int
	}{
		{bvisor.Network{}, "0", 1},
		{bvisor.Network{Mode: bvisor.NoNetwork, Ports: []string{}}, "", 0},
		{bvisor.Network{Allow: rules[1:], Ports: []string{"0:81", "0:82"}}, "1", 2},
		{bvisor.Network{Deny: rules[1:2]}, "0", 1},
		{bvisor.Network{Deny: rules[:1]}, "", 1},
	} {
		child := forkWith(t, parent, bvisor.ForkOptions{Network: c.network})
		if got := harness.Bash(t, child, script); got != c.reached || len(child.Ports()) != c.ports {
			t.Errorf("%+v reached %q, and has the ports %v", c.network, got, child.Ports())
		}
	}
	expect(t, parent, script, "0")
}

func TestPublishAndWaitForPort(t *testing.T) {
	harness.Require(t, "python3")
	sb := harness.New(t, bvisor.Config{})
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := sb.WaitForPort(brief, 8080); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("with no server, the wait gave %v", err)
	}
	// It accepts once, so a wait that connected would use that up.
	server := sb.Command(harness.Context(t), "python3", "-ISc", "import socket; socket.create_server(('', 8080)).accept()[0].send(b'hi')")
	must(t, server.Start())
	must(t, sb.WaitForPort(harness.Context(t), 8080))
	port, err := sb.Publish("0:8080")
	must(t, err)
	conn, err := net.Dial("tcp", port.Host.String())
	must(t, err)
	defer func() { _ = conn.Close() }()
	if got, err := io.ReadAll(conn); string(got) != "hi" {
		t.Errorf("read %q, %v", got, err)
	}
	must(t, server.Wait())

	if _, err := sb.Publish(fmt.Sprint(port.Host.Port(), ":81")); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a taken port gave %v", err)
	}
	if ports, forked := sb.Ports(), fork(t, sb).Ports(); len(ports) != 1 || ports[0] != port || len(forked) != 1 || forked[0].Guest != 8080 {
		t.Errorf("the ports are %v, and a fork's %v", ports, forked)
	}
	time.AfterFunc(20*time.Millisecond, func() { _ = sb.Close() })
	if err := sb.WaitForPort(harness.Context(t), 8080); !errors.Is(err, bvisor.ErrClosed) {
		t.Errorf("after the server's end and Close, the wait gave %v", err)
	}
	must(t, sb.Close())
	again, err := net.Listen("tcp", port.Host.String())
	must(t, err)
	must(t, again.Close())
}
