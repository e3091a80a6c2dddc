package vfs

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// Caller is who an operation is for.
type Caller struct {
	Cred *cred.Cred
	// Tid is the host id of the thread that /proc/self means. It is zero for the API.
	Tid int
	// Umask is for the portable engine's own calls, which apply it unless a directory has a default ACL.
	Umask uint32
	// Refusals, if set, is told why the sandbox refused something.
	Refusals Refusals
}

// Refusals hears of the errors that come from the sandbox's settings, and that Linux would not have given.
type Refusals interface {
	// Hidden reports a host path that exists, and the rule that hides it.
	Hidden(path, rule string)
	DiskFull()
}

// Node refers to a filesystem object, and follows it through renames. It holds no descriptor. A
// directory, or what Open returns, may be kept after the operation. Only the engine that made it can take it.
type Node interface {
	// Kind returns the S_IFMT bits.
	Kind() uint32
	IsDir() bool
	// InStore reports whether the object's data counts against the disk limit.
	InStore() bool
	// Private returns a comparable identity for an object that was made in the sandbox, or nil.
	Private() any
}

// Path is a name to resolve.
type Path struct {
	// From is where a relative name starts, and an empty name is From itself. It is nil for the working directory of
	// a thread whose engine leaves that to the kernel.
	From   Node
	Name   string // bytes, not text
	Follow bool   // follow a symlink in the last place
}

// Dirent is an entry of a listing.
type Dirent = host.Dirent

// Files is the filesystem as one caller sees it, during one operation. It serves the API and the other
// actors. Guests' own calls are each engine's business. Modes have the umask applied already.
type Files interface {
	Lookup(Path) (Node, unix.Errno)
	Stat(Node) (Stat, unix.Errno)
	// Access checks permission for a mask of R_OK, W_OK and X_OK.
	Access(n Node, want uint32) unix.Errno
	Readlink(Node) (string, unix.Errno)
	// List returns a directory's entries, without "." and "..".
	List(Node) ([]Dirent, unix.Errno)
	// LinkText returns the node's path as a link in /proc spells it.
	LinkText(Node) string

	// Open is open(2), but gives ENXIO where it would wait for a FIFO's other end.
	// The error is an errno or ErrCopyInProgress.
	Open(p Path, flags int, mode uint32) (*hostfile.File, Node, error)
	// OpenTerminal makes a pty of the sandbox's, and opens both its ends.
	OpenTerminal() (master, slave int, errno unix.Errno)

	Mkdir(p Path, mode uint32) unix.Errno
	// MakeSocket makes the name of a unix socket.
	MakeSocket(p Path, mode uint32) (Node, unix.Errno)
	Unlink(Path) unix.Errno
	Rmdir(Path) unix.Errno
	// Rename can give ErrCopyInProgress too.
	Rename(from, to Path) error
}
