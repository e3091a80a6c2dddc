package actors

import (
	"path/filepath"
	"time"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/procfs"
	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/vfs"
)

// LimitsOptions configures a sandbox's limits.
type LimitsOptions = limits.Settings

// limitsActor accounts for what the guests use, and owns their IPC objects. Its monitor samples and kills from a timer's
// goroutine, so neither waits for the driver.
type limitsActor struct {
	vital
	monitor *limits.Monitor
	ipc     syscalls.IPC
}

// prepare checks that the host has room, and adds to what init is asked for.
func (l *limitsActor) prepare(options *Options, setup *wire.Setup) error {
	if err := limits.CheckRoom(); err != nil {
		return err
	}
	parent := filepath.Dir(setup.Store)
	var usage func() (int64, bool)
	if s := l.sandbox; s.Choice.Engine == Kernel {
		parent, usage = limits.OwnTmpfs, func() (int64, bool) { return s.vfs.mounts.Usage() }
	}
	plan, err := limits.NewPlan(options.Limits, parent)
	if err != nil {
		return err
	}
	setup.MaxTasks, setup.MaxFileSize, setup.SegmentTable = plan.Pids, uint64(plan.MaxFileSize), plan.Memory > 0
	if usage != nil { // a write then fails with ENOSPC, and not by a signal
		setup.MaxFileSize = 0
	}
	l.monitor = limits.New(limits.Options{
		Plan: plan, Store: setup.Store, StoreUsage: usage,
		WithoutCgroups: options.Cgroups == Never, RequireCgroups: options.Cgroups == Required,
		Send: func(r wire.Request) {
			if _, changesAffinity := r.(*wire.Deprioritise); changesAffinity {
				l.sandbox.env.Affinity.EndPinning()
			}
			l.sandbox.request(r)
		},
		Failed: func(cause error) { l.sandbox.End(cause) },
	})
	return nil
}

// adopt takes over the table that Setup.SegmentTable asked for, which is -1 without an IPC namespace.
func (l *limitsActor) adopt(segmentTable int) {
	if segmentTable >= 0 {
		l.monitor.UseSegmentTable(segmentTable)
	}
}

// quota returns the disk limit, for the filesystem.
func (l *limitsActor) quota() vfs.Quota {
	return vfs.Quota{Size: l.monitor.Plan.Disk, MaxFileSize: l.monitor.Plan.MaxFileSize, Meter: l.monitor}
}

// machine returns the machine that /proc describes.
func (l *limitsActor) machine() procfs.Options {
	m, env := l.monitor, &l.sandbox.env
	return procfs.Options{
		Threads: env.Threads, Hostname: env.Hostname, Sockets: l.sandbox.network.sockets,
		MemoryLimit: m.Plan.Memory, CPUs: m.Plan.CPUs, MemoryUsed: m.MemoryUsed,
	}
}

// Room reports whether the store can take that many more bytes, and counts them if so.
func (s *Sandbox) Room(bytes int64) bool { return s.limits.monitor.Room(bytes) }

// start runs before the driver does, once the rest of the sandbox exists.
func (l *limitsActor) start() error {
	m := l.monitor
	if err := m.Start(); err != nil {
		return err
	}
	l.sandbox.log.Debug().Int64("memory", m.Plan.Memory).Int64("disk", m.Plan.Disk).Int("pids", m.Plan.Pids).
		Float64("cpus", m.Plan.CPUs).Strs("sampled", m.Sampled()).Msg("limits")
	return nil
}

func (l *limitsActor) receive(message any) {
	switch m := message.(type) {
	case *syscalls.Call:
		m.Answer(syscalls.ResourceCall{Call: m, Monitor: l.monitor, IPC: &l.ipc, Descriptors: &l.sandbox.descriptors}.Handle())
	case processStarted:
		if m.parent == 0 {
			l.monitor.Spawned(m.command, m.pid)
		} else {
			l.monitor.Forked(m.parent, m.pid, m.sharesMemory)
		}
	case processExeced:
		l.monitor.Execed(m.pid)
	case processEnded:
		l.monitor.Exited(int(m.event.Tid), m.event.Status, time.Duration(m.event.CPUTime), m.event.PeakRSS)
	case commandEnded:
		l.monitor.Forget(m.command)
	case limitReached:
		l.monitor.Hit(m.pid, m.limit)
	}
}

// usage is for a command's actor that needs to know what its processes have used.
func (l *limitsActor) usage(command uint64) (usage limits.Usage) {
	l.ask(func() { usage = l.monitor.Usage(command) })
	return usage
}

// close runs once the guests are dead, or when the start has failed at any point.
func (l *limitsActor) close() error {
	if l.monitor == nil {
		return nil
	}
	defer l.ipc.Close()
	return l.monitor.Close()
}
