package proc

import "syscall"

const (
	auditArch = 0xc000003e

	sysProcessVMWritev = 311
	sysSchedSetattr    = 314
	sysSchedGetattr    = 315
	sysSeccomp         = 317
	sysSendmmsg        = 307
	sysStatx           = 332
	sysExecveat        = 322
	sysEpollPwait2     = 441
	sysIOPgetevents    = 333
	sysEpollWait       = syscall.SYS_EPOLL_WAIT
)

// registers are a stopped task's.
type registers struct{ syscall.PtraceRegs }

// restartState is what deliver remembers between stops: nothing, on this architecture.
type restartState struct{}

func (r *registers) load(tid int) bool { return syscall.PtraceGetRegs(tid, &r.PtraceRegs) == nil }

// storeAs writes the registers back, with nr as the call in progress; -1 is none.
func (r *registers) storeAs(tid, nr int) {
	r.Orig_rax = uint64(nr)
	_ = syscall.PtraceSetRegs(tid, &r.PtraceRegs)
}

func (r *registers) number() int          { return int(int32(r.Orig_rax)) }
func (r *registers) result() int64        { return int64(r.Rax) }
func (r *registers) setResult(v int64)    { r.Rax = uint64(v) }
func (r *registers) stackPointer() uint64 { return r.Rsp }

func (r *registers) arg(i int) *uint64 {
	return [...]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}[i]
}

// repeatCall changes registers saved at a call's entry so that the call is made again.
func (r *registers) repeatCall() {
	r.Rip -= 2
	r.Rax = r.Orig_rax
}

// jumpToCall has the task make a call next, by the instruction at an address.
func (r *registers) jumpToCall(at uint64, nr int) { r.Rip, r.Rax = at, uint64(nr) }

// inProgress returns what storeAs needs to put back the registers of a task that has stopped outside a call.
func (r *registers) inProgress() int { return r.number() }

func (r *registers) cloneFlags() uint64 {
	switch r.number() {
	case syscall.SYS_FORK:
		return 0
	case syscall.SYS_VFORK:
		return syscall.CLONE_VM | syscall.CLONE_VFORK
	}
	return uint64(uint32(r.Rdi))
}

// keepWait has nothing to do here: the registers hold all that deliver needs to restart a wait.
func (*task) keepWait(*registers) {}

// deliver passes a signal on, first undoing the interruptions that the sandbox itself causes.
func (t *tracer) deliver(task *task, sig syscall.Signal) {
	var r registers
	if r.load(task.tid) && r.number() >= 0 {
		switch {
		case r.result() == -errRestartSys && t.restarts(task, &r):
			r.setResult(-errRestartNoIntr)
			r.storeAs(task.tid, r.number())
		case r.result() == -int64(syscall.EINTR) && sig != syscall.SIGSTOP && wokenByIgnoredSignals(r.number()):
			r.setResult(-errRestartNoHand) // still EINTR if a handler runs
			r.storeAs(task.tid, r.number())
		}
	}
	task.resume(sig)
}
