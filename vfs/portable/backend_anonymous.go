package portable

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
)

// anonymous is the backend of what a guest holds and has no name for: a pipe, socket or memfd, or a host
// file that has been removed. It reaches the object through the guest's descriptor.
//
// No guest should hold a real directory. If one did, that would have no entries and be its own parent.
type anonymous struct {
	fixedEntries
	op *Op
}

// stat shows a pipe, socket or memfd as the caller's, since who made it is not known.
func (a anonymous) stat(n Node) (vfs.Stat, unix.Errno) {
	st, errno := hostReader{a.op}.stat(n)
	if n.writable {
		st.Uid, st.Gid = a.op.cred.UID, a.op.cred.GID
	}
	return st, errno
}

func (a anonymous) readlink(n Node) (string, unix.Errno) { return hostReader{a.op}.readlink(n) }
func (a anonymous) xattrs(n Node) (map[string]string, unix.Errno) {
	return hostReader{a.op}.xattrs(n)
}

func (anonymous) path(n Node) (string, bool)                  { return n.label, false }
func (anonymous) child(Node, string) (Node, unix.Errno)       { return Node{}, unix.ENOENT }
func (anonymous) parent(dir Node) Node                        { return dir }
func (anonymous) list(Node, func(vfs.Dirent) bool) unix.Errno { return 0 }
func (anonymous) checkWrite(Node) unix.Errno                  { return 0 }
func (anonymous) canLink(Node) bool                           { return false }

func (a anonymous) statfs(n Node) (unix.Statfs_t, unix.Errno) { return a.op.realStatfs(&n) }

// open needs no permission, since the guest holds the object already.
func (a anonymous) open(n Node, flags int) (Opened, error) {
	if !n.writable && accessFor(flags)&unix.W_OK != 0 || n.kind != unix.S_IFREG && n.kind != unix.S_IFIFO {
		return Opened{}, unix.ENXIO
	}
	file, errno := a.reopen(n, flags&(passedFlags|unix.O_TRUNC)|unix.O_NONBLOCK)
	if errno != 0 {
		return Opened{}, errno
	}
	_ = file.SetFlags(flags & passedFlags) // cannot fail for these flags
	return opened(file, n, n.real, flags), nil
}

func (a anonymous) reopen(n Node, flags int) (*hostfile.File, unix.Errno) {
	if !n.writable {
		file, _, errno := a.op.openReal(&n, flags, a.op.callersTable())
		return file, errno
	}
	fd, errno := a.op.reopenOwn(&n, flags)
	return hostfile.Own(fd), errno
}

func (a anonymous) openProgram(n Node) (Program, error) {
	file, errno := a.reopen(n, unix.O_RDONLY)
	if errno != 0 {
		return Program{}, errno
	}
	return Program{File: file, ID: n.real, Path: n.via}, nil
}

func (a anonymous) prepareTruncate(n Node, length int64) error {
	return sys.Err(cmp.Or(a.op.checkFileSize(length), a.op.Access(n, unix.W_OK)))
}

func (a anonymous) editor(n Node) (editor, cred.Attributes, unix.Errno) {
	if !n.writable {
		return nil, cred.Attributes{}, unix.EPERM
	}
	attributes, errno := a.op.attributes(&n)
	return realEditor{a.op}, attributes, errno
}
