package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/errand"
	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/kernel"
	"github.com/bvisor/bvisor/vfs/locks"
	"github.com/bvisor/bvisor/vfs/portable"
)

// A handler's parameter decides both which actor runs it and what it can reach. Each type below is a Call
// together with one actor's state, and that actor makes it. A handler that takes a bare *Call needs no
// state, and the thread's actor runs it.

// Owner is the actor that runs a handler.
type Owner uint8

// The owners.
const (
	ByThread Owner = iota
	ByProcess
	ByVFS
	ByNetwork
	ByLimits
)

type ownedCall interface {
	*Call | ThreadCall | ProcessCall | FileCall | MountCall | SocketCall | ResourceCall
	runBy() Owner
}

// ThreadCall is a call in the hands of its thread's actor.
type ThreadCall struct {
	*Call
	Self threads.ThreadControl
}

// ProcessCall is a call in the hands of its process's actor.
type ProcessCall struct {
	*Call
	Self threads.ProcessControl
}

// FileCall is a call in the hands of the VFS actor, under the portable engine.
type FileCall struct {
	*Call
	// FS is valid until the handler returns, so a Wait must not use it.
	FS      *portable.Op
	Locks   *locks.Set
	Errands *errand.Runner
}

// MountCall is the same under the kernel engine.
type MountCall struct {
	*Call
	FS       *kernel.Op
	Mappings *kernel.Mappings
	Locks    *locks.Set
}

// SocketCall is a call in the hands of the network actor.
type SocketCall struct {
	*Call
	Sockets *network.Stack
	// AskVFS has the VFS actor run an operation, for the names of unix sockets.
	AskVFS func(vfs.Caller, func(vfs.Files) error) error
}

// ResourceCall is a call in the hands of the limits actor.
type ResourceCall struct {
	*Call
	Monitor     *limits.Monitor
	IPC         *IPC
	Descriptors *fdbudget.Share
}

func (*Call) runBy() Owner        { return ByThread }
func (ProcessCall) runBy() Owner  { return ByProcess }
func (FileCall) runBy() Owner     { return ByVFS }
func (MountCall) runBy() Owner    { return ByVFS }
func (SocketCall) runBy() Owner   { return ByNetwork }
func (ResourceCall) runBy() Owner { return ByLimits }

// Owner returns the actor that must handle the call.
func (c *Call) Owner() Owner {
	if c.Watched() {
		return ByThread
	}
	return c.entry.owner
}

// Handle runs the call's handler, or asks a waiting call how it stands.
func (c ThreadCall) Handle() Verdict {
	if c.Watched() {
		return proceeds()
	}
	if _, stateless := c.entry.handler.(func(*Call) Verdict); stateless {
		return handle(c.Call, c.Call)
	}
	return handle(c.Call, c)
}

// Handle runs the call's handler, or asks a waiting call how it stands.
func (c ProcessCall) Handle() Verdict { return handle(c.Call, c) }

// Handle runs the call's handler, or asks a waiting call how it stands.
func (c SocketCall) Handle() Verdict { return handle(c.Call, c) }

// Handle runs the call's handler, or asks a waiting call how it stands.
func (c MountCall) Handle() Verdict { return handle(c.Call, c) }

// Handle runs the call's handler, or asks a waiting call how it stands.
func (c ResourceCall) Handle() Verdict { return handle(c.Call, c) }

// Handle runs the call's handler, or asks a waiting call how it stands.
func (c FileCall) Handle() Verdict {
	for i := range c.descriptors {
		if d := &c.descriptors[i]; d.entry.Stat != nil && !c.polled() {
			d.Descriptor = c.FS.Describe(c.Thread.Files(), d.entry)
		}
	}
	return handle(c.Call, c)
}

func handle[C ownedCall](c *Call, owned C) Verdict {
	if c.polled() {
		c.checked = false
		return c.wait.Poll()
	}
	return c.entry.handler.(func(C) Verdict)(owned)
}

// polled reports whether the call is waiting, and has a closure to run in place of its handler.
func (c *Call) polled() bool { return c.wait != nil && c.wait.Poll != nil }

// NamesDescriptors reports whether the call must go to its descriptor table's actor before its owner.
func (c *Call) NamesDescriptors() bool {
	for _, arg := range c.entry.fds {
		if c.int(arg) != unix.AT_FDCWD {
			return !c.polled()
		}
	}
	return false
}

// Identify looks up the call's descriptor arguments. It is the descriptor table's part.
func (c *Call) Identify(table *fdtable.Table) {
	for i, arg := range c.entry.fds {
		d := &c.descriptors[i]
		d.entry, d.errno = table.Identify(c.Tid, c.int(arg))
	}
	c.checked = false
}

// Caller returns the call's thread, as the filesystem knows it.
func (c *Call) Caller() vfs.Caller {
	return vfs.Caller{Cred: c.Thread.Cred(), Tid: c.Tid, Umask: c.Thread.Umask(), Refusals: refusals{c}}
}

// refusals puts the filesystem's refusals down to a call.
type refusals struct{ call *Call }

func (r refusals) Hidden(path, rule string) { r.call.deny("path", path, rule) }
func (r refusals) DiskFull()                { r.call.Mail.DiskFull(r.call.Thread.Process) }
