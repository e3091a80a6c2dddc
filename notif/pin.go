package notif

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file gives a guest a descriptor without leaving the supervisor's CPU.
//
// Only the guest's own thread can install one. The kernel wakes it for that on an idle CPU, and then the
// supervisor on another, and each can take longer than the rest of an open does. If neither thread may run
// anywhere else, there are only two context switches.

// AddFDPinned is AddFD, with the caller and the guest's thread tid kept on one CPU meanwhile. Both have their
// affinity back before it returns, so the thread's own code never runs pinned. Nothing else may read or change
// that thread's affinity during the call, or take its id by an exec.
func (l Listener) AddFDPinned(id uint64, tid, fd int, closeOnExec bool) (int, unix.Errno) {
	runtime.LockOSThread() // this also keeps the runtime from cloning a new thread from this one
	defer runtime.UnlockOSThread()
	var cpu uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	var guest, own unix.CPUSet
	if l.Valid(id) && pin(tid, int(cpu), &guest) {
		defer func() {
			if l.Valid(id) { // or tid may be another thread's by now
				unpin(tid, &guest)
			}
		}()
		if pin(0, int(cpu), &own) {
			defer unpin(0, &own)
		}
	}
	return l.AddFD(id, fd, closeOnExec)
}

// pin keeps a thread on a CPU, if that is one of several that it may use. It leaves those in before.
func pin(tid, cpu int, before *unix.CPUSet) bool {
	var one unix.CPUSet
	one.Set(cpu)
	return unix.SchedGetaffinity(tid, before) == nil && before.IsSet(cpu) && *before != one && unix.SchedSetaffinity(tid, &one) == nil
}

// unpin tries every CPU first. The kernel remembers the mask that was asked for, so a thread that asked for none
// would otherwise not follow its cpuset when that grows.
func unpin(tid int, before *unix.CPUSet) {
	var now unix.CPUSet
	now.Fill()
	if unix.SchedSetaffinity(tid, &now) != nil || unix.SchedGetaffinity(tid, &now) != nil || now != *before {
		_ = unix.SchedSetaffinity(tid, before) // it was allowed a moment ago, so only a dead thread refuses
	}
}
