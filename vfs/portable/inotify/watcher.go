// Package inotify emulates inotify for the portable engine, since the kernel cannot watch directories
// that exist only in memory.
//
// Events have two sources. The overlay reports changes of names and attributes. One real inotify
// instance reports reads and writes, which the supervisor does not see, and whatever the host does.
// They reach the guest's own instance by way of stand-ins: see standin.go.
// Nothing here is safe for concurrent use.
package inotify

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

const (
	maxInstances = 32
	maxWatches   = 65536
	// usualQueue is how many events an instance holds by default, and maxOverflow the longest queue that is made to overflow.
	usualQueue, maxOverflow = 16384, 1 << 18
)

// Options connects a Watcher to its filesystem.
type Options struct {
	// StoreFD is open on the store, and Stored returns the object whose data has a name there, or nil.
	StoreFD int
	Stored  func(name string) Object
	// Descriptors is charged one for the Watcher, and one for each instance.
	Descriptors *fdbudget.Share
	// Post runs a function as the Watcher's owner. It may be called from any goroutine.
	Post func(func())
}

// Watcher is all of a sandbox's inotify state. It holds no descriptor until a guest asks for an instance.
type Watcher struct {
	options   Options
	instances []*Instance
	anonymous host.ID // the identity of their descriptors, and of some other kinds
	byTarget  map[host.ID][]*watch
	count     int
	kernel    *kernelWatches // nil until the first instance

	serial  uint64 // the name of the latest stand-in
	umasked bool   // each needs a chmod
}

type watch struct {
	owner  *Instance
	wd     int32
	mask   uint32
	target host.ID
	isDir  bool

	standIn   string // its path in the store
	listening uint32 // the mask of the real watch on that
}

// New returns a Watcher, which must be closed.
func New(options Options) *Watcher { return &Watcher{options: options} }

func (w *Watcher) start() unix.Errno {
	if !w.options.Descriptors.HasRoom(1) {
		return unix.EMFILE
	}
	if errno := w.makeStandIns(); errno != 0 {
		return errno
	}
	kernel, errno := startKernelWatches(w.options.Post, w.Drain)
	if errno != 0 {
		return errno
	}
	if st, errno := host.StatFD(kernel.fd); errno == 0 {
		w.anonymous = host.IDOf(st)
	}
	w.options.Descriptors.Add(1)
	w.kernel, w.byTarget = kernel, map[host.ID][]*watch{}
	return 0
}

// NewInstance serves inotify_init. The caller gives the guest a copy of the descriptor.
func (w *Watcher) NewInstance(flags int) (int, unix.Errno) {
	if w.kernel == nil {
		if errno := w.start(); errno != 0 {
			return -1, errno
		}
	}
	if len(w.instances) >= maxInstances || !w.options.Descriptors.HasRoom(1) {
		return -1, unix.EMFILE
	}
	fd, err := unix.InotifyInit1(flags | unix.IN_CLOEXEC)
	if err != nil {
		return -1, sys.Errno(err)
	}
	for _, i := range w.instances {
		i.seenAt = Descriptor{} // the new one may get that number
	}
	w.instances = append(w.instances, &Instance{watcher: w, fd: fd, watches: map[int32]*watch{}})
	w.options.Descriptors.Add(1)
	return fd, 0
}

// CatchUp delivers the events that are on their way, if a descriptor with this identity can be an instance.
func (w *Watcher) CatchUp(real host.ID) {
	if real == w.anonymous {
		w.Drain()
	}
}

// end removes a watch, which gives the guest IN_IGNORED.
func (w *Watcher) end(wt *watch) {
	wt.owner.flush()
	_, _ = unix.InotifyRmWatch(wt.owner.fd, uint32(wt.wd)) // after IN_DELETE_SELF the kernel has done that
	w.forget(wt)
}

func (w *Watcher) forget(wt *watch) {
	_ = w.remove(wt.standIn, wt.isDir) // likewise
	delete(wt.owner.watches, wt.wd)
	w.count--
	rest := slices.DeleteFunc(slices.Clone(w.byTarget[wt.target]), func(other *watch) bool { return other == wt })
	if w.byTarget[wt.target] = rest; len(rest) == 0 {
		delete(w.byTarget, wt.target)
		w.kernel.unwatchHost(wt.target)
	}
}

func (w *Watcher) flush() {
	for _, i := range w.instances {
		i.flush()
	}
}

// Close releases the watcher's descriptors, and waits for its goroutine.
func (w *Watcher) Close() {
	if w.kernel == nil {
		return
	}
	w.kernel.close()
	for _, i := range w.instances {
		sys.Close(i.fd)
	}
}
