// Package ipc keeps IPC private to a sandbox: its POSIX message queues and, where it has no IPC
// namespace, its System V objects.
//
// The objects are the kernel's, so attaching, waiting, sending and receiving stay native. The
// supervisor makes each one with no key or name and no access for other users, and keeps the keys
// and names here. A guest's call reaches the kernel only with an id that was made this way.
//
// A Space has one owner, and no method blocks.
package ipc

import (
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/init/wire"
)

// Kind is a kind of System V object.
type Kind int

// The kinds: shared memory segments, semaphore sets and message queues.
const (
	Shm Kind = iota
	Sem
	Msg
)

// The host's tables are shared, so a sandbox may use only this much of them. Beyond it, a get fails with ENOSPC.
const (
	maxSegments   = 256
	maxSets       = 1024
	maxSemaphores = 1 << 16 // in all sets together
	maxQueues     = 128
)

const (
	ownerBits      = 0o700
	permissionBits = 0o777
	shmHugeTLB     = 0o4000
	shmNoReserve   = 0o10000
)

// Options describes the sandbox.
type Options struct {
	// UID and GID are the guests' real ones.
	UID, GID uint32
	// MaxBytes bounds the sizes of all segments together. Zero is no bound.
	MaxBytes int64
	// Descriptors is charged one for each POSIX message queue.
	Descriptors *fdbudget.Share
	// Leftover tells init of an object to remove at the end, or withdraws it.
	Leftover func(wire.Leftover)
}

// Space holds one sandbox's objects.
type Space struct {
	Options
	// tables are indexed as the *_STAT commands index the kernel's. Free slots are nil.
	tables [Msg + 1][]*object
	queues []*queue
}

// object is a System V object, with the values that guests are shown where the kernel's record differs.
type object struct {
	kind     Kind
	id       int
	size     uint64 // bytes or semaphores
	changed  int64  // the kernel's ctime, for the kinds in which only the supervisor's calls change it
	key      int32
	uid, gid uint32
	mode     uint32
	creator  unix.Ucred
	// removed marks a segment that lasts until its last detach, which is not seen.
	removed bool
}

// New returns an empty space.
func New(options Options) *Space { return &Space{Options: options} }

// Close removes every object. Init would too, unless it was killed.
func (s *Space) Close() {
	for _, table := range s.tables {
		for _, o := range table {
			if o != nil && !o.removed && s.stillExists(o) {
				_, _ = o.kind.control(o.id, unix.IPC_RMID, nil) // the only failure is that it has gone
			}
		}
	}
	for _, q := range s.queues {
		_ = unix.Close(q.fd)
	}
	s.tables, s.queues = [Msg + 1][]*object{}, nil
}

// Get is shmget, semget or msgget for a process, as guests are shown it. Size is in bytes or semaphores.
func (s *Space) Get(kind Kind, key int32, size uint64, flags int, caller unix.Ucred) (int, unix.Errno) {
	if kind == Sem && size > maxSemaphores {
		return 0, unix.EINVAL
	}
	if key == unix.IPC_PRIVATE {
		return s.create(kind, key, size, flags, caller)
	}
	o := s.find(kind, func(o *object) bool { return o.key == key })
	switch {
	case o == nil && flags&unix.IPC_CREAT == 0:
		return 0, unix.ENOENT
	case o == nil:
		return s.create(kind, key, size, flags, caller)
	case flags&unix.IPC_CREAT != 0 && flags&unix.IPC_EXCL != 0:
		return 0, unix.EEXIST
	case size > o.size:
		return 0, unix.EINVAL
	case uint32(flags|flags<<3|flags<<6)&ownerBits&^o.mode != 0:
		return 0, unix.EACCES
	}
	return o.id, 0
}

