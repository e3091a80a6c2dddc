package proc

import (
	"syscall"
	"unsafe"
)

const (
	// longSlice is several times the kernel's usual one, in nanoseconds.
	longSlice = 20e6
	// lowNiceness is the niceness of a deprioritised autogroup, which gives it a ninth of the usual weight.
	lowNiceness = "10"
	// autogroupInterval is how often, in nanoseconds, the kernel lets unprivileged users change any autogroup.
	autogroupInterval = 100e6
)

// priorities records which sessions have been deprioritised.
type priorities struct {
	lowered      map[int]bool // sessions whose autogroup has lowNiceness
	incomplete   bool         // the kernel put off a change, which must be tried again
	tried        int64        // when, in units of autogroupInterval
	keepAffinity bool         // the guests have set a mask, so init must not
}

func (t *tracer) deprioritise(tids []int) {
	wanted := map[int]bool{}
	for _, tid := range tids {
		wanted[tid] = true
	}
	for tid, task := range t.tasks {
		if task.longSlice != wanted[tid] {
			task.longSlice = wanted[tid]
			task.setSlice()
		}
	}
	for _, task := range t.setAutogroups() {
		if !t.priorities.keepAffinity {
			task.leaveSpareCPU()
		}
	}
}

// setAutogroups lowers the weight of each session that has a deprioritised thread, and restores the
// others'. Every command starts a new session, so this never affects the embedder's. It returns the
// deprioritised threads whose session the kernel has put off.
func (t *tracer) setAutogroups() (waiting []*task) {
	members, low := map[int][]*task{}, map[int]bool{}
	for tid, task := range t.tasks {
		if session, errno := sys(syscall.SYS_GETSID, uintptr(tid)); errno == 0 && int(session) != syscall.Getpid() {
			members[int(session)] = append(members[int(session)], task)
			low[int(session)] = low[int(session)] || task.longSlice
		}
	}
	y := &t.priorities
	y.incomplete, y.tried = false, autogroupPeriod()
	for session, tasks := range members {
		if low[session] != y.lowered[session] && !setAutogroup(tasks[0].tid, low[session]) {
			low[session], y.incomplete = y.lowered[session], true
		}
		for _, task := range tasks {
			if task.longSlice && !low[session] {
				waiting = append(waiting, task)
			} else {
				task.restoreCPUs()
			}
		}
	}
	y.lowered = low
	return waiting
}

// setAutogroup reports false if the kernel put the change off.
func setAutogroup(tid int, low bool) bool {
	niceness := "0"
	if low {
		niceness = lowNiceness
	}
	return writeFile(procPath(tid, "autogroup"), niceness) != syscall.EAGAIN
}

func (t *tracer) retryAutogroups() {
	if t.priorities.incomplete && autogroupPeriod() != t.priorities.tried {
		t.setAutogroups()
	}
}

func autogroupPeriod() int64 {
	var now syscall.Timeval
	_ = syscall.Gettimeofday(&now)
	return now.Nano() / autogroupInterval
}

// setSlice keeps the policy and niceness that the task has chosen. Kernels before 6.12 ignore it.
func (k *task) setSlice() {
	var attr struct {
		size, policy              uint32
		flags                     uint64
		nice, priority            int32
		runtime, deadline, period uint64
	}
	_, _, errno := syscall.RawSyscall6(sysSchedGetattr, uintptr(k.tid), uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0, 0, 0)
	if attr.runtime = 0; k.longSlice {
		attr.runtime = longSlice
	}
	if errno == 0 {
		_, _, _ = syscall.RawSyscall(sysSchedSetattr, uintptr(k.tid), uintptr(unsafe.Pointer(&attr)), 0)
	}
}
