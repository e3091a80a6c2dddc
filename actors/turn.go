package actors

import (
	"cmp"
	"slices"
	"time"

	"github.com/bvisor/bvisor/vfs"
)

// A command whose first process is a shell or an interpreter does many pieces of work, one after another. Each is a
// turn, with an outcome of its own. A turn's processes are those that the first process starts during it, and all their
// descendants, whenever those are born.

func (p *processActor) childTurn() uint64 {
	if c := p.command; p.process.Pid == c.pid {
		return c.turn
	}
	return p.turn
}

// BeginTurn starts the next turn. The command's denials, calls and usage count from now.
func (c *Command) BeginTurn() error {
	s := c.sandbox
	var failure error
	err := s.do(&s.root.node, func() {
		failure = s.vfs.beforeCommand(s.options.Cred, func(vfs.Files) error { return nil })
		c.ask(func() {
			c.turn++
			c.calls.report(s.metrics)
			c.outcome.Denials, c.outcome.StaleFiles, c.calls = nil, nil, callCounts{}
			s.limits.ask(func() { s.limits.monitor.ResetUsage(c.serial) })
		})
	})
	return cmp.Or(err, failure)
}

// maxTurnTries bounds the wait, of a millisecond each time, for the events of processes that have ended. A daemon can keep making more.
const maxTurnTries = 50

// Turn returns the denials, calls and usage of the present turn, and whether any of its processes is alive.
func (c *Command) Turn() (outcome Outcome, alive bool, err error) {
	for range maxTurnTries {
		var complete bool
		if outcome, alive, complete, err = c.readTurn(); complete || err != nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return outcome, alive, err
}

func (c *Command) readTurn() (outcome Outcome, alive, complete bool, err error) {
	s := c.sandbox
	err = s.do(&s.root.node, func() {
		s.vfs.send(commandEnded{c.serial})
		c.ask(func() {
			if c.processes > 0 {
				c.updateUsage()
			}
			outcome, alive, complete = c.outcome, len(c.turnProcesses()) > 0, len(c.unreported()) == 0
			outcome.Denials, outcome.Calls = slices.Clone(outcome.Denials), c.calls.byName()
		})
	})
	return outcome, alive, complete, err
}

// CountTurn adds the outcome of a turn to the metrics.
func (c *Command) CountTurn(outcome *Outcome) { c.sandbox.metrics.ended(outcome) }

// StopTurn kills the present turn's processes.
func (c *Command) StopTurn(cause error) {
	_ = c.sandbox.do(&c.sandbox.root.node, func() { // if the sandbox has ended, so have they
		for _, p := range c.turnProcesses() {
			p.stop(cause)
		}
	})
}

// turnProcesses includes those that have been stopped, until they are dead.
func (c *Command) turnProcesses() (found []*processActor) {
	for tid, t := range c.sandbox.threads {
		if p := t.process; p.command == c && p.turn == c.turn && tid == p.process.Pid && tid != c.pid {
			found = append(found, p)
		}
	}
	return found
}

// GuestPID returns the first process's id, as guests know it.
func (c *Command) GuestPID() (pid int, err error) {
	err = c.sandbox.do(&c.sandbox.root.node, func() { pid = c.sandbox.env.Threads.GuestID(c.pid) })
	return pid, err
}

// FailTurn says that the present turn's work has failed, for which a full disk may be the reason.
func (c *Command) FailTurn() {
	l := &c.sandbox.limits
	_ = c.sandbox.do(&l.node, func() { l.monitor.TurnFailed(c.pid) }) // if the sandbox has ended, Turn says so
}
