package e2e

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

type outcome struct {
	status         int
	stdout, stderr string
}

func cli(t *testing.T, dir string, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := harness.Command(t, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	cmd.Env = append(os.Environ(), "HOST_VARIABLE=from-host")
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// shell runs a native script in which "bvisor" is the command under test.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	return harness.Native(t, dir, "PATH="+harness.Quote(filepath.Dir(harness.CLI(t)))+":$PATH\n"+script)
}

func TestCLIRunsCommands(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, `mkdir sub; echo host >file; printf '#!/bin/sh\necho mine\n' >run; chmod +x run`)
	const variables = `echo "$A|$B|$HOST_VARIABLE"`
	for _, c := range []struct {
		args []string
		want outcome
	}{
		{[]string{"pwd", "-P"}, outcome{0, dir + "\n", ""}},
		{[]string{"run", "--cwd", "sub", "pwd", "-P"}, outcome{0, dir + "/sub\n", ""}},
		{[]string{"--cwd=sub", "run", "--", "ls", ".."}, outcome{0, "file\nrun\nsub\n", ""}},
		{[]string{"echo", "--help", "--timeout", "--", "syscalls", ""}, outcome{0, "--help --timeout -- syscalls \n", ""}},
		{[]string{"--env", "PATH=" + dir, "--", "run"}, outcome{0, "mine\n", ""}},
		{[]string{"sh", "-c", "echo guest >>file; cat file; echo err >&2; exit 42"}, outcome{42, "host\nguest\n", "err\n"}},
		{[]string{"sh", "-c", "kill -KILL $$"}, outcome{137, "", ""}},
		{[]string{"sh", "-c", "sleep 300 & echo not waiting"}, outcome{0, "not waiting\n", ""}},
		{[]string{"--env", "A=1,2=3", "--env", "B=", "sh", "-c", variables}, outcome{0, "1,2=3||\n", ""}},
		{[]string{"--env", "HOST_VARIABLE", "sh", "-c", variables}, outcome{0, "||from-host\n", ""}},
		{[]string{"--inherit-env", "sh", "-c", variables}, outcome{0, "||from-host\n", ""}},
		{[]string{"--hide", "file", "--hide", "sub", "ls"}, outcome{0, "run\n", ""}},
		{[]string{"--timeout", "1m", "--without", "Landlock, cgroups", "true"}, outcome{}},
	} {
		equal(t, strings.Join(c.args, " "), cli(t, dir, c.args...), c.want)
	}
}

func TestCLIFailsInOneLine(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, ": >plain; echo junk >junk; chmod +x junk")
	for _, c := range []struct {
		status int
		cause  string
		args   []string
	}{
		{124, "100ms", []string{"--timeout", "100", "sleep", "300"}},
		{124, "100ms", []string{"--timeout", "0.1s", "sh", "-c", "trap '' TERM; sleep 300"}},
		{125, "no command", nil},
		{125, "no command", []string{"run", "--"}},
		{125, "--frobnicate", []string{"--frobnicate", "true"}},
		{125, "--timeout", []string{"--timeout"}},
		{125, "soon", []string{"--timeout", "soon", "true"}},
		{125, "-5", []string{"--timeout", "-5", "true"}},
		{125, "9999999999999999999", []string{"--timeout", "9999999999999999999", "true"}},
		{125, "NEVER_SET", []string{"--env", "NEVER_SET", "true"}},
		{125, "=value", []string{"--env", "=value", "true"}},
		{125, "loud", []string{"--log-level", "loud", "true"}},
		{125, "armour", []string{"--require", "armour", "true"}},
		{125, "landlock", []string{"--require", "landlock", "--without", "landlock", "true"}},
		{125, "--share", []string{"--share", "", "true"}},
		{125, "absent", []string{"--share", "absent", "true"}},
		{125, "absent", []string{"--cwd", "absent\n\x1b[2J", "true"}},
		{125, "plain", []string{"--store-dir", "plain", "true"}},
		{125, "no-such-user", []string{"--user", "no-such-user", "true"}},
		{125, "no arguments", []string{"syscalls", "extra"}},
		{126, "permission denied", []string{"./plain"}},
		{126, "permission denied", []string{"/usr"}},
		{126, "format", []string{"./junk"}},
		{127, "no-such-program", []string{"no-such-program"}},
		{127, "./absent", []string{"./absent\n\x1b[2J"}},
		{127, "empty", []string{""}},
	} {
		got := cli(t, dir, c.args...)
		line, _ := strings.CutSuffix(got.stderr, "\n")
		if got.status != c.status || got.stdout != "" || !strings.HasPrefix(line, "bvisor: ") ||
			strings.ContainsAny(line, "\n\x1b") || !strings.Contains(line, c.cause) {
			t.Errorf("%q: got %+v, want status %d and one line with %q", c.args, got, c.status, c.cause)
		}
	}
}

