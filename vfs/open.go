package vfs

import (
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// passedFlags are the open flags that the real descriptor gets.
	passedFlags = unix.O_ACCMODE | unix.O_APPEND | unix.O_NONBLOCK | unix.O_SYNC | unix.O_DSYNC | unix.O_ASYNC
	tmpfileBit  = unix.O_TMPFILE &^ unix.O_DIRECTORY
	// maxLinkable is how many O_TMPFILE files can be waiting for a name.
	maxLinkable = 64
)

// Opened is the result of Open. The caller owns FD.
type Opened struct {
	FD   int
	File *File
	// Rendezvous is set when a FIFO has no other end yet. FD and File then come from it.
	Rendezvous *Rendezvous
}

// Open opens or creates a file as open(2) does. The umask is already applied to mode.
func (fs *FS) Open(p Path, flags int, mode uint32) (Opened, unix.Errno) {
	if flags&unix.O_PATH != 0 {
		flags &= unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW
	}
	switch {
	case flags&unix.O_CREAT != 0 && flags&unix.O_DIRECTORY != 0,
		flags&tmpfileBit != 0 && (flags&unix.O_DIRECTORY == 0 || flags&unix.O_ACCMODE == unix.O_RDONLY):
		return Opened{}, unix.EINVAL
	case flags&unix.O_CREAT != 0:
		return fs.openOrCreate(p, flags, mode&0o7777)
	}
	p.Follow = flags&unix.O_NOFOLLOW == 0
	n, errno := fs.Lookup(p)
	switch {
	case errno != 0:
		return Opened{}, errno
	case flags&unix.O_DIRECTORY != 0 && !n.IsDir():
		return Opened{}, unix.ENOTDIR
	case flags&tmpfileBit != 0:
		return fs.createUnnamed(&n, flags, mode&0o7777)
	case flags&unix.O_PATH != 0:
		return fs.openPlaceholder(n, flags)
	}
	return fs.openExisting(n, flags, p.Tid)
}

func (fs *FS) openOrCreate(p Path, flags int, mode uint32) (Opened, unix.Errno) {
	fs.refresh(&p.From)
	w := walker{fs: fs, path: &p}
	from, name := p.From, p.Name
	for {
		at, errno := w.locate(from, name)
		if errno != 0 {
			return Opened{}, errno
		}
		if at.slash && !at.isDots() {
			return Opened{}, unix.EISDIR
		}
		n, errno := w.step(&at.dir, at.name)
		switch {
		case errno == unix.ENOENT:
			return fs.createFile(&at, flags, mode)
		case errno != 0:
			return Opened{}, errno
		case flags&unix.O_EXCL != 0:
			return Opened{}, unix.EEXIST
		case n.kind != unix.S_IFLNK || flags&unix.O_NOFOLLOW != 0:
			return fs.openExisting(n, flags, p.Tid)
		}
		target, jump, errno := w.enter(n)
		if errno != 0 {
			return Opened{}, errno
		}
		if jump != nil {
			return fs.openExisting(*jump, flags, p.Tid)
		}
		from, name = at.dir, target
	}
}

func (fs *FS) createFile(at *place, flags int, mode uint32) (Opened, unix.Errno) {
	if errno := fs.mayCreate(at); errno != 0 {
		return Opened{}, errno
	}
	if at.dir.shared {
		return fs.createShared(at, flags, mode)
	}
	if fs.full() {
		return Opened{}, unix.ENOSPC
	}
	dir, errno := fs.own(&at.dir)
	if errno != 0 {
		return Opened{}, errno
	}
	b, fd, errno := fs.createBlob(unix.S_IFREG, flags&passedFlags)
	if errno != 0 {
		return Opened{}, errno
	}
	in := fs.newInode(dir, unix.S_IFREG|mode)
	fs.attach(dir, at.name, in)
	fs.watcher.entry(dir, at.name, in, unix.IN_CREATE, 0)
	fs.watcher.changed(in, unix.IN_OPEN)
	fs.setBlob(in, b)
	return Opened{FD: fd, File: &File{node: nodeOf(in), real: b.id, flags: flags}}, 0
}

// createUnnamed serves O_TMPFILE.
func (fs *FS) createUnnamed(dir *Node, flags int, mode uint32) (Opened, unix.Errno) {
	if dir.shared || dir.mount != nil {
		return Opened{}, unix.EOPNOTSUPP
	}
	errno := fs.mayCreate(&place{dir: *dir})
	if fs.dropLinkable(); errno == 0 && fs.full() {
		errno = unix.ENOSPC
	}
	if errno == 0 {
		_, errno = fs.hold(dir)
	}
	if errno != 0 {
		return Opened{}, errno
	}
	b, fd, errno := fs.createBlob(unix.S_IFREG, flags&passedFlags)
	if errno != 0 {
		return Opened{}, errno
	}
	in := fs.newInode(dir.in, unix.S_IFREG|mode)
	in.last = link{dir.in, "#" + b.name}
	fs.setBlob(in, b)
	if b.linkable = flags&unix.O_EXCL == 0; b.linkable {
		claim(fd)
		fs.linkable = append(fs.linkable, in) // it must be in the store if it gets a name
	} else {
		fs.discard(in)
	}
	return Opened{FD: fd, File: &File{node: nodeOf(in), real: b.id, flags: flags}}, 0
}

