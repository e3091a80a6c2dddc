package proc

import (
	"syscall"
	"unsafe"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// This file keeps a spinning thread off one CPU while its autogroup waits to be deprioritised. A
// hundred sandboxes wait ten seconds for that, and the embedder would have no more CPU than each of
// them. Threads that have been deprioritised may use the CPU, so it does not go idle.

// cpuSet is an affinity mask, with room for 8,192 CPUs.
type cpuSet [128]uint64

// get reads a thread's mask, or init's own if tid is zero.
func (s *cpuSet) get(tid int) bool {
	_, _, errno := syscall.RawSyscall(syscall.SYS_SCHED_GETAFFINITY, uintptr(tid), unsafe.Sizeof(*s), uintptr(unsafe.Pointer(s)))
	return errno == 0
}

func (s *cpuSet) set(tid int) syscall.Errno {
	_, _, errno := syscall.RawSyscall(syscall.SYS_SCHED_SETAFFINITY, uintptr(tid), unsafe.Sizeof(*s), uintptr(unsafe.Pointer(s)))
	return errno
}

// withoutFirstOf returns the mask less the first CPU of other.
func (s *cpuSet) withoutFirstOf(other *cpuSet) cpuSet {
	rest := *s
	for i, word := range other {
		if word != 0 {
			rest[i] &^= word & -word
			break
		}
	}
	return rest
}

// leaveSpareCPU moves the task off the first of init's CPUs, which are the embedder's. A task that is
// making a child is left alone, since the child would inherit the mask.
func (k *task) leaveSpareCPU() {
	var own, before, now, all cpuSet
	if k.usualCPUs != nil || k.cloning || !own.get(0) || !before.get(k.tid) {
		return
	}
	narrow := before.withoutFirstOf(&own)
	if narrow == before || narrow == (cpuSet{}) {
		return
	}
	// The kernel remembers the mask that was asked for. A thread that had all of its cpuset should still follow that when it grows.
	for i := range all {
		all[i] = ^uint64(0)
	}
	if all.set(k.tid) == 0 && now.get(k.tid) && now == before {
		before = all
	}
	k.usualCPUs = new(before)
	_ = narrow.set(k.tid) // it only helps others
}

// restoreCPUs undoes leaveSpareCPU. ESRCH says that an exec has given the thread its leader's id, which is reported next.
func (k *task) restoreCPUs() {
	if k.usualCPUs != nil && k.usualCPUs.set(k.tid) != syscall.ESRCH {
		k.usualCPUs = nil
	}
}

// keepAffinity is for a sandbox whose guests set their own masks, which restoreCPUs would overwrite.
func (t *tracer) keepAffinity() {
	t.priorities.keepAffinity = true
	for _, task := range t.tasks {
		task.restoreCPUs()
	}
	t.link.send(wire.Event{Kind: wire.AffinityKept})
}
