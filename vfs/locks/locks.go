// Package locks keeps a sandbox's file locks.
//
// They are not left to the kernel, because a real lock on a host file would block host programs. The
// supervisor never sees a close, so it checks that a lock's file is still open when the lock is in
// someone's way. Nothing here is safe for concurrent use.
package locks

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
)

// maxLocks bounds the locked ranges of one sandbox.
const maxLocks = 8192

// EndOfFile is the End of a lock that grows with the file.
const EndOfFile = math.MaxInt64

// Style says which of Linux's three kinds a lock is.
type Style uint8

// The styles of lock.
const (
	Process     Style = iota // fcntl(F_SETLK): owned by the descriptor table
	Description              // fcntl(F_OFD_SETLK): owned by the open file
	WholeFile                // flock: also owned by the open file, and independent of the other two
)

// File is an open file through which locks can be taken.
type File interface {
	fdtable.File
	// Marks returns where the file keeps this package's notes on it.
	Marks() *Marks
	// InUse reports whether a guest has the file open, if the engine can tell without the descriptor tables.
	InUse() (inUse, known bool)
}

// Marks are the notes that a File keeps for this package.
type Marks struct {
	locked     bool
	unrecorded bool // it was locked under a number that is too high for a table's entry
}

// Locked implements that method of fdtable.File.
func (m *Marks) Locked() bool { return m.locked }

// Lock is a lock, or a request for one.
type Lock struct {
	Style      Style
	Type       int16 // F_RDLCK, F_WRLCK or F_UNLCK
	Start, End int64 // inclusive
	Pid        int   // the taker, as guests know it
	Table      *fdtable.Ref
	File       File
}

func (l *Lock) sameOwner(other *Lock) bool {
	if l.Style == Process {
		return other.Style == Process && l.Table == other.Table
	}
	return l.Style == other.Style && l.File == other.File
}

func (l *Lock) blocks(other *Lock) bool {
	return (l.Style == WholeFile) == (other.Style == WholeFile) && !l.sameOwner(other) &&
		l.Start <= other.End && other.Start <= l.End && (l.Type == unix.F_WRLCK || other.Type == unix.F_WRLCK)
}

// Set is all the locks of a sandbox. A file is known by its key: the identity that guests see.
type Set struct {
	tables iter.Seq[*fdtable.Ref]
	held   map[host.ID][]Lock
	count  int
	// waiting says for whom each table is waiting, to find deadlocks.
	waiting map[*fdtable.Ref]*fdtable.Ref
	// watched has the files on which each table holds Process locks.
	watched map[*fdtable.Ref]map[host.ID]*watchedFile
}

// NewSet returns an empty set. tables gives the sandbox's descriptor tables, whenever it is used.
func NewSet(tables iter.Seq[*fdtable.Ref]) *Set {
	return &Set{
		tables: tables, held: map[host.ID][]Lock{},
		waiting: map[*fdtable.Ref]*fdtable.Ref{}, watched: map[*fdtable.Ref]map[host.ID]*watchedFile{},
	}
}

// alive reports whether the lock's file is still open where it must be.
func (s *Set) alive(key host.ID, l *Lock) bool {
	if l.Style == Process && s.hasClosed(l.Table, key, -1) {
		return false
	}
	if inUse, known := l.File.InUse(); known {
		return inUse && (l.Style != Process || len(l.Table.Users()) > 0)
	}
	unrecorded := l.File.Marks().unrecorded
	if holds := l.Table.Holds(l.File, unrecorded); holds || l.Style == Process {
		return holds
	}
	for table := range s.tables {
		if table.Holds(l.File, unrecorded) {
			return true
		}
	}
	return false
}

func (s *Set) replace(key host.ID, locks []Lock) {
	s.count += len(locks) - len(s.held[key])
	if s.held[key] = locks; len(locks) == 0 {
		delete(s.held, key)
	}
}

// Conflict returns a lock that stands in the way of want.
func (s *Set) Conflict(key host.ID, want Lock) (Lock, bool) {
	for {
		locks := s.held[key]
		i := slices.IndexFunc(locks, func(l Lock) bool { return l.blocks(&want) })
		if i < 0 {
			return Lock{}, false
		}
		if s.alive(key, &locks[i]) {
			return locks[i], true
		}
		s.releaseAll(key, locks[i])
	}
}

