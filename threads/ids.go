package threads

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Status is a task's /proc/PID/status. It is empty if the task is gone.
type Status []byte

// ReadStatus reads the status of the task with a host id.
func ReadStatus(tid int) Status {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(tid) + "/status")
	return status
}

// Field returns the value of a line other than the first.
func (s Status) Field(name string) string {
	_, rest, _ := bytes.Cut(s, []byte("\n"+name+":"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return strings.TrimSpace(string(line))
}

// LastNumber returns the last number on a line. For NSpid and its kin, that is the innermost id.
func (s Status) LastNumber(name string) int {
	value := s.Field(name)
	n, _ := strconv.Atoi(value[strings.LastIndexByte(value, '\t')+1:])
	return n
}

// SignalPending reports whether the thread has a signal that would interrupt a blocking call.
func (t *Thread) SignalPending() bool {
	status := ReadStatus(t.Tid)
	mask := func(name string) uint64 {
		bits, _ := strconv.ParseUint(status.Field(name), 16, 64)
		return bits
	}
	return (mask("SigPnd")|mask("ShdPnd"))&^mask("SigBlk") != 0
}

// GuestID returns the id by which guests know the task with a host id, which may be a zombie or the
// launcher. In a namespace it is zero for a task that is gone.
func (t *Table) GuestID(tid int) int {
	if !t.Namespaced {
		return tid
	}
	thread := t.threads[tid]
	if thread != nil && thread.guestID != 0 {
		return thread.guestID
	}
	id := ReadStatus(tid).LastNumber("NSpid")
	if thread != nil && id != 0 {
		thread.guestID, t.byGuestID[id] = id, thread
	}
	return id
}

// Find returns the live thread that guests know by an id, or nil.
func (t *Table) Find(guestID int) *Thread {
	if !t.Namespaced {
		return t.threads[guestID]
	}
	if t.byGuestID[guestID] == nil && len(t.byGuestID) < len(t.threads) {
		for tid := range t.threads {
			t.GuestID(tid)
		}
	}
	return t.byGuestID[guestID]
}

// HasGroup reports whether a guest, live or a zombie, is in the process group with a host id.
func (t *Table) HasGroup(id int) bool {
	member := func(pid int) bool {
		group, err := unix.Getpgid(pid)
		return err == nil && group == id
	}
	if t.processes[id] != nil && member(id) {
		return true
	}
	for pid := range t.processes {
		if member(pid) {
			return true
		}
	}
	return slices.ContainsFunc(t.Zombies(), member)
}

func (t *Table) addZombie(pid int) {
	t.zombies[pid] = struct{}{}
	if len(t.zombies) > t.zombieCap {
		for pid := range t.zombies {
			if unix.Kill(pid, 0) == unix.ESRCH {
				delete(t.zombies, pid)
			}
		}
		t.zombieCap = 2*len(t.zombies) + 64
	}
}

// Zombies returns the host ids of the processes that have ended and wait for their parent.
func (t *Table) Zombies() []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.zombies)), func(pid int) bool { return !t.isZombie(pid) })
}

// FindZombie returns the host id of the zombie that guests know by an id, or zero.
func (t *Table) FindZombie(guestID int) int {
	if !t.Namespaced {
		if _, ended := t.zombies[guestID]; ended && t.isZombie(guestID) {
			return guestID
		}
		return 0
	}
	for _, pid := range t.Zombies() {
		if t.GuestID(pid) == guestID {
			return pid
		}
	}
	return 0
}

// isZombie checks with the kernel. Waits are not seen, so the id may have passed to a host process.
func (t *Table) isZombie(pid int) bool {
	status := ReadStatus(pid)
	if parent := status.LastNumber("PPid"); strings.HasPrefix(status.Field("State"), "Z") && t.processes[parent] != nil {
		return true
	}
	delete(t.zombies, pid)
	return false
}
