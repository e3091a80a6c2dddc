package supervision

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

// hostProcess is a process as the host's /proc shows it.
type hostProcess struct {
	pid, parent int
	state, born string
}

func lookUp(pid int) (p hostProcess) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // It may have just gone.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 {
		return p
	}
	parent, _ := strconv.Atoi(fields[1])
	return hostProcess{pid, parent, fields[0], fields[19]}
}

func alive(pid int) bool {
	state := lookUp(pid).state
	return state != "" && state != "Z" && state != "X"
}

func hostProcesses() (all []hostProcess) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p := lookUp(pid); p.pid != 0 {
				all = append(all, p)
			}
		}
	}
	return all
}

// descendants includes zombies.
func descendants(pid int) []hostProcess {
	children := map[int][]hostProcess{}
	for _, p := range hostProcesses() {
		children[p.parent] = append(children[p.parent], p)
	}
	found := children[pid]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
	}
	return found
}

// marked returns the live processes that have marker in their command lines.
func marked(marker string) (pids []int) {
	for _, p := range hostProcesses() {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.pid)); bytes.Contains(line, []byte(marker)) {
			pids = append(pids, p.pid)
		}
	}
	return pids
}

// newMarker returns an argument for sleep, of about 100 seconds, that no other process has.
func newMarker() string { return fmt.Sprintf("100.%d%d", os.Getpid(), time.Now().UnixNano()) }

// descriptors returns what each of this process's descriptors is open on.
func descriptors() map[int]string {
	targets := map[int]string{}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil {
			fd, _ := strconv.Atoi(entry.Name())
			targets[fd] = target
		}
	}
	return targets
}

// kilobytes returns a field of a file in /proc that is laid out as status is.
func kilobytes(file, field string) int {
	text, _ := os.ReadFile(file)
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	line, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(line, "kB")))
	return n
}

func loadAverage() string {
	text, _ := os.ReadFile("/proc/loadavg")
	return strings.Fields(string(text))[0]
}

// leavesNothing returns a Config with a store directory of its own, and fails the test if it ends
// with a store there, or with more processes, descriptors or goroutines than now. It counts for the
// whole process, so the test must not be parallel.
func leavesNothing(t *testing.T, dir string) bvisor.Config {
	t.Helper()
	cfg := bvisor.Config{Dir: dir, StoreDir: harness.StoreDir(t)}
	warm, err := bvisor.New(t.Context(), harness.WithEngine(cfg)) // The first one starts what a process needs only once.
	must(t, err)
	answers(t, warm)
	must(t, warm.Close())
	time.Sleep(20 * time.Millisecond)
	fds, goroutines := descriptors(), runtime.NumGoroutine()
	t.Cleanup(func() {
		if left := descendants(os.Getpid()); len(left) > 0 {
			t.Errorf("processes are left: %v", left)
		}
		if stores, _ := filepath.Glob(cfg.StoreDir + "/*"); len(stores) > 0 {
			t.Errorf("stores are left: %q", stores)
		}
		// A goroutine that has done its last work may not have returned yet.
		for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			if runtime.NumGoroutine() <= goroutines && len(descriptors()) <= len(fds) {
				return
			}
		}
		var stacks bytes.Buffer
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		t.Errorf("descriptors were %v and are %v\nthere were %d goroutines, and now:\n%s", fds, descriptors(), goroutines, &stacks)
	})
	return cfg
}
