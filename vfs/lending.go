package vfs

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A fork borrows its parent's files where they are. While a file has a borrower it is frozen:
// whoever writes to it, parent or fork, first makes a copy. A store outlives its sandbox until
// the last borrower's init lets go of its flock.

// frozen reports whether another sandbox can see the blob.
func (b *blob) frozen() bool { return b.store != "" || b.users != nil && b.users.Load() > 1 }

// place returns the arguments that find the blob in an *at call.
func (fs *FS) place(b *blob) (dir int, name string) {
	if b.store != "" {
		return unix.AT_FDCWD, join(b.store, b.name)
	}
	return fs.StoreFD, b.name
}

// release gives up one claim to a blob, and reports whether it was the last.
func (b *blob) release() bool { return b.users == nil || b.users.Add(-1) == 0 }

// Snapshot is an FS's changes at one moment, for another FS to start with.
type Snapshot struct {
	View    *View
	overlay *overlay
	serial  uint64
	// Stores holds a descriptor with a shared flock for each store that the data is in. Whoever
	// holds a copy keeps that store from being removed.
	Stores map[string]int
}

// Snapshot copies the overlay's structure, but no data, except that of files which are open for
// writing. mayBeOpen says whether there can be any. Pass the result to Restore, and Close it.
func (fs *FS) Snapshot(mayBeOpen bool) (*Snapshot, unix.Errno) {
	// The same rules, not compiled again: a guest may have changed the symlinks in a shared path.
	s := &Snapshot{View: new(*fs.View), overlay: fs.copyOverlay(), Stores: map[string]int{}}
	files := s.overlay.files
	loans := make([]blob, len(files))
	for i, in := range files {
		b, errno := in.blob, unix.Errno(0)
		if b.written && mayBeOpen && fs.hasWriters(b) {
			b, errno = fs.duplicate(b)
		} else {
			b.written = false
		}
		if errno == 0 {
			errno = s.hold(fs.storeOf(b))
		}
		if errno != 0 {
			s.overlay.files = files[:i]
			s.Close()
			return nil, errno
		}
		if b.users == nil {
			b.users = new(atomic.Int32)
			b.users.Store(1)
		}
		b.users.Add(1)
		loans[i] = blob{name: b.name, id: b.id, store: fs.storeOf(b), users: b.users}
		in.blob = &loans[i]
	}
	s.serial, fs.lent = fs.serial, true
	return s, 0
}

func (fs *FS) storeOf(b *blob) string {
	if b.store != "" {
		return b.store
	}
	return fs.Store
}

func (s *Snapshot) hold(store string) unix.Errno {
	if _, held := s.Stores[store]; held {
		return 0
	}
	fd, errno := openAt(unix.AT_FDCWD, store, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if errno != 0 {
		return errno
	}
	s.Stores[store] = fd
	return errnoOf(unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB))
}

// hasWriters reports whether anything may have the blob open or mapped for writing, even in flight
// on a socket. The kernel grants a read lease only when nothing does.
func (fs *FS) hasWriters(b *blob) bool {
	fd, errno := openAt(fs.StoreFD, b.name, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
	if errno != 0 {
		return true
	}
	defer closeFD(fd)
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		return true
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // a fork in the embedder may hold fd too
	return false
}

// duplicate copies a blob for a borrower alone.
func (fs *FS) duplicate(b *blob) (*blob, unix.Errno) {
	source, errno := openAt(fs.StoreFD, b.name, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
	if errno != 0 {
		return nil, errno
	}
	st, errno := statFD(source)
	if errno == 0 && fs.Room != nil && !fs.Room(int64(st.Blocks)*512) {
		errno = unix.ENOSPC
	}
	var copied *blob
	var target int
	if errno == 0 {
		copied, target, errno = fs.createBlob(unix.S_IFREG, unix.O_WRONLY)
	}
	if errno != 0 {
		closeFD(source)
		return nil, errno
	}
	copied.users = new(atomic.Int32)
	return copied, fs.keepCopy(copied, fs.copyData(target, source, int64(st.Size)), st.Atime, st.Mtime)
}

// Restore makes the FS hold the snapshot's changes. Call it before any guest runs.
func (fs *FS) Restore(s *Snapshot) {
	fs.serial = max(fs.serial, s.serial)
	// They stay borrowed even when replaced or deleted: a guest may still be reading one, and
	// must not see the lender write to it.
	fs.borrowed = make([]*blob, len(s.overlay.files))
	for i, in := range s.overlay.files {
		fs.borrowed[i] = in.blob
	}
	fs.install(s.overlay)
	s.overlay = nil
}

// Close lets go of the stores, and of the files too if the snapshot was not restored.
func (s *Snapshot) Close() {
	if s.overlay != nil {
		for _, in := range s.overlay.files {
			in.blob.giveBack()
		}
	}
	for _, fd := range s.Stores {
		closeFD(fd)
	}
}

func (b *blob) giveBack() {
	if b.release() {
		_ = unix.Unlink(join(b.store, b.name)) // its whole store may have gone
	}
}

func (fs *FS) returnBorrowed() {
	for _, b := range fs.borrowed {
		b.giveBack()
	}
	fs.borrowed = nil
}

// leaveStore removes what no borrower needs, if one is keeping the store.
func (fs *FS) leaveStore() {
	fs.returnBorrowed()
	if !fs.lent || unix.Access(fs.Store, unix.F_OK) != nil {
		return
	}
	for _, in := range fs.blobs {
		if in.blob.release() {
			_ = unix.Unlinkat(fs.StoreFD, in.blob.name, 0)
		}
	}
}
