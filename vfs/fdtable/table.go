// Package fdtable shadows the kernel's descriptor tables.
//
// The supervisor sees each open, but never a close, a dup or SCM_RIGHTS. So the kernel is the truth, and
// an entry counts only while the descriptor's identity still matches it. A table knows nothing of
// files but that identity, and changes nothing outside itself.
//
// Only a table's actor has the Table. Everyone else has a Ref, whose methods are messages to that actor.
package fdtable

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// MaxRemembered is the first descriptor number that a table has no entry for. Higher ones work
// too, but are identified afresh at each use.
const MaxRemembered = 1024

// File is an engine's record of one open file description.
type File interface {
	// Real returns the identity of the kernel object that the descriptor refers to.
	Real() host.ID
	// Locked reports whether it has ever been used to take a lock.
	Locked() bool
}

type slot struct {
	file        File
	closeOnExec bool
}

// Table shadows one of the kernel's tables. It is not safe for concurrent use.
type Table struct {
	links *Links
	slots []slot
	users []int // host ids of the threads that share it
}

// New returns an empty table.
func New(links *Links) *Table { return &Table{links: links} }

// Copy returns the table that a fork gets. It has no users yet.
func (t *Table) Copy() *Table { return &Table{links: t.links, slots: slices.Clone(t.slots)} }

// Join adds a thread to the table's users.
func (t *Table) Join(tid int) { t.users = append(t.users, tid) }

// Leave removes a thread from the table's users, and reports whether it was the last.
func (t *Table) Leave(tid int) bool {
	t.links.release(tid)
	if i := slices.Index(t.users, tid); i >= 0 {
		t.users = slices.Delete(t.users, i, i+1)
	}
	if len(t.users) == 0 {
		t.slots = nil
	}
	return len(t.users) == 0
}

// Users returns the host ids of the threads that share the table. Do not change it.
func (t *Table) Users() []int { return t.users }

// Exec drops the entries that were opened close-on-exec. One that holds a lock stays, in case
// the guest has cleared the flag since.
func (t *Table) Exec() {
	for i, s := range t.slots {
		if s.closeOnExec && !s.file.Locked() {
			t.slots[i] = slot{}
		}
	}
}

// Put records that the guest has been given file as descriptor fd.
func (t *Table) Put(fd int, file File, closeOnExec bool) {
	// A lock lasts while its file is open anywhere. Look for duplicates now, before the new file
	// can be mistaken for the old one or takes its entry.
	for other, s := range t.slots {
		if s.file == nil || s.file == file || !s.file.Locked() {
			continue
		}
		if other == fd || s.file.Real() == file.Real() && !t.has(other, s.file.Real()) {
			t.slots[other] = slot{}
			t.findCopies(s.file, fd)
		}
	}
	t.set(fd, slot{file, closeOnExec})
}

func (t *Table) set(fd int, s slot) {
	if fd >= MaxRemembered {
		return
	}
	if fd >= len(t.slots) {
		t.slots = append(t.slots, make([]slot, fd+1-len(t.slots))...)
	}
	t.slots[fd] = s
}

func (t *Table) at(fd int) File {
	if fd < len(t.slots) {
		return t.slots[fd].file
	}
	return nil
}

// Entry is what the kernel and the table say of one descriptor, at one moment.
type Entry struct {
	FD   int
	Link string     // the descriptor's path in the host's /proc
	Stat *host.Stat // of what it is open on
	// Real is the identity of that or, while descriptors are being moved from it, of what takes its place.
	Real host.ID
	// File is the table's record for that number, or nil. It may be of a file that has been closed since.
	File File
}

// Identify looks up descriptor fd of the thread tid, which uses this table.
func (t *Table) Identify(tid, fd int) (Entry, unix.Errno) {
	if fd < 0 {
		return Entry{}, unix.EBADF
	}
	link := linkTo(tid, fd)
	st, errno := t.links.stat(tid, link)
	if errno != 0 {
		return Entry{}, unix.EBADF
	}
	return Entry{fd, link, st, t.links.identity(st), t.at(fd)}, 0
}

// Record is a file, and a number under which a table has it.
type Record struct {
	FD   int
	File File
}

func (t *Table) matching(real host.ID) (found []Record) {
	for fd, s := range t.slots {
		if s.file != nil && s.file.Real() == real {
			found = append(found, Record{fd, s.file})
		}
	}
	return found
}
