package harness

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// Patience bounds each wait of a test. It only turns a hang into a failure, so
// it is far longer than anything should take on a busy machine.
const Patience = 2 * time.Minute

// Context returns a context that ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits for up to 20 seconds for done to return true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Require skips the test unless each tool is on the setting's PATH.
func Require(t testing.TB, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			Missing(t, tool)
		}
	}
}

// Missing skips the test for want of something that CI installs.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("BVISOR_TEST_NO_SKIP") != "" {
		t.Fatalf("%s is not installed", what)
	}
	t.Skipf("%s is not installed", what)
}

// Soak skips the test unless the full-size load tests were asked for.
func Soak(t testing.TB) {
	t.Helper()
	if os.Getenv("BVISOR_SOAK") == "" {
		t.Skip("a full-size load test: run make soak")
	}
}

// InOneSetting skips a long test outside the user setting, which every account has, unless
// BVISOR_TEST_SETTINGS asks for settings by name.
func InOneSetting(t testing.TB) {
	t.Helper()
	if Setting() != User && os.Getenv("BVISOR_TEST_SETTINGS") == "" {
		t.Skip("it is long, so it runs as a user only; make test-changes runs it in every setting")
	}
}

// CLI returns the path of the bvisor command.
func CLI(t testing.TB) string {
	t.Helper()
	path := filepath.Join(os.Getenv(envScratch), "bvisor")
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("the command was not built: %v", err)
	}
	return path
}

// Command prepares a run of the bvisor command with Flags and then args. It is
// killed when the test ends.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	if len(args) > 0 && slices.Contains([]string{"completion", "doctor", "serve", "syscalls"}, args[0]) { // these take no such flags
		return withWaitDelay(exec.CommandContext(Context(t), CLI(t), args...))
	}
	return withWaitDelay(exec.CommandContext(Context(t), CLI(t), append(Flags(), args...)...))
}

func withWaitDelay(cmd *exec.Cmd) *exec.Cmd {
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// Dir returns a new, empty host directory that is removed after the test.
// Unlike t.TempDir it is outside /tmp, so a sandbox sees it by default even
// when it is not the working directory.
func Dir(t testing.TB) string {
	t.Helper()
	if Setting() == "" {
		t.Fatal("TestMain must call harness.Main")
	}
	// Names of one length keep sizes and columns comparable between two runs.
	dir := filepath.Join(os.Getenv(envScratch), Setting(), strings.ToLower(rand.Text()[:10]))
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := setting.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Fixture returns a new Dir filled by a native run of the script setup. The
// test fails if anything in it changes afterwards.
func Fixture(t testing.TB, setup string) string {
	t.Helper()
	dir := Dir(t)
	Native(t, dir, setup)
	Unchanged(t, dir)
	return dir
}

// prelude makes a script stop at its first failure, and print the same text in
// every locale.
const prelude = "set -euo pipefail; umask 022; export LC_ALL=C; "

// Native runs a bash script in dir, outside any sandbox, and returns its
// standard output. Every command of the script must succeed.
func Native(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(Context(t), "bash", "-c", prelude+script)
	cmd.Dir, cmd.WaitDelay = dir, 10*time.Second
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("native run: %v\nscript: %s\nstdout: %s\nstderr: %s", err, script, out, &stderr)
	}
	return string(out)
}

// CompileC builds a C program on the host, with _GNU_SOURCE and threads, and
// returns its path.
func CompileC(t testing.TB, source string, flags ...string) string {
	t.Helper()
	compiler := cmp.Or(os.Getenv("BVISOR_TEST_CC"), "gcc")
	Require(t, compiler)
	path := filepath.Join(Dir(t), "program")
	args := append([]string{"-o", path, "-D_GNU_SOURCE", "-O1", "-pthread", "-x", "c", "-"}, flags...)
	cmd := exec.CommandContext(Context(t), compiler, args...)
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
	return path
}

// Quote makes s one word of a shell script.
func Quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// SameLines fails the test at the first line where the sandbox's output differs
// from the native one, and shows the lines that led there.
func SameLines(t testing.TB, native, sandboxed string) {
	t.Helper()
	if native == sandboxed {
		return
	}
	const context, end = 12, "(end of output)"
	want := append(strings.Split(native, "\n"), end)
	got := append(strings.Split(sandboxed, "\n"), end)
	i := 0
	for i < min(len(want), len(got))-1 && want[i] == got[i] {
		i++
	}
	t.Errorf("line %d differs, after:\n%s\n native: %q\nsandbox: %q", i+1, strings.Join(want[max(0, i-context):i], "\n"), want[i], got[i])
}
