package portable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// privilegeBits would let a guest leave a program that runs as the caller.
const privilegeBits = unix.S_ISUID | unix.S_ISGID

// sharedWriter changes the host, inside the paths that the caller shared. Every call names one component
// below a descriptor that the resolver has vetted.
//
// Sockets and FIFOs stay in the overlay even here, since the host must not be able to use them.
type sharedWriter struct{ private cowWriter }

func (w sharedWriter) canLink(n Node) bool { return w.private.canLink(n) }

func (w sharedWriter) checkWrite(n Node) unix.Errno {
	op, want := w.private.op, uint32(unix.W_OK)
	if n.IsDir() {
		want |= unix.X_OK
	}
	errno := w.private.checkWrite(n)
	if errno == 0 && !op.mayUseOnHost(n, want) {
		errno = unix.EACCES
	}
	return errno
}

func (w sharedWriter) statfs(n Node) (unix.Statfs_t, unix.Errno) { return w.private.op.realStatfs(&n) }

func (w sharedWriter) open(n Node, flags int) (Opened, error) {
	op := w.private.op
	if n.kind != unix.S_IFREG {
		return w.private.open(n, flags)
	}
	if errno := op.mayOpen(n, flags); errno != 0 {
		return Opened{}, errno
	}
	o, errno := op.real(&n)
	if errno != 0 {
		return Opened{}, errno
	}
	if !op.rights.MayUse(o, accessFor(flags)) {
		return Opened{}, unix.EACCES
	}
	if accessFor(flags)&unix.W_OK != 0 && o.IsPrivileged() {
		return Opened{}, unix.EACCES // a write through mmap would keep the privilege
	}
	flags &= passedFlags | unix.O_TRUNC
	file, errno := op.fs.host.OpenFile(o, flags, op.callersTable())
	if errno != 0 {
		return Opened{}, errno
	}
	return opened(file, n, host.IDOf(o.Stat), flags), nil
}

func (w sharedWriter) openProgram(n Node) (Program, error) {
	file, st, errno := w.private.op.openToRun(&n)
	if errno != 0 {
		return Program{}, errno
	}
	return Program{File: file, ID: host.IDOf(st), Path: w.private.op.fs.view.Places().Host(n.hostPath())}, nil
}

func (w sharedWriter) prepareTruncate(n Node, _ int64) error {
	return sys.Err(w.private.op.Access(n, unix.W_OK))
}

func (w sharedWriter) editor(n Node) (editor, cred.Attributes, unix.Errno) {
	e, attributes, errno := w.private.editor(n)
	if !n.isChanged() {
		e = realEditor(w.private)
	}
	return e, attributes, errno
}

func (w sharedWriter) checkCreate(at place) unix.Errno {
	errno := w.private.checkCreate(at)
	if errno == 0 && !w.private.op.fs.view.Check(at.hostPath()).Visible {
		errno = unix.EACCES
	}
	return errno
}

// inDir calls act with a descriptor on a place's directory.
func (w sharedWriter) inDir(at place, act func(dir int) unix.Errno) unix.Errno {
	dir, errno := w.private.op.finder.Take(at.dir.hostPath(), unix.S_IFDIR)
	if errno != 0 {
		return errno
	}
	defer sys.Close(dir)
	return act(dir)
}

// hasRulesBelow reports whether a symlink at a place would choose what the view's rules below it mean.
func (w sharedWriter) hasRulesBelow(at place) bool {
	return w.private.op.fs.view.NamesPathsBelow(at.hostPath())
}

// decidesView is hasRulesBelow for a symlink, which can also choose what a path to expose or share means.
func (w sharedWriter) decidesView(at place) bool {
	return w.hasRulesBelow(at) || w.private.op.fs.view.Named(at.hostPath())
}

func (w sharedWriter) create(at place, mode uint32, target string) (Node, unix.Errno) {
	kind := mode & unix.S_IFMT
	if kind == unix.S_IFSOCK || kind == unix.S_IFIFO {
		return w.private.create(at, mode, target)
	}
	mode = w.private.op.modeIn(&at.dir, mode)
	return Node{}, w.inDir(at, func(dir int) unix.Errno {
		var err error
		switch {
		case kind == unix.S_IFDIR:
			err = unix.Mkdirat(dir, at.name, mode&0o1777)
		case kind != unix.S_IFLNK:
			err = unix.Mknodat(dir, at.name, mode&^privilegeBits, 0)
		case w.decidesView(at):
			err = unix.EACCES
		default:
			err = unix.Symlinkat(target, dir, at.name)
		}
		if err != nil {
			return sys.Errno(err)
		}
		if fd, errno := host.OpenAt(dir, at.name, unix.O_PATH|unix.O_NOFOLLOW, 0); errno == 0 {
			w.setOwnerAndMode(at.dir, fd, mode)
			sys.Close(fd)
		}
		return 0
	})
}

func (w sharedWriter) createFile(at place, flags int, mode uint32) (Opened, unix.Errno) {
	fd := -1
	mode = w.private.op.modeIn(&at.dir, mode) &^ privilegeBits
	errno := w.inDir(at, func(dir int) (errno unix.Errno) {
		fd, errno = host.OpenAt(dir, at.name, flags&passedFlags|unix.O_CREAT|unix.O_EXCL, mode)
		return errno
	})
	if errno != 0 {
		return Opened{}, errno
	}
	w.setOwnerAndMode(at.dir, fd, mode)
	st, errno := host.StatFD(fd)
	if errno != 0 {
		sys.Close(fd)
		return Opened{}, errno
	}
	return opened(hostfile.Adopt(fd, st), w.private.op.fs.hostNode(unix.S_IFREG, at.hostPath(), true), host.IDOf(st), flags), 0
}

