package vfs

import (
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// inlineCopy is the largest file that is copied up while the sandbox waits.
	inlineCopy = 1 << 20
	copyChunk  = 8 << 20
	maxCopies  = 4
)

// ErrCopying means that a large file is being copied up in the background. Nothing else has
// happened, and the operation should be tried again after the FS has next used Options.Post.
const ErrCopying = unix.Errno(1 << 16)

// blob is the file or FIFO in the store that holds an inode's data.
type blob struct {
	name     string
	id       ID
	unlinked bool
	linkable bool // made by O_TMPFILE, and allowed to get a name
}

// copyUp is a copy in the background, or the failure that one ended with.
type copyUp struct{ failed unix.Errno }

// createBlob makes an empty file or a FIFO in the store. For a file it returns a descriptor.
func (fs *FS) createBlob(kind uint32, flags int) (b *blob, fd int, errno unix.Errno) {
	fs.serial++
	b = &blob{name: strconv.FormatUint(fs.serial, 10)}
	// The real mode allows everything: the inode's is the one that counts.
	const mode = 0o700
	if fd = -1; kind == unix.S_IFIFO {
		errno = errnoOf(unix.Mkfifoat(fs.StoreFD, b.name, mode))
	} else {
		fd, errno = openAt(fs.StoreFD, b.name, flags|unix.O_CREAT|unix.O_EXCL, mode)
	}
	var st *Stat
	if errno == 0 {
		st, errno = statAt(fs.StoreFD, b.name, 0)
	}
	if errno == 0 && st.Mode&mode != mode { // the embedder's umask
		errno = errnoOf(unix.Fchmodat(fs.StoreFD, b.name, mode, 0))
	}
	if errno == 0 && fs.Cred.Foreign {
		errno = errnoOf(unix.Fchownat(fs.StoreFD, b.name, int(fs.Cred.UID), int(fs.Cred.GID), unix.AT_SYMLINK_NOFOLLOW))
	}
	if errno != 0 {
		closeFD(fd)
		_ = unix.Unlinkat(fs.StoreFD, b.name, 0)
		return nil, -1, errno
	}
	b.id = idOf(st)
	return b, fd, 0
}

func (fs *FS) setBlob(in *inode, b *blob) {
	in.blob, in.seed = b, nil
	fs.byBlob[b.id], fs.blobs[b.name] = in, in
}

// unlinkBlob leaves the data to the descriptors that are open on it.
func (fs *FS) unlinkBlob(in *inode) {
	if in.blob.unlinked {
		return
	}
	if fs.Unlinking != nil && in.kind() == unix.S_IFREG {
		fs.Unlinking(fs.StoreFD, in.blob.name)
	}
	_ = unix.Unlinkat(fs.StoreFD, in.blob.name, 0)
	in.blob.unlinked = true
	delete(fs.blobs, in.blob.name)
	if len(fs.orphans) == maxOrphans {
		if oldest := fs.orphans[0]; oldest.blob.unlinked && fs.byBlob[oldest.blob.id] == oldest {
			delete(fs.byBlob, oldest.blob.id)
		}
		fs.orphans[0], fs.orphans = nil, fs.orphans[1:]
	}
	fs.orphans = append(fs.orphans, in)
}

// openBlob opens an inode's data.
func (fs *FS) openBlob(n *Node, flags int) (int, unix.Errno) {
	b := n.in.blob
	switch {
	case !b.unlinked:
		return openAt(fs.StoreFD, b.name, flags|unix.O_NOFOLLOW, 0)
	case n.via != "" && n.real == b.id:
		return fs.openReal(n, flags)
	}
	return -1, unix.ENOENT
}

