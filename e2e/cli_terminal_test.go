package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/e2e/harness"
)

// What the tests expect is spelt so that the echo of a command never matches it.
const (
	ctrlC, ctrlD, ctrlZ = "\x03", "\x04", "\x1a"

	hostPrompt, guestPrompt = "host> ", "guest> "
)

// A session is a user at a native shell with job control. It is dash, which
// leaves the terminal's modes as a job left them.
type session struct {
	*harness.Terminal
	t     *testing.T
	dir   string
	modes unix.Termios
}

func login(t *testing.T) *session {
	t.Parallel()
	harness.Require(t, "dash")
	cmd := exec.Command("dash", "-i")
	cmd.Dir = harness.Dir(t)
	cmd.Env = append(os.Environ(), "TERM=vt100", "PS1="+hostPrompt, "PATH="+filepath.Dir(harness.CLI(t))+":"+os.Getenv("PATH"))
	s := &session{Terminal: harness.StartOnTerminal(t, cmd), t: t, dir: cmd.Dir}
	s.Expect(hostPrompt)
	s.modes = s.Modes()
	return s
}

// enterSandbox starts an interactive bash in a sandbox.
func (s *session) enterSandbox() {
	s.t.Helper()
	s.Type(`bvisor --env PS1='gue''st> ' bash --norc` + "\n")
	s.Expect(guestPrompt)
}

// backAtHost waits for the native prompt, and checks what the command left.
func (s *session) backAtHost(status int) {
	s.t.Helper()
	s.Expect(hostPrompt)
	equal(s.t, "the terminal's modes", s.Modes(), s.modes)
	s.Type("echo $?=sta''tus\n")
	before := strings.Fields(s.Expect("=status"))
	equal(s.t, "status", before[len(before)-1], strconv.Itoa(status))
	s.Expect(hostPrompt)
}

// awaitState waits until the one process with the marker is in a state.
func (s *session) awaitState(marker, want string) {
	s.t.Helper()
	harness.Eventually(s.t, "a process in state "+want, func() bool {
		pids := processes(s.t, func(cmdline []byte, _ int) bool { return string(cmdline) == "sleep\x00"+marker+"\x00" })
		if len(pids) != 1 {
			return false
		}
		state, _ := processState(pids[0])
		return strings.EqualFold(state, want) // A traced process stops as "t".
	})
}

// findCLI returns the id of the command that was given the marker.
func (s *session) findCLI(marker string) int {
	s.t.Helper()
	pids := processes(s.t, func(cmdline []byte, _ int) bool {
		return strings.HasPrefix(string(cmdline), "bvisor\x00") && strings.Contains(string(cmdline), marker)
	})
	if len(pids) != 1 {
		s.t.Fatalf("found the commands %v, want one", pids)
	}
	return pids[0]
}

func TestTerminalJobControl(t *testing.T) {
	s := login(t)
	s.enterSandbox()
	marker := newMarker()
	s.Type("sleep " + marker + "\r")
	s.awaitState(marker, "S")
	s.Type(ctrlZ)
	s.Expect("Stopped")
	s.Expect(guestPrompt)
	s.awaitState(marker, "T")
	s.Type("fg\r")
	s.awaitState(marker, "S")
	s.Type(ctrlC)
	s.Expect(guestPrompt)
	s.Type("echo status=$?; exit 9\r")
	s.Expect("status=130")
	s.backAtHost(9)
}

func TestTerminalFollowsResize(t *testing.T) {
	s := login(t)
	s.Resize(30, 100)
	s.Type(`bvisor sh -c 'trap "stty size; exit" WINCH; stty size </dev/tty; while :; do sleep 0.02; done'` + "\n")
	s.Expect("30 100")
	s.Resize(50, 132)
	s.Expect("50 132")
	s.Expect(hostPrompt)
}

func TestTerminalRunsAnEditor(t *testing.T) {
	harness.Require(t, "vi")
	s := login(t)
	harness.Native(t, s.dir, "echo original >notes")
	harness.Unchanged(t, s.dir)
	s.enterSandbox()
	s.Type("vi notes\r")
	s.Expect("original")
	s.Type("A and edited\x1b:wq\r")
	s.Expect(guestPrompt)
	s.Type("tr a-z A-Z <notes\r")
	s.Expect("ORIGINAL AND EDITED")
	s.Expect(guestPrompt)
	s.Type(ctrlD)
	s.backAtHost(0)
}