// setOwnerAndMode gives a new host object the guests' owner and mode, in place of what the embedder's
// ids and umask made. Filesystems without owners or modes refuse, which is no failure.
func (w sharedWriter) setOwnerAndMode(dir Node, fd int, mode uint32) {
	if user := w.private.op.ownerOnHost(); user.Foreign {
		gid := int(user.GID)
		if a, _ := w.private.op.attributes(&dir); a.Mode&unix.S_ISGID != 0 {
			gid = -1 // it has the directory's
		}
		_ = unix.Fchownat(fd, "", int(user.UID), gid, unix.AT_EMPTY_PATH)
	}
	if st, errno := host.StatFD(fd); errno == 0 && uint32(st.Mode)&0o777 != mode&0o777 && host.KindOf(st) != unix.S_IFLNK {
		_ = unix.Chmod(sys.FDPath(fd), mode&0o1777|uint32(st.Mode)&unix.S_ISGID)
	}
}

func (sharedWriter) createUnnamed(Node, int, uint32) (Opened, unix.Errno) {
	return Opened{}, unix.EOPNOTSUPP
}

func (w sharedWriter) link(n Node, at place) unix.Errno {
	if n.kind == unix.S_IFLNK && w.decidesView(at) {
		return unix.EACCES
	}
	if op := w.private.op; !op.hostAllows(n, op.rights.Owns) && (n.kind != unix.S_IFREG || !op.mayUseOnHost(n, unix.R_OK|unix.W_OK)) {
		return unix.EPERM
	}
	return w.inDir(at, func(dir int) unix.Errno {
		source, errno := w.private.op.real(&n)
		if errno != 0 {
			return errno
		}
		defer w.private.op.finder.Close() // its status is out of date
		return sys.Errno(unix.Linkat(unix.AT_FDCWD, source.Path(), dir, at.name, unix.AT_SYMLINK_FOLLOW))
	})
}

// holdsPrivate reports whether a shared directory has anything in the overlay, such as a socket.
func holdsPrivate(n Node) bool { return n.in != nil && len(n.in.Entries) > 0 }

func (w sharedWriter) remove(at place, victim Node) unix.Errno {
	flags := 0
	switch {
	case !w.private.op.mayTakeOut(at.dir, victim):
		return unix.EPERM
	case victim.kind == unix.S_IFLNK && w.hasRulesBelow(at):
		return unix.EBUSY // later sandboxes find what to hide by following it
	case holdsPrivate(victim):
		return unix.ENOTEMPTY
	case victim.IsDir():
		flags = unix.AT_REMOVEDIR
	}
	errno := w.inDir(at, func(dir int) unix.Errno { return sys.Errno(unix.Unlinkat(dir, at.name, flags)) })
	if errno == 0 {
		w.forget(victim.in)
	}
	return errno
}

// forget drops the inode, if any, of a shared object that has left its host path.
func (w sharedWriter) forget(in *overlay.Inode) {
	if in == nil {
		return
	}
	tree := w.private.op.overlay
	delete(tree.ByHost, in.Host)
	for len(in.Links) > 0 {
		tree.ClearEntry(in.Links[0].Dir, in.Links[0].Name)
	}
	in.Nlink = 0
	tree.Discard(in)
}

func (w sharedWriter) rename(from, to renameEnd, flags uint) unix.Errno {
	fs := w.private.op.fs
	oldPath, newPath := from.hostPath(), to.hostPath()
	if op := w.private.op; !op.mayMove(from, to) || to.exists && (!op.mayTakeOut(to.dir, to.node) || flags == unix.RENAME_EXCHANGE && !op.mayMove(to, from)) {
		return unix.EPERM
	}
	// Rules go by path, so moving a directory would carry hidden files out from under theirs.
	if w.hasRulesBelow(from.place) || w.hasRulesBelow(to.place) {
		return unix.EBUSY
	}
	if from.node.kind == unix.S_IFLNK && w.decidesView(to.place) || flags == unix.RENAME_EXCHANGE && to.node.kind == unix.S_IFLNK && w.decidesView(from.place) {
		return unix.EACCES
	}
	if st, errno := fs.view.Places().Lstat(newPath); !to.exists && errno == 0 && fs.view.HidesLink(st) {
		return unix.EACCES
	}
	// A pattern could match what is in a directory at one path and not at the other.
	movesDir := from.node.IsDir() || to.exists && to.node.IsDir()
	if holdsPrivate(from.node) || holdsPrivate(to.node) || movesDir && !fs.view.SamePatternsBelow(oldPath, newPath) {
		return unix.EXDEV // so that mv copies them
	}
	errno := w.inDir(from.place, func(oldDir int) unix.Errno {
		return w.inDir(to.place, func(newDir int) unix.Errno {
			return sys.Errno(unix.Renameat2(oldDir, from.name, newDir, to.name, flags))
		})
	})
	if errno != 0 {
		return errno
	}
	w.forget(from.node.in)
	w.forget(to.node.in)
	if flags == unix.RENAME_EXCHANGE {
		fs.moves.exchange(oldPath, newPath)
	} else if from.node.IsDir() {
		fs.moves.add(oldPath, newPath)
	}
	return 0
}
