package actors

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/threads"
)

// reader routes each call to its thread's actor, and each of init's events to the actors that it concerns.
// It owns the table of which tasks exist.
type reader struct {
	vital
	tasks *threads.Table
}

func (r *reader) receive(message any) {
	switch m := message.(type) {
	case *syscalls.Call:
		if thread := r.sandbox.threads[m.Tid]; thread != nil {
			thread.send(m)
		} else if m.Watched() { // the launcher's
			m.Answer(syscalls.ThreadCall{Call: m}.Handle())
		}
	case *wire.Event:
		r.route(m)
	}
}

func (r *reader) route(e *wire.Event) {
	s, tid := r.sandbox, int(e.Tid)
	subject, caller := s.threads[tid], s.threads[int(e.Caller)]
	if s.vfs.wantsEvents() {
		s.vfs.tell(e)
	}
	switch e.Kind {
	case wire.Spawned:
		if c := s.commands[e.Command]; e.Errno != 0 {
			c.tell(spawnFailed{cause: unix.Errno(e.Errno)})
		} else {
			c.tell(spawned{Birth: r.tasks.Start(tid, e.Command, c.dir, cmp.Or(c.user, s.options.Cred))})
		}
	case wire.Forked:
		m := forked{Birth: r.tasks.Clone(caller.thread, tid, e.CloneFlags), parent: caller, flags: e.CloneFlags}
		if caller.process.tell(m); s.vfs.wantsEvents() {
			s.vfs.tell(m)
		}
	case wire.Execed:
		m := execed{caller: caller, leader: subject}
		if caller.table.tell(m); caller != subject {
			r.remove(caller)
		}
		subject.process.tell(m)
	case wire.Exited:
		if r.remove(subject); subject.thread == subject.thread.Process.Leader {
			// Two steps, so that the process has left the tree before its command does.
			p := subject.process
			m := exited{event: e, cause: p.cause}
			p.tell(m)
			p.command.tell(m)
		}
		s.wake() // its locks are free
	case wire.Overdue:
		s.overdue(e)
	case wire.JobStopped:
		if subject != nil {
			subject.tell(jobStopped{stopped: e.Stopped})
		}
	case wire.CloneRefused:
		if subject != nil {
			s.limits.send(limitReached{subject.thread.Process.Pid, limits.Pids})
		}
	}
}

// remove forgets a thread that has ended.
func (r *reader) remove(t *threadActor) {
	t.retire()
	t.table.tell(left{tid: t.thread.Tid})
	delete(r.sandbox.threads, t.thread.Tid)
	r.tasks.Remove(t.thread)
}
