package kernel

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
)

// Reset and Rebase take things out of the upper layers while the overlays are mounted. That is safe with no guest
// running, because an overlay can then be made to forget all that it has looked up, except the directories above
// other mounts. Those stay in the upper layer.

// Reset implements vfs.Engine.
func (e *Engine) Reset() error {
	e.resets.Add(1)
	return (&rebase{Engine: e}).run(&changes.Applied{Roots: []string{"/"}})
}

// Rebase makes the sandbox forget changes that are now on the host.
func (s source) Rebase(applied *changes.Applied) error {
	return (&rebase{Engine: s.Engine, keepsOwn: true}).run(applied)
}

type rebase struct {
	*Engine
	// keepsOwn spares the files of the sandbox's own that guests have changed, which are no changes.
	keepsOwn bool
	kept     map[string]*changes.Change
	above    map[string]bool // the directories that lead to kept changes
	// restored are the directories that stay only because something is mounted or kept below them.
	restored []string
	// stranded are the roots in directories that the guests have made or moved. The host's objects cannot show there,
	// so the sandbox's copies stay.
	stranded []string
}

func (r *rebase) run(applied *changes.Applied) error {
	r.beforeChange()
	for _, file := range r.lent {
		_ = file.Close() // the caller may have
	}
	r.lent, r.kept, r.above = nil, map[string]*changes.Change{}, map[string]bool{}
	r.catchUp()
	errno := r.secureKept(applied)
	for _, name := range applied.Detached {
		if st, failed := r.store.Stat(r.upperOf(name)); failed == 0 && host.KindOf(st) == unix.S_IFDIR {
			errno = cmp.Or(errno, r.cut(name))
		}
	}
	for _, root := range applied.Roots {
		errno = cmp.Or(errno, r.pruneRoot(root))
	}
	r.pruneIndex(applied.Roots)
	r.forget(applied.Roots)
	r.history.since = time.Now().UnixNano()
	if err := cmp.Or(sys.Err(errno), r.showHost()); err != nil {
		return err
	}
	r.restore()
	for _, c := range applied.Kept {
		if c.New == nil {
			errno = cmp.Or(errno, r.own().removeAll(c.Path))
		}
	}
	for _, m := range r.overlays() {
		r.take(m.Path, nil, true)
	}
	r.changed = true
	r.catchUp()
	for _, root := range r.stranded {
		r.take(root, nil, false)
	}
	for i := range applied.Kept {
		r.keepVerdict(&applied.Kept[i])
	}
	return sys.Err(errno)
}

// secureKept notes the changes that were not applied, and copies up those that only show through a moved directory.
func (r *rebase) secureKept(applied *changes.Applied) (errno unix.Errno) {
	for i := range applied.Kept {
		c := &applied.Kept[i]
		r.kept[c.Path] = c
		for dir := path.Dir(c.Path); !r.above[dir]; dir = path.Dir(dir) {
			r.above[dir] = true
		}
		if c.New == nil {
			continue
		}
		if o, failed := r.own().resolve(c.Path, false); failed == 0 {
			errno = cmp.Or(errno, r.keep(o))
			o.close()
		}
		if c.New.MovedFrom != "" && c.New.MovedFrom != c.Path {
			r.history.lineages[c.Path] = c.New.MovedFrom
		}
	}
	return errno
}

// pruneRoot has the host show again at and below a path.
func (r *rebase) pruneRoot(root string) (errno unix.Errno) {
	for _, m := range r.overlays() {
		switch {
		case host.Within(m.Path, root):
			errno = cmp.Or(errno, r.pruneDir(m.Path, plan.Of(plan.Uppers, m.Layer)))
			r.restored = append(r.restored, m.Path)
		case m == r.plan.MountOf(root) && r.showsHostIn(m, path.Dir(root)):
			if item, failed := r.store.Examine(r.upperOf(root)); failed == 0 {
				errno = cmp.Or(errno, r.prune(root, r.upperOf(root), item.Kind))
			}
		case m == r.plan.MountOf(root):
			r.stranded = append(r.stranded, root)
		}
	}
	return errno
}

// showsHostIn reports whether the host's own directory shows at a path.
func (r *rebase) showsHostIn(overlay *plan.Node, dir string) bool {
	if dir == overlay.Path {
		return true
	}
	item, errno := r.store.Examine(r.upperOf(dir))
	if errno == 0 && item.Opaque() && r.history.origins[dir].Kind() == 0 && r.showsHostIn(overlay, path.Dir(dir)) {
		// The guests made it, and Apply has since made the host's.
		if st := r.hostStat(dir); st != nil && host.KindOf(st) == unix.S_IFDIR && r.store.SetOpaque(r.upperOf(dir), false) == 0 {
			delete(r.history.dir(path.Dir(dir)).first, path.Base(dir))
			return true
		}
	}
	return errno == 0 && item.IsDir() && lowerOf(overlay, path.Dir(dir), &item) == dir && r.showsHostIn(overlay, path.Dir(dir))
}

func (r *rebase) pruneDir(name, upper string) unix.Errno {
	items, errno := r.store.List(upper, func(host.Dirent) bool { return false })
	for _, item := range items {
		errno = cmp.Or(errno, r.prune(host.Join(name, item.Name), upper+"/"+item.Name, item.Kind))
	}
	return errno
}

