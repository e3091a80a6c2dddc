package debug

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

// cli runs bvisor in dir, and returns its status and standard error.
func cli(t *testing.T, dir string, args ...string) (int, string) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := harness.Command(t, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), stderr.String()
}

// What the kernel engine cannot tell, since it answers no path call.
const (
	noPathDenials = "a hidden path is simply missing, and is no denial"
	noResults     = "a trace has no results of path calls"
)

func TestFailureNamesTheFlagsThatWouldAllowIt(t *testing.T) {
	harness.PortableOnly(t, noPathDenials)
	outside, dir := harness.Fixture(t, ": >f"), harness.Dir(t)
	script := fmt.Sprintf("true <%s/f; a=$?; true <>/dev/tcp/127.0.0.1/%d; exit $((a + $?))", outside, decoyPort(t))
	status, stderr := cli(t, dir, "--hide", outside, "bash", "-c", script)
	args := []string{"--hide", outside + "/other"}
	for _, hint := range regexp.MustCompile(`with((?: --\S+ \S+)+)`).FindAllStringSubmatch(stderr, -1) {
		args = append(args, strings.Fields(hint[1])...)
	}
	if status != 2 || len(args) != 8 {
		t.Fatalf("status %d, stderr:\n%s", status, stderr)
	}
	if status, stderr = cli(t, dir, append(args, "bash", "-c", script)...); status != 0 || stderr != "" {
		t.Errorf("with %q: status %d, stderr:\n%s", args, status, stderr)
	}
	if _, stderr = cli(t, dir, "--hide", outside, "bash", "-c", "[ ! -e "+outside+" ]"); stderr != "" {
		t.Errorf("a command that succeeded: %s", stderr)
	}
}

func TestTraceFilter(t *testing.T) {
	harness.PortableOnly(t, noResults)
	dir := harness.Dir(t)
	for filter, want := range map[string]string{
		"mkdir,mkdirat": "mkdir", "change, !mkdir, !mkdirat": "symlink", "Change,!answered": "",
	} {
		_, stderr := cli(t, dir, "--trace="+filter, "bash", "-c", "mkdir d; ln -s d l")
		line := regexp.MustCompile(`^(?:\[pid \d+\] ([a-z]+?)(?:at)?\(.*"[dl]".*\) = 0\n)?$`).FindStringSubmatch(stderr)
		if line == nil || line[1] != want {
			t.Errorf("%s: got %q", filter, stderr)
		}
	}
	if status, stderr := cli(t, dir, "--trace=opne", "true"); status != 125 || !strings.Contains(stderr, `"opne"`) {
		t.Errorf("a bad filter: status %d, %s", status, stderr)
	}
}

func TestTraceAsJSON(t *testing.T) {
	dir := harness.Dir(t)
	cli(t, dir, "--trace-json", "--trace-file", "trace", "cat", "bad\xff\n\x1b")
	data, err := os.ReadFile(dir + "/trace")
	if err != nil {
		t.Fatal(err)
	}
	var seen []string
	for line := range bytes.Lines(data) {
		var call struct {
			Syscall, Verdict, Errno string
			Args                    []string
			PID                     int
		}
		if err := json.Unmarshal(line, &call); err != nil || call.PID == 0 {
			t.Fatalf("%q: %v", line, err)
		}
		seen = append(seen, fmt.Sprint(call.Syscall, " ", call.Args, " ", call.Verdict, " ", call.Errno))
	}
	contains(t, strings.Join(seen, "\n"), `["cat", "bad\xff\n\x1b"]`, `openat [AT_FDCWD "bad\xff\n\x1b" O_RDONLY 000] `+harness.ByEngine("failed ENOENT", "continued"))
}

func TestTreeAndStats(t *testing.T) {
	_, stderr := cli(t, harness.Dir(t), "--tree", "--stats", "bash", "-c", `sh -c '/bin/true "$0"; :' $'\e[2J'; :`)
	shape := regexp.MustCompile(`(?s)^sandbox\n.*\|- vfs\n.*command-\d+\n.*process-\d+ \["bash".* uses fdtable-\d+\n` +
		`.*process-\d+ \["sh".*process-\d+ \["/bin/true" "\\x1b\[2J"\] pid \d+\n.*\ntime +\d.*\npeak memory +[1-9].*\n` +
		harness.ByEngine(`  execve +3\n`, `calls +\d`))
	if !shape.MatchString(stderr) || strings.Contains(stderr, "\x1b") {
		t.Errorf("got:\n%s", stderr)
	}
}

func TestStartingAmongCredentialsIsRefused(t *testing.T) {
	home := harness.Fixture(t, "mkdir -p .gnupg/keys; echo decoy >.gnupg/keys/k")
	t.Setenv("HOME", home)
	status, stderr := cli(t, home+"/.gnupg/keys", "cat", "k")
	if contains(t, stderr, "is hidden (rule: credentials)"); status != 125 {
		t.Errorf("status %d", status)
	}
}

func TestADenyRuleIsNamedOnLoopbackToo(t *testing.T) {
	port := decoyPort(t)
	_, stderr := cli(t, harness.Dir(t), "--allow-net", fmt.Sprint("127.0.0.1:", port), "--deny-net", "*", "bash", "-c", fmt.Sprint("true <>/dev/tcp/127.0.0.1/", port))
	contains(t, stderr, "dropping --deny-net '*'")
}

func TestANetworkRemedyKeepsTheMode(t *testing.T) {
	port := decoyPort(t)
	for flag, want := range map[string]string{
		"--deny-net=:25":     "with --net outbound --allow-net",
		"--net=none":         "with --allow-net",
		"--allow-net=a.test": "with --allow-net",
	} {
		_, stderr := cli(t, harness.Dir(t), flag, "bash", "-c", fmt.Sprint("true <>/dev/tcp/127.0.0.1/", port))
		contains(t, stderr, fmt.Sprint(want, " 127.0.0.1:", port))
	}
}
