package portable

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// overlayEditor changes metadata in the overlay.
type overlayEditor struct{ op *Op }

func (e overlayEditor) edit(n *Node, apply func(in *overlay.Inode) unix.Errno) unix.Errno {
	in, errno := copier(e).copyUpMetadata(n)
	if errno == 0 {
		errno = apply(in)
	}
	if errno == 0 {
		in.Ctime = overlay.Now(in.Ctime)
		e.op.overlay.Events.Changed(in, unix.IN_ATTRIB)
	}
	return errno
}

func (e overlayEditor) chmod(n Node, mode uint32) unix.Errno {
	return e.edit(&n, func(in *overlay.Inode) unix.Errno {
		in.Mode = in.Kind() | mode
		return 0
	})
}

func (e overlayEditor) chown(n Node, uid, gid uint32) unix.Errno {
	return e.edit(&n, func(in *overlay.Inode) unix.Errno {
		if uid != cred.Unchanged {
			in.UID = uid
		}
		if gid != cred.Unchanged {
			in.GID = gid
		}
		if !in.IsDir() {
			if in.Mode &^= unix.S_ISUID; in.Mode&unix.S_IXGRP != 0 {
				in.Mode &^= unix.S_ISGID
			}
		}
		return 0
	})
}

func (e overlayEditor) setTimes(n Node, times [2]unix.Timespec) error {
	if n.InStore() { // then the blob has the times
		if err := copier(e).makeWritable(&n, wholeFile); err != nil {
			return err
		}
	}
	return sys.Err(e.edit(&n, func(in *overlay.Inode) unix.Errno {
		if in.Blob != nil && !in.Blob.Unlinked {
			return e.op.fs.store.SetTimes(in.Blob, times)
		}
		if in.Blob != nil && n.real == in.Blob.ID && n.via != "" {
			return sys.Errno(realEditor(e).setTimes(n, times))
		}
		present := overlay.Now(in.Ctime)
		for i, field := range [...]*host.Time{&in.Atime, &in.Mtime} {
			switch times[i].Nsec {
			case unix.UTIME_OMIT:
			case unix.UTIME_NOW:
				*field = present
			default:
				*field = host.TimeOf(times[i])
			}
		}
		return 0
	}))
}

func (e overlayEditor) setXattr(n Node, name string, value []byte, flags int) unix.Errno {
	return e.editXattrs(n, func(xattrs map[string]string) unix.Errno {
		switch _, exists := xattrs[name]; {
		case exists && flags&unix.XATTR_CREATE != 0:
			return unix.EEXIST
		case !exists && flags&unix.XATTR_REPLACE != 0:
			return unix.ENODATA
		}
		if xattrs[name] = string(value); !overlay.XattrsFit(xattrs) {
			return unix.ENOSPC
		}
		return e.op.overlay.CheckRoom()
	})
}

func (e overlayEditor) removeXattr(n Node, name string) unix.Errno {
	return e.editXattrs(n, func(xattrs map[string]string) unix.Errno {
		if _, exists := xattrs[name]; !exists {
			return unix.ENODATA
		}
		delete(xattrs, name)
		return 0
	})
}

func (e overlayEditor) editXattrs(n Node, change func(map[string]string) unix.Errno) unix.Errno {
	current, errno := e.op.xattrs(n)
	if errno != 0 {
		return errno
	}
	edited := map[string]string{}
	maps.Copy(edited, current)
	if errno := change(edited); errno != 0 {
		return errno
	}
	return e.edit(&n, func(in *overlay.Inode) unix.Errno {
		e.op.overlay.SetXattrs(in, edited)
		return 0
	})
}

// realEditor changes the metadata of a shared or anonymous object itself. It gives it nothing that
// the host would honour: no privilege bit, owner or capability. An ACL grants no more than a mode can.
type realEditor struct{ op *Op }

// edit checks that the sandbox's user owns a shared object or, if that is enough, may write to it.
func (e realEditor) edit(n *Node, writerMay bool, apply func(path string) error) unix.Errno {
	o, errno := e.op.real(n)
	if rights := &e.op.rights; errno == 0 && n.shared {
		if a := cred.AttributesOf(o.Stat); !rights.Owns(a) && (!writerMay || !rights.MayUse(o, unix.W_OK)) {
			errno = unix.EPERM
		}
	}
	if errno != 0 {
		return errno
	}
	defer e.op.finder.Close() // its status is out of date
	return sys.Errno(apply(o.Path()))
}

func (e realEditor) chmod(n Node, mode uint32) unix.Errno {
	if !n.IsDir() {
		mode &^= privilegeBits
	}
	if !e.op.hostAllows(n, func(a cred.Attributes) bool { return e.op.rights.InGroup(a.GID) }) {
		mode &^= unix.S_ISGID
	}
	return e.edit(&n, false, func(path string) error { return unix.Chmod(path, mode) })
}

// chown succeeds and does nothing.
func (realEditor) chown(Node, uint32, uint32) unix.Errno { return 0 }

func (e realEditor) setTimes(n Node, times [2]unix.Timespec) error {
	touch := times[0].Nsec == unix.UTIME_NOW && times[1].Nsec == unix.UTIME_NOW
	return sys.Err(e.edit(&n, touch, func(path string) error { return unix.UtimesNanoAt(unix.AT_FDCWD, path, times[:], 0) }))
}

func (e realEditor) setXattr(n Node, name string, value []byte, flags int) unix.Errno {
	return e.editXattr(&n, name, func(path string) error { return unix.Setxattr(path, name, value, flags) })
}

func (e realEditor) removeXattr(n Node, name string) unix.Errno {
	return e.editXattr(&n, name, func(path string) error { return unix.Removexattr(path, name) })
}

func (e realEditor) editXattr(n *Node, name string, apply func(path string) error) unix.Errno {
	if !host.IsKeptXattr(name) {
		return unix.EPERM
	}
	notSticky := e.op.hostAllows(*n, func(a cred.Attributes) bool { return !a.IsDir() || a.Mode&unix.S_ISVTX == 0 })
	return e.edit(n, notSticky && !acl.IsName(name), apply)
}
