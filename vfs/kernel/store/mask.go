package store

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
)

// This file writes a plan as the overlays' masks.

// draft is the name under which a node is made while guests run.
const draft = "draft"

// Create fills a new store for the first plan.
func (s *Store) Create(p *plan.Plan, tree *host.Tree) error {
	w := maskWriter{s, tree}
	for _, name := range [...]string{plan.Masks, plan.Uppers, plan.Works, Pins, plan.Covers, plan.Empty, plan.Root} {
		if err := s.mkdir(name); err != nil {
			return err
		}
	}
	if err := unix.Mknodat(s.FD, plan.Unopenable, unix.S_IFCHR, 0); err != nil {
		return fmt.Errorf("make a whiteout: %w", err)
	}
	if err := cmp.Or(s.WriteFile(plan.Blank, nil), s.WriteFile(plan.BootID, []byte(uuid.NewString()+"\n"))); err != nil {
		return err
	}
	if err := unix.Setxattr(sys.FDPath(s.FD)+"/"+plan.Root, s.prefix+"opaque", []byte("y"), 0); err != nil {
		return plan.Unfit("a tmpfs cannot have the attributes %s*, which for a user takes Linux 6.6: %w", s.prefix, err)
	}
	for _, m := range p.Mounts {
		if m.Mount != plan.Overlay {
			continue
		}
		for _, kind := range [...]string{plan.Masks, plan.Uppers, plan.Works} {
			if err := s.mkdir(plan.Of(kind, m.Layer)); err != nil {
				return err
			}
		}
		if err := w.fill(plan.Of(plan.Masks, m.Layer), m, nil, m); err != nil {
			return err
		}
		// The top of an overlay has the attributes of its upper layer.
		if errno := s.setAttributes(plan.Of(plan.Uppers, m.Layer), m); errno != 0 {
			return fmt.Errorf("set up %q: %w", m.Path, errno)
		}
	}
	return nil
}

// WriteFile writes a file in Covers, which anyone may read.
func (s *Store) WriteFile(name string, content []byte) error {
	fd, errno := host.OpenAt(s.FD, name, unix.O_WRONLY|unix.O_CREAT, 0o644)
	if errno != 0 {
		return errno
	}
	defer sys.Close(fd)
	return cmp.Or(unix.Fchmod(fd, 0o644), sys.Err(host.WriteAll(fd, content)), unix.Ftruncate(fd, int64(len(content))))
}

func (s *Store) mkdir(name string) error {
	err := unix.Mkdirat(s.FD, name, unix.S_IRWXU)
	if err == nil && unix.Geteuid() != 0 { // the embedder's umask
		err = unix.Fchmodat(s.FD, name, unix.S_IRWXU, 0)
	}
	return err
}

// Update brings the masks from one plan to the next. At no moment does a path show that either plan hides.
func (s *Store) Update(old, next *plan.Plan, tree *host.Tree) error {
	w := maskWriter{s, tree}
	for _, m := range next.Mounts {
		if m.Mount != plan.Overlay {
			continue
		}
		if was, is := old.Find(m.Path), next.Find(m.Path); is != nil && is.Mount == plan.Overlay {
			if err := w.fill(plan.Of(plan.Masks, m.Layer), m, was, is); err != nil {
				return err
			}
		}
	}
	return nil
}

type maskWriter struct {
	*Store
	tree *host.Tree
}

// fill gives the directory at name, which has the children of old, those of n.
func (w maskWriter) fill(name string, overlay, old, n *plan.Node) error {
	var had map[string]*plan.Node
	if old != nil {
		had = old.Children
	}
	// Most entries are whiteouts, and finding the directory again would be half the cost of each.
	dir := -1
	defer func() { sys.Close(dir) }()
	for entry, child := range n.Children {
		var err error
		switch at, was := name+"/"+entry, had[entry]; {
		case old == nil && child.Kind() == 0:
			if dir < 0 {
				dir, _ = host.OpenAt(w.FD, name, unix.O_PATH, 0) // if this fails, so does the link
			}
			err = unix.Linkat(w.FD, plan.Unopenable, dir, entry, 0)
		case old == nil:
			err = w.create(at, overlay, child)
		case was == child || was != nil && was.Mount != plan.None && was.Mount != plan.Frozen:
		case was != nil && was.IsDir() && child.IsDir() && was.Closed == child.Closed && was.Redirected == child.Redirected:
			err = w.updateDir(at, overlay, was, child)
		case was != nil && was.Attributes == child.Attributes && was.Source == child.Source && bytes.Equal(was.Content, child.Content) && !was.IsDir():
		default:
			err = w.replace(name, entry, overlay, child)
		}
		if err != nil {
			return err
		}
	}
	for entry := range had {
		if n.Children[entry] == nil {
			if errno := w.Remove(name + "/" + entry); errno != 0 {
				return errno
			}
		}
	}
	return nil
}

func (w maskWriter) updateDir(name string, overlay, old, n *plan.Node) error {
	if err := w.fill(name, overlay, old, n); err != nil {
		return err
	}
	if old.Attributes == n.Attributes && old.Source == n.Source && maps.Equal(old.Xattrs, n.Xattrs) {
		return nil
	}
	return sys.Err(w.setAttributes(name, n))
}

