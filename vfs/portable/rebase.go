package portable

import (
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// rebase makes the overlay forget changes that are now on the host. Otherwise a renamed directory would
// show a host path that is gone, and the next change to a file would look like a conflict.
//
// It empties the overlay below each root, and then puts back the changes that were not applied.
type rebase struct {
	op      *Op
	tree    *overlay.Tree
	spared  map[*overlay.Inode]bool // the sandbox's own objects, and the directories above them
	dropped []*overlay.Inode
}

func (r *rebase) run(applied *changes.Applied) unix.Errno {
	keptInodes := make([]*overlay.Inode, len(applied.Kept))
	needsOrigin := map[string]bool{}
	for i, c := range applied.Kept {
		keptInodes[i] = r.inodeAt(c.Path)
		needsOrigin[c.Path] = !c.New.IsDir() || !c.Old.IsDir()
	}
	var detached []*overlay.Inode
	for _, name := range applied.Detached {
		if in := r.inodeAt(name); in != nil {
			detached = append(detached, in)
		}
	}
	for _, in := range detached {
		r.tree.CutFromHost(in)
	}
	for _, root := range applied.Roots {
		if errno := r.showHostAt(root, needsOrigin[root]); errno != 0 {
			return errno
		}
	}
	maps.DeleteFunc(r.tree.ByHost, func(hostPath string, in *overlay.Inode) bool {
		return host.Within(hostPath, applied.Roots...) && !r.spared[in] && !needsOrigin[hostPath]
	})
	maps.DeleteFunc(r.tree.ByLink, func(_ host.ID, in *overlay.Inode) bool {
		return in.Host == "" || host.Within(in.Host, applied.Roots...)
	})
	for i, c := range applied.Kept {
		if errno := r.putBack(c, keptInodes[i]); errno != 0 {
			return errno
		}
		r.keepVerdict(c)
	}
	for _, in := range append(r.dropped, detached...) {
		r.recount(in)
	}
	r.tree.ForgetLineages(r.tree.Root, func(hostPath string) bool { return host.Within(hostPath, applied.Roots...) && !needsOrigin[hostPath] })
	return 0
}

func (r *rebase) inodeAt(name string) *overlay.Inode {
	if n, errno := r.op.descend(name); errno == 0 {
		return n.in
	}
	return nil
}

// showHostAt puts the host's object at root, unless the change to root itself is kept.
func (r *rebase) showHostAt(root string, kept bool) unix.Errno {
	above, errno := r.op.descend(path.Dir(root))
	if errno != 0 || !above.IsDir() {
		return 0 // a file whose directory the guests have removed
	}
	n, errno := r.op.descend(root)
	switch exists := errno == 0; {
	case !exists && errno != unix.ENOENT:
		return errno
	case exists && (n.shared || n.IsGenerated() || n.in == nil && n.host == root):
		return 0
	case exists && n.in != nil && r.empty(n.in, root), kept:
		return 0
	case exists && n.in != nil:
		r.dropped = append(r.dropped, n.in)
	}
	if above.hostPath() == path.Dir(root) {
		if above.in != nil {
			r.tree.ClearEntry(above.in, path.Base(root))
		}
		return 0
	}
	return r.graft(above, root)
}

// graft shows the host's object at root in a directory that the guests have made, or moved there.
func (r *rebase) graft(above Node, root string) unix.Errno {
	dir, errno := copier{r.op}.hold(&above)
	if errno != 0 {
		return errno
	}
	onHost, errno := r.op.finder.FindEntry(root)
	if errno == unix.ENOENT {
		r.tree.SetEntry(dir, path.Base(root), nil)
		return 0
	} else if errno != 0 {
		return errno
	}
	in := overlay.FromHost(root, onHost.Stat)
	if in.Kind() == unix.S_IFLNK {
		in.Target, errno = host.ReadlinkAt(onHost.FD, "")
	}
	r.tree.ByHost[root], r.spared[in] = in, true
	r.tree.SetEntry(dir, path.Base(root), in)
	return errno
}

// empty drops what the overlay has in a directory. It reports whether the directory must stay,
// because it is or holds something that is no change.
func (r *rebase) empty(dir *overlay.Inode, at string) bool {
	stays := dir.Builtin || dir.Pinned || dir.Shared || dir.Device != nil
	for _, name := range slices.Collect(maps.Keys(dir.Entries)) {
		in := dir.Entries[name]
		if in != nil && (dir.Shared || r.empty(in, host.Join(at, name))) {
			stays, r.spared[in] = true, true
			continue
		}
		if r.tree.ClearEntry(dir, name); in != nil {
			r.dropped = append(r.dropped, in)
		}
	}
	if stays = stays && (dir.Builtin || dir.Device != nil || dir.Host == at); stays {
		r.spared[dir] = true
		dir.Changed = dir.Changed && dir.Builtin
	}
	return stays
}

// putBack restores a change that was not applied. in is the inode that was at its path.
func (r *rebase) putBack(c changes.Change, in *overlay.Inode) unix.Errno {
	above, errno := r.op.descend(path.Dir(c.Path))
	if errno != 0 || !above.IsDir() {
		return 0 // below a deletion that is kept too
	}
	name := path.Base(c.Path)
	if n, errno := r.op.child(above, name); errno == 0 && n.IsDir() && c.New.IsDir() && n.in != in || r.spared[in] {
		if in, errno = (copier{r.op}).copyUpMetadata(&n); errno == 0 {
			in.Attributes = c.New.Attributes
			r.tree.SetXattrs(in, c.New.Xattrs)
		}
		return errno
	}
	dir, errno := copier{r.op}.hold(&above)
	if errno == 0 && (in != nil || c.New == nil) {
		r.tree.SetEntry(dir, name, in)
	}
	return errno
}

// keepVerdict makes sure that the next Apply finds a kept change in conflict if, and only if, this one did.
func (r *rebase) keepVerdict(c changes.Change) {
	in := r.tree.ByHost[c.Path]
	switch {
	case c.Old == nil, in == nil && r.op.showsMoved(c.Path):
	case in == nil && !c.Conflict && (!c.Old.IsDir() || !c.New.IsDir()):
		r.tree.NoteUnknownOrigin(c.Path, path.Base(c.Path))
		r.tree.ByHost[c.Path].Origin = c.Old.Version
	case in == nil || !c.Conflict:
	case c.Unseen || c.Old.IsDir() && in.IsDir():
		in.Origin = host.Version{}
	default:
		in.Origin.ID = host.ID{}
	}
}

// recount frees an inode that has no name left, and corrects the link count of one that has.
func (r *rebase) recount(in *overlay.Inode) {
	switch {
	case len(in.Links) == 0:
		r.tree.Release(in)
	case !in.IsDir() && r.tree.ByLink[in.ID] != in:
		in.Nlink = uint32(len(in.Links))
	}
}
