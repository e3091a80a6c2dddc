package actors

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
)

// Causes for which a command is killed, besides a stopped actor and the end of the sandbox.
var (
	ErrTimedOut = errors.New("the command timed out")
	ErrLimit    = errors.New("the command reached a limit")
	ErrKilled   = errors.New("the command was killed")
)

// maxDenials is how many different refusals a command's outcome lists.
const maxDenials = 64

// maxStaleFiles is how many stale files it lists.
const maxStaleFiles = 64

// Denial is something that the sandbox refused.
type Denial struct {
	Kind, Target, Rule string
	Count              int
}

// Outcome is how a command's first process ended.
type Outcome struct {
	Status unix.WaitStatus
	// Cause is why the sandbox killed it, or nil if it did not.
	Cause error
	// Limit names a limit that the command reached, whether or not that ended it.
	Limit             string
	Duration, CPUTime time.Duration
	PeakMemory        int64
	Denials           []Denial
	Calls             map[string]int
	// StaleFiles are those whose old content a process may have read after they had been written.
	StaleFiles []string
}

// Command is the actor of one command, and owns its outcome. It lasts as long as any process that the command started.
type Command struct {
	node
	dir       vfs.Node   // where it starts
	user      *cred.Cred // who it starts as, unless that is the sandbox's user
	pid       int        // of the first process
	processes int
	began     time.Time
	turn      uint64 // see BeginTurn
	timer     *time.Timer
	lingering *time.Timer // set once it has been killed
	// timeoutCause is what it means if init kills the command at its timeout.
	timeoutCause error

	outcome Outcome
	calls   callCounts
	ended   bool // the first process has
	// awaited are the processes whose usage the outcome still lacks. See unreported.
	awaited []int
	killed  atomic.Pointer[error]

	started  chan struct{}
	running  bool
	startErr error
	done     chan struct{}
	final    *Outcome
}

func (c *Command) receive(message any) {
	switch m := message.(type) {
	case *syscalls.Call:
		c.calls.add(m.Number, c.sandbox.metrics)
	case denied:
		c.denied(m)
	case staleFile:
		if known := c.outcome.StaleFiles; len(known) < maxStaleFiles && !slices.Contains(known, m.path) {
			c.outcome.StaleFiles = append(slices.Clip(known), m.path) // outcomes that have been given out share the old array
			c.sandbox.log.Warn().Str("actor", c.id).Str("path", m.path).Msg("a process has a file's old content")
		}
	case spawned:
		c.spawned(m.Birth)
	case spawnFailed:
		c.reportStart(m.cause)
		c.ended = true
		c.finishIfDone()
	case processBorn:
		c.startProcess(m.process)
	case execed:
		if m.leader.thread.Tid == c.pid {
			c.reportStart(nil)
		}
	case exited:
		c.exited(m)
	}
}

// spawned starts the actors of the first process.
func (c *Command) spawned(birth threads.Birth) {
	s, process := c.sandbox, newProcessActor(birth.Process, c)
	c.pid = process.process.Pid
	s.limits.send(processStarted{command: c.serial, pid: c.pid})
	c.startProcess(process)
	table := s.startTable(fdtable.New(&s.fdLinks))
	table.tell(joined{tid: c.pid})
	process.tell(threadBorn{self: birth.Thread, table: table})
}

func (c *Command) startProcess(p *processActor) {
	c.processes++
	c.sandbox.spawn(&p.node, &c.node, KindProcess, p)
}

func (c *Command) halt(cause error) {
	c.killTasks(cause)
	c.expectDeath()
}

// expectDeath is for a command whose tasks have been sent SIGKILL.
func (c *Command) expectDeath() {
	if s := c.sandbox; s.env.Layers.Mounts && c.lingering == nil {
		c.lingering = time.AfterFunc(maxLinger, func() { s.post(&s.root.node, c.freeFromOthers) })
	}
}

// maxLinger is how long a killed command gets to die.
const maxLinger = 5 * time.Second

// freeFromOthers kills every command, if this one is still there. A guest that opens a FIFO by itself waits for its
// lock, where no signal reaches it, and another command's splice can hold that lock for ever.
func (c *Command) freeFromOthers() {
	if s := c.sandbox; s.commands[c.serial] == c {
		for _, other := range s.commands {
			other.stop(ErrKilled)
		}
	}
}

func (c *Command) killTasks(cause error) {
	if c.killed.CompareAndSwap(nil, &cause) {
		c.sandbox.request(&wire.KillCommand{Command: c.serial})
	}
}

// Kill kills everything that the command has started, daemons too. It does not depend on any mailbox.
func (c *Command) Kill(cause error) {
	c.killTasks(cause)
	c.sandbox.post(&c.sandbox.root.node, func() { c.stop(cause) })
}

// Signal sends a signal to the command's first process, or to its group.
func (c *Command) Signal(signal unix.Signal, group bool) error {
	select {
	case <-c.done:
		return os.ErrProcessDone
	default:
		return c.sandbox.init.Send(&wire.Signal{Pid: c.pid, Signal: signal, Group: group})
	}
}

