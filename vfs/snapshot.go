package vfs

import (
	"slices"

	"golang.org/x/sys/unix"
)

// overlay is a copy of an FS's inodes. It shares no mutable memory with any FS.
type overlay struct {
	root    *inode
	byHost  map[string]*inode
	byLink  map[ID]*inode
	files   []*inode // those with a blob
	charged int
}

// cloner copies inodes. Each keeps a pointer to its copy meanwhile, which is quicker than a map.
type cloner struct {
	originals []*inode
	files     []*inode
	slab      []inode
}

func (c *cloner) clone(in *inode) *inode {
	if in == nil {
		return nil
	}
	if in.twin != nil {
		return in.twin
	}
	if len(c.slab) == 0 {
		c.slab = make([]inode, min(16+len(c.originals), 256))
	}
	twin := &c.slab[0]
	*twin, c.slab = *in, c.slab[1:]
	in.twin, c.originals = twin, append(c.originals, in)
	// An xattr map is replaced, never changed, so it can be shared.
	twin.blob, twin.copying, twin.tree, twin.waiting, twin.superseded = nil, nil, nil, nil, ID{}
	if b := in.blob; b != nil && !b.unlinked && in.kind() == unix.S_IFREG && in.nlink > 0 {
		twin.blob, c.files = b, append(c.files, twin)
	}
	twin.last.dir, twin.links = c.clone(in.last.dir), slices.Clone(in.links)
	for i, l := range in.links {
		twin.links[i].dir = c.clone(l.dir)
	}
	if in.entries != nil {
		twin.entries = make(map[string]*inode, len(in.entries))
		for name, child := range in.entries {
			if child == nil || child.device == nil { // a device belongs to its FS
				twin.entries[name] = c.clone(child)
			}
		}
	}
	return twin
}

// clone copies the inodes. The copies still point to the originals' blobs.
func (o *overlay) clone() *overlay {
	var c cloner
	copied := &overlay{root: c.clone(o.root), byHost: cloneIndex(&c, o.byHost), byLink: cloneIndex(&c, o.byLink), charged: o.charged}
	copied.files = c.files
	for _, in := range c.originals {
		in.twin = nil
	}
	return copied
}

func cloneIndex[K comparable](c *cloner, index map[K]*inode) map[K]*inode {
	copied := make(map[K]*inode, len(index))
	for key, in := range index {
		copied[key] = c.clone(in)
	}
	return copied
}

func (fs *FS) copyOverlay() *overlay {
	return (&overlay{root: fs.root, byHost: fs.byHost, byLink: fs.byLink, charged: fs.charged}).clone()
}

// install replaces the FS's inodes, keeping its own /proc and devices.
func (fs *FS) install(o *overlay) {
	oldDev, newDev := fs.root.entries["dev"], o.root.entries["dev"]
	o.root.entries["proc"].tree = fs.root.entries["proc"].tree
	for name, in := range oldDev.entries {
		if in != nil && (in.device != nil || in == fs.terminals.dir) {
			newDev.entries[name], in.links = in, []link{{newDev, name}}
		}
	}
	fs.root, fs.byHost, fs.byLink, fs.charged = o.root, o.byHost, o.byLink, o.charged
	fs.byBlob = make(map[ID]*inode, len(o.files))
	for _, in := range o.files {
		fs.byBlob[in.blob.id] = in
	}
}

// MarkUnchanged records the present state, which must have no data yet, as the one that Reset
// returns to.
func (fs *FS) MarkUnchanged() { fs.pristine = fs.copyOverlay() }

// Reset discards every change. No guest may be running.
func (fs *FS) Reset() {
	for _, in := range fs.blobs {
		fs.unlinkBlob(in)
	}
	fs.returnBorrowed()
	fs.orphans, fs.linkable, fs.locks = nil, nil, lockTable{}
	fs.resets++
	fs.install(fs.pristine.clone())
}
