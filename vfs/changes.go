package vfs

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ChangeKind says how a path differs between the sandbox and the host.
type ChangeKind uint8

// The kinds. The first two are no change to a reader, but matter to archives and hard links.
const (
	Untouched ChangeKind = iota // held by the overlay, and as the host had it
	Touched                     // the same, but for its time or for which file it is a link to
	Added
	Modified
	Deleted
)

// Object is what one side has at a path.
type Object struct {
	Mode, UID, GID uint32
	Nlink          uint32
	ID             ID
	// Size and Mtime, of a file in the store, are set by Survey.Open.
	Size   int64
	Mtime  unix.Timespec
	Target string
	Xattrs map[string]string
	// Source is the host path that the object began as, if any.
	Source string

	stored *inode // the FS's own inode, if the bytes are in the store
}

// Kind returns the S_IFMT bits, or zero for no object.
func (o *Object) Kind() uint32 {
	if o == nil {
		return 0
	}
	return o.Mode & unix.S_IFMT
}

// IsDir reports whether there is an object and it is a directory.
func (o *Object) IsDir() bool { return o.Kind() == unix.S_IFDIR }

// Change is one path at which the overlay has something to say.
type Change struct {
	Path string
	Kind ChangeKind
	// Old is the host's object as it is now, and New the sandbox's. Either may be nil.
	Old, New *Object
	// Conflict is set if Old is not what the sandbox started from.
	Conflict bool
	// Hidden is set if the view does not show the host's side of the path.
	Hidden bool
	// Opaque marks a directory that takes the place of the host's, and shows none of its entries.
	Opaque bool
}

// record is what the overlay knew of a host path when it took it.
type record struct {
	origin stamp
	taken  int64
	alive  bool // still has a name in the sandbox
}

// Survey is a copy of an overlay's structure, in which one goroutine can look for changes while
// the guests run on. The bytes of files are not copied.
type Survey struct {
	// shadow has the copied inodes, none with a blob, and its own handle on the host.
	shadow  *FS
	stored  map[*inode]*inode // from a copy to the inode whose blob it lacks
	records map[string]record
	// partlyHeld are the inode numbers of host files that have names which the overlay does not know.
	partlyHeld map[uint64]bool
	ask        func(func(*FS) unix.Errno) error
}

// NewSurvey copies the structure of an FS. ask must run a function as that FS's owner.
func NewSurvey(ask func(func(*FS) unix.Errno) error) (*Survey, error) {
	selfFDs, errno := openAt(unix.AT_FDCWD, "/proc/self/fd", unix.O_PATH, 0)
	if errno != 0 {
		return nil, &fs.PathError{Op: "open", Path: "/proc/self/fd", Err: errno}
	}
	s := &Survey{ask: ask, stored: map[*inode]*inode{}, partlyHeld: map[uint64]bool{}}
	s.shadow = &FS{selfFDs: selfFDs, lookedUp: hostHandle{fd: -1}, mounts: map[uint64]bool{}, byLink: map[ID]*inode{}}
	if err := ask(s.copyFrom); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Survey) copyFrom(live *FS) unix.Errno {
	view := *live.View // it fills a cache as it is used
	s.shadow.View, s.shadow.Cred = &view, live.Cred
	linked := map[*inode]*inode{}
	var clone func(in *inode) *inode
	clone = func(in *inode) *inode {
		if in == nil || linked[in] != nil {
			return linked[in]
		}
		c := *in
		c.links, c.last, c.blob, c.entries = nil, link{}, nil, nil
		if in.blob != nil && in.kind() == unix.S_IFREG {
			s.stored[&c] = in
		}
		if !in.isDir() && (len(in.links) > 1 || live.byLink[in.id] == in) {
			linked[in] = &c
		}
		if len(in.entries) > 0 {
			c.entries = make(map[string]*inode, len(in.entries))
		}
		for name, child := range in.entries {
			c.entries[name] = clone(child)
		}
		return &c
	}
	s.shadow.root = clone(live.root)
	for id, in := range live.byLink {
		if s.shadow.byLink[id] = clone(in); int(in.nlink) > len(in.links) {
			s.partlyHeld[id.Ino] = true
		}
	}
	s.records = make(map[string]record, len(live.byHost))
	for host, in := range live.byHost {
		s.records[host] = recordOf(in)
	}
	return 0
}

