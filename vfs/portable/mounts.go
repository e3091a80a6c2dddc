package portable

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
	"github.com/bvisor/bvisor/vfs/view"
)

// The view says where on the host each path is. So the overlay only has to hold the way to each mount, which the
// host's own directories need not have, and keep it in place.

// addMounts adds the view's mount points and links.
func (op *Op) addMounts() error {
	places := op.fs.view.Places()
	for _, m := range places.Mounts() {
		if errno := op.addMountPoint(m); errno != 0 {
			return fmt.Errorf("mount %q at %q: %w", m.Source, m.Target, errno)
		}
	}
	for _, l := range places.Links() {
		dir, errno := op.pin(path.Dir(l.Path))
		if errno != 0 {
			return fmt.Errorf("link %q to its mount: %w", l.Path, errno)
		}
		op.overlay.NewBuiltin(dir, path.Base(l.Path), unix.S_IFLNK|0o777).Target = l.Target
	}
	return nil
}

func (op *Op) addMountPoint(m view.Mount) unix.Errno {
	name, kind := m.Target, uint32(unix.S_IFDIR)
	if m.IsFile {
		kind = unix.S_IFREG
	}
	dir, errno := op.pin(path.Dir(name))
	if errno != 0 {
		return errno
	}
	source, errno := op.finder.FindAgain(name, kind)
	if errno != 0 {
		return errno
	}
	in := overlay.FromHost(name, source.Stat)
	op.overlay.ClearEntry(dir, path.Base(name)) // such as the sandbox's own /tmp
	op.overlay.Adopt(dir, in, name, source.Stat)
	op.markPinned(in)
	if op.overlay.ByLink[in.ID] == in { // a file's other names are not in the mount
		delete(op.overlay.ByLink, in.ID)
	}
	return 0
}

// pin holds a directory and those above it, and makes any that the host lacks or hides.
func (op *Op) pin(name string) (*overlay.Inode, unix.Errno) {
	dir, at := op.overlay.Root, "/"
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		at = host.Join(at, part)
		if next, errno := op.child(inodeNode(dir), part); errno != 0 || !next.IsDir() {
			dir = op.fs.overHost(dir, at, 0o755)
			dir.UID, dir.GID = op.fs.user.UID, op.fs.user.GID
		} else if dir, errno = (copier{op}).hold(&next); errno != 0 {
			return nil, errno
		}
		op.markPinned(dir)
	}
	return dir, 0
}

func (op *Op) markPinned(in *overlay.Inode) {
	rules := op.fs.view
	in.Pinned, in.Shared, in.ReadOnly = true, rules.Check(in.Host).Shared, rules.Places().IsReadOnly(in.Host)
}
