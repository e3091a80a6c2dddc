// Package supervision tests the actor tree, chaos, and many sandboxes in one process.
package supervision

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/chaos"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(envRole); role != "" {
		playRole(role)
	}
	harness.Main(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// mentions fails the test unless err has each of the words in its text.
func mentions(t testing.TB, what string, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%s: got %v, want an error that mentions %q", what, err, word)
		}
	}
}

func wraps(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// fragile starts a sandbox whose Close may fail.
func fragile(t testing.TB, cfg bvisor.Config, plan chaos.Plan) *bvisor.Sandbox {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = harness.Dir(t)
	}
	sb, err := chaos.New(harness.Context(t), harness.WithEngine(cfg), plan)
	must(t, err)
	t.Cleanup(func() { _ = sb.Close() })
	return sb
}

func sandbox(t testing.TB) *bvisor.Sandbox {
	t.Helper()
	return harness.New(t, bvisor.Config{Dir: harness.Dir(t)})
}

func start(t testing.TB, sb *bvisor.Sandbox, script string) *bvisor.Cmd {
	t.Helper()
	cmd := sb.Command(harness.Context(t), "bash", "-c", script)
	must(t, cmd.Start())
	return cmd
}

func tree(t testing.TB, sb *bvisor.Sandbox) bvisor.Actor {
	t.Helper()
	root, err := sb.Tree()
	must(t, err)
	return root
}

func ofKind(root bvisor.Actor, kind bvisor.ActorKind) []bvisor.Actor {
	return slices.DeleteFunc(slices.Collect(root.All()), func(a bvisor.Actor) bool { return a.Kind != kind })
}

// process waits for the process whose argv[0] is name.
func process(t testing.TB, sb *bvisor.Sandbox, name string) (found bvisor.Actor) {
	t.Helper()
	harness.Eventually(t, "the process "+name, func() bool {
		for found = range tree(t, sb).All() {
			if len(found.Args) > 0 && found.Args[0] == name {
				return true
			}
		}
		return false
	})
	return found
}

// awaitNoGuests waits until the tree has only the actors that every sandbox has.
func awaitNoGuests(t testing.TB, sb *bvisor.Sandbox) {
	t.Helper()
	harness.Eventually(t, "the guests' actors to go", func() bool { return len(slices.Collect(tree(t, sb).All())) == 5 })
}

func awaitFile(t testing.TB, sb *bvisor.Sandbox, name string) {
	t.Helper()
	harness.Eventually(t, "the file "+name, func() bool {
		_, err := sb.ReadFile(name)
		return err == nil
	})
}

func awaitEnd(t testing.TB, sb *bvisor.Sandbox) {
	t.Helper()
	select {
	case <-sb.Done():
	case <-harness.Context(t).Done():
		t.Fatal("the sandbox did not end")
	}
}

// answers checks that the sandbox can still write, run and read.
func answers(t testing.TB, sb *bvisor.Sandbox) {
	t.Helper()
	// It does not truncate, since several tests may ask one sandbox at once.
	equal(t, "output", harness.Bash(t, sb, "echo alive 1<>/tmp/probe; cat /tmp/probe"), "alive\n")
}

// logBook collects a sandbox's log.
type logBook struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(p)
}

func (b *logBook) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.String()
}

func (b *logBook) logger() *zerolog.Logger { return new(zerolog.New(b).Level(zerolog.ErrorLevel)) }

// spread runs work(0) to work(count-1) on some goroutines, and gives up at the test's first failure.
func spread(t testing.TB, workers, count int, work func(n int) error) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for n := int(next.Add(1) - 1); n < count && !t.Failed(); n = int(next.Add(1) - 1) {
				if err := work(n); err != nil {
					t.Errorf("number %d: %v", n, err)
				}
			}
		})
	}
	group.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

// expect returns an error unless a script succeeded and printed want.
func expect(res *bvisor.Result, err error, want string) error {
	if err == nil && (res.ExitCode != 0 || string(res.Stdout) != want || len(res.Stderr) > 0) {
		return fmt.Errorf("status %d (%s), output %q and %q; want %q", res.ExitCode, res.Reason, res.Stdout, res.Stderr, want)
	}
	return err
}