// materialise gives a file or FIFO its own data: the first keep bytes of what it has now, or
// all if keep is negative. A failure leaves it as it was.
func (fs *FS) materialise(n *Node, keep int64) unix.Errno {
	if fs.refresh(n); n.in != nil && n.in.blob != nil {
		return 0
	}
	in := n.in
	if in == nil || in.host != "" {
		var errno unix.Errno
		if in, errno = fs.own(n); errno != 0 {
			return errno
		}
	}
	if c := in.copying; c != nil {
		if c.failed == 0 {
			return ErrCopying
		}
		in.copying = nil
		return c.failed
	}
	source, size, errno := fs.copySource(n, keep)
	if errno != 0 {
		return errno
	}
	b, target, errno := fs.createBlob(in.kind(), unix.O_WRONLY)
	if errno != 0 {
		closeFD(source)
		return errno
	}
	if size > inlineCopy {
		fs.copyInBackground(in, b, target, source, size)
		return ErrCopying
	}
	if source < 0 && keep != 0 {
		errno = writeAll(target, in.seed)
		closeFD(target)
	} else {
		errno = fs.copyData(target, source, size)
	}
	return fs.finishCopy(in, b, errno)
}

// copySource opens the host file whose first size bytes must be copied. It returns -1 if none.
func (fs *FS) copySource(n *Node, keep int64) (source int, size int64, errno unix.Errno) {
	if n.in.host == "" || n.kind != unix.S_IFREG || keep == 0 {
		return -1, 0, 0
	}
	if source, errno = fs.openReal(n, unix.O_RDONLY); errno != 0 {
		return -1, 0, errno
	}
	st := fs.lookedUp.st
	if size = int64(st.Size); keep > 0 {
		size = min(size, keep)
	}
	switch {
	case size > inlineCopy && fs.copies >= maxCopies:
		errno = ErrCopying
	case fs.Room != nil && !fs.Room(min(size, int64(st.Blocks)*512)):
		errno = unix.ENOSPC
	}
	if errno != 0 {
		closeFD(source)
		return -1, 0, errno
	}
	return source, size, 0
}

func (fs *FS) copyInBackground(in *inode, b *blob, target, source int, size int64) {
	job := new(copyUp)
	in.copying = job
	fs.copies++
	fs.workers.Go(func() {
		errno := fs.copyData(target, source, size)
		fs.Post(func() {
			fs.copies--
			if job.failed = fs.finishCopy(in, b, errno); job.failed == 0 {
				in.copying = nil
			}
		})
	})
}

func (fs *FS) finishCopy(in *inode, b *blob, errno unix.Errno) unix.Errno {
	if errno == 0 {
		errno = errnoOf(unix.UtimesNanoAt(fs.StoreFD, b.name, []unix.Timespec{timespec(in.atime), timespec(in.mtime)}, 0))
	}
	if errno != 0 {
		_ = unix.Unlinkat(fs.StoreFD, b.name, 0)
		return errno
	}
	fs.watcher.drain() // while the store's events for the copy still belong to no inode
	if in.host != "" && in.kind() == unix.S_IFREG {
		in.superseded = in.id
	}
	fs.setBlob(in, b)
	return 0
}

// copyData copies size bytes, keeping holes, and closes both descriptors.
func (fs *FS) copyData(target, source int, size int64) unix.Errno {
	defer closeFD(target)
	defer closeFD(source)
	for at := int64(0); at < size; {
		if fs.closed.Load() {
			return unix.EIO
		}
		end := size
		if data, err := unix.Seek(source, at, unix.SEEK_DATA); err == unix.ENXIO {
			break
		} else if hole, err2 := unix.Seek(source, data, unix.SEEK_HOLE); err == nil && err2 == nil {
			at, end = data, min(size, hole)
		}
		if _, err := unix.Seek(target, at, unix.SEEK_SET); err != nil {
			return errnoOf(err)
		}
		n, err := unix.Sendfile(target, source, &at, int(max(0, min(end-at, copyChunk))))
		if err != nil && err != unix.EINTR {
			return errnoOf(err)
		}
		if err == nil && n == 0 {
			break
		}
	}
	if size == 0 {
		return 0
	}
	return errnoOf(unix.Ftruncate(target, size))
}

func timespec(t timestamp) unix.Timespec { return unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)} }
