package inotify

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// Instance is one inotify descriptor of a guest's.
//
// That descriptor is a real inotify instance, so reading it is as on Linux. It watches only stand-ins.
type Instance struct {
	watcher *Watcher
	fd      int // the supervisor's copy
	watches map[int32]*watch
	// leaving is the first half of a rename, until it is known whether the instance gets the second too.
	leaving event

	seenAt Descriptor // where it was last found
	missed bool       // the last sweep did not find it
}

// event is what one watch is to be told.
type event struct {
	*watch
	mask, cookie uint32
	name         string
}

// AddWatch serves inotify_add_watch. onHost is the host object that shows through the target, or nil.
func (i *Instance) AddWatch(target host.ID, isDir bool, mask uint32, onHost *HostObject) (int32, unix.Errno) {
	w := i.watcher
	w.Drain()
	known := slices.IndexFunc(w.byTarget[target], func(wt *watch) bool { return wt.owner == i })
	switch {
	case known >= 0 && mask&unix.IN_MASK_CREATE != 0:
		return 0, unix.EEXIST
	case known < 0 && w.count >= maxWatches:
		return 0, unix.ENOSPC
	}
	errno := w.kernel.watchStore(w.options.StoreFD, mask)
	if errno == 0 && onHost != nil {
		errno = w.kernel.watchHost(onHost, target, mask)
	}
	if errno != 0 {
		return 0, errno
	}
	if known >= 0 {
		wt := w.byTarget[target][known]
		if mask&unix.IN_MASK_ADD != 0 {
			mask |= wt.mask
		}
		wt.mask = mask
		return wt.wd, 0
	}
	wt := &watch{owner: i, mask: mask, target: target, isDir: isDir}
	if errno = wt.makeStandIn(); errno != 0 {
		if len(w.byTarget[target]) == 0 {
			w.kernel.unwatchHost(target)
		}
		return 0, errno
	}
	i.watches[wt.wd] = wt
	w.byTarget[target] = append(w.byTarget[target], wt)
	w.count++
	return wt.wd, 0
}

// RemoveWatch serves inotify_rm_watch.
func (i *Instance) RemoveWatch(wd int32) unix.Errno {
	i.watcher.Drain()
	wt := i.watches[wd]
	if wt == nil {
		return unix.EINVAL
	}
	i.watcher.end(wt)
	return 0
}

// send queues an event, or one for each bit of it that the watch wants.
func (i *Instance) send(e event) {
	if from := i.leaving; from.watch != nil && e.mask&unix.IN_MOVED_TO != 0 && e.cookie == from.cookie {
		i.leaving = event{}
		i.check(actOutRename(from, e))
		return
	}
	if i.flush(); e.mask&unix.IN_MOVED_FROM != 0 {
		i.leaving = e
		return
	}
	for wanted := e.mask & e.watch.mask & unix.IN_ALL_EVENTS; wanted != 0; wanted &= wanted - 1 {
		i.check(e.actOut(wanted & -wanted))
	}
}

// flush sends the first half of a rename whose second has not come.
func (i *Instance) flush() {
	if from := i.leaving; from.watch != nil {
		i.leaving = event{}
		i.check(actOutRename(from, event{}))
	}
}

// check tells the guest if an event has been lost, as when the store's filesystem is full.
func (i *Instance) check(err error) {
	if err != nil {
		i.overflow()
	}
}

func (i *Instance) close() {
	w := i.watcher
	sys.Close(i.fd)
	for _, wt := range i.watches {
		w.forget(wt)
	}
	w.options.Descriptors.Return(1)
}
