package supervision

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/chaos"
	"github.com/bvisor/bvisor/e2e/harness"
)

// envRole makes the test binary an embedder of the named kind, with its stores in os.Args[1].
const envRole = "BVISOR_TEST_EMBEDDER"

func playRole(role string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := map[string]func(context.Context, bvisor.Config) error{"doomed": doomed, "reaper": reaper}[role](ctx, bvisor.Config{StoreDir: os.Args[1]})
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func embedder(t *testing.T, role, stores string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(harness.Context(t), self, stores)
	cmd.Env, cmd.Dir, cmd.Stderr = append(os.Environ(), envRole+"="+role), harness.Dir(t), os.Stderr
	return cmd
}

// doomed keeps sandboxes in every stage of their lives, until it is killed.
func doomed(ctx context.Context, cfg bvisor.Config) error {
	cfg.Limits.Memory = 1 << 30 // for the cgroup, where there can be one
	fmt.Println("running")
	failed := make(chan error)
	for _, script := range []string{
		"true",
		"setsid sleep 100 & sleep 100 & kill -STOP $!; mkdir -p a/b; chmod 0 a",
		"mkfifo f; cat f & for i in {1..50}; do (setsid sleep 100 &); echo $i >$i; done",
	} {
		go func() {
			var err error
			for err == nil {
				err = cycle(ctx, cfg, script, "")
			}
			failed <- err
		}()
	}
	return <-failed
}

// cycle creates a sandbox, runs a script that must print want, and closes it.
func cycle(ctx context.Context, cfg bvisor.Config, script, want string) error {
	sb, err := bvisor.New(ctx, harness.WithEngine(cfg))
	if err != nil {
		return err
	}
	res, err := sb.Bash(ctx, script)
	return errors.Join(expect(res, err, want), sb.Close())
}

func TestKilledEmbedderLeavesNothing(t *testing.T) { killEmbedders(t, 12) }

func TestKilledEmbedderSoak(t *testing.T) {
	harness.Soak(t)
	if slowest := killEmbedders(t, 300); slowest > time.Second {
		t.Error("that is over a second")
	}
}

func killEmbedders(t *testing.T, rounds int) (slowest time.Duration) {
	// Whatever outlives the embedder then stays beneath this process, where it can be counted.
	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	defer func() { must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) }()
	stores, dice, caught := harness.StoreDir(t), rand.New(rand.NewPCG(1, 2)), 0
	for round := range rounds {
		cmd := embedder(t, "doomed", stores)
		out, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		_, err = bufio.NewReader(out).ReadString('\n')
		must(t, err)
		if round%2 == 0 { // On a slow machine, every kill could otherwise come before the first sandbox.
			harness.Eventually(t, "a guest", func() bool { return len(descendants(cmd.Process.Pid)) > 6 })
		}
		time.Sleep(time.Duration(dice.Int64N(int64(time.Millisecond) << dice.IntN(9))))
		entries, _ := os.ReadDir(stores)
		caught += len(entries)

		killed := time.Now()
		must(t, cmd.Process.Kill())
		mentions(t, "the embedder's end", cmd.Wait(), "killed")
		harness.Eventually(t, "every process to go", func() bool {
			for {
				if pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil); pid <= 0 {
					return err == unix.ECHILD
				}
			}
		})
		slowest = max(slowest, time.Since(killed))
		if entries, _ = os.ReadDir(stores); len(entries) > 0 {
			t.Fatalf("stores are left: %v", entries)
		}
		if left := cgroupsOf(cmd.Process.Pid); len(left) > 0 { // Now, before a later embedder sweeps them.
			t.Fatalf("cgroups are left: %q", left)
		}
	}
	t.Logf("%d embedders killed with %d live sandboxes; all was gone after %v at most (load %s)", rounds, caught, slowest, loadAverage())
	return slowest
}

// cgroupsOf finds the groups that an embedder has made, by their names.
func cgroupsOf(pid int) (found []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if ours, _ := filepath.Match(fmt.Sprintf("bvisor-*-%d-*", pid), filepath.Base(path)); ours && err == nil {
			found = append(found, path)
		}
		return nil
	})
	return found
}

// reaper waits for any child, as an init or a shell does, while it uses sandboxes.
func reaper(ctx context.Context, cfg bvisor.Config) error {
	var statuses sync.Map
	go func() {
		for {
			var status unix.WaitStatus
			if pid, err := unix.Wait4(-1, &status, 0, nil); err == nil {
				statuses.Store(pid, status)
			} else {
				time.Sleep(time.Millisecond)
			}
		}
	}()
	for n := range 15 {
		pid, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", fmt.Sprint("exit ", n)}, nil)
		if err := errors.Join(err, cycle(ctx, cfg, "sleep 100 & (exit 3); echo $?", "3\n")); err != nil {
			return err
		}
		status, reaped := statuses.Load(pid)
		for ; !reaped && ctx.Err() == nil; status, reaped = statuses.Load(pid) {
			time.Sleep(time.Millisecond)
		}
		if !reaped || status.(unix.WaitStatus).ExitStatus() != n {
			return fmt.Errorf("the embedder's child exited with %d, and its reaper got %v", n, status)
		}
	}
	return nil
}

