// Package overlay is the portable engine's upper layer: a tree of inodes in memory.
//
// It holds directories, names, whiteouts, symlinks, modes, owners and xattrs; only the bytes of files
// are in the store. So no guest can name a whiteout, and renaming a host directory copies nothing.
// The package keeps the tree consistent and bounded. It checks no permission and resolves no path.
// Nothing here is safe for concurrent use.
package overlay

import (
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/inotify"
	"github.com/bvisor/bvisor/vfs/portable/store"
	"github.com/bvisor/bvisor/vfs/view"
)

const (
	// MaxLinks is how many names a file can have.
	MaxLinks = 32000
	// MaxDepth bounds the nesting of new directories, and so the cost of walking up.
	MaxDepth = 4096
	// MaxName is the length of the longest name in a directory.
	MaxName = 255

	// firstInode starts the numbers of new files, far above those of real filesystems.
	firstInode = 1 << 48
	// maxOrphanXattrs is how much of its attributes a removed file keeps, and maxRemovedChain how
	// many removed directories above it.
	maxOrphanXattrs = 1024
	maxRemovedChain = 16
)

// Tree is one sandbox's overlay.
type Tree struct {
	State
	Events *inotify.Watcher

	view  *view.View
	store *store.Store
	blobIndex
}

// State is the part of a Tree that a fork inherits and a reset replaces.
type State struct {
	Root *Inode
	// ByHost has the inode that stands for each host path that the overlay holds, even a removed one.
	ByHost map[string]*Inode
	// ByLink has the same for host files with several names, by their identity.
	ByLink map[host.ID]*Inode

	serial  uint64 // the last number given to an inode
	charged int    // memory in use, against MaxMemory
}

// New returns an overlay that holds only the host's top directory. It must be closed. post runs a
// function as the tree's owner, and may be called from any goroutine.
func New(root *host.Stat, v *view.View, s *store.Store, descriptors *fdbudget.Share, post func(func())) *Tree {
	t := &Tree{view: v, store: s}
	t.Root = FromHost("/", root)
	t.ByHost, t.ByLink = map[string]*Inode{"/": t.Root}, map[host.ID]*Inode{}
	t.byBlob, t.byBlobName = map[host.ID]*Inode{}, map[string]*Inode{}
	t.Events = inotify.New(inotify.Options{StoreFD: s.FD, Descriptors: descriptors, Post: post, Stored: func(name string) inotify.Object {
		if in := t.byBlobName[name]; in != nil {
			return in
		}
		return nil
	}})
	return t
}

// Close releases what inotify holds.
func (t *Tree) Close() { t.Events.Close() }

// NewInode returns an object with no name yet, as if maker had created it in dir.
func (t *Tree) NewInode(dir *Inode, mode uint32, maker *cred.Cred) *Inode {
	t.serial++
	t.charged += inodeCost
	now := Now(host.Time{})
	in := &Inode{
		Attributes: cred.Attributes{Mode: mode, UID: maker.UID, GID: maker.GID},
		ID:         host.ID{Dev: dir.ID.Dev, Ino: firstInode + t.serial},
		Atime:      now, Mtime: now, Ctime: now, Btime: now,
		Changed: true,
	}
	if dir.Mode&unix.S_ISGID != 0 {
		if in.GID = dir.GID; in.IsDir() {
			in.Mode |= unix.S_ISGID
		}
	}
	if in.IsDir() {
		in.Nlink = 1
	}
	return in
}

// NewBuiltin adds an object that root owns and nobody can remove.
func (t *Tree) NewBuiltin(dir *Inode, name string, mode uint32) *Inode {
	in := t.NewInode(dir, mode, new(cred.Cred))
	in.GID, in.Builtin, in.ReadOnly = 0, true, dir.ReadOnly
	in.Nlink++
	if t.SetEntry(dir, name, in); in.IsDir() && dir.Changed {
		dir.Nlink++
	}
	return in
}

// Adopt records that in stands for the host object at hostPath. dir stands for that path's directory.
func (t *Tree) Adopt(dir, in *Inode, hostPath string, st *host.Stat) {
	in.ReadOnly = dir.ReadOnly
	t.charged += inodeCost + len(hostPath) + len(in.Target)
	t.ByHost[hostPath] = in
	if !in.IsDir() && st.Nlink > 1 && !in.ReadOnly {
		t.ByLink[in.ID] = in
	}
	name := path.Base(hostPath)
	if _, taken := dir.Entries[name]; taken {
		in.Last = Link{dir, name}
	} else {
		t.SetEntry(dir, name, in)
	}
}

// SetEntry makes name in dir lead to in, or to nothing, with no effect on times or link counts.
func (t *Tree) SetEntry(dir *Inode, name string, in *Inode) {
	t.ClearEntry(dir, name)
	if in != nil || t.needsWhiteout(dir, name) {
		t.addEntry(dir, name, in)
	}
}

