package portable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
)

// files is an Op behind the engine-neutral interfaces, vfs.Files and vfs.Viewer.
type files struct{ *Op }

// NodeOf returns the node behind one that this engine has given out. For nil it returns the zero Node.
func NodeOf(n vfs.Node) Node {
	if n == nil {
		return Node{}
	}
	return n.(Node)
}

// Viewer returns the operation as a generated tree sees it.
func (op *Op) Viewer() vfs.Viewer { return files{op} }

func pathOf(p vfs.Path) Path { return Path{From: NodeOf(p.From), Name: p.Name, Follow: p.Follow} }

func (f files) Tid() int { return f.tid }

func (f files) Lookup(p vfs.Path) (vfs.Node, unix.Errno) {
	n, errno := f.Op.Lookup(pathOf(p))
	if n.IsDir() {
		n = n.Keep()
	}
	return n, errno
}

func (f files) Stat(n vfs.Node) (vfs.Stat, unix.Errno)    { return f.Op.Stat(NodeOf(n)) }
func (f files) Access(n vfs.Node, want uint32) unix.Errno { return f.Op.Access(NodeOf(n), want) }
func (f files) Readlink(n vfs.Node) (string, unix.Errno)  { return f.Op.Readlink(NodeOf(n)) }
func (f files) LinkText(n vfs.Node) string                { return f.Op.LinkText(NodeOf(n)) }
func (f files) Mkdir(p vfs.Path, mode uint32) unix.Errno  { return f.Op.Mkdir(pathOf(p), mode) }
func (f files) Unlink(p vfs.Path) unix.Errno              { return f.Op.Unlink(pathOf(p)) }
func (f files) Rmdir(p vfs.Path) unix.Errno               { return f.Op.Rmdir(pathOf(p)) }
func (f files) Rename(from, to vfs.Path) error            { return f.Op.Rename(pathOf(from), pathOf(to), 0) }

func (f files) List(n vfs.Node) (entries []vfs.Dirent, errno unix.Errno) {
	if !n.IsDir() {
		return nil, unix.ENOTDIR
	}
	errno = f.eachEntry(NodeOf(n), func(entry vfs.Dirent) bool {
		entries = append(entries, entry)
		return true
	})
	if errno == unix.EACCES && f.showsEmpty(NodeOf(n), unix.R_OK) {
		errno = 0
	}
	return entries, errno
}

func (f files) Open(p vfs.Path, flags int, mode uint32) (*hostfile.File, vfs.Node, error) {
	opened, err := f.Op.Open(pathOf(p), flags, mode)
	if err != nil {
		return nil, nil, err
	}
	if opened.Rendezvous != nil {
		opened.Rendezvous.Abandon()
		return nil, nil, unix.ENXIO
	}
	return opened.Real, opened.File.node, nil
}

func (f files) OpenTerminal() (master, slave int, errno unix.Errno) {
	return f.fs.terminals.openPair(f.cred)
}

func (f files) MakeSocket(p vfs.Path, mode uint32) (vfs.Node, unix.Errno) {
	return f.create(pathOf(p), unix.S_IFSOCK|mode&0o7777, "")
}

func (f files) Descriptor(table *fdtable.Ref, tid, fd int) (vfs.Node, bool, unix.Errno) {
	entry, errno := table.Identify(tid, fd)
	if errno != 0 {
		return nil, false, errno
	}
	d := f.Describe(table, entry)
	return d.Node, d.File.PathOnly(), 0
}
