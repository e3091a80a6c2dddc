package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// This test is not parallel, since it counts what the whole process holds.
func TestSandboxesLeaveNothingBehind(t *testing.T) {
	dir, stores := harness.Fixture(t, "echo host >file; mkfifo pipe"), harness.StoreDir(t)
	marker := newMarker()
	scripts := []string{
		"true",
		"echo guest >>file; mkdir -p a/b /tmp/c; chmod 0 a",
		"setsid sleep " + marker + " &",
		"(exec -a " + marker + " cat pipe) & sleep " + marker + " & kill -STOP $!",
	}
	cycle := func(n int) {
		sb, err := bvisor.New(t.Context(), harness.WithEngine(bvisor.Config{Dir: dir, StoreDir: stores}))
		must(t, err)
		defer func() { must(t, sb.Close()) }()
		res, err := sb.Bash(t.Context(), scripts[n%len(scripts)])
		must(t, err)
		equal(t, "exit code", res.ExitCode, 0)
		_, err = sb.ReadFile("file")
		must(t, err)
	}

	cycle(0) // The first one starts what a process needs only once.
	time.Sleep(50 * time.Millisecond)
	fds, goroutines := openDescriptors(t), runtime.NumGoroutine()
	for n := range 200 {
		cycle(n)
	}

	equal(t, "child processes", fmt.Sprint(processes(t, func(_ []byte, parent int) bool { return parent == os.Getpid() })), "[]")
	equal(t, "guest processes", running(t, marker), 0)
	equal(t, "files", harness.Native(t, stores, "ls -A"), "")
	// A goroutine that has done its last work may not have returned yet.
	for deadline := time.Now().Add(5 * time.Second); runtime.NumGoroutine() > goroutines; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			var stacks bytes.Buffer
			must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			t.Fatalf("there were %d goroutines, and now:\n%s", goroutines, &stacks)
		}
	}
	if now := openDescriptors(t); len(now) > len(fds) {
		t.Errorf("descriptors were %q, and now are %q", fds, now)
	}
}

func openDescriptors(t *testing.T) (targets []string) {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// newMarker returns an argument for sleep, of about five minutes, by which the
// host can recognise the process.
func newMarker() string { return fmt.Sprintf("300.%d%d", os.Getpid(), time.Now().UnixNano()) }

// running counts the host's processes that have marker as a whole argument.
func running(t testing.TB, marker string) int {
	return len(processes(t, func(cmdline []byte, _ int) bool {
		return bytes.Contains(append([]byte{0}, cmdline...), []byte("\x00"+marker+"\x00"))
	}))
}

// processes lists the ids of the host's processes that match.
func processes(t testing.TB, match func(cmdline []byte, parent int) bool) (pids []int) {
	dirs, err := filepath.Glob("/proc/[0-9]*")
	must(t, err)
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		cmdline, _ := os.ReadFile(dir + "/cmdline") // It may have just exited.
		if state, parent := processState(pid); state != "" && match(cmdline, parent) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// processState returns a process's state letter, or "" if it is gone.
func processState(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 2 {
		return "", 0
	}
	parent, _ = strconv.Atoi(fields[1])
	return fields[0], parent
}
