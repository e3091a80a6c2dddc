package limits

import (
	"sync/atomic"
	"syscall"
	"time"
)

// This file keeps the Monitor's records of commands and processes, and of what each has used.

// Usage is what a command has used.
type Usage struct {
	// Limit names the limit that it hit, if any.
	Limit      string
	CPUTime    time.Duration
	PeakMemory int64
}

type command struct {
	limit       string
	cpu         time.Duration
	peak        atomic.Int64
	startedFull bool // the store was full before it ran
}

// addressSpace is an identity: processes that share memory have the same one.
type addressSpace struct{ _ byte }

type process struct {
	pid     int
	command *command

	// Monitor.mu guards these.
	parent   *process
	space    *addressSpace // nil while that is init's, before a command's first exec
	cpu      time.Duration // counted so far
	children time.Duration // what its dead children's usage will add to its own
	gone     bool

	// These are the sampler's.
	sampledSpace   *addressSpace
	recent         time.Duration // CPU time between the last two samples
	footprintStale bool          // it has run since its footprint was read
	killed         bool
	footprint      footprint
}

// Spawned records the first process of a command.
func (m *Monitor) Spawned(id uint64, pid int) {
	c := &command{startedFull: m.store.full(false)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.commands[id], m.processes[pid] = c, &process{pid: pid, command: c}
	m.noteActivity()
}

// Forked records a new process, which shares its parent's memory after a vfork. Threads are not reported.
func (m *Monitor) Forked(parentPid, pid int, sharesMemory bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	parent := m.processes[parentPid]
	if parent == nil {
		return
	}
	child := &process{pid: pid, command: parent.command, parent: parent, space: parent.space}
	if !sharesMemory {
		child.space = new(addressSpace)
	}
	m.processes[pid] = child
	m.noteActivity()
}

// Execed records that a process has run a new program.
func (m *Monitor) Execed(pid int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.processes[pid]; p != nil {
		p.space = new(addressSpace)
	}
}

// Exited records the end of a process, with the usage that wait4 gave. That includes the children
// which it waited for.
func (m *Monitor) Exited(pid int, status syscall.WaitStatus, cpu time.Duration, peak int64) {
	var limit string
	if status.Signal() == syscall.SIGKILL && m.groups != nil && m.groups.claimKill() {
		limit = Memory
	}
	m.mu.Lock()
	p := m.processes[pid]
	m.mu.Unlock()
	if p == nil {
		return
	}
	// RLIMIT_FSIZE stops a writer with a signal, or with an error that the supervisor does not see.
	commandFailed := status != 0 && p.parent == nil // only the driver changes parent
	tooLarge := m.Plan.MaxFileSize > 0 && status.Signal() == syscall.SIGXFSZ
	if limit == "" && (tooLarge || commandFailed && m.filledStore(p.command)) {
		limit = Disk
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	p.command.noteLimit(limit)
	p.command.raisePeak(peak)
	m.count(p, cpu-p.children)
	if p.parent != nil {
		p.parent.children += cpu
	}
	delete(m.processes, pid)
	p.gone, p.parent = true, nil // or a chain of forks would keep all its ancestors
	m.noteActivity()
}

// filledStore reports whether the store has become full during a command.
func (m *Monitor) filledStore(c *command) bool {
	return (m.Plan.MaxFileSize > 0 || m.StoreUsage != nil) && !c.startedFull && m.store.full(true)
}

// TurnFailed records that a process has reported a failure without ending, as a session's shell does.
func (m *Monitor) TurnFailed(pid int) {
	m.mu.Lock()
	p := m.processes[pid]
	m.mu.Unlock()
	if p != nil && m.filledStore(p.command) {
		m.Hit(pid, Disk)
	}
}

// count raises a process's CPU time to total, and returns the increase. Callers hold mu.
func (m *Monitor) count(p *process, total time.Duration) time.Duration {
	more := max(0, total-p.cpu)
	p.cpu += more
	p.command.cpu += more
	m.spent += more
	return more
}

// noteLimit records the first limit that the command reaches. A later one replaces Pids, since a kill
// explains the outcome better than a refused clone does.
func (c *command) noteLimit(limit string) {
	if limit != "" && (c.limit == "" || c.limit == Pids) {
		c.limit = limit
	}
}

func (c *command) raisePeak(bytes int64) {
	if bytes > c.peak.Load() { // writers hold Monitor.mu
		c.peak.Store(bytes)
	}
}

// Hit records that a process was refused something because of a limit.
func (m *Monitor) Hit(pid int, limit string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.processes[pid]; p != nil {
		p.command.noteLimit(limit)
	}
}

// Explains reports whether a command that hit a limit was ended by it. A shell reports the signal
// that killed its last child in its own exit status.
func Explains(limit string, status syscall.WaitStatus) bool {
	signal := status.Signal()
	if status.Exited() {
		signal = syscall.Signal(status.ExitStatus() - 128)
	}
	return limit == Memory && signal == syscall.SIGKILL || limit == Disk && (signal == syscall.SIGKILL || signal == syscall.SIGXFSZ)
}

// Forget drops the record of a command that has no process left.
func (m *Monitor) Forget(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.commands, id)
}

// Usage returns what a command has used so far.
func (m *Monitor) Usage(id uint64) Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.commands[id]
	if c == nil {
		return Usage{}
	}
	used := c.cpu
	for _, p := range m.processes {
		if p.command == c && m.state != closed {
			used += max(0, cpuTime(p.pid)-p.cpu)
		}
	}
	return Usage{Limit: c.limit, CPUTime: used, PeakMemory: c.peak.Load()}
}

// ResetUsage has a command's usage count from now.
func (m *Monitor) ResetUsage(id uint64) {
	used, full := m.Usage(id), m.store.full(false)
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.commands[id]; c != nil {
		c.limit, c.cpu, c.startedFull = "", c.cpu-used.CPUTime, full
		c.peak.Store(0)
	}
}
