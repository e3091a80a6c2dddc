package proc

import (
	"syscall"
	"unsafe"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// The supervisor cannot change a guest's mappings or its session, and can give it a descriptor only during a call.
// So init stops the guest, and has it make the calls itself.

const (
	ptraceGetSigmask = 0x420a
	ptraceSetSigmask = 0x420b
	ptraceGetRseq    = 0x420f
)

// detention is a task's part in a Detain.
type detention struct {
	wanted bool
	ticket uint64 // not zero while the task is halted
	call   *performance
}

// performance is a Perform in progress. The task stops at the call's entry, at its exit, and then where it was halted.
type performance struct {
	*wire.Perform
	saved             registers
	mask              uint64
	entered, returned bool
	result            int64
}

func (t *tracer) detain(pid int) {
	for _, task := range t.tasks {
		if task.pid == pid && pid != t.launcher.pid {
			task.detention.wanted = true
			t.pause(task)
		}
	}
	t.link.send(wire.Event{Kind: wire.Detained, Tid: int32(pid), Ticket: t.tickets})
}

// halt leaves a task in a stop that has no signal.
func (t *tracer) halt(task *task) {
	t.tickets++
	task.detention.ticket = t.tickets
	t.link.send(wire.Event{Kind: wire.Halted, Tid: int32(task.tid), Ticket: t.tickets})
}

func (t *tracer) endDetention(pid int) {
	for _, task := range t.tasks {
		if task.pid != pid {
			continue
		}
		halted := task.detention.ticket != 0
		if task.detention = (detention{}); halted {
			// It stops once more, since a pause or a job-control stop may have begun meanwhile.
			t.pause(task)
			task.resume(0)
		}
	}
}

func (t *tracer) perform(request *wire.Perform) {
	task, p := t.tasks[request.Tid], &performance{Perform: request}
	if task == nil || task.detention.ticket != request.Ticket || !p.saved.load(task.tid) {
		t.performed(request, -int64(syscall.ESRCH))
		return
	}
	task.detention.call = p
	task.keepWait(&p.saved)
	leaveCriticalSection(task.tid, &p.saved)
	all := ^uint64(0)
	transferMask(ptraceGetSigmask, task.tid, &p.mask)
	transferMask(ptraceSetSigmask, task.tid, &all)
	r := p.saved
	r.jumpToCall(request.At, request.Nr)
	*r.arg(0) = request.Args[0] // on arm64, the filter sees the value that it had before the stop
	r.storeAs(task.tid, -1)
	_ = ptrace(syscall.PTRACE_SYSCALL, task.tid, 0)
}

func (t *tracer) performed(request *wire.Perform, result int64) {
	t.link.send(wire.Event{Kind: wire.Performed, Tid: int32(request.Tid), Ticket: request.Ticket, Result: result})
}

// advance takes a stop of a task that is making a call for the supervisor.
func (t *tracer) advance(task *task, cause int, sig syscall.Signal) {
	p := task.detention.call
	var r registers
	switch atCall := cause == 0 && sig == syscall.SIGTRAP|0x80; {
	case p.returned:
		p.saved.storeAs(task.tid, p.saved.inProgress())
		transferMask(ptraceSetSigmask, task.tid, &p.mask)
		task.detention.call = nil
		t.performed(p.Perform, p.result)
	case !atCall:
		if cause != 0 {
			sig = 0
		}
		_ = ptrace(syscall.PTRACE_SYSCALL, task.tid, uintptr(sig)) // SIGSTOP, which no mask holds back
	case !r.load(task.tid):
	case p.entered:
		p.result, p.returned = r.result(), true
		r.storeAs(task.tid, -1)
		task.resume(0) // which stops it again before it reaches its own code
	default:
		// The call is set here, so it is the right one whatever the guest has put at that address.
		for i, arg := range p.Args {
			*r.arg(i) = arg
		}
		p.entered = true
		r.storeAs(task.tid, p.Nr)
		_ = ptrace(syscall.PTRACE_SYSCALL, task.tid, 0)
	}
}

// unhalt is for a halted task that has reported something else: it has died, or another thread's exec has taken its id.
func (t *tracer) unhalt(task *task) {
	if p := task.detention.call; p != nil {
		t.performed(p.Perform, -int64(syscall.ESRCH))
	}
	task.detention.ticket, task.detention.call = 0, nil
}

func transferMask(request uintptr, tid int, mask *uint64) {
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PTRACE, request, uintptr(tid), sigsetSize, uintptr(unsafe.Pointer(mask)), 0, 0)
}

// leaveCriticalSection aborts a restartable sequence that the task was stopped in. The kernel would, but it will
// next see the task elsewhere.
func leaveCriticalSection(tid int, r *registers) {
	var area struct{ at, _, _ uint64 }
	var current uint64
	var section struct{ _, start, length, abort uint64 }
	peek := func(at uint64, into unsafe.Pointer, size uintptr) bool {
		_, err := syscall.PtracePeekData(tid, uintptr(at), unsafe.Slice((*byte)(into), size))
		return err == nil
	}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PTRACE, ptraceGetRseq, uintptr(tid), unsafe.Sizeof(area), uintptr(unsafe.Pointer(&area)), 0, 0)
	if area.at != 0 && peek(area.at+8, unsafe.Pointer(&current), 8) && current != 0 &&
		peek(current, unsafe.Pointer(&section), unsafe.Sizeof(section)) && r.PC()-section.start < section.length {
		r.SetPC(section.abort)
	}
}
