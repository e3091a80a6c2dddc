package portable

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
)

// mayCreate checks that a name can be added to a directory.
func (op *Op) mayCreate(at place) unix.Errno {
	w := op.writer(&at.dir)
	errno := w.checkCreate(at)
	if errno == 0 {
		errno = op.Access(at.dir, unix.W_OK|unix.X_OK)
	}
	return cmp.Or(errno, op.overlay.CheckRoom())
}

// mayRemove checks that victim can be taken out of a directory, by a call meant for a
// directory or for anything else.
func (op *Op) mayRemove(dir, victim *Node, asDir bool) unix.Errno {
	if errno := op.Access(*dir, unix.W_OK|unix.X_OK); errno != 0 {
		return errno
	}
	outer, errno := op.attributes(dir)
	if errno != 0 {
		return errno
	}
	if outer.Mode&unix.S_ISVTX != 0 && !op.cred.Owns(outer.UID) {
		if inner, _ := op.attributes(victim); !op.cred.Owns(inner.UID) {
			return unix.EPERM
		}
	}
	switch {
	case asDir && !victim.IsDir():
		return unix.ENOTDIR
	case !asDir && victim.IsDir():
		return unix.EISDIR
	case victim.isBuiltin() || victim.isPinned() || victim.shared && !dir.shared: // like a mount point
		return unix.EBUSY
	}
	return 0
}

// locateNew resolves a path that must not exist yet.
func (op *Op) locateNew(p Path, forDir bool) (place, unix.Errno) {
	at, errno := op.locate(p)
	if errno != 0 {
		return at, errno
	}
	if at.isDots() {
		return at, unix.EEXIST
	}
	switch _, errno = op.child(at.dir, at.name); {
	case errno == 0:
		return at, unix.EEXIST
	case errno != unix.ENOENT || at.slash && !forDir:
		return at, errno
	}
	return at, 0
}

// create adds a directory, symlink, FIFO, socket or empty file.
func (op *Op) create(p Path, mode uint32, target string) (Node, unix.Errno) {
	kind := mode & unix.S_IFMT
	at, errno := op.locateNew(p, kind == unix.S_IFDIR)
	if errno == 0 {
		errno = op.mayCreate(at)
	}
	if errno != 0 {
		return Node{}, errno
	}
	w := op.writer(&at.dir)
	return w.create(at, mode, target)
}

// Mkdir makes a directory.
func (op *Op) Mkdir(p Path, mode uint32) unix.Errno {
	_, errno := op.create(p, unix.S_IFDIR|mode&0o1777, "")
	return errno
}

// Symlink makes a symbolic link.
func (op *Op) Symlink(target string, p Path) unix.Errno {
	_, errno := op.create(p, unix.S_IFLNK|0o777, target)
	return errno
}

// Mknod makes an empty file, a FIFO or the name of a socket.
func (op *Op) Mknod(p Path, mode uint32) (errno unix.Errno) {
	switch mode &= unix.S_IFMT | 0o7777; mode & unix.S_IFMT {
	case 0:
		_, errno = op.create(p, unix.S_IFREG|mode, "")
	case unix.S_IFREG, unix.S_IFIFO, unix.S_IFSOCK:
		_, errno = op.create(p, mode, "")
	case unix.S_IFCHR, unix.S_IFBLK, unix.S_IFDIR:
		errno = unix.EPERM
	default:
		errno = unix.EINVAL
	}
	return errno
}

// Link gives an object another name.
func (op *Op) Link(n Node, p Path) error {
	at, errno := op.locateNew(p, false)
	if errno != 0 {
		return errno
	}
	w := op.writer(&n)
	// Across the edge of a shared path, a link would make one side's file writable from the other.
	if n.shared != at.dir.shared || n.isPinned() && !n.IsDir() || !w.canLink(n) {
		return unix.EXDEV
	}
	a, errno := op.attributes(&n)
	if errno == 0 && !op.cred.Owns(a.UID) && (n.kind != unix.S_IFREG || !op.may(&n, a, unix.R_OK|unix.W_OK)) {
		errno = unix.EPERM // fs.protected_hardlinks
	}
	if errno == 0 {
		errno = op.mayCreate(at)
	}
	switch {
	case errno != 0:
		return errno
	case n.IsDir():
		return unix.EPERM
	case op.mustWaitToMove(n):
		return vfs.ErrCopyInProgress
	}
	return sys.Err(w.link(n, at))
}

// Unlink removes a name of anything but a directory.
func (op *Op) Unlink(p Path) unix.Errno {
	at, errno := op.locate(p)
	if errno != 0 {
		return errno
	}
	if at.isDots() {
		return unix.EISDIR
	}
	victim, errno := op.child(at.dir, at.name)
	switch {
	case errno != 0:
		return errno
	case at.slash && victim.IsDir():
		return unix.EISDIR
	case at.slash:
		return unix.ENOTDIR
	}
	return op.remove(at, victim, false)
}

// Rmdir removes an empty directory.
func (op *Op) Rmdir(p Path) unix.Errno {
	at, errno := op.locate(p)
	switch {
	case errno != 0:
		return errno
	case at.name == "":
		return unix.EBUSY
	case at.name == ".":
		return unix.EINVAL
	case at.name == "..":
		return unix.ENOTEMPTY
	}
	victim, errno := op.child(at.dir, at.name)
	if errno != 0 {
		return errno
	}
	return op.remove(at, victim, true)
}

func (op *Op) remove(at place, victim Node, asDir bool) unix.Errno {
	if errno := op.mayRemove(&at.dir, &victim, asDir); errno != 0 {
		return errno
	}
	w := op.writer(&victim)
	return w.remove(at, victim)
}
