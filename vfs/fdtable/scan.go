package fdtable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/vfs/host"
)

// This file asks the kernel what a table really holds.

// has reports whether descriptor fd is open on the object with this identity.
func (t *Table) has(fd int, real host.ID) bool {
	// A leader that has exited is still a user, but has no descriptors: so try the newest too.
	for i, tid := range t.users {
		if i == 0 || i == len(t.users)-1 {
			if st, errno := host.StatAt(unix.AT_FDCWD, linkTo(tid, fd), 0); errno == 0 {
				return t.links.identity(st) == real
			}
		}
	}
	return false
}

// lacks reports whether descriptor fd is certainly not open on the object. A thread that is exiting
// shows no descriptors, so it asks each user in turn.
func (t *Table) lacks(fd int, real host.ID) bool {
	for _, tid := range t.users {
		if st, errno := host.StatAt(unix.AT_FDCWD, linkTo(tid, fd), 0); errno == 0 {
			return t.links.identity(st) != real
		}
	}
	return true
}

func (t *Table) numbers() []int {
	for _, tid := range t.users {
		if fds, _ := hostproc.Of(tid).FDs(); len(fds) > 0 {
			return fds
		}
	}
	return nil
}

func (t *Table) full(tid, limit int) bool {
	// The last number is nearly always free, which saves a listing.
	if _, errno := t.links.stat(tid, linkTo(tid, limit-1)); limit > 0 && errno != 0 {
		return false
	}
	free := limit
	for _, fd := range t.numbers() {
		if fd < limit {
			free--
		}
	}
	return free == 0
}

// findCopies records the duplicates of file that have no entry yet, and reports whether there are any.
func (t *Table) findCopies(file File, except int) (found bool) {
	for _, fd := range t.numbers() {
		if known := t.at(fd); fd != except && (known == nil || known.Real() != file.Real()) && t.has(fd, file.Real()) {
			t.set(fd, slot{file: file})
			found = true
		}
	}
	return found
}

func (t *Table) holds(file File, unrecorded bool) bool {
	closed := false
	for fd, s := range t.slots {
		if s.file != file {
			continue
		}
		if t.has(fd, file.Real()) {
			return true
		}
		t.slots[fd], closed = slot{}, true
	}
	return (closed || unrecorded) && t.findCopies(file, -1)
}

func (t *Table) inherit(fd int, file File) bool {
	known := t.at(fd)
	if known != file && (known != nil && known.Locked() && known.Real() == file.Real() || !t.has(fd, file.Real())) {
		return false
	}
	t.set(fd, slot{file: file})
	return true
}
