// Package debug tests what tells a caller why a command failed: denials, traces, hooks and metrics.
package debug

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func bash(t *testing.T, sb *bvisor.Sandbox, script string) *bvisor.Result {
	t.Helper()
	res, err := sb.Bash(harness.Context(t), script)
	if err != nil {
		t.Fatal(err)
	}
	return res
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// decoyPort returns the port of a listener on the host's loopback.
func decoyPort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestResultListsDenials(t *testing.T) {
	harness.Require(t, "python3")
	dir, port := harness.Fixture(t, "mkdir many; for i in $(seq 100); do : >many/$i; done; : >secret"), decoyPort(t)
	hide := []string{"secret"}
	for i := range 100 {
		hide = append(hide, fmt.Sprint("many/", i+1))
	}
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: hide})
	res := bash(t, sb, fmt.Sprintf(": <secret; : <secret; : <missing; python3 -c 'import os; os.chroot(\"/missing\")'; : <>/dev/tcp/127.0.0.1/%d", port))
	contains(t, fmt.Sprint(res.Denials), harness.ByEngine("{path "+dir+"/secret hide 2}", ""), "{syscall chroot leaves the view 1}", fmt.Sprintf("{network 127.0.0.1:%d ", port))
	if text := fmt.Sprint(res.Denials); strings.Contains(text, "missing") {
		t.Errorf("a missing file is no denial: %s", text)
	}
	if res = bash(t, sb, "true"); len(res.Denials) > 0 {
		t.Errorf("another command's denials: %v", res.Denials)
	}
	if res = bash(t, sb, "cat many/{1..100}"); len(res.Denials) != harness.ByEngine(64, 0) {
		t.Errorf("%d denials are listed", len(res.Denials))
	}
}

func TestTraceSeesEveryCallInOrder(t *testing.T) {
	var mutex sync.Mutex
	var lines []string
	counts := map[string]int{}
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, ": >secret"), Hide: []string{"secret"}, Hooks: bvisor.Hooks{Trace: func(c bvisor.Syscall) {
		mutex.Lock()
		defer mutex.Unlock()
		counts[c.Syscall]++
		if line := c.String(); strings.Contains(line, `"step`) || c.Verdict() == "denied" {
			lines = append(lines, line[strings.Index(line, "] ")+2:])
		}
	}}})
	res := bash(t, sb, `: >$'step\e[31m\n'; : <step2; : <secret; for i in {1..500}; do [ -e x ]; done`)
	if err := sb.Close(); err != nil {
		t.Fatal(err)
	}
	mutex.Lock()
	defer mutex.Unlock()
	harness.SameLines(t, harness.ByEngine(`openat(AT_FDCWD, "step\x1b[31m\n", O_WRONLY|O_CREAT|O_TRUNC, 0666) = 3
openat(AT_FDCWD, "step2", O_RDONLY, 000) = -1 ENOENT
openat(AT_FDCWD, "secret", O_RDONLY, 000) = -1 ENOENT (denied: "hide")`,
		`openat(AT_FDCWD, "step\x1b[31m\n", O_WRONLY|O_CREAT|O_TRUNC, 0666) = ? (continued)
openat(AT_FDCWD, "step2", O_RDONLY, 000) = ? (continued)`), strings.Join(lines, "\n"))
	if fmt.Sprint(counts) != fmt.Sprint(res.Calls) || counts["newfstatat"] < 500 {
		t.Errorf("traced %v, but the result counts %v", counts, res.Calls)
	}
}

func TestExecHook(t *testing.T) {
	var mutex sync.Mutex
	var asked []string
	dir := harness.Fixture(t, `cp /bin/true banned; ln -s banned alias; cp /bin/cat interpreter; echo "#!$PWD/interpreter -u" >script; chmod +x script`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Hooks: bvisor.Hooks{Exec: func(_ context.Context, r bvisor.ExecRequest) error {
		mutex.Lock()
		defer mutex.Unlock()
		asked = append(asked, strings.ReplaceAll(fmt.Sprint(r.Dir, " ", r.Path, " ", r.Args), dir, "$DIR"))
		if r.Path == dir+"/banned" {
			return errors.New("not that one")
		}
		return nil
	}}})
	res := bash(t, sb, "./alias a b; echo $?; ./script /dev/null >/dev/null; echo $?")
	harness.SameLines(t, "126\n0\n", string(res.Stdout))
	harness.SameLines(t, "$DIR $DIR/banned [./alias a b]\n$DIR $DIR/interpreter [$DIR/interpreter -u ./script /dev/null]", strings.Join(asked[1:], "\n"))
	contains(t, fmt.Sprint(res.Denials), "{exec "+dir+"/banned hook: not that one 1}")
	var refused *bvisor.StartError
	if err := sb.Command(harness.Context(t), "./banned").Run(); !errors.As(err, &refused) {
		t.Errorf("a command's own program: %v", err)
	}
}

