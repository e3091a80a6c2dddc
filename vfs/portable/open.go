package portable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

const (
	// passedFlags are the open flags that the real descriptor gets.
	passedFlags = unix.O_ACCMODE | unix.O_APPEND | unix.O_NONBLOCK | unix.O_SYNC | unix.O_DSYNC | unix.O_ASYNC
	tmpfileBit  = unix.O_TMPFILE &^ unix.O_DIRECTORY
)

// Opened is the result of Open. The caller closes Real.
type Opened struct {
	Real *hostfile.File
	File *File
	// Rendezvous is set when a FIFO has no other end yet. Real and File then come from it.
	Rendezvous *Rendezvous
}

// Open opens or creates a file as open(2) does.
func (op *Op) Open(p Path, flags int, mode uint32) (Opened, error) {
	file, err := op.open(p, flags, mode)
	if file.File != nil && file.File.node.kind == unix.S_IFREG && op.tid != 0 {
		op.fs.readers.note(file.File.real)
	}
	op.Watcher().Drain() // so that IN_OPEN is queued before the guest goes on
	return file, err
}

func (op *Op) open(p Path, flags int, mode uint32) (Opened, error) {
	if flags&unix.O_PATH != 0 {
		flags &= unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW
	}
	switch {
	case flags&unix.O_CREAT != 0 && flags&unix.O_DIRECTORY != 0,
		flags&tmpfileBit != 0 && (flags&unix.O_DIRECTORY == 0 || flags&unix.O_ACCMODE == unix.O_RDONLY):
		return Opened{}, unix.EINVAL
	case flags&unix.O_CREAT != 0:
		return op.openOrCreate(p, flags, mode&0o7777)
	case op.cred.RunsSetuidProgram() && isAccountFile(p.Name) && flags&(unix.O_ACCMODE|unix.O_TRUNC|unix.O_PATH|unix.O_DIRECTORY) == 0:
		return op.openAccountFile(p, flags)
	}
	p.Follow = flags&unix.O_NOFOLLOW == 0
	n, errno := op.Lookup(p)
	switch {
	case errno != 0:
		return Opened{}, errno
	case flags&unix.O_DIRECTORY != 0 && !n.IsDir():
		return Opened{}, unix.ENOTDIR
	case flags&tmpfileBit != 0:
		w := op.writer(&n)
		file, errno := w.createUnnamed(n, flags, mode&0o7777)
		return file, sys.Err(errno)
	case flags&unix.O_PATH != 0:
		return op.openPlaceholder(n, flags)
	}
	return op.openExisting(n, flags)
}

func (op *Op) openOrCreate(p Path, flags int, mode uint32) (Opened, error) {
	w := op.resolver(&p)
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
			return op.createFile(at, flags, mode)
		case errno != 0:
			return Opened{}, errno
		case flags&unix.O_EXCL != 0:
			return Opened{}, unix.EEXIST
		case n.kind != unix.S_IFLNK || flags&unix.O_NOFOLLOW != 0:
			return op.openExisting(n, flags)
		}
		target, jump, errno := w.enter(n)
		if errno != 0 {
			return Opened{}, errno
		}
		if jump != nil {
			return op.openExisting(*jump, flags)
		}
		from, name = at.dir, target
	}
}

func (op *Op) createFile(at place, flags int, mode uint32) (Opened, error) {
	if errno := op.mayCreate(at); errno != 0 {
		return Opened{}, errno
	}
	w := op.writer(&at.dir)
	file, errno := w.createFile(at, flags, mode)
	return file, sys.Err(errno)
}

// accessFor returns the permission that open flags need.
func accessFor(flags int) uint32 {
	want := [...]uint32{unix.R_OK, unix.W_OK, unix.R_OK | unix.W_OK, unix.R_OK | unix.W_OK}[flags&unix.O_ACCMODE]
	if flags&unix.O_TRUNC != 0 {
		want |= unix.W_OK
	}
	return want
}

func (op *Op) openExisting(n Node, flags int) (Opened, error) {
	switch {
	case n.kind == unix.S_IFLNK:
		return Opened{}, unix.ELOOP
	case !n.IsDir():
		w := op.writer(&n)
		return w.open(n, flags)
	case accessFor(flags)&unix.W_OK != 0 || flags&unix.O_CREAT != 0:
		return Opened{}, unix.EISDIR
	}
	if errno := op.Access(n, unix.R_OK); errno != 0 {
		return Opened{}, errno
	}
	if flags&unix.O_DIRECT != 0 {
		return Opened{}, unix.EINVAL
	}
	return op.openPlaceholder(n, flags)
}

// openPlaceholder opens a directory, or anything with O_PATH.
func (op *Op) openPlaceholder(n Node, flags int) (Opened, error) {
	p, fd, errno := op.fs.placeholders.Open(flags)
	if errno != 0 {
		return Opened{}, errno
	}
	if p.File != nil {
		op.fs.listings.drop(p.File)
	}
	file := openedOwn(fd, n, p.ID, flags)
	p.File, file.File.placeholder = file.File, p
	return file, nil
}

// opened describes a file that is open on the real object with the identity id.
func opened(real *hostfile.File, n Node, id host.ID, flags int) Opened {
	return Opened{Real: real, File: &File{node: n.Keep(), real: id, flags: flags}}
}

// openedOwn is opened for a descriptor that is not of a host file.
func openedOwn(fd int, n Node, id host.ID, flags int) Opened {
	return opened(hostfile.Own(fd), n, id, flags)
}

// openedUnknown is openedOwn for a descriptor whose identity has yet to be read.
func openedUnknown(fd int, n Node, flags int) (Opened, error) {
	st, errno := host.StatFD(fd)
	if errno != 0 {
		sys.Close(fd)
		return Opened{}, errno
	}
	return openedOwn(fd, n, host.IDOf(st), flags), nil
}

func setStatusFlags(fd, flags int) {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags&passedFlags) // cannot fail for these flags
}