// dropLinkable discards the O_TMPFILE files that have been closed without getting a name.
func (fs *FS) dropLinkable() {
	var oldest *inode
	if len(fs.linkable) >= maxLinkable {
		oldest = fs.linkable[0]
	}
	fs.linkable = slices.DeleteFunc(fs.linkable, func(old *inode) bool {
		if old.blob.linkable && (old == oldest || !fs.isOpen(old.blob)) {
			old.blob.linkable = false
			fs.discard(old)
		}
		return !old.blob.linkable
	})
}

// isOpen reports whether the description that created an O_TMPFILE file still holds its mark.
func (fs *FS) isOpen(b *blob) bool {
	fd, errno := openAt(fs.StoreFD, b.name, unix.O_RDONLY, 0)
	defer closeFD(fd)
	return errno != 0 || !claim(fd)
}

func wanted(flags int) uint32 {
	want := [...]uint32{unix.R_OK, unix.W_OK, unix.R_OK | unix.W_OK, unix.R_OK | unix.W_OK}[flags&unix.O_ACCMODE]
	if flags&unix.O_TRUNC != 0 {
		want |= unix.W_OK
	}
	return want
}

func (fs *FS) openExisting(n Node, flags, tid int) (Opened, unix.Errno) {
	want := wanted(flags)
	switch {
	case n.kind == unix.S_IFLNK:
		return Opened{}, unix.ELOOP
	case n.IsDir() && (want&unix.W_OK != 0 || flags&unix.O_CREAT != 0):
		return Opened{}, unix.EISDIR
	}
	if !n.nameless() {
		if errno := fs.Access(n, want); errno != 0 {
			return Opened{}, errno
		}
	}
	fd, errno := -1, unix.Errno(0)
	real := flags & passedFlags
	switch {
	case n.IsDir() && flags&unix.O_DIRECT != 0:
		errno = unix.EINVAL
	case n.IsDir():
		return fs.openPlaceholder(n, flags)
	case n.mount != nil:
		fd, errno = fs.openGenerated(&n, real, tid)
	case n.nameless():
		fd, errno = fs.openNameless(&n, real|flags&unix.O_TRUNC)
	case n.kind == unix.S_IFIFO:
		return fs.openFIFO(n, flags)
	case n.kind == unix.S_IFREG:
		return fs.openRegular(n, flags)
	case n.in != nil && n.in.device != nil:
		fd, errno = n.in.device.open(real, tid)
	case n.kind == unix.S_IFSOCK:
		errno = unix.ENXIO
	default:
		errno = unix.EACCES // a host device, as on a nodev mount
	}
	if errno != 0 {
		return Opened{}, errno
	}
	return opened(fd, n, flags)
}

// opened describes a descriptor whose real identity is not yet known.
func opened(fd int, n Node, flags int) (Opened, unix.Errno) {
	st, errno := statFD(fd)
	if errno != 0 {
		closeFD(fd)
		return Opened{}, errno
	}
	return Opened{FD: fd, File: &File{node: n.Keep(), real: idOf(st), flags: flags}}, 0
}

// openNameless reopens something that the guest already holds.
func (fs *FS) openNameless(n *Node, flags int) (int, unix.Errno) {
	if !n.writable && flags&(unix.O_ACCMODE|unix.O_TRUNC) != unix.O_RDONLY || n.kind != unix.S_IFREG && n.kind != unix.S_IFIFO {
		return -1, unix.ENXIO
	}
	fd, errno := fs.openReal(n, flags|unix.O_NONBLOCK)
	if errno == 0 {
		setStatusFlags(fd, flags)
	}
	return fd, errno
}

func setStatusFlags(fd, flags int) {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags&passedFlags) // cannot fail for these flags
}

func (fs *FS) openRegular(n Node, flags int) (Opened, unix.Errno) {
	real := flags & (passedFlags | unix.O_TRUNC)
	writes := wanted(flags)&unix.W_OK != 0
	if n.shared {
		return fs.openShared(n, real, writes)
	}
	var errno unix.Errno
	switch {
	case flags&unix.O_TRUNC != 0:
		errno = fs.makeWritable(&n, 0)
	case writes:
		errno = fs.makeWritable(&n, -1)
	case n.in != nil && n.in.host == "":
		errno = fs.materialise(&n, -1)
	}
	if errno != 0 {
		return Opened{}, errno
	}
	if n.in == nil || n.in.blob == nil {
		fd, errno := fs.openReal(&n, real)
		if errno != 0 {
			return Opened{}, errno
		}
		return Opened{FD: fd, File: &File{node: n.Keep(), real: idOf(fs.lookedUp.st), flags: flags}}, 0
	}
	fd, errno := fs.openBlob(&n, real)
	if errno != 0 {
		return Opened{}, errno
	}
	if writes && fs.refusesWriter(fd, flags) {
		closeFD(fd)
		return Opened{}, unix.ENOSPC
	}
	if n.in.nlink == 0 && !n.in.blob.linkable {
		fs.unlinkBlob(n.in)
	}
	return Opened{FD: fd, File: &File{node: n.Keep(), real: n.in.blob.id, flags: flags}}, 0
}
