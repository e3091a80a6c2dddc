package mcp

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/e2e/harness"
)

// A server is "bvisor mcp" with a client that writes the lines itself. Its store and temporary files are in tmp.
type server struct {
	*exec.Cmd
	t        *testing.T
	dir, tmp string
	in       io.WriteCloser
	out      io.ReadCloser
	replies  *json.Decoder
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T, flags ...string) *server {
	s := &server{t: t, dir: harness.Dir(t), tmp: harness.StoreDir(t)}
	s.Cmd = s.command(flags...)
	s.Stderr, s.SysProcAttr = t.Output(), &syscall.SysProcAttr{Setpgid: true}
	var err error
	s.in, err = s.StdinPipe()
	must(t, err)
	s.out, err = s.StdoutPipe()
	must(t, err)
	s.replies = json.NewDecoder(bufio.NewReader(s.out))
	must(t, s.Start())
	s.ask(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`)
	s.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return s
}

func (s *server) command(flags ...string) *exec.Cmd {
	cmd := harness.Command(s.t, append([]string{"mcp", "--store-dir", s.tmp}, flags...)...)
	cmd.Dir, cmd.Env = s.dir, append(cmd.Environ(), "TMPDIR="+s.tmp)
	return cmd
}

func (s *server) send(line string) {
	_, err := io.WriteString(s.in, line+"\n")
	must(s.t, err)
}

// ask returns the reply's id and error code.
func (s *server) ask(line string) string {
	s.t.Helper()
	s.send(line)
	var reply struct {
		ID    json.RawMessage
		Error struct{ Code int }
	}
	must(s.t, s.replies.Decode(&reply))
	return fmt.Sprintf("%s %d", reply.ID, reply.Error.Code)
}

func runCall(id int, script string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"run","arguments":{"command":%q}}}`, id, script)
}

// workAndStayBusy writes the file "work", and leaves a call in progress.
func (s *server) workAndStayBusy() {
	s.send(runCall(2, `echo kept >work; sleep 600`))
	s.ask(runCall(3, `until [ -s work ]; do sleep 0.01; done`))
}

// family returns a pidfd for the server and for each process below it.
func (s *server) family() (fds []unix.PollFd) {
	for pids := []string{fmt.Sprint(s.Process.Pid)}; len(pids) > 0; pids = pids[1:] {
		lists, _ := filepath.Glob("/proc/" + pids[0] + "/task/*/children")
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			pids = append(pids, strings.Fields(string(children))...)
		}
		var pid int
		_, _ = fmt.Sscan(pids[0], &pid)
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			s.t.Cleanup(func() { _ = unix.Close(fd) })
			fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
	}
	if len(fds) < 3 {
		s.t.Fatalf("found only %d processes", len(fds))
	}
	return fds
}

func (s *server) awaitEnd(family []unix.PollFd) {
	for ctx := harness.Context(s.t); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if ended, _ := unix.Poll(family, 0); ended == len(family) {
			return
		}
	}
	s.t.Fatal("a process is left")
}

func (s *server) nextStartSays() string {
	notes, err := s.command().CombinedOutput()
	must(s.t, err)
	return string(notes)
}

func (s *server) catInArchive(archive string) string {
	cmd := harness.Command(s.t, "--import", archive, "cat", "work")
	cmd.Dir = s.dir
	text, _ := cmd.CombinedOutput()
	return string(text)
}

