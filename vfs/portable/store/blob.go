package store

import (
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// copyChunk is how much Copy moves before it looks whether the store has been closed.
const copyChunk = 8 << 20

// Blob is the file or FIFO in a store that holds one object's data.
type Blob struct {
	Name string
	ID   host.ID
	// Born is its ctime once it had been made.
	Born host.Time
	// Unlinked is set once the object has lost its last name. Only open descriptors reach the data then.
	Unlinked bool
	// Linkable is set for a file made by O_TMPFILE that may still get a name.
	Linkable bool

	pins    int  // see Pin
	dropped bool // it waits for those to go

	written bool          // something may have it open for writing
	lender  string        // the path of the store that it is in, unless this sandbox may change it there
	users   *atomic.Int32 // the sandboxes that have it; nil if it has never been lent
}

// Create makes an empty file or a FIFO. For a file it also returns a descriptor, opened with flags.
func (s *Store) Create(kind uint32, flags int) (b *Blob, fd int, errno unix.Errno) {
	s.serial++
	b = &Blob{Name: strconv.FormatUint(s.serial, 10), written: true}
	// The real mode allows everything, since the overlay has the one that counts.
	const mode = 0o700
	if fd = -1; kind == unix.S_IFIFO {
		errno = sys.Errno(unix.Mkfifoat(s.FD, b.Name, mode))
	} else {
		fd, errno = host.OpenAt(s.FD, b.Name, flags|unix.O_CREAT|unix.O_EXCL, mode)
	}
	var st *host.Stat
	if fd >= 0 {
		hideFromOverlays(fd)
		st, errno = host.StatFD(fd)
	} else if errno == 0 {
		st, errno = host.StatAt(s.FD, b.Name, 0)
	}
	if errno == 0 && (st.Mode&mode != mode || s.user.Foreign) { // the embedder's umask, or its ids
		if errno = sys.Errno(unix.Fchmodat(s.FD, b.Name, mode, 0)); errno == 0 && s.user.Foreign {
			errno = sys.Errno(unix.Fchownat(s.FD, b.Name, int(s.user.UID), int(s.user.GID), unix.AT_SYMLINK_NOFOLLOW))
		}
		if errno == 0 {
			st, errno = s.Stat(b)
		}
	}
	if errno != 0 {
		sys.Close(fd)
		_ = unix.Unlinkat(s.FD, b.Name, 0)
		return nil, -1, errno
	}
	b.ID, b.Born, s.own[b] = host.IDOf(st), st.Ctime, struct{}{}
	return b, fd, 0
}

// hideFromOverlays marks a file as one whose data is in a lower layer. overlayfs then refuses to look it up. That
// keeps it from the kernel engine's guests, whose masks hide only the stores that were there when their command began.
func hideFromOverlays(fd int) {
	// Where these fail, that engine cannot make overlays of that kind, or runs as another user.
	_ = unix.Fsetxattr(fd, "user.overlay.metacopy", nil, 0)
	if unix.Geteuid() == 0 {
		_ = unix.Fsetxattr(fd, "trusted.overlay.metacopy", nil, 0)
	}
}

// Drop gives up a blob, which is removed unless it is pinned or a fork has borrowed it. It reports whether the file
// is known to be open nowhere, and so gone for good.
func (s *Store) Drop(b *Blob, kind uint32) (gone bool) {
	if b.lender != "" {
		return false // see Borrow
	}
	if b.dropped = b.pins > 0; b.dropped {
		return false
	}
	delete(s.own, b)
	if !b.release() {
		b.lender = s.Path
		return false
	}
	gone = kind == unix.S_IFREG && s.Quota.Meter != nil && s.Quota.Meter.Unlinking(s.FD, b.Name)
	_ = unix.Unlinkat(s.FD, b.Name, 0)
	return gone
}

// PathOf returns the blob's absolute path.
func (s *Store) PathOf(b *Blob) string { return host.Join(s.holderOf(b), b.Name) }

func (s *Store) holderOf(b *Blob) string {
	if b.lender != "" {
		return b.lender
	}
	return s.Path
}

// at returns the arguments that find the blob in an *at call.
func (s *Store) at(b *Blob) (dir int, name string) {
	if b.lender != "" {
		return unix.AT_FDCWD, s.PathOf(b)
	}
	return s.FD, b.Name
}

// Stat returns the status of a blob that is pinned, or not Unlinked.
func (s *Store) Stat(b *Blob) (*host.Stat, unix.Errno) {
	dir, name := s.at(b)
	return host.StatAt(dir, name, unix.AT_SYMLINK_NOFOLLOW)
}

// WillOpen must come before each open of the blob, by whatever path. It refuses to let a frozen one be written.
func (b *Blob) WillOpen(flags int) unix.Errno {
	if flags&(unix.O_ACCMODE|unix.O_TRUNC) == unix.O_RDONLY {
		return 0
	}
	if b.written = true; b.Frozen() {
		return unix.EROFS
	}
	return 0
}

// Open opens a blob that is pinned, or not Unlinked.
func (s *Store) Open(b *Blob, flags int) (int, unix.Errno) {
	if errno := b.WillOpen(flags); errno != 0 {
		return -1, errno
	}
	dir, name := s.at(b)
	return host.OpenResolving(dir, name, flags, unix.RESOLVE_NO_SYMLINKS) // O_NOFOLLOW would show in the guest's F_GETFL
}

// InUse reports whether a descriptor that was given to MarkInUse is still open on the blob.
func (s *Store) InUse(b *Blob) bool { return s.inUse(b.Name) }

func (s *Store) inUse(name string) bool {
	fd, errno := host.OpenAt(s.FD, name, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
	defer sys.Close(fd)
	return errno != 0 || !MarkInUse(fd)
}

// SetTimes is utimensat for a blob that is neither Unlinked nor Frozen.
func (s *Store) SetTimes(b *Blob, times [2]unix.Timespec) unix.Errno {
	return sys.Errno(unix.UtimesNanoAt(s.FD, b.Name, times[:], 0))
}

// Copy copies size bytes, keeping holes, and closes both files. source may be nil for no bytes.
// Any goroutine may call it.
func (s *Store) Copy(target int, source *hostfile.File, size int64) unix.Errno {
	defer sys.Close(target)
	defer source.Close()
	for at := int64(0); at < size; {
		if s.closed.Load() {
			return unix.EIO
		}
		end := size
		if data, err := source.Seek(at, unix.SEEK_DATA); err == unix.ENXIO {
			break
		} else if hole, err2 := source.Seek(data, unix.SEEK_HOLE); err == nil && err2 == nil {
			at, end = data, min(size, hole)
		}
		n, errno := source.CopyTo(target, at, int(max(0, min(end-at, copyChunk))))
		if errno != 0 {
			return errno
		}
		if n == 0 {
			break
		}
		at += int64(n)
	}
	if size == 0 {
		return 0
	}
	return sys.Errno(unix.Ftruncate(target, size))
}

// FinishCopy gives a new blob the times of its original. If the copy failed with errno, or this
// fails, it removes the blob.
func (s *Store) FinishCopy(b *Blob, errno unix.Errno, atime, mtime host.Time) unix.Errno {
	if errno == 0 {
		errno = s.SetTimes(b, [2]unix.Timespec{host.Timespec(atime), host.Timespec(mtime)})
	}
	if errno != 0 {
		delete(s.own, b)
		_ = unix.Unlinkat(s.FD, b.Name, 0)
	}
	return errno
}
