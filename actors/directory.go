package actors

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
)

// directory has the addresses of the actors that stand for real things. Each is listed for as long as
// that thing exists. So it can list an actor that has been stopped, until init has killed its tasks.
type directory struct {
	commands map[uint64]*Command
	threads  map[int]*threadActor
	tables   map[*fdtable.Ref]*tableActor
}

func newDirectory() directory {
	return directory{map[uint64]*Command{}, map[int]*threadActor{}, map[*fdtable.Ref]*tableActor{}}
}

// processOf returns the actor of the process that has a thread.
func (d *directory) processOf(tid int) *processActor { return d.threads[tid].process }

// mail delivers handlers' messages. It implements syscalls.Mail.
type mail struct{ sandbox *Sandbox }

func (m mail) Chdir(t *threads.Thread, dir vfs.Node) { m.sandbox.threads[t.Tid].send(chdir{dir}) }

func (m mail) SetCred(t *threads.Thread, to *cred.Cred) { m.sandbox.threads[t.Tid].send(setCred{to}) }

func (m mail) PlanExec(t *threads.Thread, image threads.Image) {
	m.sandbox.threads[t.Tid].send(planExec{image})
}

func (m mail) SetCoreLimit(p *threads.Process, limit unix.Rlimit) {
	m.sandbox.processOf(p.Pid).send(setCoreLimit{limit})
}

func (m mail) Deny(command uint64, kind, target, rule string) {
	if c := m.sandbox.commands[command]; c != nil {
		c.tell(denied{kind, target, rule})
	}
}

func (m mail) DiskFull(p *threads.Process) { m.sandbox.limits.send(limitReached{p.Pid, limits.Disk}) }

func (m mail) Wake() { m.sandbox.wake() }
