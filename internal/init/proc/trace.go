package proc

import (
	"syscall"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// task is one traced thread.
type task struct {
	tid, pid int
	thread   bool // not the leader of its process
	command  *command
	space    *addressSpace

	cloning    bool
	cloneFlags uint64
	exec       *execution
	stopped    bool // by job control
	reaped     bool // so its id may be another's, though its exit has yet to be reported

	// interruptedIn is one more than the number of a call that the supervisor has chosen to
	// interrupt, as the kernel would a blocking one; otherwise zero.
	interruptedIn int
	restart       restartState
	throttled     bool    // a pause has asked it to stop
	longSlice     bool    // from a Deprioritise, or inherited
	usualCPUs     *cpuSet // while it is kept off one of them
	detention     detention
}

func (t *tracer) report(tid int, status syscall.WaitStatus, usage *syscall.Rusage) {
	task := t.tasks[tid]
	if task == nil {
		t.unclaimed[tid] = status
		t.killUnclaimed()
		return
	}
	delete(t.limiter.held, task)
	if task.reaped = hasExited(status); !task.reaped {
		task.restoreCPUs() // before a clone or a new program can inherit the mask
	}
	cause := int(status >> 16)
	forked := cause == syscall.PTRACE_EVENT_FORK || cause == syscall.PTRACE_EVENT_VFORK || cause == syscall.PTRACE_EVENT_CLONE
	if !forked {
		t.endClone(task)
	}
	sig := syscall.Signal(status >> 8 & 0xff)
	if task.reaped || cause == syscall.PTRACE_EVENT_EXEC {
		t.unhalt(task)
	} else if task.detention.call != nil {
		t.advance(task, cause, sig)
		return
	}
	t.noteStop(task, cause == ptraceEventStop && sig != syscall.SIGTRAP)
	switch {
	case task.reaped:
		t.exited(task, status, usage)
	case forked:
		t.forked(task)
	case cause == ptraceEventSeccomp:
		t.enteredCall(task)
	case cause == syscall.PTRACE_EVENT_EXEC:
		t.execed(task)
	case task.stopped:
		_ = ptrace(ptraceListen, tid, 0) // a job-control stop: stay stopped until SIGCONT
	case cause == ptraceEventStop:
		t.proceed(task)
	case sig == syscall.SIGTRAP|0x80:
		t.returnedFromCall(task)
	case tid == t.launcher.pid:
		task.resume(0)
	default:
		t.deliver(task, sig)
	}
}

func (t *tracer) noteStop(task *task, stopped bool) {
	if stopped == task.stopped {
		return
	}
	task.stopped = stopped
	t.link.send(wire.Event{Kind: wire.JobStopped, Tid: int32(task.tid), Stopped: stopped})
}

// resume lets the task run. It fails only if the task has been killed, which is reported next.
func (k *task) resume(sig syscall.Signal) {
	if k.detention.wanted { // each stop cancels the request for one
		_ = ptrace(ptraceInterrupt, k.tid, 0)
	}
	_ = ptrace(syscall.PTRACE_CONT, k.tid, uintptr(sig))
}

// kill kills the process that the task leads. Killing its threads would add nothing, and an exec frees
// a thread's id before init hears of it.
func (k *task) kill() {
	if !k.thread && !k.reaped {
		_ = syscall.Kill(k.tid, syscall.SIGKILL)
	}
}

func hasExited(status syscall.WaitStatus) bool { return status.Exited() || status.Signaled() }

// refuse makes the call at which the task is stopped fail.
func (k *task) refuse(r *registers, errno syscall.Errno) {
	r.setResult(-int64(errno))
	r.storeAs(k.tid, -1)
	k.resume(0)
}

// enteredCall handles a call that the filter sent to the tracer: a clone or an exec.
func (t *tracer) enteredCall(task *task) {
	var r registers
	if !r.load(task.tid) {
		return
	}
	switch nr := r.number(); {
	case nr != syscall.SYS_EXECVE && nr != sysExecveat:
		t.admitClone(task, &r)
	case task.tid == t.launcher.pid:
		t.launched(0, syscall.Errno(-t.launcher.clone.result))
		task.resume(0)
	default:
		t.askForPlan(task, &r)
	}
}

func (t *tracer) admitClone(task *task, r *registers) {
	if t.full() {
		t.link.send(wire.Event{Kind: wire.CloneRefused, Tid: int32(task.tid)})
		task.refuse(r, syscall.EAGAIN)
		return
	}
	task.cloning, task.cloneFlags = true, r.cloneFlags()
	t.cloning++
	task.resume(0)
}

// full reports whether another task would pass the limit. Zombies count: they hold host pids.
func (t *tracer) full() bool {
	room := t.setup.MaxTasks - (len(t.tasks) - 1) - t.cloning
	if len(t.zombies) >= room {
		for pid := range t.zombies {
			if syscall.Kill(pid, 0) != nil {
				delete(t.zombies, pid)
			}
		}
	}
	return len(t.zombies) >= room
}

func (t *tracer) endClone(task *task) {
	if task.cloning {
		task.cloning = false
		t.cloning--
		t.killUnclaimed()
	}
}

// killUnclaimed kills children whose parent died before reporting them. They have not run yet.
func (t *tracer) killUnclaimed() {
	if t.cloning > 0 {
		return
	}
	for tid, status := range t.unclaimed {
		if !hasExited(status) {
			_ = syscall.Kill(tid, syscall.SIGKILL)
		}
		delete(t.unclaimed, tid)
	}
}

func (t *tracer) forked(parent *task) {
	tid, ok := eventMessage(parent.tid)
	if !ok {
		return
	}
	flags := parent.cloneFlags
	child := &task{tid: tid, thread: flags&syscall.CLONE_THREAD != 0, command: parent.command, space: parent.space}
	child.pid, child.longSlice = tid, parent.longSlice
	if c := child.command; child.thread {
		child.detention.wanted = parent.detention.wanted
		if child.pid = parent.pid; child.pid == c.pid && t.running[c] {
			c.threads[tid] = true
		}
	}
	if flags&syscall.CLONE_VM == 0 {
		child.space = new(addressSpace)
		child.restart = parent.restart // it may be inside a handler
	}
	t.tasks[tid] = child
	delete(t.zombies, tid)
	status, early := t.unclaimed[tid]
	if child.reaped = early && hasExited(status); !child.reaped {
		t.measure(child)
	}
	if parent.tid == t.launcher.pid {
		child.command = t.launcher.queue[0]
		t.launched(tid, 0)
	} else {
		t.link.send(wire.Event{Kind: wire.Forked, Tid: int32(tid), Caller: int32(parent.tid), CloneFlags: flags})
	}
	delete(t.unclaimed, tid)
	if child.command.killed {
		child.kill()
	}
	if early {
		t.report(tid, status, new(syscall.Rusage))
	}
	t.endClone(parent)
	parent.resume(0)
}

// eventMessage returns the id that goes with the event at which tid is stopped.
func eventMessage(tid int) (int, bool) {
	message, err := syscall.PtraceGetEventMsg(tid)
	return int(message), err == nil
}

func (t *tracer) exited(task *task, status syscall.WaitStatus, usage *syscall.Rusage) {
	delete(t.tasks, task.tid)
	if task.tid == t.launcher.pid {
		t.shutDown()
	}
	task.endExec()
	event := wire.Event{Kind: wire.Exited, Tid: int32(task.tid), Status: status}
	if !task.thread {
		t.zombies[task.tid] = true
		event.CPUTime = usage.Utime.Nano() + usage.Stime.Nano()
		event.PeakRSS = usage.Maxrss << 10
		t.watch.processEnded(task.tid, event.CPUTime)
	}
	c := task.command
	if delete(c.threads, task.tid); task.tid == c.pid {
		t.stopTiming(c)
		event.Elapsed, event.EndedFirst = c.ended-c.began, c.endedFirst
	}
	t.reportOverdue(c)
	if s := c.script; s != nil {
		_, errno := s.failure()
		event.Errno = uint32(errno)
	}
	t.link.send(event)
}

func (t *tracer) interrupt(r *wire.Interrupt) {
	if task := t.tasks[r.Tid]; task != nil {
		task.interruptedIn = r.Nr + 1
		_ = ptrace(ptraceInterrupt, r.Tid, 0)
	}
	t.link.send(wire.Event{Kind: wire.Interrupted, Tid: int32(r.Tid)})
}
