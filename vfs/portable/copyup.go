package portable

import (
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
	"github.com/bvisor/bvisor/vfs/portable/store"
)

const (
	// inlineCopy is the largest file that is copied up while the sandbox waits.
	inlineCopy = 1 << 20
	// maxCopies is how many larger ones are copied at once.
	maxCopies = 4
	// copyDescriptors is how many descriptors each of those keeps.
	copyDescriptors = 2
	// wholeFile, as the number of bytes to keep, is all of them.
	wholeFile = -1
)

// copier takes host objects into the overlay. There are three degrees of that: hold, copyUpMetadata
// and makeWritable. Each sets the inode in the node that it is given.
type copier struct{ op *Op }

// backgroundCopies are the copy-ups that run on goroutines of their own.
type backgroundCopies struct {
	running    int
	generation int // counts resets, which make the running ones useless
	workers    sync.WaitGroup
}

// hold gives a host object an inode, and so the directories above it too. The host's attributes still show.
func (c copier) hold(n *Node) (*overlay.Inode, unix.Errno) {
	op := c.op
	if op.fs.refresh(n); n.in != nil && (n.host == "" || op.overlay.ByHost[n.host] != nil) {
		return n.in, 0
	}
	st, errno := op.realStat(n)
	if errno == 0 {
		errno = op.overlay.CheckRoom()
	}
	if errno != 0 {
		return nil, errno
	}
	in := n.in // set for another name of a host file that is already held
	if in == nil {
		in = overlay.FromHost(n.host, st)
		if in.Shared = n.shared; in.Kind() == unix.S_IFLNK {
			if in.Target, errno = op.Readlink(*n); errno != 0 {
				return nil, errno
			}
		}
	}
	above := op.fs.hostNode(unix.S_IFDIR, path.Dir(n.host), op.fs.view.Check(path.Dir(n.host)).Shared)
	dir, errno := c.hold(&above)
	if errno != 0 {
		return nil, errno
	}
	op.overlay.Adopt(dir, in, n.host, st)
	n.in = in
	return in, 0
}

// copyUpMetadata is hold for an object that is about to change. From then on the overlay has its attributes.
func (c copier) copyUpMetadata(n *Node) (*overlay.Inode, unix.Errno) {
	heldBefore := n.in != nil
	in, errno := c.hold(n)
	if errno != 0 {
		return nil, errno
	}
	if in.ReadOnly {
		return nil, unix.EROFS
	}
	if !in.Changed && heldBefore {
		if st, errno := c.op.realStat(n); errno == 0 && host.IDOf(st) == in.ID {
			in.TakeStat(st)
		}
	}
	in.Changed = true
	return in, 0
}

// ensureBlob makes sure that a file or FIFO has a blob. A new one holds the first keep bytes of what
// the file has now. A failure leaves the file as it was.
func (c copier) ensureBlob(n *Node, keep int64) error {
	if c.op.fs.refresh(n); n.InStore() {
		return nil
	}
	return c.newBlob(n, keep)
}

// makeWritable is ensureBlob for a file that is about to change, whose blob must not be a fork's too.
// It waits until no guest can read what the file was copied from.
func (c copier) makeWritable(n *Node, keep int64) error {
	if c.op.fs.refresh(n); !n.InStore() || n.in.Blob.Frozen() || n.in.Copying != nil {
		if err := c.newBlob(n, keep); err != nil {
			return err
		}
	}
	if c.op.fs.readers.moving[n.in] > 0 {
		return vfs.ErrCopyInProgress
	}
	return nil
}

func (c copier) newBlob(n *Node, keep int64) error {
	fs := c.op.fs
	if n.hostPath() != "" {
		take := c.copyUpMetadata
		if n.isReadOnly() { // the blob is only to run it from
			take = c.hold
		}
		if _, errno := take(n); errno != 0 {
			return errno
		}
	}
	in := n.in
	if job := in.Copying; job != nil {
		if job.Failed == 0 {
			return vfs.ErrCopyInProgress
		}
		in.Copying = nil
		return job.Failed
	}
	source, size, err := c.openSource(n, keep)
	if err != nil {
		return err
	}
	b, target, errno := fs.store.Create(in.Kind(), unix.O_WRONLY)
	switch {
	case errno != 0:
		_ = source.Close()
		return errno
	case size > inlineCopy:
		fs.copyInBackground(in, b, target, source, size)
		return vfs.ErrCopyInProgress
	case source == nil && keep != 0:
		errno = host.WriteAll(target, in.Seed)
		sys.Close(target)
	default:
		errno = fs.store.Copy(target, source, size)
	}
	return sys.Err(fs.finishCopy(in, b, errno))
}

// openSource opens the file whose first size bytes must be copied. It returns nil if there is none.
func (c copier) openSource(n *Node, keep int64) (source *hostfile.File, size int64, err error) {
	in := n.in
	var errno unix.Errno
	switch {
	case in.Host == "" && in.Blob == nil || n.kind != unix.S_IFREG || keep == 0:
		return nil, 0, nil
	case in.Blob != nil:
		var fd int
		fd, errno = c.op.openBlob(n, unix.O_RDONLY)
		source = hostfile.Own(fd)
	default:
		if source, _, errno = c.op.openReal(n, unix.O_RDONLY, nil); errno == unix.EACCES && c.op.isEmptyOnHost(n) {
			return nil, 0, nil
		}
	}
	if errno != 0 {
		return nil, 0, errno
	}
	st, errno := source.Stat()
	if errno != 0 {
		_ = source.Close()
		return nil, 0, errno
	}
	if in.Blob != nil {
		in.Atime, in.Mtime = st.Atime, st.Mtime
	}
	if size = int64(st.Size); keep != wholeFile {
		size = min(size, keep)
	}
	running := c.op.fs.copies.running
	mustWait := size > inlineCopy && (running >= maxCopies || !c.op.fs.descriptors.HasRoom(copyDescriptors))
	switch {
	case mustWait && running > 0:
		err = vfs.ErrCopyInProgress
	case mustWait:
		err = unix.ENFILE
	case !c.op.hasRoom(min(size, int64(st.Blocks)*512)):
		err = unix.ENOSPC
	default:
		return source, size, nil
	}
	_ = source.Close()
	return nil, 0, err
}

func (fs *FS) copyInBackground(in *overlay.Inode, b *store.Blob, target int, source *hostfile.File, size int64) {
	job, generation := new(overlay.Copy), fs.copies.generation
	in.Copying = job
	fs.copies.running++
	fs.descriptors.Add(copyDescriptors)
	fs.copies.workers.Go(func() {
		errno := fs.store.Copy(target, source, size)
		fs.descriptors.Return(copyDescriptors)
		fs.post(func() {
			fs.copies.running--
			if job.Failed = fs.finishCopy(in, b, errno); job.Failed == 0 {
				if in.Copying = nil; in.Nlink == 0 || fs.copies.generation != generation {
					fs.overlay.UnlinkBlob(in)
				}
			}
		})
	})
}

// finishCopy makes b the inode's data, unless the copy has failed with errno.
func (fs *FS) finishCopy(in *overlay.Inode, b *store.Blob, errno unix.Errno) unix.Errno {
	if errno = fs.store.FinishCopy(b, errno, in.Atime, in.Mtime); errno != 0 {
		return errno
	}
	fs.overlay.Events.Drain() // while the store's events for the copy still belong to no inode
	if errno = fs.moveReaders(in, b); errno != 0 {
		return fs.store.FinishCopy(b, errno, in.Atime, in.Mtime)
	}
	fs.overlay.SetBlob(in, b)
	return 0
}
