package changes

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// Survey reads two trees: the host's, and the sandbox's as it was at one moment. It is for one goroutine.
type Survey struct {
	source Source
	layer  *Layer
	host   *host.Tree
	finder view.Finder
	rights view.Rights
	family *Family // if the survey is for Apply
	lost   *Lost   // if the survey is for Salvage
	unlock func()  // releases what it holds of a family's
}

// NewSurvey takes a copy of a source's layer. The Survey must be closed.
func NewSurvey(source Source) (*Survey, error) {
	layer, err := source.Layer()
	if err != nil {
		return nil, err
	}
	tree, err := layer.View.Places().NewTree()
	if err != nil {
		source.Unpin(layer.Pinned)
		return nil, err
	}
	return &Survey{source: source, layer: layer, host: tree, finder: layer.View.Finder(tree), rights: layer.View.Rights(layer.User), unlock: func() {}}, nil
}

// Close releases the survey's descriptors, and the files that guests have removed meanwhile.
func (s *Survey) Close() {
	if len(s.layer.Pinned) > 0 {
		s.source.Unpin(s.layer.Pinned)
		s.layer.Pinned = nil
	}
	s.unlock()
	s.finder.Close()
	s.host.Close()
}

func (s *Survey) places() *view.Places { return s.layer.View.Places() }

// node is an object of either tree: an entry of the layer, or else a host object. Nil is no object.
type node struct {
	entry *Entry

	path   string
	stat   *host.Stat
	shared bool
}

func (n *node) kind() uint32 {
	switch {
	case n == nil:
		return 0
	case n.entry != nil:
		return n.entry.Kind()
	}
	return host.KindOf(n.stat)
}

func (n *node) isDir() bool     { return n.kind() == unix.S_IFDIR }
func (n *node) isBuiltin() bool { return n != nil && n.entry != nil && n.entry.Builtin }

// source returns the host path that shows through the node, or "".
func (n *node) source() string {
	if n.entry != nil {
		return n.entry.Source
	}
	return n.path
}

// onHost finds what the view shows of the host at a path, whatever the sandbox has there.
func (s *Survey) onHost(path string) (*node, unix.Errno) {
	access := s.layer.View.Check(path)
	if !access.Visible || s.rights.Reach(path) != 0 {
		return nil, 0
	}
	switch o, errno := s.finder.FindEntry(path); errno {
	case 0:
		return &node{path: path, stat: o.Stat, shared: access.Shared}, 0
	case unix.ENOENT:
		return nil, 0
	default:
		return nil, errno
	}
}

// inSandbox finds what guests see at a name in a directory.
func (s *Survey) inSandbox(dir *node, name string) (*node, unix.Errno) {
	if dir.entry != nil {
		if entry, held := dir.entry.Entries[name]; entry != nil {
			return &node{entry: entry}, 0
		} else if held || dir.entry.Source == "" {
			return nil, 0
		}
	}
	n, errno := s.onHost(host.Join(dir.source(), name))
	if n != nil && n.stat.Nlink > 1 && !n.isDir() && !n.shared && !s.places().IsReadOnly(n.path) {
		n.entry = s.layer.ByLink[host.IDOf(n.stat)]
	}
	return n, errno
}

// eachEntry visits the entries of a directory of either tree, in no order.
func (s *Survey) eachEntry(dir *node, visit func(host.Dirent)) unix.Errno {
	if errno := s.checkReadable(dir.source(), unix.S_IFDIR); errno != 0 {
		return errno
	}
	var held map[string]*Entry
	if dir.entry != nil {
		held = dir.entry.Entries
	}
	for name, entry := range held {
		if entry != nil {
			visit(host.Dirent{Name: name, Ino: entry.ID.Ino, Kind: entry.Kind()})
		}
	}
	if dir.source() == "" {
		return 0
	}
	errno := s.finder.EachEntry(dir.source(), func(entry host.Dirent) bool {
		if _, shadowed := held[entry.Name]; !shadowed && entry.Name != ".." {
			visit(entry)
		}
		return true
	})
	if dir.entry != nil && errno == unix.ENOENT {
		return 0 // the host has no such directory now, but the sandbox has
	}
	return errno
}

