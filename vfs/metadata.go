package vfs

import "golang.org/x/sys/unix"

// changeable returns the attributes of an object whose metadata is about to change, and
// whether the change is made on the real object.
func (fs *FS) changeable(n *Node) (a attributes, real bool, errno unix.Errno) {
	fs.refresh(n)
	switch {
	case n.mount != nil, n.nameless() && !n.writable:
		return a, false, unix.EPERM
	case n.sealed():
		return a, false, unix.EROFS
	}
	if a, errno = fs.attributes(n); n.nameless() {
		a.uid = fs.Cred.UID // the supervisor may have made it for the guest
	}
	return a, n.nameless() || n.shared && (n.in == nil || !n.in.changed), errno
}

// change applies a change of metadata to the overlay.
func (fs *FS) change(n *Node, apply func(in *inode) unix.Errno) unix.Errno {
	in, errno := fs.own(n)
	if errno == 0 {
		errno = apply(in)
	}
	if errno == 0 {
		in.ctime = now(in.ctime)
		fs.watcher.changed(in, unix.IN_ATTRIB)
	}
	return errno
}

// changeReal applies a change to a shared or nameless object, by a path that leads just to it.
func (fs *FS) changeReal(n *Node, apply func(path string) error) unix.Errno {
	path, errno := fs.handlePath(n)
	if errno != 0 {
		return errno
	}
	defer fs.Settle()
	return errnoOf(apply(path))
}

// Chmod sets an object's permission bits.
func (fs *FS) Chmod(n Node, mode uint32) unix.Errno {
	a, real, errno := fs.changeable(&n)
	switch mode &= 0o7777; {
	case errno != 0:
		return errno
	case n.kind == unix.S_IFLNK:
		return unix.EOPNOTSUPP
	case !fs.Cred.owns(a.uid):
		return unix.EPERM
	case !fs.Cred.capable(unix.CAP_FSETID) && !fs.Cred.inGroup(a.gid):
		mode &^= unix.S_ISGID
	}
	if real {
		if !n.IsDir() {
			mode &^= privilegeBits
		}
		return fs.changeReal(&n, func(path string) error { return unix.Chmod(path, mode) })
	}
	return fs.change(&n, func(in *inode) unix.Errno {
		in.mode = in.kind() | mode
		return 0
	})
}

// Unchanged, as a uid or gid, leaves it as it is.
const Unchanged = ^uint32(0)

// Chown sets an object's owner in the overlay. On a shared or nameless object, a change that
// would be allowed succeeds and does nothing.
func (fs *FS) Chown(n Node, uid, gid uint32) unix.Errno {
	a, real, errno := fs.changeable(&n)
	if errno != 0 {
		return errno
	}
	if c := &fs.Cred; !c.capable(unix.CAP_CHOWN) && (uid != Unchanged && (uid != a.uid || c.UID != a.uid) ||
		gid != Unchanged && (c.UID != a.uid || gid != a.gid && !c.inGroup(gid))) {
		return unix.EPERM
	}
	if real {
		return 0
	}
	return fs.change(&n, func(in *inode) unix.Errno {
		if uid != Unchanged {
			in.uid = uid
		}
		if gid != Unchanged {
			in.gid = gid
		}
		if !in.isDir() {
			if in.mode &^= unix.S_ISUID; in.mode&unix.S_IXGRP != 0 {
				in.mode &^= unix.S_ISGID
			}
		}
		return 0
	})
}

// SetTimes sets the access and modification times, as utimensat does.
func (fs *FS) SetTimes(n Node, times [2]unix.Timespec) unix.Errno {
	for _, t := range times {
		if t.Nsec != unix.UTIME_NOW && t.Nsec != unix.UTIME_OMIT && (t.Nsec < 0 || t.Nsec >= 1e9) {
			return unix.EINVAL
		}
	}
	a, real, errno := fs.changeable(&n)
	if errno == 0 && !fs.Cred.owns(a.uid) {
		if errno = unix.EPERM; times[0].Nsec == unix.UTIME_NOW && times[1].Nsec == unix.UTIME_NOW {
			errno = fs.Access(n, unix.W_OK)
		}
	}
	if errno != 0 {
		return errno
	}
	setReal := func(path string) error { return unix.UtimesNanoAt(unix.AT_FDCWD, path, times[:], 0) }
	if real {
		return fs.changeReal(&n, setReal)
	}
	if n.in != nil && n.in.blob != nil { // which has the times
		if errno := fs.makeWritable(&n, -1); errno != 0 {
			return errno
		}
	}
	return fs.change(&n, func(in *inode) unix.Errno {
		if in.blob != nil && !in.blob.unlinked {
			return errnoOf(unix.UtimesNanoAt(fs.StoreFD, in.blob.name, times[:], 0))
		}
		if in.blob != nil && n.real == in.blob.id && n.via != "" {
			return fs.changeReal(&n, setReal)
		}
		present := now(in.ctime)
		for i, field := range [...]*timestamp{&in.atime, &in.mtime} {
			switch times[i].Nsec {
			case unix.UTIME_OMIT:
			case unix.UTIME_NOW:
				*field = present
			default:
				*field = timestamp{Sec: times[i].Sec, Nsec: uint32(times[i].Nsec)}
			}
		}
		return 0
	})
}

// Truncate sets a file's length.
func (fs *FS) Truncate(n Node, length int64) unix.Errno {
	switch fs.refresh(&n); {
	case n.IsDir():
		return unix.EISDIR
	case n.kind != unix.S_IFREG:
		return unix.EINVAL
	case fs.MaxFileSize > 0 && length > fs.MaxFileSize && !n.shared:
		return unix.EFBIG
	}
	errno := fs.Access(n, unix.W_OK)
	if errno == 0 && !n.shared && !n.nameless() {
		errno = fs.makeWritable(&n, length)
	}
	if errno != 0 {
		return errno
	}
	file, errno := fs.openExisting(n, unix.O_WRONLY, 0)
	if errno != 0 {
		return errno
	}
	defer closeFD(file.FD)
	return errnoOf(unix.Ftruncate(file.FD, length))
}
