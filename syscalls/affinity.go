package syscalls

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/notif"
)

// Three parties change a thread's CPU affinity: the guests, the supervisor while it pins a thread to give it a
// descriptor, and init while it keeps a spinner off a CPU. The last two put back the mask that they found, so each
// stops for good before another can get in its way.

const (
	// loadInterval is how often, at most, the process looks for an idle CPU.
	loadInterval = time.Millisecond
	// idleMemory is for how long a CPU that was seen idle is taken to be so. It covers several looks, because the
	// scheduler often counts a guest that has just gone to sleep as still running.
	idleMemory = 4 * time.Millisecond
)

// Affinity says who may change the affinity of a sandbox's threads. It is safe for concurrent use.
type Affinity struct {
	pinning      sync.Mutex // held while a thread is pinned
	pinningEnded atomic.Bool
	// asked says that init has been sent a KeepAffinity, and kept that it has answered.
	asked, kept atomic.Bool
}

// EndPinning returns once no thread is pinned, and none will be.
func (a *Affinity) EndPinning() {
	a.pinning.Lock()
	defer a.pinning.Unlock()
	a.pinningEnded.Store(true)
}

// Kept records init's answer to a KeepAffinity.
func (a *Affinity) Kept() { a.kept.Store(true) }

// worthPinning is false under the kernel engine, where few opens are notified and sched_getaffinity is not.
func (c *Call) worthPinning() bool {
	return !c.Layers.Mounts && !c.Affinity.pinningEnded.Load() && HasIdleCPU()
}

func (c *Call) addFDPinned(fd int, closeOnExec bool) (int, unix.Errno) {
	c.Affinity.pinning.Lock()
	defer c.Affinity.pinning.Unlock()
	if c.Affinity.pinningEnded.Load() {
		return c.Listener.AddFD(c.id, fd, closeOnExec)
	}
	return c.Listener.AddFDPinned(c.id, c.Tid, fd, closeOnExec)
}

// idleCPU has the times, since epoch, of the next look and of when the last idle CPU is forgotten.
var (
	idleCPU struct{ nextLook, until atomic.Int64 }
	epoch   = time.Now()
)

// HasIdleCPU reports whether pinning can save anything. On a busy machine it only adds to the work. Tests of pinning replace it.
var HasIdleCPU = func() bool {
	now := int64(time.Since(epoch))
	if due := idleCPU.nextLook.Load(); now > due && idleCPU.nextLook.CompareAndSwap(due, now+int64(loadInterval)) {
		if load, err := hostproc.ReadLoad(); err == nil && load.Running < runtime.NumCPU() {
			idleCPU.until.Store(now + int64(idleMemory))
		}
	}
	return now < idleCPU.until.Load()
}

func getAffinityRow() row {
	r := aimed("sched_getaffinity", 0, aimAffinity)
	r.ruleIn = func(l Layers) (notif.Rule, bool) {
		return notif.Rule{Cases: []notif.Case{notLauncher(0)}, Default: notif.Allow}, l.Namespaces && l.Mounts
	}
	return r
}

// aimAffinity lets the kernel run the call. That happens at some later moment, at which another thread could be pinned.
func aimAffinity(c *Call) Verdict {
	if target := c.Threads.Find(c.int(0)); target != nil && target != c.Thread {
		c.Affinity.EndPinning()
	}
	return c.ifOwnTask(c.int(0))
}

func setAffinity(c *Call) Verdict {
	if c.Affinity.kept.Load() {
		return aimAffinity(c)
	}
	if !c.Affinity.asked.Swap(true) {
		_ = c.Init.Send(&wire.KeepAffinity{}) // if init is gone, so is the guest
	}
	return Postpone(&Wait{})
}