func TestConnectHook(t *testing.T) {
	allowed, refused := decoyPort(t), decoyPort(t)
	sb := harness.New(t, bvisor.Config{
		Network: bvisor.Network{Allow: []string{fmt.Sprint("127.0.0.1:", allowed), fmt.Sprint("127.0.0.1:", refused)}},
		Hooks: bvisor.Hooks{Connect: func(_ context.Context, r bvisor.ConnectRequest) error {
			if r.Network == "ip" && r.Address == fmt.Sprint("127.0.0.1:", refused) {
				return errors.New("no")
			}
			return nil
		}},
	})
	res := bash(t, sb, fmt.Sprintf("for to in 127.0.0.1/%d {127.0.0.1,0.0.0.0,::ffff:127.0.0.1}/%d; do true <>/dev/tcp/$to; echo $?; done", allowed, refused))
	harness.SameLines(t, "0\n1\n1\n1\n", string(res.Stdout))
	contains(t, fmt.Sprint(res.Denials), fmt.Sprintf("{network 127.0.0.1:%d hook: no 3}", refused))
}

func TestSlowOrPanickingHooksAffectOnlyTheirCall(t *testing.T) {
	release, withdrawn, entered := make(chan struct{}), make(chan struct{}), make(chan struct{}, 2)
	defer close(release)
	sb := harness.New(t, bvisor.Config{Hooks: bvisor.Hooks{
		Exec: func(ctx context.Context, r bvisor.ExecRequest) error {
			switch r.Args[len(r.Args)-1] {
			case "panic":
				panic("in the exec hook")
			case "hang":
				entered <- struct{}{}
				<-ctx.Done()
				close(withdrawn)
			}
			return nil
		},
		Trace: func(c bvisor.Syscall) {
			if slices.Contains(c.Args, `"/panic"`) {
				panic("in the trace hook")
			}
			if slices.Contains(c.Args, `"/hang"`) {
				entered <- struct{}{}
				<-release
			}
		},
	}})
	stuck := sb.Command(harness.Context(t), "bash", "-c", "/bin/true hang & [ -e /hang ]; [ -e /next ]; wait")
	if err := stuck.Start(); err != nil {
		t.Fatal(err)
	}
	<-entered
	<-entered
	res := bash(t, sb, "/bin/true panic; echo $?; [ -e /panic ]; /bin/echo still works")
	harness.SameLines(t, "126\nstill works\n", string(res.Stdout))
	if err := errors.Join(stuck.Kill(), stuck.Wait()); err == nil || stuck.Result.Reason != bvisor.Killed {
		t.Errorf("the held command: %v", err)
	}
	select {
	case <-withdrawn:
	case <-harness.Context(t).Done():
		t.Error("the hook's context did not end with its thread")
	}
}

func TestMetrics(t *testing.T) {
	reader := sdk.NewManualReader()
	config := bvisor.Config{
		Dir: harness.Fixture(t, ": >secret"), Hide: []string{"secret"}, Limits: bvisor.Limits{Pids: 1},
		Metrics: sdk.NewMeterProvider(sdk.WithReader(reader)),
	}
	first := harness.New(t, config)
	res := bash(t, first, "for i in {1..5000}; do [ -e x ]; done; : <secret; exec sh -c 'true & wait'")
	harness.New(t, config)
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, m := range collected.ScopeMetrics[0].Metrics {
		for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
			label, _ := point.Attributes.Get(0)
			fmt.Fprintf(&text, "%s[%s]=%d\n", m.Name, label.Value.AsString(), point.Value)
			fmt.Fprintf(&text, "%s{%s}\n", m.Name, point.Attributes.Encoded(attribute.DefaultEncoder()))
		}
	}
	contains(t, text.String(), "bvisor.sandboxes.live[]=1\n", "bvisor.sandboxes.started[]=2\n", "bvisor.limit.hits[pids]=1\n",
		"bvisor.limit.hits{bvisor.limit.name=pids,limit=pids}\n")
	call := harness.ByEngine("newfstatat", "sysinfo")
	contains(t, text.String(), fmt.Sprintf("bvisor.calls[%s]=%d\n", call, res.Calls[call]),
		fmt.Sprintf("bvisor.calls{bvisor.syscall.name=%s,syscall=%[1]s}\n", call))
	if harness.Engine() != harness.Kernel {
		contains(t, text.String(), "bvisor.denials[path]=1\n", "bvisor.denials{bvisor.denial.kind=path,kind=path}\n")
	}
}
