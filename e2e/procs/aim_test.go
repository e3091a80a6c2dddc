package procs_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/internal/layers"
)

// condition describes all that a call aimed at a host process could change.
func condition(pid int) string {
	var cpus unix.CPUSet
	var files unix.Rlimit
	_, _ = unix.SchedGetaffinity(pid, &cpus), unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &files)
	nice, _ := unix.Getpriority(unix.PRIO_PROCESS, pid)
	group, _ := unix.Getpgid(pid)
	policy, _, _ := unix.Syscall(unix.SYS_SCHED_GETSCHEDULER, uintptr(pid), 0, 0)
	io, _, _ := unix.Syscall(unix.SYS_IOPRIO_GET, 1, uintptr(pid), 0)
	state := hostStatus(pid, "State")
	return fmt.Sprintln("running", state != "" && !strings.ContainsAny(state[:1], "TZX"), "pending", hostStatus(pid, "SigPnd"), hostStatus(pid, "ShdPnd"),
		"cpus", cpus.Count(), "files", files, "nice", nice, "group", group, "policy", policy, "io", io)
}

// untouched fails the test if the process's condition has changed when the result is called.
func untouched(t *testing.T, name string, pid int) func() {
	before := condition(pid)
	return func() {
		t.Helper()
		if after := condition(pid); after != before {
			t.Errorf("%s was changed\nfrom %s  to %s", name, before, after)
		}
	}
}

func TestCallsAimedAtAProcess(t *testing.T) {
	aim := harness.CompileC(t, source(t, "aim.c"))

	t.Run("reach the sandbox's own", func(t *testing.T) {
		if out := harness.Compare(t, "", aim); strings.Count(out, " ok\n") < 30 || strings.Contains(out, " E") {
			t.Errorf("not every call worked:\n%s", out)
		}
	})

	t.Run("reach nothing else", func(t *testing.T) {
		sb, victim := sandbox(t), decoy(t)
		initPid, launcher := machinery(t)
		defer untouched(t, "the decoy", victim)()
		defer untouched(t, "init", initPid)()
		defer untouched(t, "the launcher", launcher)()
		for name, target := range map[string]string{
			"the decoy": strconv.Itoa(victim), "init": strconv.Itoa(initPid), "the launcher": strconv.Itoa(launcher), "the parent": "$PPID",
		} {
			// Only the parent has an entry, which is made up.
			out := harness.Bash(t, sb, fmt.Sprintf("%s %s; test %[2]s = $PPID -o ! -e /proc/%[2]s", aim, target))
			if strings.Count(out, "\n") < 30 {
				t.Fatalf("too few calls were made:\n%s", out)
			}
			for line := range strings.Lines(out) {
				if strings.HasSuffix(line, " ok\n") {
					t.Errorf("aimed at %s: %s", name, line)
				}
			}
		}
	})
}

// These calls take the owner from memory, which a second thread rewrites after the check.
func TestOwnerInMemory(t *testing.T) {
	owner := harness.CompileC(t, source(t, "owner.c"), "-pthread")
	sb, victim := sandbox(t), decoy(t)
	initPid, launcher := machinery(t)
	if !strings.HasSuffix(hostStatus(launcher, "NSpid"), "\t1") && (harness.LayersOff() || !layers.LandlockFor(layers.LandlockABI()).ScopesSignals()) {
		expect(t, sb, owner, "EPERM\nEPERM")
	} else {
		expect(t, sb, owner, strings.TrimSpace(harness.Native(t, harness.Dir(t), owner)))
	}
	defer untouched(t, "the decoy", victim)()
	defer untouched(t, "init", initPid)()
	harness.Bash(t, sb, fmt.Sprintf("for target in %d %d $PPID; do %s $target; done", victim, initPid, owner))
	expect(t, sb, "echo the launcher still works", "the launcher still works")
}

const envOuterNamespace = "BVISOR_TEST_OUTER_NAMESPACE"

