package proc

import (
	"syscall"
	"unsafe"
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

// set fails if the mask is empty.
func (s *cpuSet) set(tid int) bool {
	_, _, errno := syscall.RawSyscall(syscall.SYS_SCHED_SETAFFINITY, uintptr(tid), unsafe.Sizeof(*s), uintptr(unsafe.Pointer(s)))
	return errno == 0
}

// removeFirstOf takes out the first CPU of other.
func (s *cpuSet) removeFirstOf(other *cpuSet) {
	for i, word := range other {
		if word != 0 {
			s[i] &^= word & -word
			return
		}
	}
}

// narrowing is a change that init has made to a task's mask.
type narrowing struct{ before, after cpuSet }

// leaveSpareCPU moves the task off the first of init's CPUs, which are the embedder's. A task that is
// making a child is left alone, since the child would inherit the mask.
func (k *task) leaveSpareCPU() {
	if k.narrowed != nil || k.cloning {
		return
	}
	var own cpuSet
	n := new(narrowing)
	if !own.get(0) || !n.before.get(k.tid) {
		return
	}
	n.after = n.before
	if n.after.removeFirstOf(&own); n.after != n.before && n.after.set(k.tid) {
		k.narrowed = n
	}
}

// restoreCPUs undoes leaveSpareCPU, unless the task has since chosen a mask of its own.
func (k *task) restoreCPUs() {
	if k.narrowed == nil {
		return
	}
	var now cpuSet
	if !now.get(k.tid) {
		return // an exec has given the thread its leader's id, and is reported next
	}
	if now == k.narrowed.after {
		k.narrowed.before.set(k.tid)
	}
	k.narrowed = nil
}
