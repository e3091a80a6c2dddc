package actors

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/threads"
)

// processActor owns what a process's threads share: its program and its settings.
//
// Process actors sit flat under their command, because protoactor cannot reparent. Ancestry is their data.
type processActor struct {
	node
	self    threads.ProcessControl
	process *threads.Process
	command *Command
	turn    uint64 // the command's turn that it descends from
}

func newProcessActor(self threads.ProcessControl, c *Command) *processActor {
	return &processActor{self: self, process: self.Process(), command: c}
}

func (p *processActor) receive(message any) {
	s := p.sandbox
	switch m := message.(type) {
	case *syscalls.Call:
		m.Answer(syscalls.ProcessCall{Call: m, Self: p.self}.Handle())
	case setCoreLimit:
		p.self.SetCoreLimit(m.limit)
	case forked:
		p.forked(m)
	case threadBorn:
		t := &threadActor{self: m.self, thread: m.self.Thread(), process: p}
		t.useTable(m.table)
		s.threads[t.thread.Tid] = t
		s.spawn(&t.node, &p.node, KindThread, t)
	case execed:
		p.self.Exec(m.caller.thread)
		m.leader.tell(m)
		s.limits.send(processExeced{p.process.Pid})
		s.network.programStarted()
		s.publish(&p.node, Executed, nil)
		p.command.tell(m)
	case exited:
		p.retire()
		s.limits.send(processEnded{m.event})
	}
}

func (p *processActor) forked(m forked) {
	if m.process = p; m.Process.Process() != nil {
		m.process = newProcessActor(m.Process, p.command)
		m.process.turn = p.childTurn()
		p.sandbox.limits.send(processStarted{p.process.Command, m.process.process.Pid, p.process.Pid, m.flags&unix.CLONE_VM != 0})
		p.command.tell(processBorn{process: m.process})
	}
	if m.parent.table.tell(m); p.stopped { // it was born while its parent was being killed
		m.process.stop(p.cause)
	}
}

// halt kills the process, and passes the stop down to its children.
func (p *processActor) halt(cause error) {
	s := p.sandbox
	s.request(&wire.Signal{Pid: p.process.Pid, Signal: unix.SIGKILL})
	for child := range p.process.Children() {
		s.processOf(child.Pid).stop(cause)
	}
}

// parent returns the actor of the nearest live ancestor, or nil.
func (p *processActor) parent() *processActor {
	if parent := p.process.Parent(); parent != nil {
		if leader := p.sandbox.threads[parent.Pid]; leader != nil {
			return leader.process
		}
	}
	return nil
}
