package vfs

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
)

// Tree is a tree that is generated on demand, such as /proc. Paths are clean and relative to its root,
// which is "".
type Tree interface {
	Lookup(v Viewer, rel string) (Entry, unix.Errno)
	List(v Viewer, rel string) ([]Dirent, unix.Errno)
	Read(v Viewer, rel string) ([]byte, unix.Errno)
	// OpenForWriting returns a descriptor for an entry whose mode lets its owner write.
	OpenForWriting(v Viewer, rel string, flags int) (int, unix.Errno)
}

// Entry describes an object of a Tree.
type Entry struct {
	Mode uint32 // type and permissions
	Ino  uint64
	// Nlink, if set, is the link count.
	Nlink uint32
	// OwnedByGuest makes Owner the owner or, if that is nil, the sandbox's user. Otherwise root is.
	OwnedByGuest bool
	Owner        *cred.Cred
	// Target is the text of an ordinary symlink.
	Target string
	// Jump, if set, makes a symlink lead straight to an object, as /proc/PID/fd/N does.
	Jump Node
}

// Viewer is the operation that is looking at a Tree. The tree can ask it about the rest of the filesystem.
type Viewer interface {
	// Tid is Caller.Tid.
	Tid() int
	Lookup(Path) (Node, unix.Errno)
	Stat(Node) (Stat, unix.Errno)
	// Descriptor returns what descriptor fd of the thread tid is open on, and whether with O_PATH. The
	// node is valid during this operation only.
	Descriptor(table *fdtable.Ref, tid, fd int) (n Node, pathOnly bool, errno unix.Errno)
	// Mapped translates the path and identity that the kernel gives for a mapped file into those that
	// guests know it by. It never returns a path of the store.
	Mapped(real string, id host.ID) (string, host.ID)
}
