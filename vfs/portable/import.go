package portable

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// importer puts the members of an archive in an overlay that no guest has used. It implements changes.Target.
type importer struct {
	fs     *FS
	placed map[string]*overlay.Inode
	times  map[*overlay.Inode]host.Time // of directories, to be set once their entries are in
	// memory is what the members themselves take. The archive's limits bound it, and not the overlay's,
	// since a sandbox can export more than that would allow: a renamed directory costs it one entry.
	memory int
}

// maxHostLinks is how many names a file can have on ext4 or btrfs, which is more than guests can give it.
const maxHostLinks = 1<<16 - 1

// roomAfterImport is how much of the overlay's memory is left to the guests, however large the archive.
const roomAfterImport = overlay.MaxMemory / 8

func newImporter(fs *FS) *importer {
	return &importer{fs: fs, placed: map[string]*overlay.Inode{}, times: map[*overlay.Inode]host.Time{}}
}

func (im *importer) Put(m *changes.Member) (*os.File, error) {
	op := im.fs.beginOwn()
	defer op.End()
	fd, err := im.put(op, m)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return nil, changes.ErrNoRoom
	case fd < 0:
		return nil, err
	}
	return os.NewFile(uintptr(fd), "file"), nil
}

func (im *importer) Reserve(bytes int64) error {
	if !im.fs.store.Quota.Room(bytes) {
		return changes.ErrNoRoom
	}
	return nil
}

func (im *importer) Finish() error {
	for dir, mtime := range im.times {
		dir.Mtime = mtime
	}
	tree := im.fs.overlay
	tree.Charge(min(im.memory, overlay.MaxMemory-roomAfterImport-tree.Charged()))
	return nil
}

func (im *importer) put(op *Op, m *changes.Member) (fd int, err error) {
	tree := op.overlay
	switch _, twice := im.placed[m.Path]; {
	case twice:
		return -1, changes.ErrTwice
	case tree.CheckRoom() != 0:
		return -1, fmt.Errorf("the directories that lead to the archive's members take over %d MiB of memory", overlay.MaxMemory>>20)
	case im.fs.view.Check(m.Path).Shared:
		return -1, changes.ErrShared
	case im.fs.view.Places().IsReadOnly(m.Path):
		return -1, changes.ErrReadOnly
	}
	im.placed[m.Path] = nil
	dir, err := im.parent(op, m)
	if err != nil {
		return -1, err
	}
	before := tree.Charged()
	fd, err = im.putIn(op, dir, m)
	cost := tree.Charged() - before
	tree.Charge(-cost)
	im.memory += cost
	return fd, err
}

// putIn adds a member to the directory that parent returned.
func (im *importer) putIn(op *Op, dir *overlay.Inode, m *changes.Member) (fd int, err error) {
	tree, at := op.overlay, overlay.Link{Dir: dir, Name: path.Base(m.Path)}
	if dir != nil {
		switch present, errno := op.child(inodeNode(dir), at.Name); {
		case errno != 0:
		case present.isBuiltin() && m.New.IsDir() && im.fs.isStandIn(m.Path):
			return -1, nil // the archive's sandbox made or changed a directory that this one starts with
		case present.isPinned() && m.New.IsDir() && !m.Opaque && !m.Replaces && !m.TimeOnly:
			return -1, nil
		case present.isBuiltin(), present.isPinned() && (!m.New.IsDir() || m.Opaque):
			return -1, changes.ErrBuiltin
		case present.IsDir() && m.New.IsDir() && !m.Opaque && (m.Replaces || m.TimeOnly):
			return -1, im.updateDir(op, present, m)
		case present.Private() != nil:
			return -1, changes.ErrOutOfOrder
		}
	}
	replaced := removeReplaced(op, m)
	switch {
	case dir == nil:
		return -1, nil
	case m.New == nil:
		tree.SetEntry(dir, at.Name, nil)
		return -1, nil
	case m.LinkTo == "":
		return im.create(op, at, m, replaced)
	}
	in := im.placed[m.LinkTo]
	if in == nil || in.IsDir() {
		return -1, changes.ErrLinkOuter
	}
	if in.Nlink >= maxHostLinks {
		return -1, unix.EMLINK
	}
	im.placed[m.Path] = in
	tree.Attach(at, in)
	return -1, nil
}