// replace makes a node out of sight, and then puts it in a directory in one step.
func (w maskWriter) replace(dir, entry string, overlay, n *plan.Node) error {
	defer w.Remove(draft)
	if err := w.create(draft, overlay, n); err != nil {
		return err
	}
	errno := w.In(dir, func(dir int) unix.Errno {
		if n.IsDir() { // moving a directory writes to it
			_ = unix.Fchmodat(w.FD, draft, n.Mode&0o7777|unix.S_IWUSR, 0)
		}
		err := unix.Renameat2(w.FD, draft, dir, entry, unix.RENAME_NOREPLACE)
		if err == unix.EEXIST {
			if st, errno := host.StatAt(dir, entry, unix.AT_SYMLINK_NOFOLLOW); errno == 0 && host.KindOf(st) == unix.S_IFDIR {
				_ = unix.Fchmodat(dir, entry, uint32(st.Mode)&0o7777|unix.S_IWUSR, 0)
			}
			err = unix.Renameat2(w.FD, draft, dir, entry, unix.RENAME_EXCHANGE)
		}
		if err == nil && n.IsDir() {
			err = unix.Fchmodat(dir, entry, n.Mode&0o7777, 0)
		}
		return sys.Errno(err)
	})
	return sys.Err(errno)
}

// create makes a node, and all below it, in a directory that the supervisor may write.
func (w maskWriter) create(name string, overlay, n *plan.Node) (err error) {
	switch n.Kind() {
	case 0:
		return unix.Linkat(w.FD, plan.Unopenable, w.FD, name, 0)
	case unix.S_IFLNK:
		err = unix.Symlinkat(string(n.Content), w.FD, name)
	case unix.S_IFREG:
		err = w.createFile(name, n)
	default:
		if err = w.createDir(name, overlay, n); err != nil {
			return err
		}
	}
	if err == nil && (n.Mount == plan.None || n.Mount == plan.Frozen) {
		err = sys.Err(w.setAttributes(name, n))
	}
	if err != nil {
		return fmt.Errorf("set up %q: %w", n.Path, err)
	}
	return nil
}

func (w maskWriter) createDir(name string, overlay, n *plan.Node) error {
	err := w.mkdir(name)
	mountPoint := n.Mount != plan.None && n.Mount != plan.Frozen
	switch at := sys.FDPath(w.FD) + "/" + name; {
	case err != nil:
	case n.Closed || mountPoint:
		err = unix.Setxattr(at, w.prefix+"opaque", []byte("y"), 0)
	case n.Redirected:
		err = unix.Setxattr(at, w.prefix+"redirect", []byte(path.Join("/", n.Path[len(overlay.Path):])), 0)
	}
	if err != nil {
		return fmt.Errorf("set up %q: %w", n.Path, err)
	}
	if mountPoint {
		return nil
	}
	return w.fill(name, overlay, nil, n)
}

func (w maskWriter) createFile(name string, n *plan.Node) error {
	content := n.Content
	if n.Copied {
		content = w.read(n)
	}
	fd, errno := host.OpenAt(w.FD, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if errno != 0 {
		return errno
	}
	defer sys.Close(fd)
	return sys.Err(host.WriteAll(fd, content))
}

// read returns the bytes of the host file that a node stands for. If the host has since put something else
// there it returns none, and the next plan has what is there now.
func (w maskWriter) read(n *plan.Node) []byte {
	o, errno := w.tree.Open(n.Path)
	if errno != 0 {
		return nil
	}
	defer sys.Close(o.FD)
	if host.IDOf(o.Stat) != n.Source.ID || host.KindOf(o.Stat) != unix.S_IFREG {
		return nil
	}
	file, errno := w.tree.OpenFile(o, unix.O_RDONLY, nil)
	if errno != 0 {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, int64(n.Source.Size)))
	return content
}

func (s *Store) setAttributes(name string, n *plan.Node) unix.Errno {
	return s.SetAttributes(name, n.Attributes, n.Xattrs, n.Atime, n.Mtime)
}

// SetAttributes gives an object that no guest can replace its owner, mode, extended attributes and times.
func (s *Store) SetAttributes(name string, a cred.Attributes, xattrs map[string]string, atime, mtime host.Time) unix.Errno {
	dir := s.FD
	if len(name) >= unix.PathMax/2 {
		var errno unix.Errno
		if dir, errno = s.Open(path.Dir(name), unix.O_PATH); errno != 0 {
			return errno
		}
		defer sys.Close(dir)
		name = path.Base(name)
	}
	if int(a.UID) != unix.Geteuid() || int(a.GID) != unix.Getegid() {
		if err := unix.Fchownat(dir, name, int(a.UID), int(a.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return sys.Errno(err)
		}
	}
	for key, value := range xattrs {
		if err := unix.Lsetxattr(sys.FDPath(dir)+"/"+name, key, []byte(value), 0); err == unix.ENOSPC {
			return unix.ENOSPC // any other failure is of a kind of attribute that a tmpfs or a user cannot have
		}
	}
	if a.Kind() != unix.S_IFLNK {
		if err := unix.Fchmodat(dir, name, a.Mode&0o7777, 0); err != nil {
			return sys.Errno(err)
		}
	}
	return sys.Errno(unix.UtimesNanoAt(dir, name, []unix.Timespec{host.Timespec(atime), host.Timespec(mtime)}, unix.AT_SYMLINK_NOFOLLOW))
}
