// Package store is the directory in which the portable engine keeps what must be real: the data of
// changed files, placeholders for open directories, and the links by which programs are run.
//
// The directory is flat, and the names in it are numbers, so no guest's text reaches the kernel as a
// path. A Store is not safe for concurrent use, except where a method says so.
package store

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
)

// Store is one sandbox's store.
type Store struct {
	Path  string
	FD    int
	Quota vfs.Quota

	user   *cred.Cred
	serial uint64 // the name of the latest blob
	closed atomic.Bool

	own      map[*Blob]struct{} // the blobs that it has made and not dropped
	borrowed []*Blob
	lent     bool
}

// New takes over an open store, in which guests with the ids of user will run programs. The Store must
// be closed even after an error.
func New(path string, fd int, user *cred.Cred, quota vfs.Quota) (*Store, error) {
	s := &Store{Path: path, FD: fd, Quota: quota, user: user, own: map[*Blob]struct{}{}}
	if !user.Foreign {
		return s, nil
	}
	// The guests may only pass through it: host processes with their ids must not plant names where root works.
	if err := unix.Fchown(fd, -1, int(user.GID)); err != nil {
		return s, err
	}
	return s, unix.Fchmod(fd, 0o710)
}

// StopCopies makes every Copy that is running fail soon. Any goroutine may call it.
func (s *Store) StopCopies() { s.closed.Store(true) }

// Close lets go of the directory. Init removes it, unless a fork has borrowed from it; in that case
// Close removes the files that no fork needs.
func (s *Store) Close() {
	s.ReturnBorrowed()
	if s.lent && unix.Access(s.Path, unix.F_OK) == nil {
		for b := range s.own {
			if b.release() {
				_ = unix.Unlinkat(s.FD, b.Name, 0)
			}
		}
	}
	sys.UnlockAndClose(s.FD) // a killed init has not unlocked it
}

// makeDir makes a directory in the store, unless it is there.
func (s *Store) makeDir(name string) unix.Errno {
	const mode = 0o711
	if err := unix.Mkdirat(s.FD, name, mode); err != nil && err != unix.EEXIST {
		return sys.Errno(err)
	}
	return sys.Errno(unix.Fchmodat(s.FD, name, mode, 0)) // whatever the embedder's umask is
}

// MarkInUse locks a file of the store through fd, and reports false if another open file has locked it.
//
// The supervisor never sees a close. But when a guest closes its last copy of fd, the kernel releases
// the lock, so a later MarkInUse succeeds. Guests' own locks are emulated, and never disturb this one.
func MarkInUse(fd int) bool { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil }

// Statfs describes the space in the store, within its quota.
func (s *Store) Statfs() (info unix.Statfs_t, errno unix.Errno) {
	if err := unix.Fstatfs(s.FD, &info); err != nil {
		return info, sys.Errno(err)
	}
	if blocks := uint64(s.Quota.Size / info.Bsize); blocks > 0 && blocks < info.Blocks {
		free := blocks - min(blocks, uint64(s.Quota.Meter.DiskUsed()/info.Bsize))
		info.Blocks, info.Bfree, info.Bavail = blocks, min(info.Bfree, free), min(info.Bavail, free)
	}
	// An empty tmpfs uses nothing, which no filesystem with the host's files on it would report.
	if used := min(1, info.Blocks); info.Bfree > info.Blocks-used {
		info.Bfree, info.Bavail = info.Blocks-used, min(info.Bavail, info.Blocks-used)
	}
	return info, 0
}
