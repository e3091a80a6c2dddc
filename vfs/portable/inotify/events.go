package inotify

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// Object is something that events can be about.
type Object interface {
	Identity() host.ID
	IsDir() bool
	// Names returns the entries that lead to it.
	Names() []Name
}

// Name is an entry of a directory.
type Name struct {
	Dir  host.ID
	Name string
}

// emit delivers an event to the watches on one object.
func (w *Watcher) emit(target host.ID, mask, cookie uint32, name string) {
	for _, wt := range w.byTarget[target] {
		wanted := wt.mask&mask&unix.IN_ALL_EVENTS != 0
		if wanted {
			wt.owner.send(event{wt, mask, cookie, name})
		}
		if wanted && wt.mask&unix.IN_ONESHOT != 0 || mask&unix.IN_DELETE_SELF != 0 {
			w.end(wt)
		}
	}
}

func dirBit(o Object) uint32 {
	if o.IsDir() {
		return unix.IN_ISDIR
	}
	return 0
}

// Entry reports to the watches on a directory that one of its names has come or gone.
func (w *Watcher) Entry(at Name, o Object, mask uint32) {
	w.Drain()
	w.emit(at.Dir, mask|dirBit(o), 0, at.Name)
}

// Self reports an event to the watches on the object alone.
func (w *Watcher) Self(o Object, mask uint32) {
	w.Drain()
	w.emit(o.Identity(), mask, 0, "")
}

// Changed reports an event to the watches on an object and on its directories.
func (w *Watcher) Changed(o Object, mask uint32) {
	if w.kernel != nil {
		w.Drain()
		w.emitAround(o, mask)
	}
}

func (w *Watcher) emitAround(o Object, mask uint32) {
	for _, at := range o.Names() {
		w.emit(at.Dir, mask|dirBit(o), 0, at.Name)
	}
	w.emit(o.Identity(), mask|dirBit(o), 0, "")
}

// Moved reports a rename.
func (w *Watcher) Moved(from, to Name, o Object) {
	if w.kernel != nil {
		w.Drain()
		w.emit(from.Dir, unix.IN_MOVED_FROM|dirBit(o), 0, from.Name)
		w.emit(to.Dir, unix.IN_MOVED_TO|dirBit(o), 0, to.Name)
		w.flush()
		w.emit(o.Identity(), unix.IN_MOVE_SELF, 0, "")
	}
}