func TestEmbedderMayReapEveryChild(t *testing.T) {
	t.Parallel()
	stores := harness.StoreDir(t)
	must(t, embedder(t, "reaper", stores).Run())
	entries, _ := os.ReadDir(stores)
	equal(t, "stores left", len(entries), 0)
}

// processState is what a library must not change.
func processState(t *testing.T) string {
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	state := slices.DeleteFunc(strings.Split(string(status), "\n"), func(line string) bool {
		name, _, _ := strings.Cut(line, ":")
		return !slices.Contains([]string{"Umask", "SigIgn", "SigCgt", "NoNewPrivs", "Seccomp_filters", "CapEff"}, name)
	})
	for _, name := range []string{"limits", "cgroup", "oom_score_adj"} {
		text, _ := os.ReadFile("/proc/self/" + name)
		state = append(state, string(text))
	}
	cwd, _ := os.Readlink("/proc/self/cwd")
	return strings.Join(append(state, cwd), "\n")
}

func TestEmbedderKeepsItsOwnChildrenAndState(t *testing.T) {
	before := processState(t)
	cfg := leavesNothing(t, harness.Dir(t))
	spread(t, 6, 48, func(n int) error {
		if n%2 == 0 {
			return cycle(harness.Context(t), cfg, "umask 077; cd /; ulimit -n 64; sleep 100 & echo in", "in\n")
		}
		// Output also waits for the end of the pipe, which no init may hold open.
		cmd := exec.CommandContext(harness.Context(t), "sh", "-c", "sleep 0.01; echo out; exit 7")
		if out, err := cmd.Output(); string(out) != "out\n" || cmd.ProcessState.ExitCode() != 7 {
			return fmt.Errorf("the embedder's child gave %q and %v", out, err)
		}
		return nil
	})
	equal(t, "the process's state", processState(t), before)
}

// A child of the embedder holds a copy of each descriptor until its own exec. That is rarely long
// enough to matter, so this test holds one itself, until the exec's third try.
func TestExecWaitsForAStrayWriter(t *testing.T) {
	harness.PortableOnly(t, "the embedder never holds a guest's file open for writing")
	t.Parallel()
	stores := harness.StoreDir(t)
	var stray atomic.Pointer[os.File]
	tries := 0
	sb := fragile(t, bvisor.Config{StoreDir: stores}, chaos.Plan{
		Faults: []chaos.Fault{{Effect: chaos.Delay, Delay: 1, Calls: []string{"exec"}, Program: "env"}},
		Report: func(chaos.Action) {
			if tries++; tries == 3 {
				_ = stray.Load().Close()
			}
		},
	})
	harness.Bash(t, sb, "cp /bin/true true")
	program, err := os.Stat("/bin/true")
	must(t, err)
	files, _ := filepath.Glob(stores + "/*/*")
	files = slices.DeleteFunc(files, func(name string) bool {
		info, err := os.Lstat(name)
		return err != nil || info.Size() != program.Size()
	})
	if len(files) != 1 {
		t.Fatalf("the copy is one of %q", files)
	}
	file, err := os.OpenFile(files[0], os.O_WRONLY, 0)
	must(t, err)
	stray.Store(file)
	must(t, sb.Command(harness.Context(t), "env", "./true").Run())
}

func TestWriteThenExec(t *testing.T) { writeThenExec(t, 1) }

func TestWriteThenExecSoak(t *testing.T) {
	harness.Soak(t)
	writeThenExec(t, 20)
}

// writeThenExec provokes ETXTBSY: each fork of the embedder copies the descriptors that its
// supervisors have open for writing at that moment.
func writeThenExec(t *testing.T, rounds int) {
	const sandboxes = 50
	cfg := leavesNothing(t, harness.Dir(t))
	program, err := os.ReadFile("/bin/echo")
	must(t, err)
	var done atomic.Bool
	var forker sync.WaitGroup
	defer forker.Wait()
	defer done.Store(true)
	forker.Go(func() {
		for !done.Load() {
			_ = exec.Command("/bin/true").Run()
		}
	})
	spread(t, sandboxes, sandboxes, func(int) (err error) {
		sb, err := bvisor.New(t.Context(), harness.WithEngine(cfg))
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sb.Close()) }()
		for range rounds {
			if err := sb.WriteFile("echo", program, 0o755); err != nil {
				return err
			}
			if err := sb.Command(harness.Context(t), "./echo").Run(); err != nil {
				return err
			}
			res, err := sb.Bash(harness.Context(t), "mkdir -p d; cp echo d/echo && d/echo 1; printf '#!/bin/sh\necho 2' >s; chmod +x s; ./s")
			if err := expect(res, err, "1\n2\n"); err != nil {
				return err
			}
		}
		return nil
	})
}
