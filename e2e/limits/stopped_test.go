package limits

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/internal/hostproc"
)

//go:embed testdata/gated.c
var gatedSource string

// envJob makes the test binary an embedder that runs a job, and prints its report.
const envJob = "BVISOR_TEST_JOB"

type job struct {
	Argv                       []string
	Limits                     bvisor.Limits
	StoreDir                   string
	Timeout, Lifetime, Context time.Duration
}

type report struct {
	Reason   bvisor.Reason
	ExitCode int
	Limit    string
	Duration time.Duration
	Output   string
}

func TestEmbedderOfAJob(t *testing.T) {
	var j job
	if json.Unmarshal([]byte(os.Getenv(envJob)), &j) != nil {
		t.Skip("other tests run this as a process of its own")
	}
	sb := harness.New(t, bvisor.Config{
		Limits: j.Limits, StoreDir: j.StoreDir, Timeout: j.Timeout, Lifetime: j.Lifetime, Without: []bvisor.Layer{bvisor.Cgroups},
	})
	ctx := context.Background()
	if j.Context > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, j.Context)
		defer cancel()
	}
	cmd := sb.Command(ctx, j.Argv[0], j.Argv[1:]...)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	check(t, cmd.Start())
	root, err := sb.Tree()
	check(t, err)
	for actor := range root.All() {
		if actor.HostPID != 0 {
			fmt.Println(actor.HostPID)
			break
		}
	}
	_ = cmd.Wait() // the report tells
	r := cmd.Result
	check(t, json.NewEncoder(os.Stdout).Encode(report{r.Reason, r.ExitCode, r.Limit, r.Duration, output.String()}))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stoppable is an embedder whose guest, testdata/gated.c, waits for SIGUSR1.
type stoppable struct {
	t           *testing.T
	embedder    *exec.Cmd
	out         *bufio.Reader
	guest, init int
	stores      string
}

func startJob(t *testing.T, j job) *stoppable {
	t.Helper()
	j.StoreDir = harness.StoreDir(t)
	text, err := json.Marshal(j)
	check(t, err)
	cmd := exec.CommandContext(harness.Context(t), "/proc/self/exe", "-test.run=^TestEmbedderOfAJob$")
	cmd.Env, cmd.Dir, cmd.Stderr = append(os.Environ(), envJob+"="+string(text)), harness.Dir(t), os.Stderr
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	s := &stoppable{t: t, embedder: cmd, out: bufio.NewReader(out), stores: j.StoreDir}
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		harness.Eventually(t, "init to clean up", func() bool { return len(s.inStore("")) == 0 })
	})
	line, _ := s.out.ReadString('\n')
	if s.guest, err = strconv.Atoi(strings.TrimSpace(line)); err != nil {
		rest, _ := io.ReadAll(s.out)
		t.Fatalf("the embedder said %s%s", line, rest)
	}
	s.init = status(s.guest).Int("TracerPid")
	harness.Eventually(t, "the guest to be ready", func() bool { return status(s.guest).Text("Name") == "waiting" })
	return s
}

func status(pid int) hostproc.Record { return hostproc.Of(pid).Status() }

func inState(pid int, letter string) bool {
	return strings.HasPrefix(status(pid).Text("State"), letter)
}

func (s *stoppable) inStore(pattern string) []string {
	names, _ := filepath.Glob(filepath.Join(s.stores, ".bvisor-store-*", pattern))
	return names
}

func (s *stoppable) stop() {
	check(s.t, s.embedder.Process.Signal(unix.SIGSTOP))
	harness.Eventually(s.t, "the embedder to stop", func() bool { return inState(s.embedder.Process.Pid, "T") })
}

func (s *stoppable) openGate() { check(s.t, unix.Kill(s.guest, unix.SIGUSR1)) }

func (s *stoppable) awaitEnd() {
	s.t.Helper()
	harness.Eventually(s.t, "the guest to end", func() bool { return status(s.guest).Text("State") == "" || inState(s.guest, "Z") })
}

