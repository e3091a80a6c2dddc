package vfs

import "golang.org/x/sys/unix"

// mayCreate checks that a name can be added to a directory.
func (fs *FS) mayCreate(at *place) unix.Errno {
	switch {
	case at.dir.mount != nil || at.dir.in != nil && at.dir.in.nlink == 0:
		return unix.ENOENT
	case at.dir.shared && !fs.View.check(join(at.dir.hostPath(), at.name)).visible:
		return unix.EACCES
	}
	if errno := fs.Access(at.dir, unix.W_OK|unix.X_OK); errno != 0 {
		return errno
	}
	return fs.room()
}

// mayRemove checks that victim can be taken out of a directory, by a call meant for a
// directory or for anything else.
func (fs *FS) mayRemove(dir, victim *Node, asDir bool) unix.Errno {
	if errno := fs.Access(*dir, unix.W_OK|unix.X_OK); errno != 0 {
		return errno
	}
	outer, errno := fs.attributes(dir)
	if errno != 0 {
		return errno
	}
	if outer.mode&unix.S_ISVTX != 0 && !fs.Cred.owns(outer.uid) {
		if inner, _ := fs.attributes(victim); !fs.Cred.owns(inner.uid) {
			return unix.EPERM
		}
	}
	switch {
	case asDir && !victim.IsDir():
		return unix.ENOTDIR
	case !asDir && victim.IsDir():
		return unix.EISDIR
	case victim.mount != nil || victim.shared && !dir.shared || victim.in != nil && victim.in.fixed:
		return unix.EBUSY
	}
	return 0
}

// vacancy resolves a path that must not exist yet.
func (fs *FS) vacancy(p Path, forDir bool) (place, unix.Errno) {
	at, errno := fs.locate(p)
	if errno != 0 {
		return at, errno
	}
	if at.isDots() {
		return at, unix.EEXIST
	}
	switch _, errno = fs.child(&at.dir, at.name, p.Tid); {
	case errno == 0:
		return at, unix.EEXIST
	case errno != unix.ENOENT || at.slash && !forDir:
		return at, errno
	}
	return at, 0
}

// create adds a directory, symlink, FIFO, socket or empty file.
func (fs *FS) create(p Path, mode uint32, target string) (Node, unix.Errno) {
	kind := mode & unix.S_IFMT
	at, errno := fs.vacancy(p, kind == unix.S_IFDIR)
	if errno == 0 {
		errno = fs.mayCreate(&at)
	}
	if errno != 0 {
		return Node{}, errno
	}
	if at.dir.shared && kind != unix.S_IFSOCK && kind != unix.S_IFIFO {
		return Node{}, fs.makeShared(&at, mode, target)
	}
	// A socket or FIFO is private even in a shared directory: the host must not be able to use it.
	dir, errno := fs.ownDir(&at.dir)
	if errno != 0 {
		return Node{}, errno
	}
	if kind == unix.S_IFDIR && dir.depth() >= maxDepth {
		return Node{}, unix.ENAMETOOLONG
	}
	in := fs.newInode(dir, mode)
	in.target = target
	fs.charged += len(target)
	fs.attach(dir, at.name, in)
	fs.watcher.entry(dir, at.name, in, unix.IN_CREATE, 0)
	return nodeOf(in), 0
}

// ownDir is own for a directory whose entries are about to change.
func (fs *FS) ownDir(n *Node) (*inode, unix.Errno) {
	if n.shared {
		return fs.hold(n)
	}
	return fs.own(n)
}

// Mkdir makes a directory. Here and below, the umask is already applied to mode.
func (fs *FS) Mkdir(p Path, mode uint32) unix.Errno {
	_, errno := fs.create(p, unix.S_IFDIR|mode&0o1777, "")
	return errno
}

// Symlink makes a symbolic link.
func (fs *FS) Symlink(target string, p Path) unix.Errno {
	_, errno := fs.create(p, unix.S_IFLNK|0o777, target)
	return errno
}

