package errand

import (
	"bytes"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/notif"
)

const (
	// maxErrno is the largest error that a call's result can stand for.
	maxErrno = 4095
	// A call is tried again, up to maxRestarts times, if a stop signal ends it with an error from firstRestart up.
	firstRestart, maxRestarts = 512, 16
	// maxVDSO is how much of the vDSO is searched for an instruction.
	maxVDSO = 64 << 10
)

// Thread is the guest thread that runs an errand.
type Thread struct {
	Tid int

	runner    *Runner
	detention *detention
	ticket    uint64
	lost      bool

	call    wire.Perform
	result  int64
	receive func(Table)

	yield  func(struct{}) bool
	resume func() (struct{}, bool)
	stop   func()
}

// Lost reports whether the thread has died. Every call then gives ESRCH.
func (t *Thread) Lost() bool { return t.lost }

// Call has the thread make a system call. It must be one that the filter allows with these arguments, and that cannot give ESRCH.
func (t *Thread) Call(nr int, args ...uint64) (uint64, unix.Errno) {
	if t.call.At == 0 && !t.lost {
		if t.call.At = findCallInstruction(t.Tid); t.call.At == 0 {
			return 0, unix.ENOEXEC
		}
	}
	t.call = wire.Perform{Tid: t.Tid, Ticket: t.ticket, At: t.call.At, Nr: nr}
	copy(t.call.Args[:], args)
	for tries := 0; !t.lost; tries++ {
		t.runner.send(&t.call)
		switch alive := t.yield(struct{}{}); {
		case !alive || t.result == -int64(unix.ESRCH):
			t.lost = true
		case t.result >= 0 || t.result < -maxErrno:
			return uint64(t.result), 0
		case -t.result < firstRestart || tries == maxRestarts:
			return 0, unix.Errno(-t.result)
		}
	}
	return 0, unix.ESRCH
}

// findCallInstruction returns the address of one in the thread's vDSO, or zero.
func findCallInstruction(tid int) (at uint64) {
	instruction := []byte{0x0f, 0x05} // syscall
	if runtime.GOARCH == "arm64" {
		instruction = []byte{0x01, 0, 0, 0xd4} // svc #0
	}
	hostproc.Of(tid).EachMapping(func(m *hostproc.Mapping) {
		if m.Path != "[vdso]" || m.Protection()&unix.PROT_EXEC == 0 {
			return
		}
		start, length, _ := m.Extent()
		code := make([]byte, min(length, maxVDSO))
		if notif.Memory(tid).Read(start, code) != 0 {
			return
		}
		if i := bytes.Index(code, instruction); i >= 0 {
			at = start + uint64(i)
		}
	})
	return at
}

// Table is the descriptor table of a thread that waits in a call.
type Table struct {
	listener notif.Listener
	call     uint64
}

// Add gives the thread a copy of fd that closes on exec, and returns its number.
func (t Table) Add(fd int) (int, unix.Errno) { return t.listener.AddFD(t.call, fd, true) }

// Replace puts a copy of fd at the thread's number target, as dup2 would.
func (t Table) Replace(target, fd int, closeOnExec bool) unix.Errno {
	return t.listener.SetFD(t.call, fd, target, closeOnExec)
}

// Receive has the thread wait in the supervisor while give changes its descriptors. give must not call the thread.
func (t *Thread) Receive(give func(Table)) {
	t.receive = give
	_, _ = t.Call(unix.SYS_IOCTL, ^uint64(0)) // every filter notifies an unknown request; give sees the errors that matter
	t.receive = nil
}

// Expects reports whether a notification is of an errand's call. A nil Runner expects none.
func (r *Runner) Expects(n *notif.Notification) bool {
	if r == nil || r.running == nil {
		return false
	}
	call := &r.running.call
	return int(n.Tid) == call.Tid && int(n.Number) == call.Nr && n.Args == call.Args
}

// Answer answers a notification that it Expects. Hooks and faults never see one: the call is not the guest's own.
func (r *Runner) Answer(n *notif.Notification) {
	if give := r.running.receive; give != nil {
		give(Table{r.listener, n.ID})
		r.listener.Reply(n.ID, 0, 0)
	} else {
		r.listener.Continue(n.ID)
	}
}
