package vfs

import "golang.org/x/sys/unix"

// This file changes the host, inside the paths that the caller shared. Permission has been
// checked already. Every call names one component below a descriptor that the resolver vetted.

// privilegeBits would let a guest leave a program that runs as the caller.
const privilegeBits = unix.S_ISUID | unix.S_ISGID

// sharedDir returns a descriptor, for the caller to close, on a shared directory.
func (fs *FS) sharedDir(n *Node) (int, unix.Errno) {
	fd, errno := fs.handle(n)
	if errno == 0 {
		fs.lookedUp = hostHandle{fd: -1}
	}
	return fd, errno
}

func (fs *FS) openShared(n Node, flags int, writes bool) (Opened, unix.Errno) {
	fd, errno := fs.handle(&n)
	if errno != 0 {
		return Opened{}, errno
	}
	st := fs.lookedUp.st
	if writes && isPrivileged(fd, st) {
		return Opened{}, unix.EACCES // a write through mmap would keep the privilege
	}
	if fd, errno = fs.reopen(fd, flags); errno != 0 {
		return Opened{}, errno
	}
	return Opened{FD: fd, File: &File{node: n.Keep(), real: idOf(st), flags: flags}}, 0
}

// isPrivileged reports whether running a file grants ids or capabilities. A chmod that adds
// an execute bit clears the id bits, but leaves capabilities.
func isPrivileged(fd int, st *Stat) bool {
	if st.Mode&privilegeBits != 0 && st.Mode&0o111 != 0 {
		return true
	}
	_, err := unix.Getxattr(selfPath(fd), "security.capability", nil)
	return err == nil
}

func (fs *FS) createShared(at *place, flags int, mode uint32) (Opened, unix.Errno) {
	dir, errno := fs.sharedDir(&at.dir)
	if errno != 0 {
		return Opened{}, errno
	}
	defer closeFD(dir)
	mode &^= privilegeBits
	fd, errno := openAt(dir, at.name, flags&passedFlags|unix.O_CREAT|unix.O_EXCL, mode)
	if errno != 0 {
		return Opened{}, errno
	}
	fs.adopt(fd, mode)
	return opened(fd, Node{kind: unix.S_IFREG, host: join(at.dir.hostPath(), at.name), shared: true, moves: fs.moves.total}, flags)
}

// adopt gives a new host object the guests' owner and mode, in place of what the embedder's
// ids and umask made. Filesystems without owners or modes refuse, which is no failure.
func (fs *FS) adopt(fd int, mode uint32) {
	if fs.Cred.Foreign {
		_ = unix.Fchownat(fd, "", int(fs.Cred.UID), int(fs.Cred.GID), unix.AT_EMPTY_PATH)
	}
	if st, errno := statFD(fd); errno == 0 && uint32(st.Mode)&0o777 != mode&0o777 && st.Mode&unix.S_IFMT != unix.S_IFLNK {
		_ = unix.Chmod(selfPath(fd), mode&0o1777|uint32(st.Mode)&unix.S_ISGID)
	}
}

// makeShared makes a directory, a symlink or an empty file.
func (fs *FS) makeShared(at *place, mode uint32, target string) unix.Errno {
	dir, errno := fs.sharedDir(&at.dir)
	if errno != 0 {
		return errno
	}
	defer closeFD(dir)
	var err error
	switch mode & unix.S_IFMT {
	case unix.S_IFDIR:
		err = unix.Mkdirat(dir, at.name, mode&0o1777)
	case unix.S_IFLNK:
		if fs.View.hasRulesBelow(join(at.dir.hostPath(), at.name)) {
			return unix.EACCES // it would choose what the hidden names below it mean
		}
		err = unix.Symlinkat(target, dir, at.name)
	default:
		err = unix.Mknodat(dir, at.name, mode&^privilegeBits, 0)
	}
	if err != nil {
		return errnoOf(err)
	}
	if fd, errno := openAt(dir, at.name, unix.O_PATH|unix.O_NOFOLLOW, 0); errno == 0 {
		fs.adopt(fd, mode)
		closeFD(fd)
	}
	return 0
}

func (fs *FS) linkShared(n *Node, at *place) unix.Errno {
	if n.kind == unix.S_IFLNK && fs.View.hasRulesBelow(join(at.dir.hostPath(), at.name)) {
		return unix.EACCES // as for a new symlink
	}
	dir, errno := fs.sharedDir(&at.dir)
	if errno != 0 {
		return errno
	}
	defer closeFD(dir)
	source, errno := fs.handlePath(n)
	if errno != 0 {
		return errno
	}
	defer fs.Settle()
	return errnoOf(unix.Linkat(unix.AT_FDCWD, source, dir, at.name, unix.AT_SYMLINK_FOLLOW))
}

func (fs *FS) removeShared(at *place, victim *Node) unix.Errno {
	if victim.kind == unix.S_IFLNK && fs.View.hasRulesBelow(victim.hostPath()) {
		return unix.EBUSY // later sandboxes find what to hide by following it
	}
	flags := 0
	if victim.IsDir() {
		if flags = unix.AT_REMOVEDIR; victim.in != nil && len(victim.in.entries) > 0 {
			return unix.ENOTEMPTY
		}
	}
	dir, errno := fs.sharedDir(&at.dir)
	if errno != 0 {
		return errno
	}
	defer closeFD(dir)
	if err := unix.Unlinkat(dir, at.name, flags); err != nil {
		return errnoOf(err)
	}
	fs.letGo(victim.in)
	return 0
}

// letGo forgets the inode, if any, of a shared object that has left its host path.
func (fs *FS) letGo(in *inode) {
	if in == nil {
		return
	}
	delete(fs.byHost, in.host)
	for len(in.links) > 0 {
		at := in.links[0]
		fs.setEntry(at.dir, at.name, nil)
		delete(at.dir.entries, at.name)
	}
	in.nlink = 0
	fs.discard(in)
}

func (fs *FS) renameShared(from, to *end, flags uint) unix.Errno {
	oldHost, newHost := join(from.dir.hostPath(), from.name), join(to.dir.hostPath(), to.name)
	// Rules go by path, so moving a directory would carry hidden files out from under theirs.
	if fs.View.hasRulesBelow(oldHost) || fs.View.hasRulesBelow(newHost) {
		return unix.EBUSY
	}
	if st, errno := statAt(unix.AT_FDCWD, newHost, unix.AT_SYMLINK_NOFOLLOW); !to.exists && errno == 0 && fs.View.hidesLink(st) {
		return unix.EACCES
	}
	for _, in := range [...]*inode{from.node.in, to.node.in} {
		if in != nil && len(in.entries) > 0 {
			return unix.EXDEV // it holds a private socket or FIFO, which mv can copy
		}
	}
	oldDir, errno := fs.sharedDir(&from.dir)
	if errno != 0 {
		return errno
	}
	defer closeFD(oldDir)
	newDir, errno := fs.sharedDir(&to.dir)
	if errno != 0 {
		return errno
	}
	defer closeFD(newDir)
	if err := unix.Renameat2(oldDir, from.name, newDir, to.name, flags); err != nil {
		return errnoOf(err)
	}
	fs.letGo(from.node.in)
	fs.letGo(to.node.in)
	const aside = "/\x00"
	switch {
	case flags == unix.RENAME_EXCHANGE:
		fs.moves.add(newHost, aside)
		fs.moves.add(oldHost, newHost)
		fs.moves.add(aside, oldHost)
	case from.node.IsDir():
		fs.moves.add(oldHost, newHost)
	}
	return 0
}
