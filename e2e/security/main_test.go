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

func TestMain(m *testing.M) { harness.Main(m, harness.WithLayersOff, harness.InBothEngines) }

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

// assertions are what a script of check can use. "refused ERRNO CMD..." must fail
// and report that error, "hidden PATH..." must be absent, and "empty DIR" must list nothing.
const assertions = `
	trap 'echo "failed: $BASH_COMMAND" >&2' ERR
	declare -A messages=([EACCES]='Permission denied' [EPERM]='Operation not permitted'
		[ENOENT]='No such file or directory' [ENXIO]='No such device or address' [EXDEV]='Invalid cross-device link')
	refused() {
		local want=${messages[$1]} said; shift
		if said=$("$@" 2>&1); then echo "not refused: $*" >&2; exit 1; fi
		[[ $said == *": $want" ]] || { echo "$* gave '$said', not '$want'" >&2; exit 1; }
	}
	hidden() { for p; do refused ENOENT stat -L "$p"; refused ENOENT cat "$p"; done; }
	empty() { local names; names=$(ls -A "$1"); [ -z "$names" ] || { echo "$1 holds $names" >&2; exit 1; }; }
`

// check runs a script, with the assertions, in which every command must succeed.
func check(t *testing.T, sb *bvisor.Sandbox, script string) string {
	t.Helper()
	return harness.Bash(t, sb, assertions+script)
}

func TestAssertionsTakeNoOtherFailure(t *testing.T) {
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, "mkdir dir; touch file")})
	check(t, sb, `refused ENOENT cat absent; refused EACCES env ./file; hidden absent; empty dir`)
	for script, want := range map[string]string{
		"refused ENOENT cat file":     "not refused",
		"refused ENOENT no-such-tool": "command not found",
		"refused ENOENT cat --bad":    "unrecognized option",
		"refused ENOENT false":        "gave ''",
		"refused EACCES cat absent":   "not 'Permission denied'",
		"refused cat absent":          "unbound variable",
		"hidden file":                 "not refused",
		"hidden file/below":           "Not a directory",
		"empty .":                     "holds dir",
		"empty absent":                "No such file",
	} {
		res := must(sb.Bash(harness.Context(t), "set -eu; export LC_ALL=C"+assertions+script+"; true"))
		if res.ExitCode == 0 || !strings.Contains(string(res.Stderr), want) {
			t.Errorf("%s: status %d and %q, want a failure with %q", script, res.ExitCode, res.Stderr, want)
		}
	}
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
