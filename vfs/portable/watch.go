package portable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/inotify"
)

// Watcher returns the sandbox's inotify.
func (op *Op) Watcher() *inotify.Watcher { return op.overlay.Events }

// AddWatch serves inotify_add_watch.
func (op *Op) AddWatch(instance *inotify.Instance, n Node, mask uint32) (int32, unix.Errno) {
	if mask&unix.IN_ONLYDIR != 0 && !n.IsDir() {
		return 0, unix.ENOTDIR
	}
	st, errno := op.Stat(n)
	if errno == 0 {
		errno = op.Access(n, unix.R_OK)
	}
	if errno != 0 {
		return 0, errno
	}
	return instance.AddWatch(host.IDOf(&st), n.IsDir(), mask, op.watchableOnHost(n))
}

// watchableOnHost returns the host object whose events are n's too, or nil.
func (op *Op) watchableOnHost(n Node) *inotify.HostObject {
	fs := op.fs
	if fs.refresh(&n); n.hostPath() == "" || n.InStore() || !fs.view.Check(n.hostPath()).Whole() {
		return nil
	}
	o, errno := op.real(&n)
	if errno != 0 || !op.mayRead(o) {
		return nil // only the overlay has it now, or shows anything of it
	}
	kept := n.Keep()
	return &inotify.HostObject{Object: o, Shows: func(name string) bool {
		n := kept
		if fs.refresh(&n); name == "" {
			return !n.isChanged()
		}
		return n.passesToHost(name) && fs.view.Check(host.Join(n.hostPath(), name)).Visible
	}}
}

// GuestsGone releases what only a guest's descriptor can have been keeping.
func (fs *FS) GuestsGone() { fs.overlay.Events.Sweep(func(func(inotify.Descriptor)) {}, true) }
