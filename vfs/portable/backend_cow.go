package portable

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// cowWriter is copy-on-write: it takes an object into the overlay, and changes it there. This file has
// what it does to files, and backend_cow_entries.go what it does to directories.
type cowWriter struct{ op *Op }

func (cowWriter) checkWrite(n Node) unix.Errno {
	if n.isReadOnly() {
		return unix.EROFS
	}
	return 0
}

func (cowWriter) canLink(n Node) bool { return !n.isReadOnly() && (n.in == nil || n.in.Device == nil) }

// statfs describes the store, since that is where writes go.
func (w cowWriter) statfs(n Node) (unix.Statfs_t, unix.Errno) {
	info, errno := w.op.fs.store.Statfs()
	if w.op.fs.terminals.holds(n.in) {
		info.Type = unix.DEVPTS_SUPER_MAGIC
	} else if name, _ := w.op.PathOf(n); host.Within(name, "/dev") {
		info.Type = unix.TMPFS_MAGIC // as /proc/mounts says, wherever the store is
	}
	if n.isReadOnly() {
		info.Flags |= unix.ST_RDONLY
	}
	return info, errno
}

func (w cowWriter) open(n Node, flags int) (Opened, error) {
	switch errno := w.op.mayOpen(n, flags); {
	case errno != 0:
		return Opened{}, errno
	case n.kind == unix.S_IFREG:
		return w.openRegular(n, flags)
	case n.kind == unix.S_IFIFO:
		return w.op.fs.fifos.open(w.op, n, flags)
	case n.kind == unix.S_IFSOCK:
		return Opened{}, unix.ENXIO
	case n.in == nil || n.in.Device == nil:
		return Opened{}, unix.EACCES // a host device, as on a nodev mount
	}
	fd, errno := w.op.openDevice(n.in, flags&passedFlags)
	if errno != 0 {
		return Opened{}, errno
	}
	return openedUnknown(fd, n, flags)
}

func (w cowWriter) openRegular(n Node, flags int) (Opened, error) {
	real := flags & (passedFlags | unix.O_TRUNC)
	writes := accessFor(flags)&unix.W_OK != 0
	var err error
	switch {
	case flags&unix.O_TRUNC != 0:
		err = copier(w).makeWritable(&n, 0)
	case writes:
		err = copier(w).makeWritable(&n, wholeFile)
	case n.in != nil && n.in.Host == "":
		err = copier(w).ensureBlob(&n, wholeFile)
	}
	if err != nil {
		return Opened{}, err
	}
	if !n.InStore() {
		file, st, errno := w.op.openReal(&n, real, w.op.callersTable())
		switch {
		case errno == 0:
			return opened(file, n, host.IDOf(st), flags), nil
		case errno != unix.EACCES || !w.op.isEmptyOnHost(&n):
			return Opened{}, errno
		}
		if err := copier(w).ensureBlob(&n, 0); err != nil {
			return Opened{}, err
		}
	}
	fd, errno := w.op.openBlob(&n, real)
	if errno != 0 {
		return Opened{}, errno
	}
	if writes && w.lacksRoomFor(fd, flags) {
		sys.Close(fd)
		return Opened{}, unix.ENOSPC
	}
	if writes {
		w.op.dropPrivilegeBits(n)
	}
	if n.isRemoved() && !n.in.Blob.Linkable {
		w.op.overlay.UnlinkBlob(n.in)
	}
	return openedOwn(fd, n, n.in.Blob.ID, flags), nil
}

// lacksRoomFor reports whether a file that has just been opened for writing, and truncated if that was
// asked, must be closed again because the store is full. Writes are not seen, so it is opens that fail.
func (w cowWriter) lacksRoomFor(fd, flags int) bool {
	size := w.op.fs.store.Quota.Size
	if size == 0 {
		return false
	}
	// A guest can always open one of the few largest files, so that truncate(1) can make room.
	const fewFiles = 16
	if flags&(unix.O_APPEND|unix.O_TRUNC) == 0 {
		if st, errno := host.StatFD(fd); errno == 0 && int64(st.Blocks)*512 >= size/fewFiles {
			return false
		}
	}
	return !w.op.hasRoom(0)
}

func (w cowWriter) openProgram(n Node) (Program, error) {
	if !n.InStore() && n.hostPath() != "" {
		file, st, errno := w.op.openToRun(&n)
		if errno != 0 {
			return Program{}, errno
		}
		if real := w.op.fs.view.Places().Host(n.hostPath()); w.op.fs.programs.kernelMayRun(w.op.fs.real, real, real != n.hostPath(), st) {
			return Program{File: file, ID: host.IDOf(st), Path: real, OnHost: true}, nil
		}
		_ = file.Close()
	}
	if err := copier(w).ensureBlob(&n, wholeFile); err != nil {
		return Program{}, err
	}
	fd, errno := w.op.openBlob(&n, unix.O_RDONLY)
	program := Program{File: hostfile.Own(fd), ID: n.in.Blob.ID, Path: w.op.fs.store.PathOf(n.in.Blob)}
	if n.in.Blob.Unlinked {
		program.Path = n.via
	}
	return program, sys.Err(errno)
}

func (w cowWriter) prepareTruncate(n Node, length int64) error {
	if errno := cmp.Or(w.op.checkFileSize(length), w.op.Access(n, unix.W_OK)); errno != 0 {
		return errno
	}
	return copier(w).makeWritable(&n, length)
}

func (w cowWriter) editor(n Node) (editor, cred.Attributes, unix.Errno) {
	if n.isReadOnly() {
		return nil, cred.Attributes{}, unix.EROFS
	}
	attributes, errno := w.op.attributes(&n)
	return overlayEditor(w), attributes, errno
}
