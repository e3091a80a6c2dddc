// Package errand has a guest make system calls for the supervisor, between two of its own instructions.
//
//	runner.Add(process, &errand.Errand{Run: func(t *errand.Thread) { t.Call(unix.SYS_CLOSE, 7) }})
//
// Init detains the process: none of its threads runs its own code again until its errands are done. The first
// thread that stops runs them. That can be much later, as for a process in a job-control stop, so nothing
// should wait for an errand. The VFS actor owns the Runner, which is not safe for concurrent use.
package errand

import (
	"iter"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/threads"
)

// Errand is work for one process. A sandbox runs one at a time, and a process's in order.
type Errand struct {
	// Waiting holds the errand back. After clearing it, call Runner.Resume.
	Waiting bool
	// Run is called again if its thread dies and the process does not. Other work goes on during each of the thread's calls.
	Run func(*Thread)
	// Done, if set, is called when Run has finished or the process has ended.
	Done func()
}

// detention is a process that init has been asked to detain.
type detention struct {
	process *threads.Process
	errands []*Errand
	// confirmed is set once init has interrupted the threads. A ticket up to after is from an earlier detention.
	confirmed bool
	after     uint64
	halted    map[int]uint64 // the ticket of each thread that can run an errand
}

// Runner is one sandbox's errands.
type Runner struct {
	send     func(wire.Request)
	listener notif.Listener
	threads  *threads.View

	detained map[int]*detention
	running  *Thread
}

// NewRunner returns a Runner that reaches init with send. It must be closed.
func NewRunner(send func(wire.Request), listener notif.Listener, view *threads.View) *Runner {
	return &Runner{send: send, listener: listener, threads: view, detained: map[int]*detention{}}
}

// Add gives a live process an errand. The process must have run a program: until then its memory is init's.
func (r *Runner) Add(p *threads.Process, e *Errand) {
	d := r.detained[p.Pid]
	if d == nil {
		d = &detention{process: p, halted: map[int]uint64{}}
		r.detained[p.Pid] = d
		r.send(&wire.Detain{Pid: p.Pid})
	}
	d.errands = append(d.errands, e)
}

// Idle reports whether no process has an errand. A nil Runner is idle.
func (r *Runner) Idle() bool { return r == nil || len(r.detained) == 0 }

// Confirmed reports whether a thread of the process that is in a call will stop before it returns to its own code.
func (r *Runner) Confirmed(p *threads.Process) bool {
	d := r.detained[p.Pid]
	return d == nil || d.confirmed
}

// changesFiles lists the calls that can sleep for a moment, and then change a file's position or a mapping.
var changesFiles = []int{
	unix.SYS_READ, unix.SYS_READV, unix.SYS_PREADV2, unix.SYS_LSEEK, unix.SYS_SENDFILE, unix.SYS_SPLICE, unix.SYS_COPY_FILE_RANGE,
	unix.SYS_MMAP, unix.SYS_MREMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT,
}

// Still reports whether the process's descriptors, their positions and its mappings will stay as they are until its errands run.
func (r *Runner) Still(p *threads.Process) bool {
	d := r.detained[p.Pid]
	return d == nil || d.confirmed && !slices.ContainsFunc(p.Tids(), func(tid int) bool {
		if d.halted[tid] != 0 {
			return false
		}
		task := hostproc.Of(p.Pid).Thread(tid)
		stat := task.Stat()
		return stat.Running() || stat.Uninterruptible() && slices.Contains(changesFiles, task.Syscall())
	})
}

// Handle takes one of init's events, before the tree does.
func (r *Runner) Handle(e *wire.Event) {
	tid := int(e.Tid)
	var d *detention
	if thread := r.threads.Thread(tid); thread != nil {
		d = r.detained[thread.Process.Pid]
	}
	switch t := r.running; {
	case e.Kind == wire.Performed && t != nil && t.ticket == e.Ticket:
		t.result = e.Result
		r.step()
	case d == nil:
		return
	case e.Kind == wire.Detained:
		d.confirmed, d.after = true, e.Ticket
	case e.Kind == wire.Halted && d.confirmed && e.Ticket > d.after:
		d.halted[tid] = e.Ticket
	case e.Kind == wire.Exited:
		if delete(d.halted, tid); tid == d.process.Pid {
			r.forget(d)
		}
	}
	r.Resume()
}

// forget drops the errands of a process that has ended.
func (r *Runner) forget(d *detention) {
	if r.running != nil && r.running.detention == d {
		r.running.stop()
		r.running = nil
	}
	delete(r.detained, d.process.Pid)
	for _, e := range d.errands {
		e.done()
	}
}

func (e *Errand) done() {
	if e.Done != nil {
		e.Done()
	}
}

// Resume starts an errand, if none is running and one can be.
func (r *Runner) Resume() {
	for r.running == nil {
		if r.running = r.next(); r.running == nil {
			return
		}
		t := r.running
		t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
			t.yield = yield
			t.detention.errands[0].Run(t)
		})
		r.step()
	}
}

func (r *Runner) next() *Thread {
	for _, d := range r.detained {
		if d.errands[0].Waiting {
			continue
		}
		for tid, ticket := range d.halted {
			return &Thread{Tid: tid, runner: r, detention: d, ticket: ticket}
		}
	}
	return nil
}

// step runs the present errand up to its next call, or to its end.
func (r *Runner) step() {
	t := r.running
	if _, calling := t.resume(); calling {
		return
	}
	d := t.detention
	if r.running = nil; t.lost {
		if d.halted[t.Tid] == t.ticket {
			delete(d.halted, t.Tid)
		}
		return
	}
	finished := d.errands[0]
	if d.errands = d.errands[1:]; len(d.errands) == 0 {
		delete(r.detained, d.process.Pid)
		r.send(&wire.Release{Pid: d.process.Pid})
	}
	finished.done()
}

// Close drops every errand. The guests must be dead. A nil Runner can be closed.
func (r *Runner) Close() {
	if r != nil {
		for _, d := range r.detained {
			r.forget(d)
		}
	}
}