// awaitPause waits until the guest has stayed in a tracing stop for longer than any other reason explains.
func (s *stoppable) awaitPause() {
	s.t.Helper()
	seen := 0
	harness.Eventually(s.t, "the guest to be paused", func() bool {
		if seen++; !inState(s.guest, "t") {
			seen = 0
		}
		return seen > 40
	})
}

func (s *stoppable) resume() (r report) {
	s.t.Helper()
	check(s.t, s.embedder.Process.Signal(unix.SIGCONT))
	check(s.t, json.NewDecoder(s.out).Decode(&r))
	return r
}

func TestDeadlinesHoldWhileTheEmbedderIsStopped(t *testing.T) {
	const limit = 3 * time.Second
	gated := harness.CompileC(t, gatedSource)
	for name, j := range map[string]job{"timeout": {Timeout: limit}, "context": {Context: limit}, "lifetime": {Lifetime: limit}} {
		// Forks fill the socket from init, which then cannot report anything. So do the exits of threads.
		for mode, finishes := range map[string]bool{"sleep": false, "forks": false, "exit": true, "exit-threads": true} {
			if name != "timeout" && (mode == "forks" || mode == "exit-threads") {
				continue
			}
			j.Argv = []string{gated, mode}
			began := time.Now()
			s := startJob(t, j)
			ready := time.Now()
			s.stop()
			s.openGate()
			t.Run(name+" "+mode, func(t *testing.T) {
				t.Parallel()
				s.t = t
				s.awaitEnd()
				ended := time.Since(began)
				time.Sleep(time.Until(ready.Add(limit + 500*time.Millisecond)))
				if len(s.inStore("")) != 1 {
					t.Error("the store has gone")
				}
				r := s.resume()
				if finishes && (r.Reason != bvisor.Exited || r.ExitCode != 7 || r.Duration >= limit) || !finishes && r.Reason != bvisor.TimedOut {
					t.Errorf("%+v", r)
				}
				if r.Duration > ended+400*time.Millisecond || name == "timeout" && !finishes && r.Duration < limit {
					t.Errorf("it had ended after %v, but is said to have taken %v", ended, r.Duration)
				}
			})
		}
	}
}

func TestSampledLimitsHoldWhileTheEmbedderIsStopped(t *testing.T) {
	gated := harness.CompileC(t, gatedSource)
	t.Run("memory", func(t *testing.T) {
		s := startJob(t, job{Argv: []string{gated, "memory"}, Limits: bvisor.Limits{Memory: 64 * mib}})
		s.stop()
		s.openGate()
		s.awaitPause()
		if kib := status(s.guest).Int64("VmRSS"); kib == 0 || kib > 300<<10 {
			t.Errorf("it holds %d KiB, and wanted 600 MiB", kib)
		}
		if r := s.resume(); r.Limit != "memory" {
			t.Errorf("%+v", r)
		}
	})
	t.Run("disk", func(t *testing.T) {
		harness.PortableOnly(t, "the disk limit is hard, and is not sampled")
		s := startJob(t, job{Argv: []string{gated, "disk"}, Limits: bvisor.Limits{Disk: 20 * mib}})
		s.stop()
		s.openGate()
		s.awaitPause()
		var size int64
		for _, name := range s.inStore("*") {
			if info, err := os.Stat(name); err == nil {
				size += info.Size()
			}
		}
		if size > 200*mib {
			t.Errorf("the store holds %d MiB, and the guest wanted 400", size/mib)
		}
		if r := s.resume(); r.Limit != "disk" {
			t.Errorf("%+v", r)
		}
	})
}

