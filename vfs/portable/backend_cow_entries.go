package portable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

func (cowWriter) checkCreate(at place) unix.Errno {
	if at.dir.isRemoved() {
		return unix.ENOENT
	}
	return 0
}

// entry takes a place's directory into the overlay, so that its entries can change. A shared
// directory, which can hold private sockets and FIFOs, goes on showing the host's attributes.
func (w cowWriter) entry(at place) (link overlay.Link, errno unix.Errno) {
	if link.Name = at.name; at.dir.shared {
		link.Dir, errno = copier(w).hold(&at.dir)
	} else {
		link.Dir, errno = copier(w).copyUpMetadata(&at.dir)
	}
	return link, errno
}

func (w cowWriter) create(at place, mode uint32, target string) (Node, unix.Errno) {
	tree := w.op.overlay
	entry, errno := w.entry(at)
	if errno != 0 {
		return Node{}, errno
	}
	if mode&unix.S_IFMT == unix.S_IFDIR && entry.Dir.Depth() >= overlay.MaxDepth {
		return Node{}, unix.ENAMETOOLONG
	}
	in := w.op.newInode(entry.Dir, mode)
	tree.SetTarget(in, target)
	tree.Attach(entry, in)
	in.Ctime = in.Btime
	tree.Events.Entry(entry.Event(), in, unix.IN_CREATE)
	return inodeNode(in), 0
}

func (w cowWriter) createFile(at place, flags int, mode uint32) (Opened, unix.Errno) {
	tree := w.op.overlay
	if !w.op.hasRoom(0) {
		return Opened{}, unix.ENOSPC
	}
	entry, errno := w.entry(at)
	if errno != 0 {
		return Opened{}, errno
	}
	b, fd, errno := w.op.fs.store.Create(unix.S_IFREG, flags&passedFlags)
	if errno != 0 {
		return Opened{}, errno
	}
	in := w.op.newInode(entry.Dir, unix.S_IFREG|mode)
	tree.Attach(entry, in)
	in.Btime, in.Ctime = b.Born, b.Born
	tree.Events.Entry(entry.Event(), in, unix.IN_CREATE)
	tree.Events.Changed(in, unix.IN_OPEN)
	tree.SetBlob(in, b)
	return openedOwn(fd, inodeNode(in), b.ID, flags), 0
}

func (w cowWriter) createUnnamed(dir Node, flags int, mode uint32) (Opened, unix.Errno) {
	tree := w.op.overlay
	errno := w.op.mayCreate(place{dir: dir})
	if tree.DropLinkable(); errno == 0 && !w.op.hasRoom(0) {
		errno = unix.ENOSPC
	}
	if errno == 0 {
		_, errno = copier(w).hold(&dir)
	}
	if errno != 0 {
		return Opened{}, errno
	}
	b, fd, errno := w.op.fs.store.Create(unix.S_IFREG, flags&passedFlags)
	if errno != 0 {
		return Opened{}, errno
	}
	in := w.op.newInode(dir.in, unix.S_IFREG|mode)
	in.Btime, in.Ctime, in.Last = b.Born, b.Born, overlay.Link{Dir: dir.in, Name: "#" + b.Name}
	if tree.SetBlob(in, b); flags&unix.O_EXCL == 0 {
		tree.KeepLinkable(in, fd)
	} else {
		tree.Discard(in)
	}
	return openedOwn(fd, inodeNode(in), b.ID, flags), 0
}

func (w cowWriter) link(n Node, at place) unix.Errno {
	tree := w.op.overlay
	in, errno := copier(w).copyUpMetadata(&n)
	if errno != 0 {
		return errno
	}
	entry, errno := w.entry(at)
	switch {
	case errno != 0:
		return errno
	case in.Nlink >= overlay.MaxLinks:
		return unix.EMLINK
	case in.Nlink == 0:
		if in.Blob == nil || !in.Blob.Linkable {
			return unix.ENOENT
		}
		in.Blob.Linkable = false
	}
	tree.Attach(entry, in)
	tree.Events.Self(in, unix.IN_ATTRIB)
	tree.Events.Entry(entry.Event(), in, unix.IN_CREATE)
	return 0
}

func (w cowWriter) remove(at place, victim Node) unix.Errno {
	tree := w.op.overlay
	if errno := w.requireEmpty(victim); errno != 0 {
		return errno
	}
	in, errno := copier(w).copyUpMetadata(&victim)
	if errno != 0 {
		return errno
	}
	entry, errno := w.entry(at)
	if errno != 0 {
		return errno
	}
	if tree.Detach(entry, in); !in.IsDir() {
		tree.Events.Self(in, unix.IN_ATTRIB)
	}
	tree.Discard(in)
	tree.Events.Entry(entry.Event(), in, unix.IN_DELETE)
	return 0
}

// requireEmpty refuses a directory that has entries.
func (w cowWriter) requireEmpty(n Node) unix.Errno {
	if !n.IsDir() {
		return 0
	}
	empty := true
	errno := w.op.eachEntry(n, func(vfs.Dirent) bool {
		empty = false
		return false
	})
	if !empty {
		return unix.ENOTEMPTY
	}
	return errno
}

func (w cowWriter) rename(from, to renameEnd, flags uint) (errno unix.Errno) {
	tree, exchange := w.op.overlay, flags == unix.RENAME_EXCHANGE
	if to.exists && !exchange {
		if errno = w.requireEmpty(to.node); errno != 0 {
			return errno
		}
	}
	// Take everything into the overlay first. After that, nothing can fail.
	var moved, other *overlay.Inode
	var oldEntry, newEntry overlay.Link
	if moved, errno = copier(w).copyUpMetadata(&from.node); errno == 0 && to.exists {
		other, errno = copier(w).copyUpMetadata(&to.node)
	}
	if errno == 0 {
		oldEntry, errno = w.entry(from.place)
	}
	if errno == 0 {
		newEntry, errno = w.entry(to.place)
	}
	if errno != 0 {
		return errno
	}
	if tree.Detach(oldEntry, moved); other != nil {
		tree.Detach(newEntry, other)
	}
	tree.Attach(newEntry, moved)
	tree.Events.Moved(oldEntry.Event(), newEntry.Event(), moved)
	if exchange {
		tree.Attach(oldEntry, other)
		tree.Events.Moved(newEntry.Event(), oldEntry.Event(), other)
	} else if other != nil {
		tree.Succeed(moved, other)
		tree.Events.Self(other, unix.IN_ATTRIB)
		tree.Discard(other)
	}
	return 0
}
