package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/portable"
)

// Env is what every handler may use. None of it is an actor's state: it is the sandbox's settings, its
// channels to the kernel and to init, a view of its tasks that cannot change them, and the way to send messages.
type Env struct {
	Listener notif.Listener
	Init     Init
	Threads  *threads.View
	Layers   Layers
	Table    Table // for Layers, under the kernel engine
	Hostname string
	// Real is who the guests are to the kernel when they start.
	Real     *cred.Cred
	Vetoes   Vetoes
	Mail     Mail
	Affinity Affinity
}

// Init takes requests for the sandbox's init, which signals and starts the guests.
type Init interface {
	Send(r wire.Request, fds ...int) error
}

// Mail sends a handler's messages to the actors that own what it cannot reach. Each is handled before
// the next call is.
type Mail interface {
	Chdir(t *threads.Thread, dir vfs.Node)
	PlanExec(t *threads.Thread, image threads.Image)
	SetCred(t *threads.Thread, to *cred.Cred)
	SetCoreLimit(p *threads.Process, limit unix.Rlimit)
	// Deny records a refusal in the result of a command.
	Deny(command uint64, kind, target, rule string)
	// DiskFull records that the disk limit has refused a process something.
	DiskFull(p *threads.Process)
	// Wake has the calls that wait tried again soon.
	Wake()
}

// Call is one intercepted syscall, from its arrival until it has been answered.
type Call struct {
	*Env
	Thread *threads.Thread
	Args   Args
	Tid    int
	Number int

	entry *entry
	// id is the notification's, or else the ticket of an exec that is stopped in the tracer.
	id      uint64
	traced  bool
	watched bool
	busy    bool // an earlier try of this exec met ETXTBSY
	checked bool // the thread was seen to be waiting after its memory was last read

	descriptors [2]descriptorArg // one for each of entry.fds
	wait        *Wait
	answered    bool

	given    Args // before any respelling
	record   *Record
	recorded func(*Record)
}

// descriptorArg is what the table's actor, and then the VFS actor, have found a descriptor argument to be.
type descriptorArg struct {
	entry fdtable.Entry
	errno unix.Errno
	portable.Descriptor
}

// Notified makes c the call in a notification.
func (c *Call) Notified(env *Env, n *notif.Notification) {
	c.begin(Call{Env: env, Args: n.Args, Tid: int(n.Tid), Number: int(n.Number), id: n.ID})
}

// Traced makes c the exec in an ExecWanted event.
func (c *Call) Traced(env *Env, e *wire.Event) {
	call := Call{Env: env, Tid: int(e.Tid), Number: int(e.Syscall), id: e.Ticket, traced: true, busy: e.Errno != 0}
	copy(call.Args[:], e.Args[:])
	c.begin(call)
}

func (c *Call) begin(call Call) {
	// The filter passes on only numbers that have a row.
	*c = call
	c.given = c.Args
	if c.Thread = c.Threads.Thread(c.Tid); c.Layers.Mounts {
		c.entry = c.Table.byNumber[c.Number]
		c.watched = c.entry.ruleFor(c.Layers).Decide(&c.Args) == notif.Allow
	} else {
		c.entry = index()[c.Number]
		c.watched = isNative(c.entry.ruleFor(c.Layers))
	}
	if c.entry.respell != nil {
		c.Args = c.entry.respell(c.Args)
	}
}

// Name returns the syscall's name.
func (c *Call) Name() string { return c.entry.name }

// Watched reports whether the call is a native one that was notified only so that it could be disturbed.
func (c *Call) Watched() bool { return c.watched }

// Restart forgets that the call has waited, so that it is handled as if it had just arrived.
func (c *Call) Restart() { c.wait = nil }

// Alive reports whether the thread still waits for the answer.
func (c *Call) Alive() bool {
	if c.traced {
		return c.Threads.Thread(c.Tid) == c.Thread
	}
	return c.Listener.Valid(c.id)
}

// deny records that the sandbox refuses the call, in the command's result and in the call's trace.
func (c *Call) deny(kind, target, rule string) {
	if c.record != nil {
		c.record.Rule = rule
	}
	c.Mail.Deny(c.Thread.Process.Command, kind, target, rule)
}

// confirm makes sure that what has been read came from the calling thread, and not from a
// process that has since been given its id.
func (c *Call) confirm() unix.Errno {
	if !c.checked && !c.Alive() {
		return unix.ESRCH
	}
	c.checked = true
	return 0
}

// int returns an argument of C type int.
func (c *Call) int(arg int) int { return int(int32(c.Args[arg])) }

// read copies guest memory in.
func (c *Call) read(addr uint64, buf []byte) unix.Errno {
	if errno := notif.Memory(c.Tid).Read(addr, buf); errno != 0 {
		return errno
	}
	c.checked = false
	return c.confirm()
}

// text copies a C string in, giving ENAMETOOLONG if it and its NUL exceed limit bytes.
func (c *Call) text(addr uint64, limit int) (string, unix.Errno) {
	s, errno := notif.Memory(c.Tid).String(addr, limit)
	if errno != 0 {
		return "", errno
	}
	c.checked = false
	return s, c.confirm()
}

// write copies a result out.
func (c *Call) write(addr uint64, data []byte) unix.Errno {
	if errno := c.confirm(); errno != 0 {
		return errno
	}
	return notif.Memory(c.Tid).Write(addr, data)
}

// writeCounted copies data out and answers with its length.
func (c *Call) writeCounted(addr uint64, data []byte) Verdict {
	if errno := c.write(addr, data); errno != 0 {
		return Errno(errno)
	}
	return Value(len(data))
}
