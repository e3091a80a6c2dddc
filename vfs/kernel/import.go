package kernel

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// importer makes the changes of an archive through the overlays, as a guest would. It implements changes.Target.
type importer struct {
	op     *Op
	user   *cred.Cred
	placed map[string]uint32 // the kind of each member, or zero for a deletion
	// dirs are the directories that have been written in, as they are to be in the end. Until then the supervisor may write.
	dirs map[string]*importedDir
	// privileged has the modes of the setuid and setgid files, which lose those bits when they are written.
	privileged map[string]uint32
	// stale are the members whose host object is not the one that they were made from.
	stale []changes.Member
}

type importedDir struct {
	mode  uint32
	mtime host.Time
	made  bool
}

func newImporter(e *Engine) *importer {
	return &importer{
		op: e.own(), user: e.options.User,
		placed: map[string]uint32{}, dirs: map[string]*importedDir{}, privileged: map[string]uint32{},
	}
}

func (im *importer) Put(m *changes.Member) (*os.File, error) {
	switch fd, err := im.put(m); {
	case errors.Is(err, unix.ENOSPC):
		return nil, changes.ErrNoRoom
	case errors.Is(err, unix.EROFS), errors.Is(err, unix.EBUSY):
		return nil, changes.ErrBuiltin
	case fd < 0:
		return nil, err
	default:
		return os.NewFile(uintptr(fd), "file"), nil
	}
}

func (im *importer) Reserve(bytes int64) error {
	if used, _ := im.op.Usage(); im.op.options.Quota.Size > 0 && used+bytes > im.op.options.Quota.Size {
		return changes.ErrNoRoom
	}
	return nil
}

func (im *importer) Finish() error {
	im.renewShadow()
	for name, mode := range im.privileged {
		_ = im.op.Chmod(vfs.Path{Name: name}, mode) // a later member may have replaced its directory
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(im.dirs))) {
		if o, errno := im.op.resolve(name, false); errno == 0 {
			_ = unix.Chmod(o.Path(), im.dirs[name].mode&0o7777) // as far as the caller may
			setTimes(o, o.Stat.Atime, im.dirs[name].mtime)
			o.close()
		}
	}
	im.op.changed = true
	im.op.catchUp()
	h := &im.op.history
	var unseen []string
	// Below a directory that it deletes, the archive lists all that its guests saw.
	for name, o := range h.origins {
		if _, member := im.placed[name]; o.covered || !member && im.isCovered(path.Dir(name)) {
			o.Shown = false
			h.origins[name] = o
			if !member {
				unseen = append(unseen, name)
			}
		}
	}
	for _, name := range unseen {
		delete(h.origins, name)
	}
	for _, m := range im.stale {
		o, known := h.origins[m.Path]
		switch {
		case !known && m.New == nil:
			continue
		case !known || m.Unseen:
			o.Version = host.Version{} // which nothing matches, so applying the member is a conflict
		case o.IsDir() && m.New.IsDir() && !m.Opaque:
			o.Attributes, o.shown = cred.Attributes{}, cred.Attributes{}
			o.Mode = unix.S_IFDIR
		case o.IsDir():
			o.Version = host.Version{}
		default:
			o.ID = host.ID{} // a conflict, but one that Apply can be told to overwrite
		}
		h.origins[m.Path] = o
	}
	return nil
}

func (im *importer) isCovered(dir string) bool { return im.op.history.origins[dir].covered }

