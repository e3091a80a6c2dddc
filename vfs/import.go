package vfs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Member is one entry of an archive of changes.
type Member struct {
	// Path is clean and absolute.
	Path string
	// New is the object to put there, or nil to delete.
	New *Object
	// LinkTo, if set, is an earlier member that this is another name of.
	LinkTo string
	// Opaque and TimeOnly qualify a directory: it shows nothing of the host's, or only its time
	// has changed.
	Opaque, TimeOnly bool
	// Replaces says that the host had something at Path, and Stale that it has something else now.
	Replaces, Stale bool
}

// Importer puts the members of an archive in an FS that no guest has used.
type Importer struct {
	// Survey is for looking at the host.
	*Survey
	placed map[string]*inode
	times  map[*inode]timestamp // of directories, set once their entries are in
}

// NewImporter returns an Importer, which must be closed. ask is as for NewSurvey.
func NewImporter(ask func(func(*FS) unix.Errno) error) (*Importer, error) {
	s, err := NewSurvey(ask)
	return &Importer{Survey: s, placed: map[string]*inode{}, times: map[*inode]timestamp{}}, err
}

// OnHost describes what the view shows of the host at a clean absolute path, or returns nil.
func (im *Importer) OnHost(name string) *Object {
	n, _ := im.onHost(path.Dir(name), path.Base(name))
	o, _ := im.describe(n)
	return o
}

var (
	errShared    = errors.New("it is in a shared path, where changes would reach the host")
	errBuiltin   = errors.New("the sandbox has its own")
	errTwice     = errors.New("it is in the archive twice")
	errNoRoom    = errors.New("it does not fit in the sandbox's disk limit")
	errLinkOuter = errors.New("it is a hard link to something that is not an earlier file of the archive")
)

// Put adds a member. For a regular file it returns the empty file, which the caller fills, gives
// its time and closes.
func (im *Importer) Put(m *Member) (file *os.File, err error) {
	if _, twice := im.placed[m.Path]; twice {
		return nil, errTwice
	}
	fd := -1
	failure := im.ask(func(live *FS) unix.Errno {
		fd, err = im.put(live, m)
		return 0
	})
	if failure != nil {
		return nil, failure
	}
	if errors.Is(err, unix.ENOSPC) {
		err = errNoRoom
	}
	if fd >= 0 {
		file = os.NewFile(uintptr(fd), "file")
	}
	return file, err
}

// Reserve asks for room in the store for more of a file's bytes.
func (im *Importer) Reserve(bytes int64) error {
	err := im.ask(func(live *FS) unix.Errno {
		if live.Room != nil && !live.Room(bytes) {
			return unix.ENOSPC
		}
		return 0
	})
	if errors.Is(err, unix.ENOSPC) {
		return errNoRoom
	}
	return err
}

// Finish gives the directories their times.
func (im *Importer) Finish() error {
	return im.ask(func(*FS) unix.Errno {
		for dir, mtime := range im.times {
			dir.mtime = mtime
		}
		return 0
	})
}

func (im *Importer) put(fs *FS, m *Member) (fd int, err error) {
	if errno := fs.room(); errno != 0 {
		return -1, fmt.Errorf("the sandbox can hold no more than %d MiB of names and attributes", maxMetadata>>20)
	}
	if fs.View.check(m.Path).shared {
		return -1, errShared
	}
	im.placed[m.Path] = nil
	fs.charged += len(m.Path) // for placed, so that even members that do nothing are bounded
	dir, err := im.parent(fs, m)
	if err != nil {
		return -1, err
	}
	name := path.Base(m.Path)
	var present *Node
	if dir != nil {
		at := nodeOf(dir)
		if present, _ = existing(fs.child(&at, name, 0)); present != nil && (present.mount != nil || present.in != nil && present.in.fixed) {
			return -1, errBuiltin
		}
	}
	if present != nil && present.IsDir() && m.New.IsDir() && !m.Opaque && (m.Replaces || m.TimeOnly) {
		return -1, im.update(fs, present, m)
	}
	if present != nil && present.in != nil && present.in.host == "" {
		return -1, errors.New("it comes after members that are below it")
	}
	replaced := fs.takeAway(m)
	switch {
	case dir == nil:
		return -1, nil
	case m.New == nil:
		fs.setEntry(dir, name, nil)
		return -1, nil
	case m.LinkTo == "":
		return im.create(fs, dir, m, replaced)
	}
	in := im.placed[m.LinkTo]
	if in == nil || in.isDir() {
		return -1, errLinkOuter
	}
	if in.nlink >= maxLinks {
		return -1, unix.EMLINK
	}
	im.placed[m.Path] = in
	fs.attach(dir, name, in)
	return -1, nil
}

