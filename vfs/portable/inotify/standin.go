package inotify

import (
	"bytes"
	"cmp"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// Only the kernel can put an event in an inotify queue. So each watch has a stand-in: an empty file or directory in the
// store, which the guest's instance really watches. To send an event, the supervisor has that watch listen for nothing else, and
// does the same thing to the stand-in. A name in an event is that of an entry of the stand-in, for that moment.

const (
	// standIns is their directory, in the store.
	standIns = "watches"
	// elsewhere is the other end of a rename of which an instance sees one half.
	elsewhere = standIns + "/elsewhere"
)

func (w *Watcher) nextName() string {
	w.serial++
	return standIns + "/" + strconv.FormatUint(w.serial, 10)
}

func (w *Watcher) make(name string, isDir bool) (err error) {
	const mode = 0o700
	if isDir {
		err = unix.Mkdirat(w.options.StoreFD, name, mode)
	} else {
		err = unix.Mknodat(w.options.StoreFD, name, unix.S_IFREG|mode, 0)
	}
	if err == nil && w.umasked {
		err = unix.Fchmodat(w.options.StoreFD, name, mode, 0)
	}
	return err
}

func (w *Watcher) remove(name string, isDir bool) error {
	if isDir {
		return unix.Unlinkat(w.options.StoreFD, name, unix.AT_REMOVEDIR)
	}
	return unix.Unlinkat(w.options.StoreFD, name, 0)
}

// makeStandIns makes their directory, and finds out whether the embedder's umask takes permissions from the owner.
func (w *Watcher) makeStandIns() unix.Errno {
	if err := unix.Mkdirat(w.options.StoreFD, standIns, 0o700); err != nil && err != unix.EEXIST {
		return sys.Errno(err)
	}
	st, errno := host.StatAt(w.options.StoreFD, standIns, 0)
	w.umasked = w.umasked || errno == 0 && st.Mode&0o700 != 0o700
	return cmp.Or(errno, sys.Errno(unix.Fchmodat(w.options.StoreFD, standIns, 0o700, 0)))
}

func (wt *watch) makeStandIn() unix.Errno {
	w := wt.owner.watcher
	wt.standIn = w.nextName()
	if err := w.make(wt.standIn, wt.isDir); err != nil {
		return sys.Errno(err)
	}
	err := wt.listen(unix.IN_UNMOUNT)
	if err != nil {
		_ = w.remove(wt.standIn, wt.isDir)
	}
	return sys.Errno(err)
}

// listen has the real watch report only these events.
func (wt *watch) listen(mask uint32) error {
	if wt.listening == mask {
		return nil
	}
	wd, err := unix.InotifyAddWatch(wt.owner.fd, sys.FDPath(wt.owner.watcher.options.StoreFD)+"/"+wt.standIn, mask)
	if err == nil {
		wt.wd, wt.listening = int32(wd), mask
	}
	return err
}

// subject returns what the event is about, in the store.
func (e event) subject() (name string, isDir bool) {
	if e.name == "" {
		return e.standIn, e.isDir
	}
	return e.standIn + "/" + e.name, e.mask&unix.IN_ISDIR != 0
}

// actOut causes one kind of event.
func (e event) actOut(kind uint32) (err error) {
	if kind == unix.IN_MOVED_TO {
		return actOutRename(event{}, e)
	}
	w := e.owner.watcher
	name, isDir := e.subject()
	if err = e.listen(kind); err != nil {
		return err
	}
	if e.name != "" { // which is all that IN_CREATE and IN_DELETE take
		if err = w.make(name, isDir); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, w.remove(name, isDir)) }()
	}
	store, omit := w.options.StoreFD, unix.Timespec{Nsec: unix.UTIME_OMIT}
	switch kind {
	case unix.IN_ACCESS:
		return unix.UtimesNanoAt(store, name, []unix.Timespec{{}, omit}, 0)
	case unix.IN_MODIFY:
		return unix.UtimesNanoAt(store, name, []unix.Timespec{omit, {}}, 0)
	case unix.IN_ATTRIB:
		return unix.UtimesNanoAt(store, name, []unix.Timespec{{}, {}}, 0)
	case unix.IN_OPEN, unix.IN_CLOSE_NOWRITE:
		return openAndClose(store, name, unix.O_RDONLY)
	case unix.IN_CLOSE_WRITE:
		return openAndClose(store, name, unix.O_WRONLY)
	case unix.IN_MOVE_SELF:
		renamed := w.nextName()
		if err = unix.Renameat(store, name, store, renamed); err == nil {
			e.standIn = renamed
		}
	case unix.IN_DELETE_SELF:
		return w.remove(name, isDir)
	}
	return err
}

func openAndClose(dir int, name string, flags int) error {
	// A child that is forked meanwhile would keep the file open.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, errno := host.OpenAt(dir, name, flags, 0)
	sys.Close(fd)
	return sys.Err(errno)
}

// actOutRename causes both halves of a rename, so that they have one cookie. Either may be the zero event.
func actOutRename(from, to event) error {
	names, isDir := [2]string{elsewhere, elsewhere}, (from.mask|to.mask)&unix.IN_ISDIR != 0
	var w *Watcher
	for half, e := range [...]event{from, to} {
		if e.watch == nil {
			continue
		}
		w = e.owner.watcher
		names[half], _ = e.subject()
		if err := e.listen(unix.IN_MOVE); err != nil {
			return err
		}
	}
	if err := w.make(names[0], isDir); err != nil {
		return err
	}
	if err := unix.Renameat(w.options.StoreFD, names[0], w.options.StoreFD, names[1]); err != nil {
		return cmp.Or(err, w.remove(names[0], isDir))
	}
	return w.remove(names[1], isDir)
}

// overflow causes IN_Q_OVERFLOW in the only way that there is: it fills the queue, with opens and closes of one watched object.
func (i *Instance) overflow() {
	text, _ := hostproc.ReadFile("/proc/sys/fs/inotify/max_queued_events", hostproc.NoLimit)
	room, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
	for _, wt := range i.watches {
		if wt.listen(unix.IN_OPEN|unix.IN_CLOSE_NOWRITE) != nil {
			continue
		}
		// That is twice what the queue holds, since the guest may be reading.
		for range min(max(room, usualQueue), maxOverflow) {
			_ = openAndClose(i.watcher.options.StoreFD, wt.standIn, unix.O_RDONLY)
		}
		return
	}
}