// parent returns the directory that is to hold a member, and makes any that is missing. For a
// deletion it returns nil if there is no such directory any more.
func (im *importer) parent(op *Op, m *changes.Member) (*overlay.Inode, error) {
	parts := strings.Split(m.Path[1:], "/")
	at := im.fs.root()
	for i, part := range parts {
		if len(part) > overlay.MaxName {
			return nil, unix.ENAMETOOLONG
		}
		if at.IsGenerated() || at.isReadOnly() && !at.isPinned() {
			return nil, changes.ErrBuiltin
		}
		if i == len(parts)-1 {
			break
		}
		next, errno := op.child(at, part)
		if m.New == nil && (errno == unix.ENOENT || errno == 0 && !next.IsDir()) {
			return nil, nil
		}
		if errno == unix.ENOENT {
			next, errno = cowWriter{op}.create(place{dir: at, name: part}, unix.S_IFDIR|0o755, "")
		}
		if errno != 0 {
			return nil, errno
		}
		if at = next; !at.IsDir() {
			return nil, changes.LeadsThrough("/" + path.Join(parts[:i+1]...))
		}
	}
	if at.isPinned() && (at.shared || at.isReadOnly()) {
		return at.in, nil // the member is a mount point in it
	}
	dir, errno := copier{op}.copyUpMetadata(&at)
	if errno != 0 {
		return nil, errno
	}
	if _, set := im.times[dir]; !set {
		im.times[dir] = dir.Mtime
	}
	return dir, nil
}

// removeReplaced removes the host's object at a member's path as a guest would have, so that the
// overlay knows what the change was made to. It returns that object's attributes.
func removeReplaced(op *Op, m *changes.Member) (replaced cred.Attributes) {
	if !m.Replaces {
		return replaced
	}
	tree, dir, name := op.overlay, path.Dir(m.Path), path.Base(m.Path)
	n, errno := hostReader{op}.child(Node{kind: unix.S_IFDIR, host: dir}, name)
	var in *overlay.Inode
	if errno == 0 && tree.ByHost[m.Path] == nil {
		in, _ = copier{op}.copyUpMetadata(&n)
	}
	if above := tree.ByHost[dir]; in != nil && above.Entries[name] == in {
		replaced = in.Attributes
		tree.Detach(overlay.Link{Dir: above, Name: name}, in)
		tree.Discard(in)
	}
	switch {
	case m.Stale && in != nil && !m.Unseen && !in.IsDir():
		in.Origin.ID = host.ID{} // a conflict, but one that Apply can be told to overwrite
	case m.Stale && in != nil:
		in.Origin = host.Version{} // which nothing matches, so applying the member is a conflict
	case m.Stale && errno != 0 && m.New != nil:
		tree.NoteUnknownOrigin(m.Path, name)
	}
	return replaced
}

// updateDir changes the attributes of a host directory, as far as the guests could.
func (im *importer) updateDir(op *Op, n Node, m *changes.Member) error {
	in, errno := copier{op}.copyUpMetadata(&n)
	if errno != 0 {
		return errno
	}
	if !m.TimeOnly {
		if !op.cred.Owns(in.UID) && (m.New.Mode != in.Mode || op.Access(n, unix.W_OK) != 0) {
			return changes.ErrNotOwned
		}
		if m.Stale {
			in.Origin.Attributes = cred.Attributes{}
		}
		if err := applyAttributes(op, in, m.New, in.Attributes); err != nil {
			return err
		}
	}
	im.times[in] = host.TimeOf(m.New.Mtime)
	return nil
}

func (im *importer) create(op *Op, at overlay.Link, m *changes.Member, replaced cred.Attributes) (int, error) {
	tree, o := op.overlay, m.New
	in := tree.NewInode(at.Dir, o.Mode, op.cred)
	if err := applyAttributes(op, in, o, replaced); err != nil {
		return -1, err
	}
	in.Mtime = host.TimeOf(o.Mtime)
	tree.SetTarget(in, o.Target)
	tree.SetMovedFrom(in, m.MovedFrom)
	tree.Attach(at, in)
	if im.placed[m.Path] = in; in.IsDir() {
		im.times[in] = in.Mtime
	}
	if o.Kind() != unix.S_IFREG {
		return -1, nil
	}
	if op.checkFileSize(o.Size) != 0 {
		return -1, changes.ErrNoRoom
	}
	b, fd, errno := im.fs.store.Create(unix.S_IFREG, unix.O_WRONLY)
	if errno != 0 {
		return -1, errno
	}
	tree.SetBlob(in, b)
	return fd, nil
}

// applyAttributes gives an inode the mode, owner and xattrs of o.
func applyAttributes(op *Op, in *overlay.Inode, o *changes.Object, replaced cred.Attributes) error {
	in.Mode = o.Mode
	in.UID, in.GID = changes.ImportedOwner(op.cred, o, replaced)
	xattrs := map[string]string{}
	for name, value := range o.Xattrs {
		switch errno := checkXattrName(op.cred, name, unix.EPERM); {
		case errno != 0 && strings.HasPrefix(name, "trusted."): // an ordinary user would not see it
		case errno != 0 || len(name) > overlay.MaxName || strings.HasPrefix(name, host.UserXattrPrefix) && in.Kind() != unix.S_IFREG && !in.IsDir():
			return fmt.Errorf("it cannot have the extended attribute %q", name)
		default:
			xattrs[name] = value
		}
	}
	op.overlay.SetXattrs(in, xattrs)
	return nil
}