// parent returns the directory that is to hold a member, and makes any that is missing. For a
// deletion it returns nil if there is no such directory any more.
func (im *Importer) parent(fs *FS, m *Member) (*inode, error) {
	parts := strings.Split(m.Path[1:], "/")
	if len(parts) > maxDepth {
		return nil, fmt.Errorf("it is more than %d directories deep", maxDepth)
	}
	at := fs.Root()
	for i, part := range parts {
		if len(part) > maxName {
			return nil, unix.ENAMETOOLONG
		}
		if at.mount != nil || at.sealed() || at.in != nil && at.in == fs.terminals.dir {
			return nil, errBuiltin
		}
		if i == len(parts)-1 {
			break
		}
		next, errno := fs.child(&at, part, 0)
		if m.New == nil && (errno == unix.ENOENT || errno == 0 && !next.IsDir()) {
			return nil, nil
		}
		if errno == unix.ENOENT {
			var dir *inode
			if dir, errno = fs.own(&at); errno == 0 {
				next = nodeOf(fs.newInode(dir, unix.S_IFDIR|0o755))
				fs.attach(dir, part, next.in)
			}
		}
		if errno != 0 {
			return nil, errno
		}
		if at = next; !at.IsDir() {
			return nil, fmt.Errorf("it leads through %q, which is a symlink or a file", "/"+path.Join(parts[:i+1]...))
		}
	}
	dir, errno := fs.own(&at)
	if errno != 0 {
		return nil, errno
	}
	if _, set := im.times[dir]; !set {
		im.times[dir] = dir.mtime
	}
	return dir, nil
}

// takeAway removes the host's object at a member's path as a guest would have, so that the
// overlay knows what the change was made to. It returns that object's attributes.
func (fs *FS) takeAway(m *Member) (replaced attributes) {
	if !m.Replaces {
		return replaced
	}
	dir, name := path.Dir(m.Path), path.Base(m.Path)
	n, errno := fs.hostChild(&Node{kind: unix.S_IFDIR, host: dir}, name, true)
	var in *inode
	if errno == 0 && fs.byHost[m.Path] == nil {
		in, _ = fs.own(&n)
	}
	if above := fs.byHost[dir]; in != nil && above.entries[name] == in {
		replaced = in.attributes
		fs.detach(above, name, in)
		fs.discard(in)
	}
	// No host object matches an empty origin, so applying the member is then a conflict.
	switch {
	case m.Stale && in != nil:
		in.origin = stamp{}
	case m.Stale && errno != 0 && m.New != nil:
		fs.charged += inodeCost
		fs.byHost[m.Path] = &inode{host: m.Path, changed: true, last: link{fs.root, name}}
	}
	return replaced
}

// update changes the attributes of a host directory, as far as the guests could.
func (im *Importer) update(fs *FS, n *Node, m *Member) error {
	in, errno := fs.own(n)
	if errno != 0 {
		return errno
	}
	if !m.TimeOnly {
		if !fs.Cred.owns(in.uid) && (m.New.Mode != in.mode || fs.Access(*n, unix.W_OK) != 0) {
			return errors.New("it changes a directory that the sandbox's user does not own")
		}
		if m.Stale {
			in.origin.attributes = attributes{}
		}
		if err := fs.dress(in, m.New, in.attributes); err != nil {
			return err
		}
	}
	im.times[in] = timestamp{Sec: m.New.Mtime.Sec, Nsec: uint32(m.New.Mtime.Nsec)}
	return nil
}

func (im *Importer) create(fs *FS, dir *inode, m *Member, replaced attributes) (int, error) {
	o := m.New
	in := fs.newInode(dir, o.Mode)
	if err := fs.dress(in, o, replaced); err != nil {
		return -1, err
	}
	in.target, in.mtime = o.Target, timestamp{Sec: o.Mtime.Sec, Nsec: uint32(o.Mtime.Nsec)}
	fs.charged += len(o.Target)
	fs.attach(dir, path.Base(m.Path), in)
	if im.placed[m.Path] = in; in.isDir() {
		im.times[in] = in.mtime
	}
	if o.Kind() != unix.S_IFREG {
		return -1, nil
	}
	if fs.MaxFileSize > 0 && o.Size > fs.MaxFileSize {
		return -1, errNoRoom
	}
	b, fd, errno := fs.createBlob(unix.S_IFREG, unix.O_WRONLY)
	if errno != 0 {
		return -1, errno
	}
	fs.setBlob(in, b)
	return fd, nil
}

// dress gives an inode the mode, owner and xattrs of o. Where the guests could not have made that
// its owner, it is theirs.
func (fs *FS) dress(in *inode, o *Object, replaced attributes) error {
	in.mode = o.Mode
	if kept := replaced.mode != 0 && o.UID == replaced.uid; fs.Cred.UID == 0 || kept {
		in.uid = o.UID
	}
	if kept := replaced.mode != 0 && o.GID == replaced.gid; fs.Cred.UID == 0 || kept || fs.Cred.inGroup(o.GID) {
		in.gid = o.GID
	}
	in.xattrs = map[string]string{}
	for name, value := range o.Xattrs {
		switch errno := fs.checkXattrName(name, unix.EPERM); {
		case errno != 0 && strings.HasPrefix(name, "trusted."): // an ordinary user would not see it
		case errno != 0 || len(name) > maxName || in.kind() != unix.S_IFREG && !in.isDir():
			return fmt.Errorf("it cannot have the extended attribute %q", name)
		default:
			in.xattrs[name] = value
		}
	}
	if xattrCost(in.xattrs) > MaxXattr+entryCost+maxName {
		return fmt.Errorf("its extended attributes take over %d KiB", MaxXattr>>10)
	}
	fs.charged += xattrCost(in.xattrs)
	return nil
}
