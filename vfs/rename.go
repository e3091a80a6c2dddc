package vfs

import "golang.org/x/sys/unix"

// end is one side of a rename.
type end struct {
	place
	node   Node
	exists bool
}

// Rename moves a name as renameat2 does.
func (fs *FS) Rename(oldPath, newPath Path, flags uint) unix.Errno {
	const known = unix.RENAME_NOREPLACE | unix.RENAME_EXCHANGE
	if flags&^known != 0 || flags == known {
		return unix.EINVAL
	}
	var from, to end
	var errno unix.Errno
	if from.place, errno = fs.locate(oldPath); errno != 0 {
		return errno
	}
	if to.place, errno = fs.locate(newPath); errno != 0 {
		return errno
	}
	if errno = fs.findEnds(&from, &to, flags, oldPath.Tid); errno != 0 {
		return errno
	}
	if to.exists && fs.same(from.node, to.node) {
		return 0
	}
	exchange := flags == unix.RENAME_EXCHANGE
	if errno = fs.mayRename(&from, &to, exchange); errno != 0 {
		return errno
	}
	if from.node.shared {
		return fs.renameShared(&from, &to, flags)
	}
	return fs.move(&from, &to, exchange)
}

// findEnds looks both names up and makes the checks that need no permission, in Linux's order.
func (fs *FS) findEnds(from, to *end, flags uint, tid int) (errno unix.Errno) {
	exchange := flags == unix.RENAME_EXCHANGE
	switch {
	case from.dir.shared != to.dir.shared || from.dir.mount != to.dir.mount:
		return unix.EXDEV
	case from.isDots() || to.isDots() && flags != unix.RENAME_NOREPLACE:
		return unix.EBUSY
	case to.isDots():
		return unix.EEXIST
	}
	if from.node, errno = fs.child(&from.dir, from.name, tid); errno != 0 {
		return errno
	}
	to.node, errno = fs.child(&to.dir, to.name, tid)
	to.exists = errno == 0
	switch {
	case errno != 0 && (errno != unix.ENOENT || exchange || to.dir.in != nil && to.dir.in.nlink == 0):
		return errno
	case to.exists && flags == unix.RENAME_NOREPLACE:
		return unix.EEXIST
	case exchange && to.slash && !to.node.IsDir(), !from.node.IsDir() && (from.slash || to.slash && !exchange):
		return unix.ENOTDIR
	case fs.encloses(from.node, to.dir), exchange && fs.encloses(to.node, from.dir):
		return unix.EINVAL
	case to.exists && fs.encloses(to.node, from.dir):
		return unix.ENOTEMPTY
	}
	return 0
}

// encloses reports whether inner is the directory outer or lies below it.
func (fs *FS) encloses(outer, inner Node) bool {
	if !outer.IsDir() || outer.mount != nil || inner.mount != nil {
		return false
	}
	for inner.in == nil {
		if inner.host == outer.host {
			return true
		}
		inner = fs.up(inner)
	}
	return outer.in != nil && outer.in.contains(inner.in)
}

func (fs *FS) same(a, b Node) bool {
	if a.in != nil && b.in != nil {
		return a.in == b.in
	}
	x, errno := fs.Stat(a)
	y, _ := fs.Stat(b)
	return errno == 0 && idOf(&x) == idOf(&y)
}

func (fs *FS) mayRename(from, to *end, exchange bool) unix.Errno {
	errno := fs.mayRemove(&from.dir, &from.node, from.node.IsDir())
	switch {
	case errno != 0:
	case !to.exists:
		errno = fs.mayCreate(&to.place)
	case exchange:
		errno = fs.mayRemove(&to.dir, &to.node, to.node.IsDir())
	default:
		errno = fs.mayRemove(&to.dir, &to.node, from.node.IsDir())
	}
	if errno == 0 && to.exists && from.node.shared != to.node.shared {
		errno = unix.EXDEV
	}
	if errno != 0 || fs.Cred.capable(unix.CAP_DAC_OVERRIDE) || fs.same(from.dir, to.dir) {
		return errno
	}
	// A directory that changes parent has its ".." rewritten.
	if from.node.IsDir() {
		errno = fs.Access(from.node, unix.W_OK)
	}
	if errno == 0 && exchange && to.node.IsDir() {
		errno = fs.Access(to.node, unix.W_OK)
	}
	return errno
}

func (fs *FS) move(from, to *end, exchange bool) (errno unix.Errno) {
	if to.exists && !exchange {
		if errno = fs.requireEmpty(&to.node); errno != 0 {
			return errno
		}
	}
	// Take everything into the overlay first: after that, nothing can fail.
	var moved, other, oldDir, newDir *inode
	if moved, errno = fs.own(&from.node); errno == 0 && to.exists {
		other, errno = fs.own(&to.node)
	}
	if errno == 0 {
		oldDir, errno = fs.ownDir(&from.dir)
	}
	if errno == 0 {
		newDir, errno = fs.ownDir(&to.dir)
	}
	if errno != 0 {
		return errno
	}
	fs.detach(oldDir, from.name, moved)
	if other != nil {
		fs.detach(newDir, to.name, other)
	}
	fs.attach(newDir, to.name, moved)
	fs.watcher.moved(link{oldDir, from.name}, link{newDir, to.name}, moved)
	if exchange {
		fs.attach(oldDir, from.name, other)
		fs.watcher.moved(link{newDir, to.name}, link{oldDir, from.name}, other)
	} else if other != nil {
		fs.watcher.self(other, unix.IN_ATTRIB)
		fs.discard(other)
	}
	return 0
}
