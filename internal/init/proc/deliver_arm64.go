package proc

import (
	"syscall"
	"unsafe"
)

// Offsets of the saved x0 and pc in a signal frame.
const (
	frameX0 = 128 + 176 + 8
	framePC = frameX0 + 32*8
)

// restartState is what deliver remembers between stops.
type restartState struct {
	// stepping is the call to return to from the signal handler that the task is entering.
	stepping callSite
	// rewound is a call that had failed with EINTR, and that init has set to start again.
	rewound callSite
	// handled has a bit for each call, modulo 64, that a handler may have cut short. The return from
	// that handler looks like the call's own failure, but its first argument is lost by then.
	handled uint64
}

// callSite is a task about to make a call. The zero value is none.
type callSite struct{ pc, sp, x0 uint64 }

func (r *registers) site() callSite { return callSite{r.Pc, r.Sp, r.Regs[0]} }

// deliver passes a signal on, first undoing the interruptions that the sandbox itself causes.
//
// Here the kernel rewinds an interrupted call before the stop and decides on EINTR after it,
// from a value that the tracer cannot reach. So step into the handler, and put the rewound
// registers back in its frame.
func (t *tracer) deliver(task *task, sig syscall.Signal) {
	var r registers
	if !r.load(task.tid) {
		return
	}
	state := &task.restart
	call := state.stepping
	state.stepping = callSite{}
	switch {
	case call.pc != 0 && sig == syscall.SIGTRAP:
		if r.Sp != call.sp { // or else another thread has just removed the handler
			poke(task.tid, r.Sp+frameX0, (*[8]byte)(unsafe.Pointer(&call.x0))[:])
			poke(task.tid, r.Sp+framePC, (*[8]byte)(unsafe.Pointer(&call.pc))[:])
		}
		sig = 0
	case state.rewound != r.site() && isCall(task.tid, r.Pc) && t.restarts(task, &r) && catches(task.tid, sig):
		state.stepping = r.site()
		_ = ptrace(syscall.PTRACE_SINGLESTEP, task.tid, uintptr(sig))
		return
	case wokenByIgnoredSignals(r.number()):
		state.hideWakeUp(task.tid, &r, sig)
	}
	task.resume(sig)
}

// keepWait is for a task that is about to make another call, which will overwrite the kernel's copy of this one's first argument.
func (k *task) keepWait(r *registers) {
	if wokenByIgnoredSignals(r.number()) {
		k.restart.hideWakeUp(k.tid, r, 0)
	}
}

// hideWakeUp has a wait that failed with EINTR start again, unless a handler is to run.
func (s *restartState) hideWakeUp(tid int, r *registers, sig syscall.Signal) {
	bit := uint64(1) << (r.number() % 64)
	failed := r.result() == -int64(syscall.EINTR) && isCall(tid, r.Pc-callSize)
	switch {
	case !failed && !isCall(tid, r.Pc):
	case catches(tid, sig):
		if s.rewound == r.site() {
			r.Pc += callSize
			r.setResult(-int64(syscall.EINTR))
			r.storeAs(tid, -1)
		}
		s.rewound, s.handled = callSite{}, s.handled|bit
	case failed && sig != syscall.SIGSTOP && s.handled&bit == 0:
		if first, ok := firstArgument(tid); ok {
			*r.arg(0) = first
			r.repeatCall()
			r.storeAs(tid, -1)
			s.rewound = r.site()
		}
	}
}

func isCall(tid int, at uint64) bool {
	var code [callSize]byte
	_, err := syscall.PtracePeekText(tid, uintptr(at), code[:])
	return err == nil && code == [...]byte{0x01, 0, 0, 0xd4} // svc #0
}

// firstArgument returns what the result of the task's last call has replaced in x0. The kernel
// shows its copy only at a stop whose siginfo is that of a call's entry, so init sets such a siginfo for a moment.
func firstArgument(tid int) (uint64, bool) {
	const getSyscallInfo, atSeccomp = 0x420e, 3
	var actual siginfo
	var call struct {
		op   uint8
		_    [3]uint64
		args [6]uint64
	}
	if !actual.transfer(syscall.PTRACE_GETSIGINFO, tid) {
		return 0, false
	}
	entry := siginfo{signal: int32(syscall.SIGTRAP), code: int32(syscall.SIGTRAP) | ptraceEventSeccomp<<8}
	entry.transfer(syscall.PTRACE_SETSIGINFO, tid)
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PTRACE, getSyscallInfo, uintptr(tid), unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
	actual.transfer(syscall.PTRACE_SETSIGINFO, tid)
	return call.args[0], call.op == atSeccomp
}

type siginfo struct {
	signal, _, code int32
	_               [116]byte
}

func (s *siginfo) transfer(request uintptr, tid int) bool {
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PTRACE, request, uintptr(tid), 0, uintptr(unsafe.Pointer(s)), 0, 0)
	return errno == 0
}

// catches reports whether the task has a handler for sig.
func catches(tid int, sig syscall.Signal) bool {
	const field = "SigCgt:\t"
	if sig == 0 {
		return false
	}
	for _, line := range readLines(procPath(tid, "status")) {
		if len(line) == len(field)+16 && line[:len(field)] == field {
			digit := line[len(line)-1-int(sig-1)/4]
			if digit >= 'a' {
				digit -= 'a' - '9' - 1
			}
			return (digit-'0')>>((sig-1)%4)&1 != 0
		}
	}
	return false
}
