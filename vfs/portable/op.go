package portable

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
	"github.com/bvisor/bvisor/vfs/view"
)

// Op is one operation on the filesystem, such as a guest's syscall. It has all that is particular to
// that operation: who it is for, and the host object that it has open.
type Op struct {
	fs       *FS
	overlay  *overlay.Tree
	cred     *cred.Cred
	rights   view.Rights
	tid      int
	umask    uint32
	refusals vfs.Refusals
	finder   view.Finder
}

// Begin starts an operation. End it before the next one begins.
func (fs *FS) Begin(caller vfs.Caller) *Op {
	op := fs.spareOp
	if fs.spareOp = nil; op == nil {
		op = new(Op)
	}
	*op = Op{fs: fs, overlay: fs.overlay, cred: caller.Cred, tid: caller.Tid, umask: caller.Umask, refusals: caller.Refusals, finder: fs.view.Finder(fs.host)}
	op.rights = fs.view.Rights(fs.user)
	return op
}

// beginOwn starts an operation that the sandbox does for itself, with the supervisor's rights over the host.
func (fs *FS) beginOwn() *Op {
	op := fs.Begin(vfs.Caller{Cred: fs.user})
	op.rights = view.Rights{}
	return op
}

// End closes what the operation has open. It must not be used afterwards.
func (op *Op) End() {
	op.finder.Close()
	fs := op.fs
	*op, fs.spareOp = Op{}, op
}

// real opens the real object behind a node that is not the overlay's alone: by the guest's descriptor
// if the node came from one, and otherwise on the host. The result is valid until the next lookup.
func (op *Op) real(n *Node) (host.Object, unix.Errno) {
	if n.via == "" {
		if errno := op.rights.Reach(n.hostPath()); errno != 0 {
			return host.Object{}, errno
		}
		return op.finder.FindAgain(n.hostPath(), n.kind)
	}
	fd, errno := host.OpenAt(unix.AT_FDCWD, n.via, unix.O_PATH, 0)
	if errno != 0 {
		return host.Object{}, errno
	}
	// The guest may have put something else at that number since it was identified.
	st, errno := host.StatFD(fd)
	if errno != 0 || host.IDOf(st) != n.real || n.onUnlinkedBlob(n.real) && !leadsToStore(sys.FDPath(fd)) {
		sys.Close(fd)
		return host.Object{}, unix.ENOENT
	}
	o := host.Object{FD: fd, Stat: st}
	op.finder.Adopt(o)
	return o, 0
}

// realStat returns the status of the real object behind n, and keeps it in n.
func (op *Op) realStat(n *Node) (*vfs.Stat, unix.Errno) {
	if n.st == nil {
		o, errno := op.real(n)
		if errno != 0 {
			return nil, errno
		}
		n.st = o.Stat
	}
	return n.st, 0
}

// openReal opens the real object behind n, and returns its status too. The caller closes the file.
// table is as for hostfile.Source.Open.
func (op *Op) openReal(n *Node, flags int, table *hostfile.Table) (*hostfile.File, *vfs.Stat, unix.Errno) {
	return op.openRealFor(unix.R_OK, n, flags, table)
}

// openToRun is openReal for a program, which no guest will be able to read through.
func (op *Op) openToRun(n *Node) (*hostfile.File, *vfs.Stat, unix.Errno) {
	return op.openRealFor(unix.X_OK, n, unix.O_RDONLY, nil)
}

func (op *Op) openRealFor(use uint32, n *Node, flags int, table *hostfile.Table) (*hostfile.File, *vfs.Stat, unix.Errno) {
	o, errno := op.real(n)
	if errno == 0 && !op.mayRead(o) && !op.rights.MayUse(o, use) {
		errno = unix.EACCES
	}
	if errno != 0 {
		return nil, nil, errno
	}
	file, errno := op.fs.host.OpenFile(o, flags, table)
	return file, o.Stat, errno
}

// callersTable is where to open a host file for the caller, if it must stay out of the embedder's table.
func (op *Op) callersTable() *hostfile.Table {
	if op.tid == 0 {
		return nil // a file of the API's can outlast the sandbox
	}
	return op.fs.forGuests
}

// reopenOwn opens the real object behind n, which must not be a file of the host's.
func (op *Op) reopenOwn(n *Node, flags int) (int, unix.Errno) {
	o, errno := op.real(n)
	if errno != 0 {
		return -1, errno
	}
	return op.fs.host.Reopen(o.FD, flags)
}

// openBlob opens the data that the store has for n.
func (op *Op) openBlob(n *Node, flags int) (int, unix.Errno) {
	b := n.in.Blob
	if !b.Unlinked {
		return op.fs.store.Open(b, flags)
	}
	if errno := b.WillOpen(flags); errno != 0 {
		return -1, errno
	}
	if n.via == "" || n.real != b.ID {
		return -1, unix.ENOENT
	}
	return op.reopenOwn(n, flags)
}

// hasRoom asks the disk limit for that many more bytes or, for zero, whether the store is short of full.
func (op *Op) hasRoom(bytes int64) bool {
	ok := op.fs.store.Quota.Room(bytes)
	if !ok && op.refusals != nil {
		op.refusals.DiskFull()
	}
	return ok
}

// leadsToStore reports whether a descriptor's link in /proc is to a file of a store.
func leadsToStore(link string) bool {
	text, _ := host.ReadlinkAt(unix.AT_FDCWD, link)
	return strings.Contains(text, "/"+view.StorePrefix)
}