// SetWhiteout hides a name that the host is about to add to a directory.
func (t *Tree) SetWhiteout(dir *Inode, name string) {
	t.ClearEntry(dir, name)
	t.addEntry(dir, name, nil)
}

func (t *Tree) addEntry(dir *Inode, name string, in *Inode) {
	if dir.Entries == nil {
		dir.Entries = map[string]*Inode{}
	}
	name = strings.Clone(name) // do not keep the whole path that it is part of
	t.charged += entryCost + len(name)
	if dir.Entries[name] = in; in != nil {
		in.Links = append(in.Links, Link{dir, name})
	}
}

// ClearEntry removes the overlay's entry or whiteout for a name, so that the host's shows again.
func (t *Tree) ClearEntry(dir *Inode, name string) {
	old, had := dir.Entries[name]
	if old != nil {
		i := len(old.Links) - 1
		for old.Links[i] != (Link{dir, name}) {
			i--
		}
		old.Last = old.Links[i]
		if old.Links = slices.Delete(old.Links, i, i+1); cap(old.Links) > 4*len(old.Links)+4 {
			old.Links = append([]Link(nil), old.Links...)
		}
	}
	if had {
		t.charged -= entryCost + len(name)
		delete(dir.Entries, name)
		if dir.deleted++; int(dir.deleted) > 2*len(dir.Entries)+16 {
			dir.Entries, dir.deleted = maps.Collect(maps.All(dir.Entries)), 0
		}
	}
}

func (t *Tree) needsWhiteout(dir *Inode, name string) bool {
	if dir.Host == "" {
		return false
	}
	hostPath := host.Join(dir.Host, name)
	if t.ByHost[hostPath] != nil {
		return true
	}
	// The host may have made the same name since.
	var st host.Stat
	return t.view.Check(hostPath).Visible && unix.Statx(unix.AT_FDCWD, t.view.Places().Host(hostPath), unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil
}

// Attach gives an inode a name.
func (t *Tree) Attach(at Link, in *Inode) {
	t.SetEntry(at.Dir, at.Name, in)
	in.Nlink++
	at.Dir.entryChanged(in, +1)
}

// Detach takes a name away. The caller then calls Discard, unless the inode gets another name.
func (t *Tree) Detach(at Link, in *Inode) {
	t.Events.Drain() // earlier events belong to this name
	t.SetEntry(at.Dir, at.Name, nil)
	in.Nlink--
	at.Dir.entryChanged(in, -1)
}

func (in *Inode) entryChanged(child *Inode, delta int) {
	child.Ctime = Now(child.Ctime)
	in.Ctime = Now(in.Ctime)
	in.Mtime = in.Ctime
	// A count of 1 is a filesystem that does not count subdirectories.
	if child.IsDir() && in.Nlink+uint32(delta) > 1 && in.Nlink > 1 {
		in.Nlink += uint32(delta)
	}
}

// Discard frees an inode that has lost a name, if that was its last.
func (t *Tree) Discard(in *Inode) {
	if in.IsDir() {
		in.Nlink = 0
	}
	if in.Nlink > 0 {
		return
	}
	t.Events.Self(in, unix.IN_DELETE_SELF)
	if in.Blob != nil {
		t.UnlinkBlob(in)
	}
	if in.Host == "" {
		t.charged -= in.cost()
		// A descriptor can keep the inode, which is no longer charged for, so it must stay small.
		if xattrCost(in.Xattrs) > maxOrphanXattrs {
			in.Xattrs = nil
		}
	}
	if above := in.Last.Dir; above != nil {
		if in.removedBelow >= maxRemovedChain {
			in.Last.Dir = t.Root
		} else {
			above.removedBelow = max(above.removedBelow, in.removedBelow+1)
		}
	}
}

// Release frees an inode that has no entry left, without telling inotify. It is for an object that is
// still there for guests, because the host has it now. Releasing it again does nothing.
func (t *Tree) Release(in *Inode) {
	if in.Last.Dir == nil {
		return
	}
	if t.ByLink[in.ID] == in {
		delete(t.ByLink, in.ID)
	}
	if in.Blob != nil {
		t.UnlinkBlob(in)
	}
	t.charged -= in.cost()
	in.Last = Link{}
}

// PathOf returns an inode's absolute path, and whether it has been removed. Of several names, it takes
// the preferred one.
func (t *Tree) PathOf(in *Inode, preferred string) (name string, removed bool) {
	var parts []string
	for ; in != t.Root && in != nil; preferred = "" {
		at := in.Last
		if len(in.Links) == 0 {
			removed = true
		} else {
			at = in.Links[max(0, slices.IndexFunc(in.Links, func(l Link) bool { return preferred == "" || l.Name == preferred }))]
		}
		parts, in = append(parts, at.Name), at.Dir
	}
	slices.Reverse(parts)
	return "/" + strings.Join(parts, "/"), removed
}