func (im *importer) put(m *changes.Member) (fd int, err error) {
	op := im.op
	n := op.plan.Find(m.Path)
	switch _, twice := im.placed[m.Path]; {
	case twice:
		return -1, changes.ErrTwice
	case op.options.View.Check(m.Path).Shared:
		return -1, changes.ErrShared
	case op.options.View.Places().IsReadOnly(m.Path):
		return -1, changes.ErrReadOnly
	case n != nil && n.Builtin && n.IsDir() && m.New.IsDir() && op.options.View.Places().Pins(m.Path):
		return -1, nil // this one starts with the way to its mounts
	case op.options.View.Places().Pins(m.Path) && (!m.New.IsDir() || m.Opaque):
		return -1, changes.ErrBuiltin
	case n != nil && n.Builtin && n.IsDir() && m.New.IsDir() && !view.OwnedBySandbox(m.Path) &&
		slices.ContainsFunc(op.options.View.StandIns(), func(dir view.StandIn) bool { return host.Within(dir.Path, m.Path) }):
		return -1, nil // the archive's sandbox made or changed a directory that this one starts with
	case n != nil && n.Builtin, op.upperOf(m.Path) == "":
		return -1, changes.ErrBuiltin
	}
	im.placed[m.Path] = 0
	op.changed = true
	if m.Stale && m.Replaces {
		im.stale = append(im.stale, *m)
	}
	dir, err := im.parent(m)
	if dir.FD < 0 {
		return -1, err
	}
	defer dir.close()
	at := entry{dir, path.Base(m.Path)}
	var replaced cred.Attributes
	switch present, errno := op.step(dir, at.name); {
	case errno == unix.ENOENT:
	case errno != 0:
		return -1, errno
	case host.KindOf(present.Stat) == unix.S_IFDIR && m.New.IsDir() && (!m.Opaque && (m.Replaces || m.TimeOnly) || op.plan.HasMountAt(m.Path)):
		defer present.close()
		return -1, im.updateDir(present, m)
	case im.dirs[m.Path] != nil && im.dirs[m.Path].made:
		present.close()
		return -1, changes.ErrOutOfOrder
	default:
		if present.close(); m.Replaces {
			replaced = cred.AttributesOf(present.Stat)
		} else {
			op.history.noteFirst(m.Path)
		}
		if errno := op.removeAll(m.Path); errno != 0 {
			return -1, errno
		}
	}
	if m.New == nil {
		return -1, nil
	}
	if im.placed[m.Path] = m.New.Kind(); m.MovedFrom != "" {
		op.history.lineages[m.Path] = m.MovedFrom
	}
	if m.LinkTo != "" {
		return -1, im.link(at, m)
	}
	return im.create(at, m.New, replaced)
}

// parent opens the directory that is to hold a member, and makes any that is missing. For a deletion it opens
// nothing if there is no such directory any more.
func (im *importer) parent(m *changes.Member) (object, error) {
	op, name := im.op, path.Dir(m.Path)
	at, errno := op.top()
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if errno != 0 {
			break
		}
		var next object
		if next, errno = op.step(at, part); errno == unix.ENOENT && m.New != nil {
			im.enter(at)
			next, errno = im.mkdir(entry{at, part})
		}
		at.close()
		if at = next; errno == 0 && host.KindOf(at.Stat) != unix.S_IFDIR {
			if at.close(); m.New == nil {
				return noObject, nil
			}
			return noObject, changes.LeadsThrough(at.path)
		}
	}
	if errno == unix.ENOENT {
		return noObject, nil
	} else if errno != 0 {
		return noObject, errno
	}
	im.enter(at)
	return at, nil
}

// enter is for a directory whose entries are about to change.
func (im *importer) enter(dir object) {
	if im.dirs[dir.path] == nil {
		im.dirs[dir.path] = &importedDir{mode: uint32(dir.Stat.Mode), mtime: dir.Stat.Mtime}
	}
	if dir.Stat.Mode&unix.S_IRWXU != unix.S_IRWXU && !im.op.privileged {
		_ = unix.Chmod(dir.Path(), uint32(dir.Stat.Mode)&0o7777|unix.S_IRWXU) // if this fails, so does the change
	}
}

func (im *importer) mkdir(at entry) (object, unix.Errno) {
	if err := unix.Mkdirat(at.dir.FD, at.name, unix.S_IRWXU); err != nil {
		return noObject, sys.Errno(err)
	}
	made, errno := im.op.step(at.dir, at.name)
	if errno == 0 {
		setAttributes(made, cred.Attributes{Mode: unix.S_IFDIR | 0o755, UID: im.user.UID, GID: im.user.GID}, nil)
		im.dirs[made.path] = &importedDir{mode: 0o755, mtime: made.Stat.Mtime, made: true}
	}
	return made, errno
}

// updateDir changes the attributes of a host directory, as far as the guests could.
func (im *importer) updateDir(dir object, m *changes.Member) error {
	im.placed[m.Path] = unix.S_IFDIR
	im.enter(dir)
	if im.dirs[dir.path].mtime = host.TimeOf(m.New.Mtime); m.TimeOnly {
		return nil
	}
	was := cred.AttributesOf(dir.Stat)
	if !im.user.Owns(was.UID) && (m.New.Mode != was.Mode || !im.user.May(was, unix.W_OK)) {
		return changes.ErrNotOwned
	}
	had, _ := dir.KeptXattrs()
	for name := range had {
		_ = unix.Removexattr(dir.Path(), name)
	}
	im.dirs[dir.path].mode = m.New.Mode
	return im.applyAttributes(dir, m.New, was)
}