func TestTerminalIsRestoredAfterEveryEnd(t *testing.T) {
	s := login(t)
	for command, status := range map[string]int{
		"bvisor stty raw -echo": 0, "bvisor no-such-program": 127, "bvisor --timeout 100 sleep 300": 124, "bvisor sh -c 'kill -KILL $$'": 137,
	} {
		s.Type(command + "\n")
		s.backAtHost(status)
	}
	for _, sig := range []syscall.Signal{0, syscall.SIGTERM, syscall.SIGHUP} {
		marker := newMarker()
		s.Type("bvisor sleep " + marker + "\n")
		s.awaitState(marker, "S")
		if s.Modes().Lflag&unix.ICANON != 0 {
			t.Error("the terminal is not in raw mode")
		}
		if sig == 0 {
			s.Type(ctrlC)
			sig = syscall.SIGINT
		} else {
			must(t, syscall.Kill(s.findCLI(marker), sig))
		}
		s.backAtHost(128 + int(sig))
	}
}

func TestTerminalHangUpEndsTheSandbox(t *testing.T) {
	s := login(t)
	s.enterSandbox()
	marker := newMarker()
	s.Type("sleep " + marker + "\r")
	s.awaitState(marker, "S")
	s.HangUp()
	harness.Eventually(t, "the guest to end", func() bool { return running(t, marker) == 0 })
}

func TestTerminalWithRedirectedStreams(t *testing.T) {
	s := login(t)
	const probe = `bvisor sh -c 'for fd in 0 1 2; do [ -t $fd ] && t="$t$fd"; done; echo "ttys=$t."'`
	for line, want := range map[string]string{
		probe: "012", probe + " 2>/dev/null": "01", probe + " | cat": "02", probe + " 2>&1 | cat": "0", ": | " + probe: "",
	} {
		s.Type(line + "\n")
		s.Expect("ttys=" + want + ".")
		s.backAtHost(0)
	}

	s.Type(`bvisor sh -c 'echo rea""dy >&2; cat' >file` + "\n")
	s.Expect("ready")
	s.Type("typed\r" + ctrlD)
	s.backAtHost(0)
	equal(t, "the file", harness.Native(t, s.dir, "cat file"), "typed\n")
}

func TestTerminalInAPipeline(t *testing.T) {
	s := login(t)
	s.Type(`bvisor sh -c 'echo rea""dy; tr a-z A-Z' | cat` + "\n")
	s.Expect("ready\r\n")
	equal(t, "the terminal's modes", s.Modes(), s.modes)
	s.Type("quiet\n" + ctrlD)
	equal(t, "echo", s.Expect("QUIET"), "quiet\r\n")
	s.backAtHost(0)

	// A pager's keys are the pager's, even while it is not reading them.
	s.Type(`bvisor sh -c 'while echo; do sleep 0.02; done' | (read _; exec 3<&0 </dev/tty; stty -icanon; echo pa''ger; sleep 0.5; head -c 3 | tr a-z A-Z; stty icanon)` + "\n")
	s.Expect("pager")
	s.Type("key")
	s.Expect("KEY")
	s.backAtHost(0)

	marker := newMarker()
	s.Type("bvisor bash -c 'sleep " + marker + "; :' | cat\n")
	s.awaitState(marker, "S")
	s.Type(ctrlZ)
	s.Expect(hostPrompt)
	s.awaitState(marker, "T")
	s.Type("fg\n")
	s.awaitState(marker, "S")
	s.Type(ctrlC)
	s.backAtHost(130)
}

func TestTerminalInTheBackground(t *testing.T) {
	s := login(t)
	s.Type(`bvisor sh -c 'echo star""ted; read line; echo "<$line>"' &` + "\n")
	s.Expect("started")
	equal(t, "the terminal's modes", s.Modes(), s.modes)
	s.Type("echo still the host\\'s; jobs\n")
	s.Expect("still the host's")
	s.Expect("Running")
	s.Type("fg\n")
	harness.Eventually(t, "raw mode", func() bool { return s.Modes().Lflag&unix.ICANON == 0 })
	s.Type("now yours\r")
	s.Expect("<now yours>")
	s.backAtHost(0)
}

func TestTerminalIsGivenBackWhileStopped(t *testing.T) {
	s := login(t)
	marker := newMarker()
	s.Type("bvisor sleep " + marker + "\n")
	s.awaitState(marker, "S")
	must(t, syscall.Kill(s.findCLI(marker), syscall.SIGTSTP))
	s.backAtHost(128 + int(syscall.SIGTSTP))
	s.Type("fg\n")
	harness.Eventually(t, "raw mode", func() bool { return s.Modes().Lflag&unix.ICANON == 0 })
	s.Type(ctrlC)
	s.backAtHost(130)
}
