// Package hostfile opens the host's files without releasing the embedder's locks on them.
//
//	file, errno := hostfile.Open("/etc/hosts")
//
// When a descriptor is closed, unless it is an O_PATH one, Linux releases every fcntl lock that its
// descriptor table holds on the file. SQLite, for one, relies on such locks. The only exact remedy is
// to keep the descriptor in another table, which costs a switch of threads for each call. So:
//
//   - A file that the embedder may lock is opened in a Table. See census.go for which those are.
//   - Any other is opened in the embedder's table, and checked for locks just before it is closed. If it
//     has one, the descriptor is kept until the embedder has closed the file. See kept.go.
//
// A lock is still lost if the census has missed its file, and it is taken between that check and the close.
//
// The sandbox's own files, such as those in a store, need none of this.
package hostfile

import (
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
)

var unguarded atomic.Bool

// AssumeNoLocks turns the precautions off, for a program that never takes an fcntl lock.
func AssumeNoLocks() { unguarded.Store(true) }

// A Source is a file or directory that is about to be opened.
type Source struct {
	// FD is an O_PATH descriptor on it, and Stat its status.
	FD   int
	Stat *unix.Statx_t
	// SelfFDs is a descriptor on /proc/self/fd, which shortens the lookup, or AT_FDCWD.
	SelfFDs int
}

// Open opens the source. If that must be in another table, it is in table or, for nil, in one of the
// file's own.
func (s Source) Open(flags int, table *Table) (*File, unix.Errno) {
	flags |= unix.O_CLOEXEC | unix.O_NOCTTY
	if !unguarded.Load() && mayGetLocked(s.Stat) {
		return openApart(s.FD, flags, table)
	}
	name := strconv.Itoa(s.FD)
	if s.SelfFDs == unix.AT_FDCWD {
		name = sys.FDPath(s.FD)
	}
	for {
		if fd, err := unix.Openat(s.SelfFDs, name, flags, 0); err == nil {
			return Adopt(fd, s.Stat), 0
		} else if err != unix.EINTR {
			return nil, sys.Errno(err)
		}
	}
}

// OpenApart opens the file that a descriptor refers to in a table of its own, which no fork copies.
func OpenApart(source, flags int) (*File, unix.Errno) {
	return openApart(source, flags|unix.O_CLOEXEC|unix.O_NOCTTY, nil)
}

func openApart(source, flags int, table *Table) (*File, unix.Errno) {
	f := &File{table: table, sink: -1}
	if table == nil {
		f.table, f.ownsTable = NewTable(-1), true
	}
	var errno unix.Errno
	if f.fd, errno = f.table.reopen(source, flags); errno == 0 {
		return f, 0
	}
	if f.ownsTable {
		f.table.Close()
	}
	return nil, errno
}

// Adopt takes over a descriptor of a host file that the caller has just created.
func Adopt(fd int, st *unix.Statx_t) *File {
	f := Own(fd)
	if !unguarded.Load() {
		f.id, f.opened = idOf(st), time.Now()
		register(f)
	}
	return f
}

// Own takes over a descriptor of a file of the sandbox's own, which the embedder does not lock.
func Own(fd int) *File { return &File{fd: fd} }

// Open opens a regular file or a directory for reading. Anything else gives EINVAL.
func Open(path string) (*File, unix.Errno) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, sys.Errno(err)
	}
	defer sys.Close(fd)
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &st); err != nil {
		return nil, sys.Errno(err)
	}
	if !isFileOrDir(&st) {
		return nil, unix.EINVAL
	}
	return Source{fd, &st, unix.AT_FDCWD}.Open(unix.O_RDONLY, nil)
}

// ReadFile returns the contents of a regular file.
func ReadFile(path string) ([]byte, error) {
	f, errno := Open(path)
	if errno != 0 {
		return nil, errno
	}
	defer f.Close()
	return io.ReadAll(f)
}
