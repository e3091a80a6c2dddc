package syscalls

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/portable"
)

type verdictKind uint8

const (
	result verdictKind = iota
	install
	proceed
	execute
	postpone
)

// Verdict is a handler's decision.
type Verdict struct {
	kind  verdictKind
	value int64 // the result, or the descriptor to install
	errno unix.Errno

	opened *hostfile.File // if set, what to install in place of value
	file   fdtable.File   // the engine's record of that
	// closeFirst keeps the guest from running before the supervisor's copy is closed. It could otherwise miss an
	// EPIPE, an EOF or a hang-up.
	closeFirst  bool
	closeOnExec bool
	release     func()

	plan *wire.ExecPlan
	wait *Wait
}

// Wait is a call that cannot be answered yet. Nothing blocks for it: it is polled when
// Mail.Wake is called or another goroutine posts, and otherwise every so often.
type Wait struct {
	// Poll gives the next verdict, which may be to wait again. If nil, the handler runs again.
	Poll func() Verdict
	// Abandon, if set, is called when the wait ends in any way other than by Poll.
	Abandon func()
	// OnSignal is the answer when the thread has a signal to take: Restartable, EINTR, or zero
	// for a wait that is short and no signal ends.
	OnSignal unix.Errno
	// NotBefore, if set, is when to poll, whatever happens sooner.
	NotBefore time.Time
}

// Restartable is the kernel's ERESTARTSYS: EINTR, unless the handler has SA_RESTART.
const Restartable = unix.Errno(512)

// Value answers with a result.
func Value(n int) Verdict { return Verdict{value: int64(n)} }

// Errno answers with an error or, for zero, with success.
func Errno(errno unix.Errno) Verdict { return Verdict{errno: errno} }

// outcome is Errno for the result of an operation that may have to copy a file first. The call then
// waits, and is handled again from the start.
func outcome(err error) Verdict {
	if errors.Is(err, vfs.ErrCopyInProgress) {
		return Postpone(&Wait{})
	}
	return Errno(sys.Errno(err))
}

// Postpone leaves the call waiting.
func Postpone(w *Wait) Verdict { return Verdict{kind: postpone, wait: w} }

// Delay has the call handled, from the start, once d has passed.
func (c *Call) Delay(d time.Duration) Verdict { return Postpone(&Wait{NotBefore: time.Now().Add(d)}) }

// proceeds lets the kernel run the call. Only a row marked mayContinue can use it.
func proceeds() Verdict { return Verdict{kind: proceed} }

// gives answers with a copy of fd, and closes fd.
func gives(fd int, closeOnExec bool) Verdict {
	return Verdict{kind: install, value: int64(fd), closeOnExec: closeOnExec}
}

// givesFile is gives for a file of the VFS, which is recorded for the new descriptor.
func givesFile(opened portable.Opened, closeOnExec bool) Verdict {
	return Verdict{kind: install, opened: opened.Real, file: opened.File, closeFirst: opened.File.HasOtherEnd(), closeOnExec: closeOnExec}
}

// lends is gives for a descriptor that has another owner; release is called in place of close.
func lends(fd int, closeOnExec bool, release func()) Verdict {
	return Verdict{kind: install, value: int64(fd), closeOnExec: closeOnExec, release: release}
}

// Installed tells a descriptor table what an answer has put in it.
type Installed struct {
	FD          int
	File        fdtable.File
	CloseOnExec bool
}

// Answer carries out a verdict. It is the one place that replies, and does so at most once.
func (c *Call) Answer(v Verdict) (added Installed) {
	if c.answered {
		return added
	}
	if c.wait = v.wait; v.kind == postpone {
		return added
	}
	c.answered = true
	switch v = c.vet(v); {
	case c.traced:
		if v.plan == nil {
			v.plan = &wire.ExecPlan{Errno: v.errno}
		}
		if v.plan.Errno == 0 && c.Tid != c.Thread.Process.Pid {
			c.Affinity.EndPinning() // the thread is about to take its leader's id, and would be given that one's mask
		}
		v.plan.Tid, v.plan.Ticket = c.Tid, c.id
		_ = c.Init.Send(v.plan) // if init is gone, so is the guest
	case v.kind == proceed:
		c.Listener.Continue(c.id)
	case v.kind == install:
		added = c.install(&v)
	default:
		c.Listener.Reply(c.id, v.value, v.errno)
	}
	if c.record != nil {
		c.finishRecord(&v)
	}
	return added
}

// vet refuses a verdict that would let a call through when its row does not allow that.
func (c *Call) vet(v Verdict) Verdict {
	if v.kind == proceed && c.entry.harmless == "" && !c.Watched() || c.traced && v.kind != execute && v.errno == 0 {
		return Errno(unix.ENOSYS)
	}
	return v
}

// install answers with a descriptor, and leaves in v what the guest got.
func (c *Call) install(v *Verdict) Installed {
	fd, errno, replied := c.addFD(v)
	switch {
	case v.opened != nil:
		_ = v.opened.Close()
	case v.release != nil:
		v.release()
	default:
		_ = unix.Close(int(v.value))
	}
	if v.value, v.errno = int64(fd), errno; errno != 0 {
		c.Listener.Reply(c.id, 0, errno)
		return Installed{}
	}
	if !replied {
		c.Listener.Reply(c.id, int64(fd), 0)
	}
	return Installed{fd, v.file, v.closeOnExec}
}

// addFD gives the guest a copy of a verdict's descriptor. It reports whether that, if it worked, has answered the call too.
func (c *Call) addFD(v *Verdict) (fd int, errno unix.Errno, replied bool) {
	source := int(v.value)
	var table *hostfile.Table
	if v.opened != nil {
		source, table = v.opened.Descriptor()
	}
	switch {
	case table != nil: // only a regular file can be there
		fd, errno = c.Listener.ReplyFDFrom(table, c.id, source, v.closeOnExec)
		return fd, errno, true
	case c.worthPinning():
		fd, errno = c.addFDPinned(source, v.closeOnExec)
	case v.closeFirst:
		fd, errno = c.Listener.AddFD(c.id, source, v.closeOnExec)
	default:
		fd, errno = c.Listener.ReplyFD(c.id, source, v.closeOnExec)
		return fd, errno, true
	}
	return fd, errno, false
}

// Waiting returns the call's wait, or nil if it is not waiting.
func (c *Call) Waiting() *Wait { return c.wait }

// Answered reports whether the call has had its reply.
func (c *Call) Answered() bool { return c.answered }

// Abort ends a call that no handler will answer. If it returns a function, the call's owner must run it.
func (c *Call) Abort(errno unix.Errno) (abandon func()) {
	if c.wait != nil {
		abandon = c.wait.Abandon
	}
	c.Answer(Verdict{errno: errno})
	return abandon
}