func (r *rebase) prune(name, upper string, kind uint32) unix.Errno {
	c, n := r.kept[name], r.plan.Find(name)
	own := r.keepsOwn && n != nil && n.Builtin
	switch {
	case kind != unix.S_IFDIR && (c != nil || own || r.above[name]):
		return 0
	case kind != unix.S_IFDIR || c == nil && !own && !r.above[name] && !r.plan.HasMountAt(name) && !r.leadsToOwn(n):
		return r.store.Remove(upper)
	}
	errno := r.pruneDir(name, upper)
	if st := r.hostStat(name); n != nil && n.IsDir() || st != nil && host.KindOf(st) == unix.S_IFDIR {
		if c == nil {
			r.restored = append(r.restored, name)
		}
		return cmp.Or(errno, r.store.SetOpaque(upper, false))
	}
	return cmp.Or(errno, r.cut(name))
}

func (r *rebase) leadsToOwn(n *plan.Node) bool {
	if n == nil || !r.keepsOwn {
		return false
	}
	for _, child := range n.Children {
		if child.Builtin || r.leadsToOwn(child) {
			return true
		}
	}
	return false
}

// pruneIndex drops the copies of host files with several names, unless the sandbox still has a use for them.
func (r *rebase) pruneIndex(roots []string) {
	outside := map[host.ID]bool{}
	for name, o := range r.history.origins {
		outside[o.ID] = outside[o.ID] || r.kept[name] != nil || !host.Within(name, roots...)
	}
	for _, m := range r.overlays() {
		index, live := plan.Of(plan.Works, m.Layer)+"/index", r.readIndex(m)
		items, _ := r.store.List(index, func(host.Dirent) bool { return false }) // there is none in a user namespace
		for _, item := range items {
			if file, found := live[item.Ino]; !item.IsWhiteout() && !item.IsDir() && (!found || !outside[file.id]) {
				r.store.Remove(index + "/" + item.Name)
			}
		}
	}
}

// forget drops the history of the paths in roots, but for those with kept changes.
func (r *rebase) forget(roots []string) {
	h := &r.history
	needsOrigin := func(name string) bool {
		c := r.kept[name]
		return c != nil && (!c.New.IsDir() || !c.Old.IsDir())
	}
	obsolete := func(name string) bool { return host.Within(name, roots...) && !needsOrigin(name) }
	maps.DeleteFunc(h.origins, func(name string, _ origin) bool { return obsolete(name) })
	maps.DeleteFunc(h.lineages, func(at, from string) bool {
		// What is in a moved directory has its lineage from that.
		return obsolete(from) && !r.above[from] || host.Within(at, roots...) && r.kept[at] == nil
	})
	for name, dir := range h.dirs {
		maps.DeleteFunc(dir.first, func(entry string, _ bool) bool { return obsolete(host.Join(name, entry)) })
		if dir.ctime, dir.merged = 0, nil; len(dir.first) == 0 {
			delete(h.dirs, name)
		}
	}
}

// restore gives the directories that had to stay the attributes which they would show if they had gone.
func (r *rebase) restore() {
	for _, name := range slices.Sorted(slices.Values(r.restored)) {
		n := r.plan.Find(name)
		if n == nil || !n.IsDir() {
			st := r.hostStat(name)
			if st == nil {
				continue
			}
			n = &plan.Node{Attributes: host.VersionOf(st).Attributes, Xattrs: r.hostXattrs(name), Atime: st.Atime, Mtime: st.Mtime}
		}
		o, errno := r.own().resolve(name, false)
		if errno != 0 {
			continue
		}
		_ = unix.Chmod(o.Path(), unix.S_IRWXU) // for a caller who is not root
		had, _ := o.Xattrs(func(string) bool { return true })
		for key := range had {
			if _, wanted := n.Xattrs[key]; !wanted {
				_ = unix.Removexattr(o.Path(), key) // a label cannot be removed
			}
		}
		setAttributes(o, n.Attributes, n.Xattrs)
		setTimes(o, n.Atime, n.Mtime)
		o.close()
	}
}

// keepVerdict makes sure that the next Apply finds a kept change in conflict if, and only if, this one did.
func (r *rebase) keepVerdict(c *changes.Change) {
	h := &r.history
	o, known := h.origins[c.Path]
	switch {
	case c.Old == nil:
		return
	case !c.Conflict && !known && (!c.Old.IsDir() || !c.New.IsDir()):
		o.Version = c.Old.Version
	case !known || !c.Conflict:
		return
	case c.Unseen || c.Old.IsDir() && o.IsDir():
		o.Version = host.Version{}
	default:
		o.ID = host.ID{}
	}
	h.origins[c.Path] = o
}

// removeAll removes a path and all below it, as a guest would. A missing one is no error.
func (op *Op) removeAll(name string) unix.Errno {
	p := vfs.Path{Name: name}
	errno := op.Unlink(p)
	if errno == unix.EISDIR {
		entries, _ := op.List(Node{path: name}) // if this fails, so does the rmdir
		for _, entry := range entries {
			if errno := op.removeAll(host.Join(name, entry.Name)); errno != 0 {
				return errno
			}
		}
		errno = op.Rmdir(p)
	}
	if errno == unix.ENOENT || errno == unix.ENOTDIR {
		return 0
	}
	return errno
}
