package overlay

import (
	"slices"

	"github.com/bvisor/bvisor/vfs/host"
)

// Clone is a copy of a tree's inodes, without its devices. It shares no mutable memory with any tree,
// except that Files still point to the originals' blobs.
type Clone struct {
	State
	Files []*Inode // those with data in a store
}

// cloner copies inodes. Each points to its copy meanwhile, which is quicker than a map.
type cloner struct {
	originals []*Inode
	files     []*Inode
	slab      []Inode
}

func (c *cloner) clone(in *Inode) *Inode {
	if in == nil {
		return nil
	}
	if in.clone != nil {
		return in.clone
	}
	if len(c.slab) == 0 {
		c.slab = make([]Inode, min(16+len(c.originals), 256))
	}
	copied := &c.slab[0]
	*copied, c.slab = *in, c.slab[1:]
	in.clone, c.originals = copied, append(c.originals, in)
	copied.Blob, copied.Copying = nil, nil
	if in.hasData() {
		copied.Blob, c.files = in.Blob, append(c.files, copied)
	}
	copied.Last.Dir, copied.Links = c.clone(in.Last.Dir), slices.Clone(in.Links)
	for i, l := range in.Links {
		copied.Links[i].Dir = c.clone(l.Dir)
	}
	if in.Entries != nil {
		copied.Entries = make(map[string]*Inode, len(in.Entries))
		for name, child := range in.Entries {
			if child == nil || child.Device == nil {
				copied.Entries[name] = c.clone(child)
			}
		}
	}
	return copied
}

// Clone copies the inodes.
func (s *State) Clone() *Clone {
	var c cloner
	copied := &Clone{State: *s}
	copied.Root, copied.ByHost, copied.ByLink = c.clone(s.Root), cloneIndex(&c, s.ByHost), cloneIndex(&c, s.ByLink)
	copied.Files = c.files
	for _, in := range c.originals {
		in.clone = nil
	}
	return copied
}

func cloneIndex[K comparable](c *cloner, index map[K]*Inode) map[K]*Inode {
	copied := make(map[K]*Inode, len(index))
	for key, in := range index {
		copied[key] = c.clone(in)
	}
	return copied
}

// Replace discards the tree's inodes and their data, and takes over a clone's. The entries of /dev
// for which keep returns true are carried over. No guest may be running.
func (t *Tree) Replace(c *Clone, keep func(*Inode) bool) {
	for _, in := range t.byBlobName {
		t.UnlinkBlob(in)
	}
	oldDev, newDev := t.Root.Entries["dev"], c.Root.Entries["dev"]
	for name, in := range oldDev.Entries {
		if in != nil && keep(in) {
			newDev.Entries[name], in.Links = in, []Link{{newDev, name}}
		}
	}
	serial := max(t.serial, c.serial) // no inode number is given out twice
	t.State, t.orphans, t.linkable = c.State, nil, nil
	t.serial, t.byBlob = serial, make(map[host.ID]*Inode, len(c.Files))
	for _, in := range c.Files {
		t.byBlob[in.Blob.ID] = in
	}
}
