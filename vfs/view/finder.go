package view

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// Finder opens host objects for one operation, which must close it.
//
// It keeps the object that it found last open, since an operation tends to need the same one
// several times. So an object that it returns is the Finder's, and is valid until its next call.
// No lookup is remembered from one operation to the next, which is why a host change shows at once.
type Finder struct {
	view *View
	tree *host.Tree
	path string // of last, if it was found by one
	last host.Object
}

// Finder returns a Finder that holds nothing yet.
func (v *View) Finder(tree *host.Tree) Finder { return Finder{view: v, tree: tree} }

// Close closes the last object. The Finder can be used again, and then sees the host afresh.
func (f *Finder) Close() {
	if f.last.Stat != nil {
		sys.Close(f.last.FD)
	}
	f.path, f.last = "", host.Object{}
}

// Find opens a path that the caller has found to be visible. It follows no symlink, and gives ENOENT
// for another name of a hidden file.
func (f *Finder) Find(path string) (host.Object, unix.Errno) {
	if path == f.path && path != "" {
		return f.last, 0
	}
	f.Close()
	o, errno := f.tree.Open(path)
	if errno != 0 {
		return o, errno
	}
	if f.view.HidesLink(o.Stat) {
		sys.Close(o.FD)
		return host.Object{}, unix.ENOENT
	}
	f.path, f.last = path, o
	return o, 0
}

// FindAgain is Find for an object that was found earlier, and had the S_IFMT bits kind. It gives
// ENOENT if the path has since been given to something of another kind.
func (f *Finder) FindAgain(path string, kind uint32) (host.Object, unix.Errno) {
	o, errno := f.Find(path)
	if errno == unix.ELOOP || errno == 0 && host.KindOf(o.Stat) != kind {
		return host.Object{}, unix.ENOENT
	}
	return o, errno
}

// FindEntry is Find for a name in a directory that was found earlier. It gives ENOENT if that
// directory's path now leads to something else.
func (f *Finder) FindEntry(path string) (host.Object, unix.Errno) {
	o, errno := f.Find(path)
	if errno == unix.ELOOP || errno == unix.ENOTDIR {
		errno = unix.ENOENT
	}
	return o, errno
}

// Adopt takes over an object that the caller has opened, as if Find had returned it.
func (f *Finder) Adopt(o host.Object) {
	f.Close()
	f.last = o
}

// Take is FindAgain for a caller that keeps the descriptor, and closes it.
func (f *Finder) Take(path string, kind uint32) (int, unix.Errno) {
	o, errno := f.FindAgain(path, kind)
	if errno != 0 {
		return -1, errno
	}
	f.path, f.last = "", host.Object{}
	return o.FD, 0
}

// EachEntry visits the visible entries of a directory, until visit returns false. There is no "."
// among them, but there may be a "..".
func (f *Finder) EachEntry(dir string, visit func(host.Dirent) bool) unix.Errno {
	switch access := f.view.Check(dir); {
	case !access.Visible:
		return 0
	case access.Passage:
		f.eachPassageEntry(dir, visit)
		return 0
	}
	o, errno := f.FindAgain(dir, unix.S_IFDIR)
	if errno != 0 {
		return errno
	}
	opened, errno := f.tree.OpenFile(o, unix.O_RDONLY|unix.O_DIRECTORY, nil)
	if errno != 0 {
		return errno
	}
	defer opened.Close()
	filtered := f.view.HasRulesBelow(dir)
	return host.EachEntry(opened, func(entry host.Dirent) bool {
		hidden := strings.HasPrefix(entry.Name, StorePrefix) ||
			filtered && entry.Name != ".." && !f.view.Check(host.Join(dir, entry.Name)).Visible
		return hidden || visit(entry)
	})
}

// eachPassageEntry lists a hidden directory, which holds just the ways to what is visible below it.
func (f *Finder) eachPassageEntry(dir string, visit func(host.Dirent) bool) {
	names, _ := f.view.NamesBelow(dir)
	for _, name := range names {
		path := host.Join(dir, name)
		if !f.view.Check(path).Visible {
			continue
		}
		if o, errno := f.Find(path); errno == 0 && !visit(host.Dirent{Name: name, Ino: o.Stat.Ino, Kind: host.KindOf(o.Stat)}) {
			return
		}
	}
}
