package kernel

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// maxMoveDepth bounds the directories that are open while a host directory is copied up.
const maxMoveDepth = 128

func (e *Engine) isCopiedUp(name string) bool {
	_, errno := e.store.Stat(e.upperOf(name))
	return errno == 0
}

// rebuild replaces a host directory with one of the sandbox's own that has the same entries. In a user namespace
// overlayfs moves no other. All is copied up first, so that a full disk leaves nothing half moved.
func (op *Op) rebuild(parent object, name string) unix.Errno {
	const draft = ".bvisor-move"
	if errno := op.copyUpTree(parent, name, maxMoveDepth); errno != 0 {
		if errno != unix.ENOSPC {
			errno = unix.EXDEV // on which mv copies what it can
		}
		return errno
	}
	if errno := op.moveTree(parent, name, parent, draft); errno != 0 {
		return errno
	}
	return sys.Errno(unix.Renameat2(parent.FD, draft, parent.FD, name, unix.RENAME_NOREPLACE))
}

// copyUp has overlayfs copy an object up, by a change that changes nothing. chown would clear setuid bits.
func copyUp(o object) unix.Errno {
	if o.Stat.Mode&PrivilegeBits != 0 && host.KindOf(o.Stat) == unix.S_IFREG {
		return sys.Errno(unix.Chmod(o.Path(), uint32(o.Stat.Mode)&0o7777))
	}
	return sys.Errno(unix.Fchownat(o.FD, "", -1, -1, unix.AT_EMPTY_PATH))
}

func (op *Op) copyUpTree(parent object, name string, depth int) unix.Errno {
	o, errno := op.step(parent, name)
	if errno != 0 {
		return errno
	}
	defer o.close()
	if errno = copyUp(o); errno != 0 || host.KindOf(o.Stat) != unix.S_IFDIR {
		return errno
	}
	if depth == 0 || o.Stat.Uid != op.cred.UID {
		return unix.EXDEV
	}
	entries, errno := op.list(o)
	for _, entry := range entries {
		errno = cmp.Or(errno, op.copyUpTree(o, entry.Name, depth-1))
	}
	return errno
}

// moveTree moves a directory's entries to a new one, and removes it.
func (op *Op) moveTree(parent object, name string, newParent object, newName string) unix.Errno {
	if err := unix.Renameat2(parent.FD, name, newParent.FD, newName, unix.RENAME_NOREPLACE); err != unix.EXDEV {
		return sys.Errno(err)
	}
	old, errno := op.step(parent, name)
	if errno != 0 {
		return errno
	}
	defer old.close()
	if err := cmp.Or(unix.Mkdirat(newParent.FD, newName, unix.S_IRWXU), unix.Chmod(old.Path(), unix.S_IRWXU)); err != nil {
		return sys.Errno(err)
	}
	made, errno := op.step(newParent, newName)
	if errno != 0 {
		return errno
	}
	defer made.close()
	entries, errno := op.list(old)
	for _, entry := range entries {
		errno = cmp.Or(errno, op.moveTree(old, entry.Name, made, entry.Name))
	}
	xattrs, _ := old.KeptXattrs()
	setAttributes(made, cred.AttributesOf(old.Stat), xattrs)
	setTimes(made, old.Stat.Atime, old.Stat.Mtime)
	return cmp.Or(errno, sys.Errno(unix.Unlinkat(parent.FD, name, unix.AT_REMOVEDIR)))
}

// setAttributes does as much as the supervisor may.
func setAttributes(o object, a cred.Attributes, xattrs map[string]string) {
	_ = unix.Fchownat(o.FD, "", int(a.UID), int(a.GID), unix.AT_EMPTY_PATH)
	for name, value := range xattrs {
		_ = unix.Setxattr(o.Path(), name, []byte(value), 0)
	}
	if a.Kind() != unix.S_IFLNK {
		_ = unix.Chmod(o.Path(), a.Mode&0o7777)
	}
}

func setTimes(o object, atime, mtime host.Time) {
	_ = unix.UtimesNanoAt(unix.AT_FDCWD, o.Path(), []unix.Timespec{host.Timespec(atime), host.Timespec(mtime)}, 0)
}