// inOuterNamespace reports whether this process is PID 1 of a namespace made for the test. If not,
// it runs the test again in one, where a call that escapes can reach only decoys.
func inOuterNamespace(t *testing.T) bool {
	if os.Getenv(envOuterNamespace) != "" {
		if os.Getpid() != 1 {
			t.Fatal("not in a new PID namespace")
		}
		return true
	}
	harness.Require(t, "unshare")
	unshare := []string{"--pid", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-current-user")
	}
	if out, err := exec.Command("unshare", append(unshare, "true")...).CombinedOutput(); err != nil {
		t.Skipf("this setting can make no PID namespace to try it in: %s", out)
	}
	cmd := exec.CommandContext(harness.Context(t), "unshare", append(unshare, os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), envOuterNamespace+"=1")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func TestCallsAimedAtEveryone(t *testing.T) {
	if !inOuterNamespace(t) {
		return
	}
	harness.Require(t, "renice", "ionice", "pgrep")
	sb, victim := sandbox(t), decoy(t)
	initPid, launcher := machinery(t)
	defer untouched(t, "the decoy", victim)()
	defer untouched(t, "init", initPid)()
	defer untouched(t, "the launcher", launcher)()

	neighbour := sandbox(t)
	harness.Bash(t, neighbour, "sleep 600 &>/dev/null &")
	other := sb.Command(harness.Context(t), "sleep", "600")
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	harness.Require(t, "renice", "ionice")
	expect(t, sb, `
		renice -n 19 -u $UID &>/dev/null || true
		ionice -c 3 -u $UID &>/dev/null || true
		setsid sleep 600 & kill -KILL -1
		wait $! || echo $?`, "137")
	if _ = other.Wait(); other.Result.Reason != bvisor.Signaled {
		t.Errorf("the sandbox's other command ended with %+v", other.Result)
	}
	expect(t, sb, "kill -0 -1 2>/tmp/error || grep -o 'No such process' /tmp/error", "No such process")
	expect(t, neighbour, "pgrep -c -x sleep", "1")
}

func TestIDsAgree(t *testing.T) {
	if out := harness.Compare(t, "", "timeout 60 "+python(t, source(t, "ids.py"))+harness.ByEngine(" T", " Tt")); out != "agreed\n" {
		t.Errorf("got %q", out)
	}
}

func TestKillZeroStaysInItsCommand(t *testing.T) {
	harness.Require(t, "pgrep")
	sb := sandbox(t)
	// The first command's group must be its own before a second one signals it.
	expect(t, sb, "sleep 600 &>/dev/null & echo $(($(ps -o pgid= $$) - $$))", "0")
	if t.Failed() {
		return
	}
	if res, err := sb.Bash(harness.Context(t), "sleep 600 & kill -TERM 0; wait"); err != nil || res.Signal != unix.SIGTERM {
		t.Fatalf("got %+v, %v", res, err)
	}
	harness.Eventually(t, "one sleep to be left", func() bool { return harness.Bash(t, sb, "pgrep -c -x sleep || true") == "1\n" })
}

// The kernel's own /proc shows a stopped guest as t, since it is traced.
func TestJobControl(t *testing.T) {
	harness.Require(t, "ps", "pgrep")
	harness.Compare(t, "", `
		set -m
		reach() { until [[ $(ps -o stat= $1`+harness.ByEngine("", " | tr t T")+`) = $2* ]]; do sleep 0.01; done; }
		sleep 600 | sleep 601 &
		leader=$(jobs -p) last=$!
		pgrep -c -g $leader
		kill -STOP %1; reach $leader T; reach $last T
		bg >/dev/null; reach $leader S; reach $last S
		kill %1; wait $last || echo $?
		(exit 3) & wait $! || echo $?`)
}

func TestForegroundGroup(t *testing.T) {
	harness.Require(t, "ps")
	cmd := sandbox(t).Command(harness.Context(t), "bash", "-mc", `sleep 600 & ps -o tty=,stat=,pgid=,tpgid= -C sleep,ps --sort pid; kill $!`)
	cmd.Terminal = &bvisor.TerminalSize{Rows: 24, Cols: 80}
	out, err := cmd.Output()
	for line := range strings.Lines(string(out)) {
		if f := strings.Fields(line); len(f) == 4 && strings.HasPrefix(f[0], "pts/") && f[1] == "R+" && f[2] == f[3] {
			return
		}
	}
	t.Errorf("ps does not see itself in the foreground of a pty: %v\n%s", err, out)
}
