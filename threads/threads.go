// Package threads records a sandbox's threads and processes, their ancestry, and the ids by
// which guests know them. The tracer's events keep it exact.
//
// Nothing here is safe for concurrent use. Ids are the host's unless their name says guest.
package threads

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
)

// Position is what CLONE_FS shares.
type Position struct {
	Cwd   vfs.Node
	Umask uint32
}

// Thread is one task of a guest.
type Thread struct {
	Tid      int
	Process  *Process
	Position *Position
	Files    *vfs.FDTable
	// NextImage is the program of an exec that has been allowed and may yet fail.
	NextImage *Image
	// Stopped is set during a job-control stop, which /proc cannot tell from a stop for the tracer.
	Stopped bool
	// Dropped is how the thread's capabilities differ from those that a command starts with.
	Dropped Capabilities

	guestID int // zero until needed
}

// Capabilities is a mask for each of a thread's sets.
type Capabilities struct{ Effective, Permitted uint32 }

// Image is the program that a process runs.
type Image struct {
	Exe vfs.Node
	// Skip is how many leading arguments belong to a loader that the sandbox put in front.
	Skip int
}

// Process is a thread group.
type Process struct {
	Pid     int
	Command uint64
	Leader  *Thread
	Threads map[int]*Thread
	Image   Image
	// Parent is the nearest live ancestor, or nil. It outlasts the kernel's own record, which
	// hands an orphan to the launcher, so that killing a subtree reaches daemons.
	Parent   *Process
	Children map[*Process]struct{}

	// Undumpable and CoreLimit are what the guest believes it has set. The real values never
	// change: the first would blind the supervisor, and the second guards against core dumps.
	Undumpable bool
	CoreLimit  unix.Rlimit
	// Groups, unless nil, is the list that a root guest believes it has set.
	Groups []uint32
}

// Table holds all of a sandbox's tasks.
type Table struct {
	// Namespaced is set when the guests have a PID namespace, and so ids of their own.
	Namespaced bool
	// Launcher is the process from which commands are cloned. It is no guest.
	Launcher int

	threads   map[int]*Thread
	processes map[int]*Process
	zombies   map[int]struct{} // processes that have ended and may not have been waited for
	zombieCap int              // the count at which zombies is next pruned
	byGuestID map[int]*Thread
}

// NewTable returns an empty table.
func NewTable(launcher int, namespaced bool) *Table {
	return &Table{
		Namespaced: namespaced, Launcher: launcher,
		threads: map[int]*Thread{}, processes: map[int]*Process{}, zombies: map[int]struct{}{}, byGuestID: map[int]*Thread{},
	}
}

// Thread returns a live thread, or nil.
func (t *Table) Thread(tid int) *Thread { return t.threads[tid] }

// Count returns the number of live threads.
func (t *Table) Count() int { return len(t.threads) }

// Processes returns the live processes in order of id.
func (t *Table) Processes() []*Process {
	return slices.SortedFunc(maps.Values(t.processes), func(a, b *Process) int { return a.Pid - b.Pid })
}

// Start adds the first process of a command.
func (t *Table) Start(tid int, command uint64, cwd vfs.Node, files *vfs.FDTable) *Thread {
	return t.add(&Thread{Tid: tid, Position: &Position{Cwd: cwd, Umask: 0o022}, Files: files},
		&Process{Command: command, CoreLimit: unix.Rlimit{Max: unix.RLIM_INFINITY}})
}

// Clone adds the task that parent made with the given clone flags. files is its descriptor table.
func (t *Table) Clone(parent *Thread, tid int, flags uint64, files *vfs.FDTable) *Thread {
	child := &Thread{Tid: tid, Position: parent.Position, Files: files, Dropped: parent.Dropped}
	if flags&unix.CLONE_FS == 0 {
		child.Position = new(*parent.Position)
	}
	p := parent.Process
	if flags&unix.CLONE_THREAD != 0 {
		return t.add(child, p)
	}
	return t.add(child, &Process{Command: p.Command, Image: p.Image, Parent: p, Undumpable: p.Undumpable, CoreLimit: p.CoreLimit,
		Groups: p.Groups})
}

func (t *Table) add(thread *Thread, p *Process) *Thread {
	if p.Leader == nil {
		p.Pid, p.Leader, p.Threads = thread.Tid, thread, map[int]*Thread{}
		t.processes[p.Pid] = p
		p.Parent.adopt(p)
	}
	thread.Process, p.Threads[thread.Tid], t.threads[thread.Tid] = p, thread, thread
	delete(t.zombies, thread.Tid)
	return thread
}

func (p *Process) adopt(child *Process) {
	if child.Parent = p; p == nil {
		return
	}
	if p.Children == nil {
		p.Children = map[*Process]struct{}{}
	}
	p.Children[child] = struct{}{}
}

// Exec records that caller has run a new program. The leader lives on in its place; if the
// caller is another thread, remove it afterwards.
func (t *Table) Exec(caller *Thread) {
	p := caller.Process
	if caller.NextImage != nil {
		p.Image, caller.NextImage = *caller.NextImage, nil
	}
	p.Leader.Position, p.Undumpable = caller.Position, false
	// Root regains its permitted set, which under no_new_privs cannot grow.
	p.Leader.Dropped = Capabilities{caller.Dropped.Permitted, caller.Dropped.Permitted}
}

// Remove records that a thread has ended. A leader ends last, and its process with it.
func (t *Table) Remove(thread *Thread) {
	p := thread.Process
	delete(t.threads, thread.Tid)
	delete(p.Threads, thread.Tid)
	if t.byGuestID[thread.guestID] == thread {
		delete(t.byGuestID, thread.guestID)
	}
	if thread != p.Leader {
		return
	}
	delete(t.processes, p.Pid)
	if p.Parent != nil {
		delete(p.Parent.Children, p)
	}
	for child := range p.Children {
		p.Parent.adopt(child)
	}
	p.Children = nil
	t.addZombie(p.Pid)
}
