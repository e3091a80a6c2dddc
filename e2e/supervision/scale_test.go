package supervision

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// usage is what the embedder holds. Sizes are in KiB.
type usage struct{ Heap, Resident, Descriptors, Goroutines, Threads int }

func measure() usage {
	time.Sleep(200 * time.Millisecond) // Drivers give their threads back, and pipes drain.
	runtime.GC()                       // A sync.Pool takes two collections to empty.
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return usage{
		int(stats.HeapAlloc >> 10), kilobytes("/proc/self/status", "RssAnon"),
		len(descriptors()), runtime.NumGoroutine(), kilobytes("/proc/self/status", "Threads"),
	}
}

// fleet starts sandboxes that have each written their number to a file.
func fleet(t *testing.T, cfg bvisor.Config, count int) []*bvisor.Sandbox {
	all := make([]*bvisor.Sandbox, count)
	t.Cleanup(func() {
		for _, sb := range all {
			if sb != nil {
				wraps(t, "Close", sb.Close(), nil)
			}
		}
	})
	spread(t, 4, count, func(n int) (err error) {
		if all[n], err = bvisor.New(t.Context(), harness.WithEngine(cfg)); err != nil {
			return err
		}
		res, err := all[n].Bash(harness.Context(t), fmt.Sprint("ls /usr >/dev/null; echo ", n, " >number"))
		return expect(res, err, "")
	})
	return all
}

func TestManyLiveSandboxes(t *testing.T) { liveSandboxes(t, 30) }

func TestManyLiveSandboxesSoak(t *testing.T) {
	harness.Soak(t)
	each, kernel := liveSandboxes(t, 1000)
	t.Logf("the host's kernel has grown by %d KiB for each (load %s)", kernel, loadAverage())
	if each*1024 > 3e6 {
		t.Error("that is over 3 MB each")
	}
}

// kernelMemory returns the KiB that the whole host has in the kernel's objects and stacks, and on tmpfs.
func kernelMemory() (total int) {
	for _, field := range []string{"Slab", "KernelStack", "Percpu", "Shmem"} {
		total += kilobytes("/proc/meminfo", field)
	}
	return total
}

// liveSandboxes returns the KiB that an idle sandbox takes in processes, and in the kernel. The second is right
// only on a quiet machine.
func liveSandboxes(t *testing.T, count int) (each, kernel int) {
	cfg := leavesNothing(t, harness.Dir(t))
	before, kernelBefore := measure(), kernelMemory()
	all := fleet(t, cfg, count)
	idle, kernelIdle := measure(), kernelMemory()

	// A launcher shares its init's address space, so the init's figures cover both.
	var inits, pss, tables int
	for _, p := range descendants(os.Getpid()) {
		if p.parent == os.Getpid() {
			inits++
			pss += kilobytes(fmt.Sprintf("/proc/%d/smaps_rollup", p.pid), "Pss")
			tables += kilobytes(fmt.Sprintf("/proc/%d/status", p.pid), "VmPTE")
		}
	}
	equal(t, "inits", inits, count)
	equal(t, "their memory could be read", pss > 0, true)
	own := idle.Resident - before.Resident
	fds := float64(idle.Descriptors-before.Descriptors) / float64(count)
	t.Logf("each of %d idle sandboxes: %d KiB (init and launcher %d, their page tables %d, embedder %d), %.1f descriptors, %.1f goroutines; %d threads in all",
		count, (pss+tables+own)/count, pss/count, tables/count, own/count, fds, float64(idle.Goroutines-before.Goroutines)/float64(count), idle.Threads)
	equal(t, "at most 12 descriptors each", fds <= 12, true)
	equal(t, "no thread each", idle.Threads-before.Threads < 100, true)

	spread(t, 4, count, func(n int) error {
		res, err := all[n].Bash(harness.Context(t), "cat number")
		return expect(res, err, fmt.Sprintln(n))
	})
	return (pss + tables + own) / count, (kernelIdle - kernelBefore) / count
}

func TestCyclesAreFlat(t *testing.T) { cycles(t, 80) }

func TestCyclesSoak(t *testing.T) {
	harness.Soak(t)
	cycles(t, 20_000)
}

func cycles(t *testing.T, count int) {
	cfg := leavesNothing(t, harness.Fixture(t, "echo host >file"))
	run := func(count int) usage {
		spread(t, 4, count, func(int) error { return cycle(t.Context(), cfg, "echo guest >>file; cat file", "host\nguest\n") })
		return measure()
	}
	began := time.Now()
	early, late := run(count/10), run(count-count/10)
	t.Logf("after %d cycles %+v; after %d %+v (%v, load %s)", count/10, early, count, late, time.Since(began).Round(time.Second), loadAverage())
	// The slack is for the runtime's own caches. At full size it is 15 bytes a cycle.
	const slack = 256
	equal(t, "the heap is flat", late.Heap <= early.Heap+slack, true)
	equal(t, "descriptors", late.Descriptors, early.Descriptors)
	equal(t, "goroutines are flat", late.Goroutines <= early.Goroutines, true)
}

// One sandbox that runs commands for days must not grow either.
func TestCommandsAreFlat(t *testing.T) { commands(t, 80) }

func TestCommandsSoak(t *testing.T) {
	harness.Soak(t)
	equal(t, "init is flat", commands(t, 10_000) < 512, true)
}

// commands returns how many KiB init has grown, which means little before its first collection.
func commands(t *testing.T, count int) int {
	sb := harness.New(t, leavesNothing(t, harness.Dir(t)))
	initPID := descendants(os.Getpid())[0].pid
	run := func(count int) (usage, int) {
		spread(t, 2, count, func(int) error {
			res, err := sb.Bash(t.Context(), "echo text >f$$; rm f$$; :")
			return expect(res, err, "")
		})
		return measure(), kilobytes(fmt.Sprintf("/proc/%d/status", initPID), "RssAnon")
	}
	early, earlyInit := run(count / 10)
	late, lateInit := run(count - count/10)
	t.Logf("after %d commands %+v, init %d KiB; after %d %+v, init %d KiB", count/10, early, earlyInit, count, late, lateInit)
	equal(t, "the heap is flat", late.Heap <= early.Heap+256, true)
	equal(t, "descriptors", late.Descriptors, early.Descriptors)
	return lateInit - earlyInit
}