// Own returns the first lock that want's owner has in its range.
func (s *Set) Own(key host.ID, want Lock) (Lock, bool) {
	for _, l := range s.held[key] {
		if l.sameOwner(&want) && l.Start <= want.End && want.Start <= l.End {
			return l, true
		}
	}
	return Lock{}, false
}

// releaseAll removes a lock, and its owner's others on that file.
func (s *Set) releaseAll(key host.ID, lock Lock) {
	s.replace(key, slices.DeleteFunc(slices.Clone(s.held[key]), func(l Lock) bool { return l.sameOwner(&lock) }))
	if lock.Style == Process {
		delete(s.watched[lock.Table], key)
	}
}

// Take takes, changes or releases a lock through descriptor fd. If another is in the way it gives
// EAGAIN, or EDEADLK when the caller means to wait and would do so for ever.
func (s *Set) Take(key host.ID, fd int, want Lock, willWait bool) unix.Errno {
	s.StopWaiting(want.Table)
	if want.Style == Process {
		defer s.watch(want, key, fd)
		if s.hasClosed(want.Table, key, fd) {
			s.releaseAll(key, want)
		}
	}
	if want.Type != unix.F_UNLCK {
		if holder, found := s.Conflict(key, want); found {
			if want.Style == WholeFile {
				s.releaseAll(key, want) // as on Linux, changing a flock's type gives up the old lock first
			}
			return s.wait(&want, &holder, willWait)
		}
		if s.count >= maxLocks && !s.sweep() {
			return unix.ENOLCK
		}
		marks := want.File.Marks()
		marks.locked, marks.unrecorded = true, marks.unrecorded || fd >= fdtable.MaxRemembered
	}
	splits := func(l Lock) bool { return l.sameOwner(&want) && l.Start < want.Start && want.End < l.End }
	if s.count >= maxLocks && slices.ContainsFunc(s.held[key], splits) && !s.sweep() {
		return unix.ENOLCK
	}
	s.replace(key, merge(s.held[key], want))
	return 0
}

func (s *Set) wait(want, holder *Lock, willWait bool) unix.Errno {
	if !willWait || want.Style != Process || holder.Style != Process {
		return unix.EAGAIN
	}
	const maxChain = 10 // as in Linux
	for i, next := 0, holder.Table; i < maxChain && next != nil; i, next = i+1, s.waiting[next] {
		if next == want.Table {
			return unix.EDEADLK
		}
	}
	s.waiting[want.Table] = holder.Table
	return unix.EAGAIN
}

// StopWaiting records that the table's process has given up waiting for a lock.
func (s *Set) StopWaiting(table *fdtable.Ref) { delete(s.waiting, table) }

// merge cuts want's range out of its owner's locks, and adds it, joined to its neighbours of the same type.
//
// It keeps Linux's order, which decides the lock that F_GETLK reports: owners in the order in which they came, and
// each one's locks by their start.
func merge(old []Lock, want Lock) []Lock {
	var others, own []Lock
	place := slices.IndexFunc(old, func(l Lock) bool { return l.sameOwner(&want) })
	if place < 0 {
		place = len(old)
	}
	for _, l := range old {
		switch {
		case !l.sameOwner(&want):
			others = append(others, l)
		case l.End < want.Start-1 || l.Start-1 > want.End:
			own = append(own, l)
		case l.Type == want.Type:
			want.Start, want.End = min(want.Start, l.Start), max(want.End, l.End)
		default:
			if below := l; l.Start < want.Start {
				below.End = min(l.End, want.Start-1)
				own = append(own, below)
			}
			if l.End > want.End {
				l.Start = max(l.Start, want.End+1)
				own = append(own, l)
			}
		}
	}
	if want.Type != unix.F_UNLCK {
		at, _ := slices.BinarySearchFunc(own, want.Start, func(l Lock, start int64) int { return cmp.Compare(l.Start, start) })
		own = slices.Insert(own, at, want)
	}
	return slices.Insert(others, place, own...)
}

// sweep drops the locks of closed files, and reports whether that made room.
func (s *Set) sweep() bool {
	for key, locks := range s.held {
		for _, l := range locks {
			if !s.alive(key, &l) {
				s.releaseAll(key, l)
			}
		}
	}
	return s.count < maxLocks
}
