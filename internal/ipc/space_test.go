package ipc

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/init/wire"
)

// newSpace also returns what init would have to remove.
func newSpace(t *testing.T) (*Space, map[wire.Leftover]bool) {
	left := map[wire.Leftover]bool{}
	s := New(Options{Descriptors: new(fdbudget.Share), UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Leftover: func(l wire.Leftover) {
		if left[l] = true; l.Withdraw {
			delete(left, l)
			delete(left, wire.Leftover{Kind: l.Kind, ID: l.ID})
		}
	}})
	t.Cleanup(s.Close)
	return s, left
}

func TestObjectRemovedByTheHostIsForgotten(t *testing.T) {
	for kind, size := range map[Kind]uint64{Shm: 1, Sem: 1, Msg: 0} {
		s, left := newSpace(t)
		id, errno := s.Get(kind, 7, size, unix.IPC_CREAT, unix.Ucred{Pid: 1}) // a mode that lets nobody read it
		if errno != 0 || !s.Owns(kind, id) || len(left) != 1 {
			t.Fatalf("kind %d: errno %d, leftovers %v", kind, errno, left)
		}
		if _, errno := kind.control(id, unix.IPC_RMID, nil); errno != 0 {
			t.Fatal(errno)
		}
		if _, errno := s.Get(kind, 7, size, 0, unix.Ucred{Pid: 1}); errno != unix.ENOENT || s.Owns(kind, id) || len(left) != 0 {
			t.Errorf("kind %d is remembered: errno %d, leftovers %v", kind, errno, left)
		}
	}
}

func TestReusedIDIsNotOwned(t *testing.T) {
	s, _ := newSpace(t)
	other, _ := newSpace(t)
	id, errno := other.Get(Shm, unix.IPC_PRIVATE, 1, 0o600, unix.Ucred{Pid: 1})
	if errno != 0 {
		t.Fatal(errno)
	}
	// As if s had had a segment just like it under that id, a second ago.
	stale := *other.tables[Shm][0]
	stale.changed--
	s.tables[Shm] = []*object{&stale}
	if s.Close(); !other.Owns(Shm, id) {
		t.Fatal("Close removed another's segment")
	}
	if s.tables[Shm] = []*object{&stale}; s.Owns(Shm, id) {
		t.Error("a stale id is honoured")
	}
}

func TestCloseRemovesEverything(t *testing.T) {
	s, _ := newSpace(t)
	id, errno := s.Get(Sem, unix.IPC_PRIVATE, 1, 0o600, unix.Ucred{Pid: 1})
	if errno != 0 {
		t.Fatal(errno)
	}
	s.Close()
	if _, errno := Sem.status(id); errno == 0 {
		t.Error("the set is still there")
	}
}
