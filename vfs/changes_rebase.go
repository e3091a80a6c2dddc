package vfs

import (
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Once changes are on the host, the overlay must let go of them. Otherwise a renamed directory
// would show a host path that is gone, and the next change to a file would look like a conflict.

// Borrowers returns the paths outside roots at which the sandbox shows host objects from inside.
func (s *Survey) Borrowers(roots []string) (paths []string) {
	var parts []string
	var search func(dir *inode)
	search = func(dir *inode) {
		for name, in := range dir.entries {
			if in == nil {
				continue
			}
			parts = append(parts, name)
			if in.host == "" || in.host == join(dir.host, name) || !leadsTo(in.host, roots) {
				search(in)
			} else if at := "/" + strings.Join(parts, "/"); !Within(at, roots...) {
				paths = append(paths, at)
			}
			parts = parts[:len(parts)-1]
		}
	}
	search(s.shadow.root)
	return paths
}

// IsDir reports whether the sandbox has a directory at a clean absolute path with no symlinks.
func (s *Survey) IsDir(name string) bool {
	n, errno := s.shadow.descend(name)
	return errno == 0 && n.IsDir()
}

// descend finds a clean absolute path. It follows no symlink, and no mode stops it.
func (fs *FS) descend(name string) (n Node, errno unix.Errno) {
	n = fs.Root()
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if !n.IsDir() {
			return n, unix.ENOTDIR
		}
		if n, errno = fs.child(&n, part, 0); errno != 0 {
			break
		}
	}
	return n, errno
}

// Secure copies into the overlay all that a moved object still shows of the host, but not what
// is below it.
func (s *Survey) Secure(name string) error {
	return s.ask(func(live *FS) unix.Errno {
		n, errno := live.descend(name)
		if errno != 0 {
			return errno
		}
		in, errno := live.own(&n)
		if errno == 0 && in.xattrs == nil {
			in.xattrs, errno = live.xattrsOf(&n)
			live.charged += xattrCost(in.xattrs)
		}
		if errno == 0 && n.kind == unix.S_IFREG {
			errno = live.materialise(&n, -1)
		}
		return errno
	})
}

// Rebase makes the sandbox show the host again at and below roots, but for the changes in kept,
// which are in the order that Changes gave. The paths in secured have been given to Secure.
func (s *Survey) Rebase(roots []string, kept []Change, secured []string) error {
	return s.ask(func(live *FS) unix.Errno {
		r := rebase{FS: live, spared: map[*inode]bool{}, known: map[string]bool{}}
		return r.run(roots, kept, secured)
	})
}

type rebase struct {
	*FS
	spared  map[*inode]bool // the sandbox's own, and the directories above them
	known   map[string]bool // host paths whose origin is still needed
	dropped []*inode
}

func (r *rebase) run(roots []string, kept []Change, secured []string) unix.Errno {
	inodes := make([]*inode, len(kept))
	for i, c := range kept {
		if n, errno := r.descend(c.Path); errno == 0 {
			inodes[i] = n.in
		}
		r.known[c.Path] = !c.New.IsDir() || !c.Old.IsDir()
	}
	var cut []*inode
	for _, name := range secured {
		if n, errno := r.descend(name); errno == 0 && n.in != nil {
			cut = append(cut, n.in)
		}
	}
	for _, in := range cut {
		in.host = ""
	}
	for _, root := range roots {
		if errno := r.reset(root); errno != 0 {
			return errno
		}
	}
	maps.DeleteFunc(r.byHost, func(host string, in *inode) bool {
		return Within(host, roots...) && !r.spared[in] && !r.known[host]
	})
	maps.DeleteFunc(r.byLink, func(_ ID, in *inode) bool { return in.host == "" || Within(in.host, roots...) })
	for i, c := range kept {
		if errno := r.restore(c, inodes[i]); errno != 0 {
			return errno
		}
	}
	for _, in := range append(r.dropped, cut...) {
		r.settleDropped(in)
	}
	return 0
}

// reset puts the host's directory at root.
func (r *rebase) reset(root string) unix.Errno {
	n, errno := r.descend(root)
	if errno != 0 || n.shared || n.mount != nil || n.in == nil && n.host == root {
		return errno
	}
	if n.in != nil && r.empty(n.in, root) {
		return 0
	}
	above, _ := r.descend(path.Dir(root))
	dir, errno := r.hold(&above)
	if errno == 0 {
		errno = r.findHost(root)
	}
	if errno == unix.ENOENT {
		return 0 // it was not applied, and is among the changes that are kept
	} else if errno != 0 {
		return errno
	}
	in := fromHost(root, r.lookedUp.st)
	r.byHost[root], r.spared[in] = in, true
	r.setEntry(dir, path.Base(root), in)
	return 0
}

// empty drops what the overlay has in a directory. It reports whether the directory must stay,
// for being or holding something that is no change.
func (r *rebase) empty(dir *inode, at string) bool {
	stays := dir.fixed || dir.shared || dir.device != nil
	for _, name := range slices.Collect(maps.Keys(dir.entries)) {
		in := dir.entries[name]
		if in != nil && (dir.shared || r.empty(in, join(at, name))) {
			stays, r.spared[in] = true, true
			continue
		}
		r.setEntry(dir, name, nil)
		if _, whiteout := dir.entries[name]; whiteout {
			r.charged -= entryCost + len(name)
			delete(dir.entries, name)
		}
		if in != nil {
			r.dropped = append(r.dropped, in)
		}
	}
	if stays = stays && (dir.fixed || dir.device != nil || dir.host == at); stays {
		r.spared[dir] = true
		dir.changed = dir.changed && dir.fixed
	}
	return stays
}

// restore puts back a change that was not applied. in is the inode that was at its path.
func (r *rebase) restore(c Change, in *inode) unix.Errno {
	above, errno := r.descend(path.Dir(c.Path))
	if errno != 0 || !above.IsDir() {
		return 0 // below a deletion that is kept too
	}
	name := path.Base(c.Path)
	if n, errno := r.child(&above, name, 0); errno == 0 && n.IsDir() && c.New.IsDir() && n.in != in || r.spared[in] {
		if in, errno = r.own(&n); errno == 0 {
			in.attributes, in.xattrs = attributes{c.New.Mode, c.New.UID, c.New.GID}, c.New.Xattrs
		}
		return errno
	}
	dir, errno := r.hold(&above)
	if errno == 0 && (in != nil || c.New == nil) {
		r.setEntry(dir, name, in)
	}
	return errno
}

// settleDropped frees an inode that has no name left, and corrects the count of one that has.
func (r *rebase) settleDropped(in *inode) {
	switch {
	case in.isDir() && len(in.links) > 0:
	case len(in.links) > 0:
		if r.byLink[in.id] != in {
			in.nlink = uint32(len(in.links))
		}
	case in.last.dir != nil:
		if r.byLink[in.id] == in {
			delete(r.byLink, in.id)
		}
		if in.blob != nil {
			r.unlinkBlob(in)
		}
		r.charged -= inodeCost + len(in.host) + len(in.target) + xattrCost(in.xattrs)
		in.last = link{} // it is in the list once for each name
	}
}