func (s *Space) create(kind Kind, key int32, size uint64, flags int, caller unix.Ucred) (int, unix.Errno) {
	s.sweep(kind)
	count, used := s.usage(kind)
	maxCount, maxSize := s.limits(kind)
	switch {
	case size > maxSize:
		return 0, unix.EINVAL
	case count >= maxCount || size > maxSize-used:
		return 0, unix.ENOSPC
	case kind == Shm && flags&shmHugeTLB != 0:
		return 0, unix.EPERM // the kernel would judge by the supervisor's privileges
	}
	id, errno := kind.get(size, flags&(ownerBits|shmNoReserve))
	if errno != 0 {
		return 0, errno
	}
	o := &object{kind: kind, id: id, size: size, key: key, uid: caller.Uid, gid: caller.Gid, mode: uint32(flags & permissionBits), creator: caller}
	s.setLeftover(o, false)
	st, errno := kind.status(id)
	if o.changed = st.changed(kind); errno == 0 && st.UID != s.UID {
		errno = s.setOwnerAndMode(o, st, o.mode)
	}
	if errno != 0 {
		_ = s.remove(o) // the first error is the one to report
		return 0, errno
	}
	if free := slices.Index(s.tables[kind], nil); free >= 0 {
		s.tables[kind][free] = o
	} else {
		s.tables[kind] = append(s.tables[kind], o)
	}
	return id, 0
}

// limits returns how many objects there may be, and how large they may be together.
func (s *Space) limits(kind Kind) (count int, size uint64) {
	switch {
	case kind == Sem:
		return maxSets, maxSemaphores
	case kind == Msg:
		return maxQueues, 0
	case s.MaxBytes > 0:
		return maxSegments, uint64(s.MaxBytes)
	}
	return maxSegments, math.MaxInt64
}

func (s *Space) usage(kind Kind) (count int, size uint64) {
	for _, o := range s.tables[kind] {
		if o != nil {
			count, size = count+1, size+o.size
		}
	}
	return count, size
}

// Owns reports whether id is that of one of the sandbox's objects.
func (s *Space) Owns(kind Kind, id int) bool { return s.byID(kind, id) != nil }

func (s *Space) byID(kind Kind, id int) *object {
	return s.find(kind, func(o *object) bool { return o.id == id })
}

func (s *Space) find(kind Kind, wanted func(*object) bool) *object {
	for i, o := range s.tables[kind] {
		if o != nil && wanted(o) && s.at(kind, i) != nil {
			return o
		}
	}
	return nil
}

// at returns the object at an index, or nil. It forgets one that the kernel no longer has.
func (s *Space) at(kind Kind, index int) *object {
	if index < 0 || index >= len(s.tables[kind]) {
		return nil
	}
	o := s.tables[kind][index]
	if o == nil || s.stillExists(o) {
		return o
	}
	if !o.removed {
		s.setLeftover(o, true)
	}
	s.tables[kind][index] = nil
	return nil
}

// sweep forgets the removed objects that have gone since.
func (s *Space) sweep(kind Kind) {
	for i, o := range s.tables[kind] {
		if o != nil && o.removed {
			s.at(kind, i)
		}
	}
}

// stillExists reports whether the object's id still names it. The last detach or the host's
// administrator can destroy an object unseen, and the kernel reuses ids.
func (s *Space) stillExists(o *object) bool {
	st, errno := o.kind.status(o.id)
	return errno == 0 && st.Key == unix.IPC_PRIVATE && st.CreatorUID == uint32(os.Geteuid()) && st.UID == s.UID &&
		st.size(o.kind) == o.size && st.changed(o.kind) == o.changed
}

// setOwnerAndMode gives the kernel's object to the guests alone, with the owner's part of mode.
func (s *Space) setOwnerAndMode(o *object, st *status, mode uint32) unix.Errno {
	st.UID, st.GID, st.Mode = s.UID, s.GID, mode&ownerBits
	if _, errno := o.kind.control(o.id, unix.IPC_SET, st.bytes(o.kind)); errno != 0 {
		return errno
	}
	st, errno := o.kind.status(o.id)
	o.mode, o.changed = mode&permissionBits, st.changed(o.kind)
	return errno
}

func (s *Space) remove(o *object) unix.Errno {
	_, errno := o.kind.control(o.id, unix.IPC_RMID, nil)
	if errno == 0 && !o.removed {
		o.removed, o.key = true, unix.IPC_PRIVATE
		s.setLeftover(o, true)
	}
	return errno
}

func (s *Space) setLeftover(o *object, withdraw bool) {
	kinds := [...]wire.LeftoverKind{Shm: wire.LeftoverShm, Sem: wire.LeftoverSem, Msg: wire.LeftoverMsg}
	s.Leftover(wire.Leftover{Kind: kinds[o.kind], ID: o.id, Withdraw: withdraw})
}