func (im *importer) link(at entry, m *changes.Member) error {
	if kind := im.placed[m.LinkTo]; kind == 0 || kind == unix.S_IFDIR || m.LinkTo == m.Path {
		return changes.ErrLinkOuter
	}
	first, errno := im.op.resolve(m.LinkTo, false)
	if errno != 0 {
		return errno
	}
	defer first.close()
	im.placed[m.Path] = host.KindOf(first.Stat)
	err := unix.Linkat(unix.AT_FDCWD, first.Path(), at.dir.FD, at.name, unix.AT_SYMLINK_FOLLOW)
	if err == unix.EXDEV {
		return im.copy(first, at)
	}
	return err
}

// copy stands in for a link between two overlays.
func (im *importer) copy(from object, to entry) error {
	o := &changes.Object{Attributes: cred.AttributesOf(from.Stat), Mtime: host.Timespec(from.Stat.Mtime)}
	o.Xattrs, _ = from.KeptXattrs()
	o.Target, _ = host.ReadlinkAt(from.FD, "")
	fd, err := im.create(to, o, o.Attributes)
	if fd < 0 {
		return err
	}
	target := os.NewFile(uintptr(fd), "file")
	defer target.Close()
	source, errno := im.op.store.Open(im.op.upperOf(from.path), unix.O_RDONLY)
	if errno != 0 {
		return errno
	}
	file := os.NewFile(uintptr(source), "file")
	defer file.Close()
	if _, err = target.ReadFrom(file); err == nil {
		setTimes(object{Object: host.Object{FD: fd}}, from.Stat.Atime, from.Stat.Mtime)
	}
	return err
}

func (im *importer) create(at entry, o *changes.Object, replaced cred.Attributes) (fd int, err error) {
	var errno unix.Errno
	switch fd = -1; o.Kind() {
	case unix.S_IFDIR:
		errno = sys.Errno(unix.Mkdirat(at.dir.FD, at.name, unix.S_IRWXU))
		im.dirs[at.path()] = &importedDir{mode: o.Mode, mtime: host.TimeOf(o.Mtime), made: true}
	case unix.S_IFLNK:
		errno = sys.Errno(unix.Symlinkat(o.Target, at.dir.FD, at.name))
	case unix.S_IFREG:
		if limit := im.op.options.Quota.MaxFileSize; limit > 0 && o.Size > limit {
			return -1, changes.ErrNoRoom
		}
		if o.Mode&PrivilegeBits != 0 {
			im.privileged[at.path()] = o.Mode
		}
		fd, errno = host.OpenAt(at.dir.FD, at.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	default:
		errno = sys.Errno(unix.Mknodat(at.dir.FD, at.name, o.Kind()|0o600, 0))
	}
	if errno != 0 {
		return -1, errno
	}
	made, errno := im.op.step(at.dir, at.name)
	if err = sys.Err(errno); err == nil {
		for _, inherited := range [...]string{acl.AccessName, acl.DefaultName} {
			_ = unix.Removexattr(made.Path(), inherited) // most have none
		}
		err = im.applyAttributes(made, o, replaced)
		_ = unix.UtimesNanoAt(at.dir.FD, at.name, []unix.Timespec{o.Mtime, o.Mtime}, unix.AT_SYMLINK_NOFOLLOW) // it is the supervisor's own
		made.close()
	}
	if err != nil {
		sys.Close(fd)
		return -1, err
	}
	return fd, nil
}

// applyAttributes gives an object the mode, owner and xattrs of o. A directory stays writable until Finish.
func (im *importer) applyAttributes(target object, o *changes.Object, replaced cred.Attributes) error {
	a := o.Attributes
	if a.UID, a.GID = changes.ImportedOwner(im.user, o, replaced); a.IsDir() {
		a.Mode |= unix.S_IRWXU
	}
	if !a.IsDir() && o.Xattrs[acl.AccessName] == (acl.List{}).Value() {
		if errno := im.op.store.NoteRemovedACL(im.op.upperOf(target.path)); errno != 0 {
			return errno
		}
	}
	// An ACL comes last, since it may take away the right to set the others.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(o.Xattrs))) {
		value := o.Xattrs[name]
		if strings.HasPrefix(name, "trusted.") { // guests of this engine cannot see it
			continue
		}
		var err error = unix.EPERM
		if host.IsKeptXattr(name) {
			err = unix.Setxattr(target.Path(), name, []byte(value), 0)
		}
		if err == unix.ENOSPC {
			return err
		} else if err != nil {
			return fmt.Errorf("it cannot have the extended attribute %q", name)
		}
	}
	setAttributes(target, a, nil)
	return nil
}
