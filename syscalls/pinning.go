package syscalls

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/notif"
)

const (
	// loadInterval is how often, at most, the process looks for an idle CPU.
	loadInterval = time.Millisecond
	// idleMemory is for how long a CPU that was seen idle is taken to be so. It covers several looks, because the
	// scheduler often counts a guest that has just gone to sleep as still running.
	idleMemory = 4 * time.Millisecond
)

// Pinning decides whether a thread is pinned to a CPU while it is given a descriptor. See notif.Listener.AddFDPinned.
type Pinning struct{ barred atomic.Bool }

// Bar ends pinning for good. It must come before anything but a thread itself reads or changes that thread's
// affinity. Any goroutine may call it.
func (p *Pinning) Bar() { p.barred.Store(true) }

// pins reports whether to pin the caller. Under the kernel engine opens are native, and so are all calls about affinity.
func (c *Call) pins() bool {
	return !c.Layers.Mounts && !c.Pinning.barred.Load() && hasIdleCPU()
}

// idleCPU has the times, since epoch, of the next look and of when the last idle CPU is forgotten.
var (
	idleCPU struct{ nextLook, until atomic.Int64 }
	epoch   = time.Now()
)

// hasIdleCPU reports whether pinning can save anything. On a busy machine it only adds to the work.
func hasIdleCPU() bool {
	now := int64(time.Since(epoch))
	if due := idleCPU.nextLook.Load(); now > due && idleCPU.nextLook.CompareAndSwap(due, now+int64(loadInterval)) {
		if load, err := hostproc.ReadLoad(); err == nil && load.Running < runtime.NumCPU() {
			idleCPU.until.Store(now + int64(idleMemory))
		}
	}
	return now < idleCPU.until.Load()
}

func affinityRow() row {
	r := aimed("sched_getaffinity sched_setaffinity", 0, affinity)
	r.ruleIn = func(l Layers) (notif.Rule, bool) {
		return notif.Rule{Cases: []notif.Case{notLauncher(0)}, Default: notif.Allow}, l.Namespaces && l.Mounts
	}
	return r
}

// affinity lets the kernel run the call. That happens at some later moment, at which another thread could be pinned.
func affinity(c *Call) Verdict {
	if target := c.Threads.Find(c.int(0)); target != nil && target != c.Thread {
		c.Pinning.Bar()
	}
	return c.ifOwnTask(c.int(0))
}
