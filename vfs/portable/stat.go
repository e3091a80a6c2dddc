package portable

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// Stat returns the status that guests see.
func (op *Op) Stat(n Node) (vfs.Stat, unix.Errno) {
	r := op.reader(&n)
	return r.stat(n)
}

// Identity returns the device and inode number that guests see, or zero for an object that has gone.
func (op *Op) Identity(n Node) host.ID {
	st, _ := op.Stat(n)
	return host.IDOf(&st)
}

// attributes is the cheap part of Stat.
func (op *Op) attributes(n *Node) (cred.Attributes, unix.Errno) {
	if n.isChanged() {
		return n.in.Attributes, 0
	}
	st, errno := op.Stat(*n)
	return cred.AttributesOf(&st), errno
}

// Access checks permission for a mask of R_OK, W_OK and X_OK.
func (op *Op) Access(n Node, want uint32) unix.Errno {
	w := op.writer(&n)
	a, errno := op.attributes(&n)
	if errno == 0 && want&unix.W_OK != 0 {
		errno = w.checkWrite(n)
	}
	if errno == 0 && !op.may(&n, a, want) {
		errno = unix.EACCES
	}
	return errno
}

// mayOpen is Access for an open with these flags. It spares the reading of an ACL that the kernel is about to check.
func (op *Op) mayOpen(n Node, flags int) unix.Errno {
	want := accessFor(flags)
	if want == unix.R_OK && n.kind == unix.S_IFREG && op.cred.LikeSupervisor() && !n.isChanged() {
		if a, errno := op.attributes(&n); errno != 0 || op.cred.May(a, want) {
			return errno
		}
	}
	return op.Access(n, want)
}

// Readlink returns a symlink's text.
func (op *Op) Readlink(n Node) (string, unix.Errno) {
	if n.kind != unix.S_IFLNK {
		return "", unix.EINVAL
	}
	r := op.reader(&n)
	return r.readlink(n)
}

// Statfs describes the filesystem to which writes to n go.
func (op *Op) Statfs(n Node) (unix.Statfs_t, unix.Errno) {
	w := op.writer(&n)
	return w.statfs(n)
}

func (op *Op) realStatfs(n *Node) (info unix.Statfs_t, errno unix.Errno) {
	o, errno := op.real(n)
	if errno == 0 {
		errno = sys.Errno(unix.Fstatfs(o.FD, &info))
	}
	return info, errno
}

// PathOf returns the node's absolute path in the sandbox, and whether it has been removed. For an
// anonymous object it returns what /proc would show.
func (op *Op) PathOf(n Node) (name string, removed bool) {
	r := op.reader(&n)
	return r.path(n)
}

// LinkText returns the node's path as a link in /proc spells it.
func (op *Op) LinkText(n Node) string {
	name, removed := op.PathOf(n)
	if removed {
		return name + host.DeletedSuffix
	}
	return name
}

// Mapped implements vfs.Viewer.
func (f files) Mapped(real string, id host.ID) (string, host.ID) {
	name, deleted := strings.CutSuffix(real, host.DeletedSuffix)
	if host.Within(name, f.fs.store.Path) || strings.Contains(name, "/"+view.StorePrefix) {
		// By name first: on btrfs and overlayfs, maps and stat disagree about the device.
		in := f.overlay.ByBlobName(path.Base(name))
		if in == nil {
			in = f.overlay.ByBlob(id)
		}
		if in == nil || in.Blob.Name != path.Base(name) {
			return "/" + path.Base(name) + host.DeletedSuffix, id
		}
		return f.Op.LinkText(inodeNode(in)), in.ID
	}
	if f.fs.view.Places() != nil {
		seen, _ := f.fs.view.Guest(name)
		name, real = seen, seen+real[len(name):]
	}
	if deleted || view.OwnedBySandbox(name) {
		return real, id // a memfd, shared memory or a device
	}
	return f.Op.LinkText(f.fs.hostNode(unix.S_IFREG, name, false)), id
}
