package vfs

import "golang.org/x/sys/unix"

const (
	// inlineCopy is the largest file that is copied up while the sandbox waits.
	inlineCopy = 1 << 20
	copyChunk  = 8 << 20
	maxCopies  = 4
)

// ErrCopying means that a large file is being copied up in the background. Nothing else has
// happened, and the operation should be tried again after the FS has next used Options.Post.
const ErrCopying = unix.Errno(1 << 16)

// copyUp is a copy in the background, or the failure that one ended with.
type copyUp struct{ failed unix.Errno }

// materialise makes sure that a file or FIFO has a blob. A new one holds the first keep bytes of
// what it has now, or all if keep is negative. A failure leaves it as it was.
func (fs *FS) materialise(n *Node, keep int64) unix.Errno {
	if fs.refresh(n); n.in != nil && n.in.blob != nil {
		return 0
	}
	return fs.newBlob(n, keep)
}

// makeWritable is materialise for a file that is about to change: its blob must not be a fork's too.
func (fs *FS) makeWritable(n *Node, keep int64) unix.Errno {
	if fs.refresh(n); n.in != nil && n.in.blob != nil && !n.in.blob.frozen() && n.in.copying == nil {
		return 0
	}
	return fs.newBlob(n, keep)
}

func (fs *FS) newBlob(n *Node, keep int64) unix.Errno {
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

// copySource opens the file whose first size bytes must be copied. It returns -1 if none.
func (fs *FS) copySource(n *Node, keep int64) (source int, size int64, errno unix.Errno) {
	in := n.in
	switch {
	case in.host == "" && in.blob == nil || n.kind != unix.S_IFREG || keep == 0:
		return -1, 0, 0
	case in.blob != nil:
		source, errno = fs.openBlob(n, unix.O_RDONLY)
	default:
		source, errno = fs.openReal(n, unix.O_RDONLY)
	}
	if errno != 0 {
		return -1, 0, errno
	}
	st, errno := statFD(source)
	if errno != 0 {
		closeFD(source)
		return -1, 0, errno
	}
	if in.blob != nil {
		in.atime, in.mtime = st.Atime, st.Mtime
	}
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
	job, resets := new(copyUp), fs.resets
	in.copying = job
	fs.copies++
	fs.workers.Go(func() {
		errno := fs.copyData(target, source, size)
		fs.Post(func() {
			fs.copies--
			if job.failed = fs.finishCopy(in, b, errno); job.failed == 0 {
				if in.copying = nil; in.nlink == 0 || fs.resets != resets {
					fs.unlinkBlob(in)
				}
			}
		})
	})
}

// keepCopy gives a new blob its times, or removes it if the copy failed with errno.
func (fs *FS) keepCopy(b *blob, errno unix.Errno, atime, mtime timestamp) unix.Errno {
	if errno == 0 {
		errno = errnoOf(unix.UtimesNanoAt(fs.StoreFD, b.name, []unix.Timespec{timespec(atime), timespec(mtime)}, 0))
	}
	if errno != 0 {
		_ = unix.Unlinkat(fs.StoreFD, b.name, 0)
	}
	return errno
}

func (fs *FS) finishCopy(in *inode, b *blob, errno unix.Errno) unix.Errno {
	if errno = fs.keepCopy(b, errno, in.atime, in.mtime); errno != 0 {
		return errno
	}
	fs.watcher.drain() // while the store's events for the copy still belong to no inode
	switch {
	case in.blob != nil:
		in.superseded = in.blob.id
		if !in.blob.unlinked {
			fs.dropBlob(in)
		}
	case in.host != "" && in.kind() == unix.S_IFREG:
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