// Mknod makes an empty file, a FIFO or the name of a socket, and returns the last two.
func (fs *FS) Mknod(p Path, mode uint32) (Node, unix.Errno) {
	switch mode &= unix.S_IFMT | 0o7777; mode & unix.S_IFMT {
	case 0:
		return fs.create(p, unix.S_IFREG|mode, "")
	case unix.S_IFREG, unix.S_IFIFO, unix.S_IFSOCK:
		return fs.create(p, mode, "")
	case unix.S_IFCHR, unix.S_IFBLK, unix.S_IFDIR:
		return Node{}, unix.EPERM
	}
	return Node{}, unix.EINVAL
}

// Link gives an object another name.
func (fs *FS) Link(n Node, p Path) unix.Errno {
	at, errno := fs.vacancy(p, false)
	if errno != 0 {
		return errno
	}
	fs.refresh(&n)
	// Across the edge of a shared path, a link would make one side's file writable from the other.
	if n.shared != at.dir.shared || n.mount != nil || n.nameless() || n.sealed() || n.in != nil && n.in.device != nil {
		return unix.EXDEV
	}
	a, errno := fs.attributes(&n)
	if errno == 0 && !fs.Cred.owns(a.uid) && (n.kind != unix.S_IFREG || !fs.Cred.may(a, unix.R_OK|unix.W_OK)) {
		errno = unix.EPERM // fs.protected_hardlinks
	}
	if errno == 0 {
		errno = fs.mayCreate(&at)
	}
	switch {
	case errno != 0:
		return errno
	case n.IsDir():
		return unix.EPERM
	case n.shared:
		return fs.linkShared(&n, &at)
	}
	in, errno := fs.own(&n)
	if errno != 0 {
		return errno
	}
	dir, errno := fs.own(&at.dir)
	switch {
	case errno != 0:
		return errno
	case in.nlink >= maxLinks:
		return unix.EMLINK
	case in.nlink == 0:
		if in.blob == nil || !in.blob.linkable {
			return unix.ENOENT
		}
		in.blob.linkable = false
	}
	fs.attach(dir, at.name, in)
	fs.watcher.self(in, unix.IN_ATTRIB)
	fs.watcher.entry(dir, at.name, in, unix.IN_CREATE, 0)
	return 0
}

// Unlink removes a name of anything but a directory.
func (fs *FS) Unlink(p Path) unix.Errno {
	at, errno := fs.locate(p)
	if errno != 0 {
		return errno
	}
	if at.isDots() {
		return unix.EISDIR
	}
	victim, errno := fs.child(&at.dir, at.name, p.Tid)
	switch {
	case errno != 0:
		return errno
	case at.slash && victim.IsDir():
		return unix.EISDIR
	case at.slash:
		return unix.ENOTDIR
	}
	return fs.remove(&at, &victim, false)
}

// Rmdir removes an empty directory.
func (fs *FS) Rmdir(p Path) unix.Errno {
	at, errno := fs.locate(p)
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
	victim, errno := fs.child(&at.dir, at.name, p.Tid)
	if errno != 0 {
		return errno
	}
	return fs.remove(&at, &victim, true)
}

func (fs *FS) remove(at *place, victim *Node, asDir bool) unix.Errno {
	if errno := fs.mayRemove(&at.dir, victim, asDir); errno != 0 {
		return errno
	}
	if victim.shared {
		return fs.removeShared(at, victim)
	}
	if errno := fs.requireEmpty(victim); errno != 0 {
		return errno
	}
	in, errno := fs.own(victim)
	if errno != 0 {
		return errno
	}
	dir, errno := fs.ownDir(&at.dir)
	if errno != 0 {
		return errno
	}
	fs.detach(dir, at.name, in)
	if !asDir {
		fs.watcher.self(in, unix.IN_ATTRIB)
	}
	fs.discard(in)
	fs.watcher.entry(dir, at.name, in, unix.IN_DELETE, 0)
	return 0
}

// requireEmpty refuses a directory that has entries.
func (fs *FS) requireEmpty(n *Node) unix.Errno {
	if !n.IsDir() {
		return 0
	}
	empty := true
	errno := fs.eachEntry(n, 0, func(Dirent) bool {
		empty = false
		return false
	})
	if !empty {
		return unix.ENOTEMPTY
	}
	return errno
}
