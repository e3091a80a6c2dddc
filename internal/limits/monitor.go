package limits

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// Options configures a Monitor.
type Options struct {
	Plan  Plan
	Store string
	// StoreUsage, if set, measures a store that enforces the disk limit by itself.
	StoreUsage func() (used int64, full bool)
	// WithoutCgroups samples every limit. RequireCgroups refuses to sample memory or CPU.
	WithoutCgroups, RequireCgroups bool
	// Send passes a request to init. It is called from any goroutine.
	Send func(wire.Request)
	// Failed is told of a panic in sampling, after which limits are no longer enforced.
	Failed func(error)
}

// Monitor enforces one sandbox's limits. The sandbox's driver tells it of processes; it samples
// on a timer's goroutine, and the driver never waits for that. It holds at most one descriptor.
type Monitor struct {
	Options
	groups   *cgroups // nil if there are none
	store    *store
	segments segments
	used     atomic.Int64 // memory, at the last sample

	mu         sync.Mutex
	commands   map[uint64]*command
	processes  map[int]*process
	spent      time.Duration // CPU time since the last sample
	active     bool          // something has happened since the last sample
	state      state
	timer      *time.Timer
	budget     time.Duration // CPU time after which the idle watch starts a sample
	stateSince time.Time     // when state last changed

	sampling sync.Mutex // held during a sample; guards sampler
	sampler  sampler
}

// New returns a Monitor that has yet to be started. It does no I/O.
func New(options Options) *Monitor {
	return &Monitor{
		Options: options, commands: map[uint64]*command{}, processes: map[int]*process{},
		store: &store{dir: options.Store, limit: options.Plan.Disk, last: new(storeScan), own: options.StoreUsage},
	}
}

// Start enforces the plan, before any command runs. With no memory or CPU limit it makes no cgroup.
func (m *Monitor) Start() error {
	if m.Plan.Disk > 0 && m.StoreUsage == nil {
		m.sampler.disk = &diskGuard{store: m.store, scanned: time.Now()}
		m.sampler.disk.noteFreeSpace()
	}
	memoryErr, cpuErr := m.makeCgroups()
	if m.RequireCgroups {
		err := cmp.Or(memoryErr, cpuErr)
		if m.groups == nil { // no limit needs one, but the caller is asking about the host
			m.groups = newCgroups(thisHost(), m.setLeftover)
			err = m.groups.limitMemory(minMemory)
			err, m.groups = errors.Join(err, m.groups.remove()), nil
		}
		if err != nil {
			return fmt.Errorf("cgroups are required, but cannot be used here: %w; do not require them, and limits are sampled", err)
		}
	}
	if memoryErr != nil {
		m.sampler.memory = &memoryGuard{limit: m.Plan.Memory}
	} else {
		m.segments.close()
	}
	if cpuErr != nil {
		m.sampler.throttle = &throttle{cpus: m.Plan.CPUs}
	}
	m.reportSample(0, m.firstWait())
	return nil
}

// makeCgroups returns, for each limit that is set, why it must be sampled.
func (m *Monitor) makeCgroups() (memoryErr, cpuErr error) {
	if m.Plan.Memory == 0 && m.Plan.CPUs == 0 {
		return nil, nil
	}
	m.groups = newCgroups(thisHost(), m.setLeftover)
	if m.WithoutCgroups {
		m.groups.parents = nil
	}
	if m.Plan.Memory > 0 {
		memoryErr = m.groups.limitMemory(m.Plan.Memory)
	}
	if m.Plan.CPUs > 0 {
		cpuErr = m.groups.limitCPU(m.Plan.CPUs)
	}
	if len(m.groups.dirs) > 0 {
		m.Send(&wire.JoinCgroups{Cgroups: m.groups.dirs})
	}
	return memoryErr, cpuErr
}

// setLeftover has init remove a cgroup even if the embedder is killed.
func (m *Monitor) setLeftover(dir string, gone bool) {
	m.Send(&wire.Leftover{Kind: wire.LeftoverDir, Path: dir, Withdraw: gone})
}

// Sampled names the limits that are set and that the kernel does not enforce.
func (m *Monitor) Sampled() (names []string) {
	if m.sampler.memory != nil {
		names = append(names, Memory)
	}
	if m.sampler.throttle != nil {
		names = append(names, CPUs)
	}
	if m.sampler.disk != nil {
		names = append(names, Disk)
	}
	return names
}

// Close stops sampling and removes the cgroups. Call it once the guests are dead.
func (m *Monitor) Close() error {
	m.mu.Lock()
	m.setState(closed, 0)
	m.mu.Unlock()
	m.sampling.Lock()
	defer m.sampling.Unlock()
	m.sampler.spinners.setStarving(false)
	m.segments.close()
	if m.groups == nil {
		return nil
	}
	return m.groups.remove()
}

// MemoryUsed returns roughly how much of the memory limit is in use.
func (m *Monitor) MemoryUsed() int64 {
	if m.groups != nil && m.groups.oomFile != "" {
		return m.groups.memoryInUse()
	}
	return m.used.Load()
}