func TestCLIViewFlags(t *testing.T) {
	t.Parallel()
	dir, elsewhere, shared := harness.Fixture(t, ""), harness.Fixture(t, "echo seen >f"), harness.Dir(t)
	equal(t, "by default", cli(t, dir, "cat", elsewhere+"/f").stdout, "seen\n")
	equal(t, "--strict", cli(t, dir, "--strict", "test", "-e", elsewhere+"/f"),
		outcome{status: 1, stderr: harness.ByEngine(`bvisor: denied path "`+elsewhere+`" (strict); allow it with --expose `+elsewhere+"\n", "")})
	equal(t, "--expose", cli(t, dir, "--strict", "--expose", elsewhere, "cat", elsewhere+"/f").stdout, "seen\n")

	equal(t, "--share", cli(t, dir, "--share", shared, "sh", "-c", "echo real | tee private >"+shared+"/out"), outcome{})
	equal(t, "the shared file", harness.Native(t, shared, "cat out"), "real\n")
}

func TestCLIUser(t *testing.T) {
	t.Parallel()
	got := cli(t, "/", "--user", "4321:8765", "sh", "-c", "id -u; id -g")
	if harness.Setting() == harness.Root || harness.Engine() != harness.Kernel {
		equal(t, "the ids", got, outcome{0, "4321\n8765\n", ""})
	} else if got.status != 125 || !strings.Contains(got.stderr, "CAP_SYS_PTRACE") {
		t.Errorf("got %+v, want a refusal that says what is lacking", got)
	}
}

func TestCLILogsOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	got := cli(t, "/", "--log-level", "trace", "echo", "hi")
	if got.stdout != "hi\n" || got.stderr == "" {
		t.Errorf("got %+v, want the log on standard error alone", got)
	}
}

func TestCLIDescribesItself(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--version": "bvisor ", "--help": "--timeout TIME", "run --help": "--share PATH", "syscalls": "openat",
		"chaos --help": "--diff[=FILE] ", "mcp --help": "--strict ",
		"completion bash": "complete ", "completion zsh": "#compdef bvisor", "completion fish": "complete -c bvisor",
		"__complete --tim": "--timeout", "__complete --log-level d": "debug", "__complete run --without l": "landlock",
	} {
		if got := cli(t, "/", strings.Fields(args)...); got.status != 0 || !strings.Contains(got.stdout, want) {
			t.Errorf("%s: got %+v, want %q", args, got, want)
		}
	}
	for _, args := range [][]string{{"completion"}, {"completion", "foo"}} {
		if got := cli(t, "/", args...); got.status != 125 || got.stdout != "" || !strings.Contains(got.stderr, "bash, fish") {
			t.Errorf("%s: got %+v, want a failure that lists the shells", args, got)
		}
	}

	var table []struct {
		Name, Disposition string
		Number            int
	}
	must(t, json.Unmarshal([]byte(cli(t, "/", "syscalls", "--json").stdout), &table))
	dispositions := map[int]string{}
	for _, row := range table {
		dispositions[row.Number] = row.Name + " " + row.Disposition
	}
	equal(t, "read", dispositions[syscall.SYS_READ], "read native")
	equal(t, "mount", dispositions[syscall.SYS_MOUNT], "mount blocked")
}

func TestCLIIsStatic(t *testing.T) {
	t.Parallel()
	binary, err := elf.Open(harness.CLI(t))
	must(t, err)
	defer binary.Close()
	for _, segment := range binary.Progs {
		if segment.Type == elf.PT_INTERP {
			t.Error("the command needs a dynamic loader")
		}
	}
}

// startCLI runs a bash script until it has printed a line, which also shows that
// output is not held back.
func startCLI(t *testing.T, script string, flags ...string) (*exec.Cmd, *bufio.Reader) {
	t.Helper()
	cmd := harness.Command(t, append(flags, "bash", "-c", script)...)
	return cmd, harness.StartAndAwaitLine(t, cmd)
}

func exitCode(cmd *exec.Cmd) int {
	_ = cmd.Wait() // The state says the same.
	return cmd.ProcessState.ExitCode()
}

func TestCLIForwardsSignals(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP, "USR1": syscall.SIGUSR1} {
		cmd, out := startCLI(t, "trap 'echo cleaned up; exit 7' "+name+"; echo ready; while :; do sleep 0.02; done")
		must(t, cmd.Process.Signal(sig))
		rest, err := io.ReadAll(out)
		must(t, err)
		equal(t, "output after a trapped "+name, string(rest), "cleaned up\n")
		equal(t, "status after a trapped "+name, exitCode(cmd), 7)

		// The shell waits for a child, so SIGINT must reach that too.
		marker := newMarker()
		cmd, _ = startCLI(t, "echo ready; sleep "+marker+"; echo survived")
		harness.Eventually(t, "sleep", func() bool { return running(t, marker) == 1 })
		must(t, cmd.Process.Signal(sig))
		equal(t, "status after "+name, exitCode(cmd), 128+int(sig))
		equal(t, "processes left", running(t, marker), 0)
	}
}

func TestKilledCLILeavesNothing(t *testing.T) {
	t.Parallel()
	marker, stores := newMarker(), harness.StoreDir(t)
	cmd, _ := startCLI(t, "echo data >/file; setsid sleep "+marker+" & echo ready; wait", "--store-dir", stores)
	stored := func() int {
		found, err := filepath.Glob(stores + "/*")
		must(t, err)
		return len(found)
	}
	harness.Eventually(t, "sleep and a store", func() bool { return running(t, marker) == 1 && stored() > 0 })
	must(t, cmd.Process.Kill())
	equal(t, "status", exitCode(cmd), -1)
	harness.Eventually(t, "both to go", func() bool { return running(t, marker) == 0 && stored() == 0 })
}