func TestPausedGuestsResumeUnharmed(t *testing.T) {
	gated := harness.CompileC(t, gatedSource)
	for name, limits := range map[string]bvisor.Limits{"memory": {Memory: 64 * mib}, "cpus": {CPUs: 1.5}} {
		t.Run(name, func(t *testing.T) {
			s := startJob(t, job{Argv: []string{gated, "observe"}, Limits: limits})
			s.stop()
			s.openGate()
			s.awaitPause()
			if r := s.resume(); r.ExitCode != 0 || r.Output != "" {
				t.Errorf("%+v", r)
			}
		})
	}
}

func TestComputingIsNotPausedForTheDiskLimit(t *testing.T) {
	s := startJob(t, job{Argv: []string{harness.CompileC(t, gatedSource), "observe"}, Limits: bvisor.Limits{Disk: 4 << 30}})
	s.stop()
	s.openGate()
	s.awaitEnd()
	if r := s.resume(); r.ExitCode != 0 {
		t.Errorf("%+v", r)
	}
}

func TestInitSleepsWhileItsGuestsDo(t *testing.T) {
	gated := harness.CompileC(t, gatedSource)
	for name, j := range map[string]job{"default": {}, "limits": {Limits: bvisor.Limits{Memory: 64 * mib}, Timeout: time.Hour, Lifetime: time.Hour}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j.Argv = []string{gated, "sleep"}
			s := startJob(t, j)
			wakeUps := func() int64 { return status(s.init).Int64("voluntary_ctxt_switches") }
			harness.Eventually(t, "init to sleep for over a second", func() bool {
				before := wakeUps()
				time.Sleep(1200 * time.Millisecond)
				return before > 0 && wakeUps() == before
			})
		})
	}
}

// startCLI returns once the command has printed a line. The CLI has a process group, as a shell's job does.
func startCLI(t *testing.T, args ...string) (*exec.Cmd, *bufio.Reader) {
	cli := harness.Command(t, args...)
	cli.Dir, cli.SysProcAttr = harness.Dir(t), &unix.SysProcAttr{Setpgid: true}
	return cli, harness.StartAndAwaitLine(t, cli)
}

func TestApplyKeepsWorkThatFinishedWhileTheCLIWasStopped(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	cli, _ := startCLI(t, "--timeout", timeout.String(), "--apply", harness.CompileC(t, gatedSource), "work")
	check(t, cli.Process.Signal(unix.SIGSTOP))
	time.Sleep(timeout)
	check(t, cli.Process.Signal(unix.SIGCONT))
	check(t, cli.Wait())
	if work, _ := os.ReadFile(filepath.Join(cli.Dir, "file")); string(work) != "work\n" {
		t.Errorf("the host has %q", work)
	}
}

// SIGTSTP is Ctrl-Z, at which the CLI stops the command too. Brief stops are also what an overloaded machine gives.
func TestWorkSurvivesRepeatedStops(t *testing.T) {
	const script = `echo ready; for i in {1..12}; do head -c 30M /dev/zero | tr '\0' $((i % 10)) | cksum; done`
	want := strings.TrimPrefix(harness.Native(t, "/", script), "ready\n")
	for _, signal := range []unix.Signal{unix.SIGSTOP, unix.SIGTSTP} {
		cli, out := startCLI(t, "--without", "cgroups", "--memory", "64", "--timeout", "100s", "bash", "-c", script)
		for range 8 {
			check(t, cli.Process.Signal(signal))
			time.Sleep(60 * time.Millisecond)
			check(t, cli.Process.Signal(unix.SIGCONT))
			time.Sleep(20 * time.Millisecond)
		}
		// On a busy machine the CLI may act on the last SIGTSTP only after the last SIGCONT.
		done := make(chan []byte)
		go func() {
			got, _ := io.ReadAll(out)
			done <- got
		}()
		for finished := false; !finished; {
			select {
			case got := <-done:
				if finished = true; string(got) != want {
					t.Errorf("%v: got %q, want %q", signal, got, want)
				}
			case <-time.After(time.Second):
				check(t, cli.Process.Signal(unix.SIGCONT))
			}
		}
		check(t, cli.Process.Signal(unix.SIGCONT))
		check(t, cli.Wait())
	}
}
