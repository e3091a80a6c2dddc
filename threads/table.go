package threads

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
)

// View finds a sandbox's tasks. Its exported fields never change.
type View struct {
	// Namespaced is set when the guests have a PID namespace, and so ids of their own.
	Namespaced bool
	// Launcher is the process from which commands are cloned. It is no guest.
	Launcher int

	threads   map[int]*Thread
	processes map[int]*Process
	zombies   map[int]struct{} // processes that have ended and may not have been waited for
	byGuestID map[int]*Thread
}

// Thread returns a live thread, or nil.
func (v *View) Thread(tid int) *Thread { return v.threads[tid] }

// Count returns the number of live threads.
func (v *View) Count() int { return len(v.threads) }

// Processes returns the live processes in order of id.
func (v *View) Processes() []*Process {
	return slices.SortedFunc(maps.Values(v.processes), func(a, b *Process) int { return a.Pid - b.Pid })
}

// Table is the right to add and remove tasks. The reader has it.
type Table struct {
	*View
	zombieCap int // the count at which zombies is next pruned
}

// NewTable returns an empty table.
func NewTable(launcher int, namespaced bool) *Table {
	return &Table{View: &View{
		Namespaced: namespaced, Launcher: launcher,
		threads: map[int]*Thread{}, processes: map[int]*Process{}, zombies: map[int]struct{}{}, byGuestID: map[int]*Thread{},
	}}
}

// Birth is a new task, with the rights to hand to its actors. The thread has no descriptor table yet.
type Birth struct {
	Thread ThreadControl
	// Process is zero unless the thread is the first of its process.
	Process ProcessControl
}

// Start adds the first process of a command.
func (t *Table) Start(tid int, command uint64, cwd vfs.Node, user *cred.Cred) Birth {
	return t.add(&Thread{Tid: tid, cred: user, position: &position{cwd: cwd, umask: 0o022}},
		&Process{Command: command, inherited: inherited{coreLimit: unix.Rlimit{Max: unix.RLIM_INFINITY}}})
}

// Clone adds the task that parent has made with the given clone flags.
func (t *Table) Clone(parent *Thread, tid int, flags uint64) Birth {
	child := &Thread{Tid: tid, cred: parent.cred, followsKernel: parent.followsKernel, position: parent.position}
	if flags&unix.CLONE_FS == 0 {
		child.position = new(*parent.position)
	}
	p := parent.Process
	if flags&unix.CLONE_THREAD == 0 {
		p = &Process{Command: p.Command, parent: p, inherited: p.inherited}
	}
	return t.add(child, p)
}

func (t *Table) add(thread *Thread, p *Process) Birth {
	birth := Birth{Thread: ThreadControl{thread}}
	if p.Leader == nil {
		p.Pid, p.Leader, p.threads = thread.Tid, thread, map[int]*Thread{}
		t.processes[p.Pid], birth.Process = p, ProcessControl{p}
		p.moveUnder(p.parent)
	}
	thread.Process, p.threads[thread.Tid], t.threads[thread.Tid] = p, thread, thread
	delete(t.zombies, thread.Tid)
	return birth
}

func (p *Process) moveUnder(parent *Process) {
	if p.parent = parent; parent == nil {
		return
	}
	if parent.children == nil {
		parent.children = map[*Process]struct{}{}
	}
	parent.children[p] = struct{}{}
}

// Remove records that a thread has ended. A leader ends last, and its process with it.
func (t *Table) Remove(thread *Thread) {
	p := thread.Process
	delete(t.threads, thread.Tid)
	delete(p.threads, thread.Tid)
	if t.byGuestID[thread.guestID] == thread {
		delete(t.byGuestID, thread.guestID)
	}
	if thread != p.Leader {
		return
	}
	delete(t.processes, p.Pid)
	if p.parent != nil {
		delete(p.parent.children, p)
	}
	for child := range p.children {
		child.moveUnder(p.parent)
	}
	p.children = nil
	t.addZombie(p.Pid)
}

func (t *Table) addZombie(pid int) {
	t.zombies[pid] = struct{}{}
	if len(t.zombies) > t.zombieCap {
		maps.DeleteFunc(t.zombies, func(pid int, _ struct{}) bool { return unix.Kill(pid, 0) == unix.ESRCH })
		t.zombieCap = 2*len(t.zombies) + 64
	}
}
