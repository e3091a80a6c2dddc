package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/portable/inotify"
)

func inotifyInit(c FileCall) Verdict {
	flags := c.int(0)
	if flags&^(unix.IN_CLOEXEC|unix.IN_NONBLOCK) != 0 {
		return Errno(unix.EINVAL)
	}
	watcher := c.FS.Watcher()
	watcher.Sweep(c.eachDescriptor, false)
	fd, errno := watcher.NewInstance(flags)
	if errno == unix.EMFILE {
		watcher.Sweep(c.eachDescriptor, true)
		fd, errno = watcher.NewInstance(flags)
	}
	if errno != 0 {
		return Errno(errno)
	}
	return lends(fd, flags&unix.IN_CLOEXEC != 0, func() {})
}

// eachDescriptor visits the descriptors of every guest.
func (c FileCall) eachDescriptor(visit func(inotify.Descriptor)) {
	listed := map[*fdtable.Ref]bool{}
	for _, p := range c.Threads.Processes() {
		for _, tid := range p.Tids() {
			table := c.Threads.Thread(tid).Files()
			if listed[table] {
				continue
			}
			fds, _ := hostproc.Of(tid).FDs() // a thread that is exiting shows none
			listed[table] = len(fds) > 0
			for _, fd := range fds {
				visit(inotify.Descriptor{Table: table, Tid: tid, FD: fd})
			}
		}
	}
}

func (c FileCall) inotifyInstance() (*inotify.Instance, unix.Errno) {
	if _, errno := c.openFile(0); errno != 0 {
		return nil, errno
	}
	if instance := c.FS.Watcher().Instance(inotify.Descriptor{Table: c.Thread.Files(), Tid: c.Tid, FD: c.int(0)}); instance != nil {
		return instance, 0
	}
	return nil, unix.EINVAL
}

func inotifyAddWatch(c FileCall) Verdict {
	const (
		known    = unix.IN_ALL_EVENTS | 0xf700e000
		clashing = unix.IN_MASK_ADD | unix.IN_MASK_CREATE
	)
	mask := uint32(c.Args[2])
	if mask == 0 || mask&^known != 0 || mask&clashing == clashing {
		return Errno(unix.EINVAL)
	}
	instance, errno := c.inotifyInstance()
	if errno != 0 {
		return Errno(errno)
	}
	flags := 0
	if mask&unix.IN_DONT_FOLLOW != 0 {
		flags = unix.AT_SYMLINK_NOFOLLOW
	}
	n, errno := c.lookup(noDir, 1, flags)
	if errno != 0 {
		return Errno(errno)
	}
	wd, errno := c.FS.AddWatch(instance, n, mask)
	if errno == unix.ENOSPC { // closed instances may have the watches
		c.FS.Watcher().Sweep(c.eachDescriptor, true)
		if instance, errno = c.inotifyInstance(); errno == 0 {
			wd, errno = c.FS.AddWatch(instance, n, mask)
		}
	}
	if errno != 0 {
		return Errno(errno)
	}
	return Value(int(wd))
}

func inotifyRemoveWatch(c FileCall) Verdict {
	instance, errno := c.inotifyInstance()
	if errno != 0 {
		return Errno(errno)
	}
	return Errno(instance.RemoveWatch(int32(c.Args[1])))
}
