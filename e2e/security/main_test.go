// Package security checks that guests stay contained. Every case is aimed at
// decoy files and processes that the test itself has made.
package security

import (
	"bufio"
	_ "embed"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.WithLayersOff) }

//go:embed testdata/prelude.h
var prelude string

// secret is what every hidden decoy holds.
const secret = "decoy-secret"

// compile builds a guest program from C that defines run(char **arg).
func compile(t *testing.T, source string) string {
	t.Helper()
	return harness.CompileC(t, prelude+source, "-O0", "-w")
}

// runC runs such a program in the sandbox. All its checks must pass.
func runC(t *testing.T, sb *bvisor.Sandbox, source string, args ...string) string {
	t.Helper()
	out, err := sb.Command(harness.Context(t), compile(t, source), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("the guest: %v\n%s", err, out)
	}
	return string(out)
}

// check runs a script in which "refused CMD..." must fail and "hidden PATH..."
// must be absent.
func check(t *testing.T, sb *bvisor.Sandbox, script string) string {
	t.Helper()
	return harness.Bash(t, sb, `
		trap 'echo "failed: $BASH_COMMAND" >&2' ERR
		refused() { if "$@" 2>/dev/null; then echo "not refused: $*" >&2; exit 1; fi; }
		hidden() { for p; do refused test -e "$p"; refused cat "$p"; done; }
	`+script)
}

// guest is a running program that a test takes turns with, a line at a time.
type guest struct {
	t      *testing.T
	cmd    *bvisor.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	errors strings.Builder
}

func start(t *testing.T, sb *bvisor.Sandbox, name string, args ...string) *guest {
	t.Helper()
	g := &guest{t: t, cmd: sb.Command(harness.Context(t), name, args...)}
	g.cmd.Stderr = &g.errors
	g.in = must(g.cmd.StdinPipe())
	g.out = bufio.NewReader(must(g.cmd.StdoutPipe()))
	if err := g.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return g
}

func (g *guest) line() string {
	g.t.Helper()
	line, err := g.out.ReadString('\n')
	if err != nil {
		g.t.Fatalf("the guest ended early: %v\n%s", g.cmd.Wait(), &g.errors)
	}
	return strings.TrimSuffix(line, "\n")
}

// finish gives the guest a last line. It must then end well.
func (g *guest) finish(line string) {
	g.t.Helper()
	_, _ = io.WriteString(g.in, line+"\n") // Wait tells why it has gone.
	_, _ = io.Copy(io.Discard, g.out)
	if err := g.cmd.Wait(); err != nil {
		g.t.Errorf("the guest: %v\n%s", err, &g.errors)
	}
}

// must is for steps of a test's setup, which have no reason to fail.
func must[T any](value T, err error) T {
	do(err)
	return value
}

func do(err error) {
	if err != nil {
		panic(err)
	}
}

// fill returns a new host directory, filled by a script, that may change.
func fill(t *testing.T, setup string) string {
	t.Helper()
	dir := harness.Dir(t)
	harness.Native(t, dir, setup)
	return dir
}

// onlyStore returns the store of the one sandbox that has parent as its StoreDir.
func onlyStore(t *testing.T, parent string) string {
	t.Helper()
	stores := must(filepath.Glob(filepath.Join(parent, ".bvisor-store-*")))
	if len(stores) != 1 {
		t.Fatalf("stores in %s: %q", parent, stores)
	}
	return stores[0]
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 || harness.Setting() != harness.Root {
		t.Skip("only the root setting can set this up")
	}
}