// checkReadable keeps a root supervisor from handing out, in a diff or an archive, a host object that
// its guests could move or remove but not read.
func (s *Survey) checkReadable(path string, kind uint32) unix.Errno {
	if !s.rights.Limited() || path == "" {
		return 0
	}
	if errno := s.rights.Reach(path); errno != 0 {
		return errno
	}
	o, errno := s.finder.FindAgain(path, kind)
	if errno != 0 {
		return errno
	}
	want := uint32(unix.R_OK)
	if kind == unix.S_IFDIR {
		want |= unix.X_OK
	}
	if !s.rights.CouldUse(o, want) {
		return unix.EACCES
	}
	return 0
}

// describe returns the object that a node stands for.
func (s *Survey) describe(n *node) (o *Object, errno unix.Errno) {
	if n == nil {
		return nil, 0
	}
	var below host.Object // what shows through, if the host still has it
	if n.source() != "" {
		below, errno = s.finder.FindAgain(n.source(), n.kind())
	}
	if below.Stat != nil && !s.rights.CouldUse(below, unix.R_OK) {
		below.FD = -1 // which has no xattrs
	}
	if n.entry != nil {
		gone := errno == unix.ENOENT || errno == unix.ENOTDIR
		o, errno = describeEntry(n.entry, below)
		o.MovedFrom, o.lost = n.entry.movedFrom(), gone && o.data == nil && (o.IsDir() || o.Kind() == unix.S_IFREG)
		return o, errno
	}
	o = objectOf(n.stat, n.path)
	if n.kind() != unix.S_IFLNK {
		o.Xattrs, errno = xattrsOf(below)
	} else if errno == 0 {
		o.Target, errno = host.ReadlinkAt(below.FD, "")
	}
	return o, errno
}

func describeEntry(e *Entry, below host.Object) (o *Object, errno unix.Errno) {
	o = &Object{Attributes: e.Attributes, Nlink: e.Nlink, ID: e.ID, Mtime: host.Timespec(e.Mtime), Source: e.Source}
	switch {
	case below.Stat == nil:
	case !e.Changed:
		o = objectOf(below.Stat, e.Source)
	default:
		o.Size = int64(below.Stat.Size)
	}
	if o.Target, o.Xattrs, o.data = e.Target, e.Xattrs, e.Data; e.Xattrs == nil && !e.Builtin {
		o.Xattrs, errno = xattrsOf(below)
	}
	return o, errno
}

func objectOf(st *host.Stat, source string) *Object {
	return &Object{
		Attributes: cred.AttributesOf(st), Nlink: st.Nlink, ID: host.IDOf(st),
		Size: int64(st.Size), Mtime: host.Timespec(st.Mtime), Source: source, MovedFrom: source, Version: host.VersionOf(st),
	}
}

func xattrsOf(o host.Object) (map[string]string, unix.Errno) {
	if o.Stat == nil || o.FD < 0 || host.KindOf(o.Stat) != unix.S_IFREG && host.KindOf(o.Stat) != unix.S_IFDIR {
		return nil, 0
	}
	return o.KeptXattrs()
}

// Open opens a regular file for reading. ENOENT means that the host has just lost its own side of a change.
// If the sandbox's side has vanished the error is no errno, so that nobody takes that for a deletion.
func (s *Survey) Open(o *Object) (file hostfile.Reader, err error) {
	switch {
	case o.data != nil:
		var stored *os.File
		if stored, err = s.source.Open(o.data); err == nil {
			return steady(stored, o, s.family == nil)
		}
	case o.Source == "": // made by mknod, and never opened
		return os.Open(os.DevNull)
	default:
		if file, err = s.openOnHost(o); o.Size == 0 && errors.Is(err, unix.EACCES) {
			return os.Open(os.DevNull)
		}
	}
	if o.inSandbox && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)) {
		err = o.vanished()
	}
	return file, err
}

func (s *Survey) openOnHost(o *Object) (hostfile.Reader, error) {
	s.finder.Close() // to see the host as it is now
	if errno := s.checkReadable(o.Source, unix.S_IFREG); errno != 0 {
		return nil, errno
	}
	found, errno := s.finder.FindAgain(o.Source, unix.S_IFREG)
	if errno != 0 {
		return nil, errno
	}
	file, errno := s.host.OpenFile(found, unix.O_RDONLY, nil)
	if errno != 0 {
		return nil, errno
	}
	return file, nil
}

// IsDir reports whether the sandbox has a directory at a clean absolute path with no symlinks.
func (s *Survey) IsDir(name string) bool { return s.nodeAt(name).isDir() }

func (s *Survey) nodeAt(name string) *node {
	n := &node{entry: s.layer.Root}
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if !n.isDir() {
			return nil
		}
		n, _ = s.inSandbox(n, part)
	}
	return n
}