func TestABadLineGetsAnErrorAndTheServerGoesOn(t *testing.T) {
	t.Parallel()
	s := startServer(t, "--apply")
	huge := `"params":{"id":9,"x":"` + strings.Repeat("x", 17<<20) + `"}`
	for _, c := range [][2]string{
		{`{"jsonrpc":"2.0","id":4,"method":"ping"`, "null -32700"},
		{"\xff\x00", "null -32700"},
		{`{} {}`, "null -32700"},
		{`7`, "null -32600"},
		{`null`, "null -32600"},
		{`[]`, "null -32600"},
		{`[1]`, "null -32600"},
		{`{"id":5,"method":"ping"}`, "5 -32600"},
		{`{"jsonrpc":"2.0","id":{},"method":"ping"}`, "null -32600"},
		{`{"jsonrpc":"2.0","id":6,"method":"ping",` + huge + `}`, "6 -32600"},
		{`{"method":"ping",` + huge + `,"jsonrpc":"2.0","id":"a-7"}`, `"a-7" -32600`},
		{`{"method":"ping",` + huge + `}`, "null -32600"},
		{"\n \r\n" + runCall(8, "echo kept >work") + " \r", "8 0"},
	} {
		if got := s.ask(c[0]); got != c[1] {
			t.Errorf("%.60q got %s, want %s", c[0], got, c[1])
		}
	}
	_, err := io.WriteString(s.in, `{"unfinished`)
	must(t, err)
	must(t, s.in.Close())
	must(t, s.Wait())
	harness.SameLines(t, "kept\n", harness.Native(t, s.dir, "cat work"))
}

func TestEveryOrderlyEndKeepsTheWork(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*server) error{
		"SIGTERM":      func(s *server) error { return s.Process.Signal(syscall.SIGTERM) },
		"SIGINT":       func(s *server) error { return s.Process.Signal(syscall.SIGINT) },
		"SIGHUP":       func(s *server) error { return syscall.Kill(-s.Process.Pid, syscall.SIGHUP) },
		"closed input": func(s *server) error { return s.in.Close() },
		"closed output": func(s *server) error {
			defer s.send(`{"jsonrpc":"2.0","id":9,"method":"ping"}`)
			return s.out.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			archive := harness.Dir(t) + "/a.tar"
			s := startServer(t, "--apply", "--export", archive)
			s.workAndStayBusy()
			family := s.family()
			must(t, end(s))
			must(t, s.Wait())
			s.awaitEnd(family)
			harness.SameLines(t, "kept\n", harness.Native(t, s.dir, "cat work; rm work; ls -A . "+s.tmp+" | grep bvisor- | grep -v : || :"))
			harness.SameLines(t, "kept\n", s.catInArchive(archive))
		})
	}
}

func TestTheWorkSurvivesAClientThatWillNotWait(t *testing.T) {
	t.Parallel()
	const files = 2000
	s := startServer(t, "--apply")
	s.ask(runCall(2, fmt.Sprintf("touch {1..%d}", files)))
	family := s.family()
	must(t, s.in.Close())
	harness.Eventually(t, "Apply to begin", func() bool {
		entries, _ := os.ReadDir(s.dir)
		return len(entries) > 0
	})
	must(t, syscall.Kill(-s.Process.Pid, syscall.SIGTERM))
	must(t, syscall.Kill(-s.Process.Pid, syscall.SIGKILL))
	_ = s.Wait()
	s.awaitEnd(family)
	harness.SameLines(t, fmt.Sprintln(files), harness.Native(t, s.dir, "ls -A | wc -l; ls -A | grep bvisor || :"))
	if notes := s.nextStartSays(); notes != "" && !strings.Contains(notes, "has finished") { // nothing, if it beat the signal
		t.Errorf("the next start says %q", notes)
	}
	harness.SameLines(t, "", harness.Native(t, s.tmp, "ls -A"))
}

func TestASessionThatIsCutShortIsSavedAndNotApplied(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"SIGKILL": {"--apply"}, "lifetime": {"--apply", "--lifetime", "4s"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, flags...)
			s.workAndStayBusy()
			family, status := s.family(), 124
			if name == "SIGKILL" {
				status = -1
				must(t, s.Process.Kill())
			}
			if _ = s.Wait(); s.ProcessState.ExitCode() != status {
				t.Errorf("it ended with %v", s.ProcessState)
			}
			s.awaitEnd(family)
			saved, _ := filepath.Glob(s.tmp + "/bvisor-changes-*.tar")
			if notes := s.nextStartSays(); len(saved) != 1 || !strings.Contains(notes, saved[0]) {
				t.Fatalf("%q was saved, and the next start says %q", saved, notes)
			}
			harness.SameLines(t, "kept\n", s.catInArchive(saved[0]))
			harness.SameLines(t, "", harness.Native(t, s.dir, "ls -A")+s.nextStartSays())
		})
	}
}