// Done is closed when the first process has ended and, if the command was killed, all the others.
func (c *Command) Done() <-chan struct{} { return c.done }

// Outcome may be called once Done is closed.
func (c *Command) Outcome() Outcome { return *c.final }

// reportStart tells Run how the start went, unless it has been told.
func (c *Command) reportStart(err error) {
	if !c.running {
		c.running, c.startErr = true, err
		close(c.started)
	}
}

func (c *Command) exited(m exited) {
	e, cause := m.event, m.cause
	c.processes--
	first := int(e.Tid) == c.pid && !c.ended
	awaited := slices.Index(c.awaited, int(e.Tid))
	if awaited >= 0 {
		c.awaited = slices.Delete(c.awaited, awaited, awaited+1)
	}
	if first || awaited >= 0 || c.processes == 0 { // only then can the outcome become final
		c.updateUsage()
		c.sandbox.vfs.send(commandEnded{c.serial})
	}
	if c.processes == 0 {
		c.sandbox.limits.send(commandEnded{c.serial})
	}
	if first {
		c.awaited = c.unreported()
		c.ended, c.outcome.Status, c.outcome.Duration = true, unix.WaitStatus(e.Status), time.Duration(e.Elapsed)
		if limits.Explains(c.outcome.Limit, e.Status) {
			c.outcome.Cause = ErrLimit
		}
		// An embedder that was stopped sees its context expire before it hears that the command had finished.
		if killed := c.killed.Load(); killed != nil && (!e.EndedFirst || !errors.Is(*killed, context.DeadlineExceeded)) {
			cause = *killed
		}
		// Processes die one by one, so the first may have seen a pipe end, and exited by itself.
		if cause != nil {
			c.outcome.Status, c.outcome.Cause = unix.WaitStatus(unix.SIGKILL), cause
		}
		if e.Errno != 0 {
			c.reportStart(unix.Errno(e.Errno))
		}
	}
	c.finishIfDone()
}

func (c *Command) updateUsage() {
	usage := c.sandbox.limits.usage(c.serial)
	c.outcome.Limit, c.outcome.CPUTime, c.outcome.PeakMemory = usage.Limit, usage.CPUTime, usage.PeakMemory
}

// unreported returns the processes, other than the first, that have ended but whose events have not come. Their
// clocks are gone, so the usage that was read before this call may lack what they used since their last sample.
func (c *Command) unreported() (pids []int) {
	if c.processes == 0 {
		return nil
	}
	for tid, t := range c.sandbox.threads {
		if p := t.process; p.command == c && tid == p.process.Pid && tid != c.pid && c.sandbox.init.HasReaped(tid) {
			pids = append(pids, tid)
		}
	}
	return pids
}

// finishIfDone publishes the outcome once the first process has ended and, after a kill, all the others too.
// It retires the actor once no process is left.
func (c *Command) finishIfDone() {
	if c.ended && (c.processes == 0 || c.killed.Load() == nil && len(c.awaited) == 0) {
		c.publishOutcome()
	}
	if c.ended && c.processes == 0 {
		delete(c.sandbox.commands, c.serial)
		if c.lingering != nil {
			c.lingering.Stop()
		}
		c.calls.report(c.sandbox.metrics)
		c.retire()
	}
}

// abandon finishes a command whose sandbox has ended.
func (c *Command) abandon(cause error) {
	c.reportStart(cause)
	c.updateUsage()
	c.calls.report(c.sandbox.metrics)
	if !c.ended {
		c.outcome.Status, c.outcome.Cause, c.outcome.Duration = unix.WaitStatus(unix.SIGKILL), cause, time.Since(c.began)
	}
	c.publishOutcome()
}

func (c *Command) publishOutcome() {
	if c.final != nil {
		return
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	c.reportStart(nil)
	c.final = new(c.outcome)
	c.final.Denials, c.final.Calls = slices.Clone(c.outcome.Denials), c.calls.byName()
	c.calls.report(c.sandbox.metrics)
	c.sandbox.metrics.ended(c.final)
	c.sandbox.log.Debug().Str("actor", c.id).Uint32("status", uint32(c.final.Status)).AnErr("cause", c.final.Cause).Msg("command ended")
	close(c.done)
}

func (c *Command) denied(m denied) {
	c.sandbox.metrics.denied(m.kind)
	denials := c.outcome.Denials
	if i := slices.IndexFunc(denials, func(d Denial) bool { return m == denied{d.Kind, d.Target, d.Rule} }); i >= 0 {
		denials[i].Count++
	} else if len(denials) < maxDenials {
		c.outcome.Denials = append(denials, Denial{m.kind, m.target, m.rule, 1})
		c.sandbox.log.Info().Str("kind", m.kind).Str("target", m.target).Str("rule", m.rule).Msg("denied")
	}
}
