package inotify

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
)

// Every inotify descriptor has the same inode, and the supervisor's copy keeps it open. This file finds out which
// instance a guest's descriptor is, and which instances no guest has any more.

// maxVerified is how many watches an instance can have before it is taken to be where it was last found. Looking costs
// time for each watch.
const maxVerified = 64

// Descriptor is a guest's descriptor. Tid is a thread that uses Table.
type Descriptor struct {
	Table   *fdtable.Ref
	Tid, FD int
}

// Instance returns the instance behind a guest's descriptor, or nil.
func (w *Watcher) Instance(d Descriptor) *Instance {
	if label, _ := host.ReadlinkAt(unix.AT_FDCWD, hostproc.Of(d.Tid).FDPath(d.FD)); label != "anon_inode:inotify" {
		return nil
	}
	place := Descriptor{Table: d.Table, FD: d.FD}
	for _, i := range w.instances {
		if len(w.instances) == 1 || i.seenAt == place && len(i.watches) > maxVerified {
			return i
		}
	}
	found := w.examine(d)
	for _, i := range w.instances {
		if i == found {
			i.seenAt = place
		} else if i.seenAt == place {
			i.seenAt = Descriptor{}
		}
	}
	return found
}

func (w *Watcher) examine(d Descriptor) *Instance {
	info, err := hostproc.Of(d.Tid).FDInfo(d.FD)
	if err != nil {
		return nil
	}
	wd, ino, watches := info.InotifyWatch()
	candidates := slices.DeleteFunc(slices.Clone(w.instances), func(i *Instance) bool { return watches != (len(i.watches) > 0) })
	for _, i := range candidates {
		if len(candidates) == 1 || watches && i.hasWatch(wd, ino) || !watches && i.sharesFlagsWith(d, info.Flags()) {
			return i
		}
	}
	return nil
}

func (i *Instance) hasWatch(wd int32, ino uint64) bool {
	own, _ := hostproc.Self.FDInfo(i.fd)
	ownWD, ownIno, _ := own.InotifyWatch()
	return i.watches[wd] != nil && ownWD == wd && ownIno == ino
}

// sharesFlagsWith changes a flag that means nothing to inotify, and looks whether the descriptor shows that.
func (i *Instance) sharesFlagsWith(d Descriptor, before int) bool {
	flags, _ := unix.FcntlInt(uintptr(i.fd), unix.F_GETFL, 0)
	_, _ = unix.FcntlInt(uintptr(i.fd), unix.F_SETFL, flags^unix.O_APPEND)
	after, err := hostproc.Of(d.Tid).FDInfo(d.FD)
	_, _ = unix.FcntlInt(uintptr(i.fd), unix.F_SETFL, flags)
	return err == nil && (before^after.Flags())&unix.O_APPEND != 0
}

// Sweep closes the instances that none of these descriptors is. It can miss one that a guest is just passing on, so
// unless the sweep is urgent, an instance must be missed twice.
func (w *Watcher) Sweep(all func(visit func(Descriptor)), urgent bool) {
	if len(w.instances) == 0 {
		return
	}
	found := map[*Instance]bool{}
	all(func(d Descriptor) { found[w.Instance(d)] = true })
	w.instances = slices.DeleteFunc(w.instances, func(i *Instance) bool {
		closed := !found[i] && (urgent || i.missed)
		if i.missed = !found[i]; closed {
			i.close()
		}
		return closed
	})
}