func recordOf(in *inode) record { return record{in.origin, nanos(in.taken), in.nlink > 0} }

// Close releases the survey's descriptors.
func (s *Survey) Close() {
	s.shadow.Settle()
	closeFD(s.shadow.selfFDs)
}

// Open opens a regular file for reading. The error is an errno unless the sandbox has ended.
func (s *Survey) Open(o *Object) (*os.File, error) {
	fd := -1
	switch {
	case o.stored != nil:
		err := s.ask(func(live *FS) (errno unix.Errno) {
			n := nodeOf(o.stored)
			if fd, errno = live.openBlob(&n, unix.O_RDONLY); errno == 0 {
				st, _ := live.Stat(n)
				o.Size, o.Mtime = int64(st.Size), timespec(st.Mtime)
			}
			return errno
		})
		if err != nil {
			return nil, err
		}
	case o.Source == "": // made by mknod, and never opened
		return os.Open(os.DevNull)
	default:
		s.shadow.Settle()
		n := Node{kind: unix.S_IFREG, host: o.Source}
		errno := s.readable(&n)
		if errno == 0 {
			fd, errno = s.shadow.openReal(&n, unix.O_RDONLY)
		}
		if errno != 0 {
			return nil, errno
		}
	}
	return os.NewFile(uintptr(fd), "file"), nil
}

// readable keeps a root supervisor from handing out, in a diff or an archive, a host object that
// its guests could move or remove but not read.
func (s *Survey) readable(n *Node) unix.Errno {
	cred := &s.shadow.Cred
	if !cred.Foreign || n.hostPath() == "" {
		return 0
	}
	st, errno := s.shadow.hostStat(&Node{kind: n.kind, host: n.hostPath()})
	if errno != 0 {
		return errno
	}
	want := uint32(unix.R_OK)
	if n.IsDir() {
		want |= unix.X_OK
	}
	if !cred.owns(st.Uid) && !cred.may(attributesOf(st), want) {
		return unix.EACCES
	}
	return 0
}

// onHost finds what the view shows of the host at name in dir, whatever the overlay has there.
func (s *Survey) onHost(dir, name string) (*Node, unix.Errno) {
	n, errno := s.shadow.hostChild(&Node{kind: unix.S_IFDIR, host: dir}, name, true)
	n.in, n.st = nil, s.shadow.lookedUp.st
	return existing(n, errno)
}

func existing(n Node, errno unix.Errno) (*Node, unix.Errno) {
	switch errno {
	case 0:
		return &n, 0
	case unix.ENOENT:
		return nil, 0
	}
	return nil, errno
}

func (s *Survey) describe(n *Node) (*Object, unix.Errno) {
	if n == nil {
		return nil, 0
	}
	st, errno := s.shadow.Stat(*n)
	if errno != 0 {
		return nil, errno
	}
	o := &Object{
		Mode: uint32(st.Mode), UID: st.Uid, GID: st.Gid, Nlink: st.Nlink, ID: idOf(&st),
		Size: int64(st.Size), Mtime: timespec(st.Mtime), Source: n.hostPath(), stored: s.stored[n.in],
	}
	if n.kind == unix.S_IFLNK {
		o.Target, errno = s.shadow.Readlink(*n)
	} else {
		o.Xattrs, errno = s.shadow.xattrsOf(n)
	}
	return o, errno
}

// OpenHost returns an O_PATH descriptor for an absolute host path of any length. It follows no
// symlink: a last one is returned itself, and any other gives ELOOP.
func OpenHost(host string) (int, error) {
	fd, errno := openHost(host)
	if errno != 0 {
		return -1, errno
	}
	return fd, nil
}

// RealPath resolves the symlinks in as much of an absolute host path as exists.
func RealPath(host string) string { return realPath(host) }

// Within reports whether the clean absolute path p is one of dirs or lies below one.
func Within(p string, dirs ...string) bool {
	for _, dir := range dirs {
		if within(p, dir) {
			return true
		}
	}
	return false
}
