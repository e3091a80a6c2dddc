// Package limits holds a sandbox to its share of memory, disk, tasks and CPU, and measures what
// its commands use.
//
// The kernel enforces memory and CPU where a cgroup can be made beneath the process's own. Init
// enforces the task cap. A Monitor samples the rest, away from the sandbox's driver.
package limits

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/units"
)

// The names of the limits, as results and reports give them.
const (
	Memory = "memory"
	Disk   = "disk"
	Pids   = "pids"
	CPUs   = "cpus"
)

// Unlimited, as Settings.Disk or Settings.Pids, lifts the default cap.
const Unlimited = -1

const (
	defaultPids = 4096
	defaultDisk = 32 * units.GiB

	// Below these, no shell can start or the kernel's scheduler refuses.
	minMemory = 4 * units.MiB
	minDisk   = 64 * units.KiB
	minCPUs   = 0.01
	maxCPUs   = 1 << 16
	maxPids   = 1 << 22 // the kernel's PID_MAX_LIMIT
)

// Settings are the limits that a caller asks for. Zero is the default.
type Settings struct {
	Memory int64
	Disk   int64
	Pids   int
	CPUs   float64
}

// Validate refuses values that make no sense, by name.
func (s Settings) Validate() error {
	switch {
	case s.Memory != 0 && s.Memory != Unlimited && s.Memory < minMemory:
		return fmt.Errorf("memory limit of %s: it must be at least %s", units.FormatSize(s.Memory), units.FormatSize(minMemory))
	case s.Disk != 0 && s.Disk != Unlimited && s.Disk < minDisk:
		return fmt.Errorf("disk limit of %s: it must be at least %s", units.FormatSize(s.Disk), units.FormatSize(minDisk))
	case s.Pids < Unlimited || s.Pids > maxPids:
		return fmt.Errorf("pids limit of %d: it must be from 1 to %d", s.Pids, maxPids)
	case s.CPUs != 0 && s.CPUs != Unlimited && !(s.CPUs >= minCPUs && s.CPUs <= maxCPUs): // NaN too
		return fmt.Errorf("cpus limit of %v: it must be from %v to %d", s.CPUs, minCPUs, maxCPUs)
	}
	return nil
}

// Plan is the limits in force. A Memory, Disk or CPUs of zero is no limit.
type Plan struct {
	Settings
	// MaxFileSize is the guests' RLIMIT_FSIZE, or zero. The default cap on the store sets none,
	// since it would also forbid large sparse files, memfds and files in shared paths.
	MaxFileSize int64
	// MemoryBoundsDisk is set when Disk has been lowered to fit in Memory.
	MemoryBoundsDisk bool

	storeInMemory bool
}

// OwnTmpfs, as a store's parent, says that the store is a tmpfs whose size is the disk limit.
const OwnTmpfs = ""

// NewPlan fills in the defaults, for a store that will be made under storeParent.
func NewPlan(asked Settings, storeParent string) (Plan, error) {
	if err := asked.Validate(); err != nil {
		return Plan{}, err
	}
	if err := checkDelegated(thisHost().delegated); err != nil {
		return Plan{}, err
	}
	var fs unix.Statfs_t
	if storeParent == OwnTmpfs {
		fs.Type = unix.TMPFS_MAGIC
	} else if err := unix.Statfs(storeParent, &fs); err != nil {
		return Plan{}, fmt.Errorf("measure the space in %s: %w", storeParent, err)
	}
	return plan(asked, &fs, thisHost()), nil
}

func plan(asked Settings, fs *unix.Statfs_t, h *host) Plan {
	p := Plan{Settings: asked, storeInMemory: inMemory(fs)}
	p.Memory, p.CPUs = max(p.Memory, 0), max(p.CPUs, 0)

	// The defaults leave half of what there is to the embedder and its other sandboxes.
	switch p.Pids {
	case 0:
		p.Pids = int(max(1, min(defaultPids, h.maxTasks/2)))
	case Unlimited:
		p.Pids = maxPids
	}
	switch p.Disk {
	case 0:
		p.Disk = defaultDisk
		if fs.Blocks > 0 { // some filesystems state no size
			p.Disk = max(minDisk, min(p.Disk, int64(fs.Bavail)*fs.Bsize/2))
		}
		if p.storeInMemory {
			p.Disk = min(p.Disk, h.memory/2)
		}
	case Unlimited:
		p.Disk = 0
	default:
		p.MaxFileSize = p.Disk
	}
	// Killing frees no file, so a store that took all the memory would leave none to run rm in.
	if most := p.Memory / 4 * 3; p.storeInMemory && most > 0 && (p.Disk == 0 || p.Disk > most) {
		p.Disk, p.MaxFileSize, p.MemoryBoundsDisk = most, most, true
	}
	return p
}

func inMemory(fs *unix.Statfs_t) bool {
	return fs.Type == unix.TMPFS_MAGIC || fs.Type == unix.RAMFS_MAGIC
}
