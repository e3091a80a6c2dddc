package vfs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// A guest can change any number of paths with one rename, so a list of changes has its own bounds.
const (
	maxChanges     = 1 << 20
	maxChangeBytes = 256 << 20 // in paths, link targets and xattrs

	compareChunk = 64 << 10
)

var errTooManyChanges = fmt.Errorf("there are over %d changes, or %d MiB of names and xattrs; ask for a smaller directory",
	maxChanges, maxChangeBytes>>20)

// comparison walks the sandbox's tree and the host's side by side.
type comparison struct {
	*Survey
	ctx   context.Context
	roots []string
	// The host directories in search are read in full, for other names of the files in wanted.
	search []string
	wanted map[uint64]bool
	// covered is set below an opaque directory. There even what has been moved back to its own
	// path is listed in full, since nothing of the host would show without it.
	covered bool

	found  []Change
	bytes  int
	chunks [2][compareChunk]byte
}

// Changes lists what the overlay holds at and below roots, and the directories above them that
// it added. A directory comes before its entries, which are in order of name.
//
// The overlay does not know every name of a host file with hard links. The others are looked for
// in the directories in search.
func (s *Survey) Changes(ctx context.Context, roots, search []string) ([]Change, error) {
	c := &comparison{Survey: s, ctx: ctx, roots: roots}
	root := s.shadow.Root()
	if err := c.entries("/", &root, nil, 0); err != nil {
		return nil, err
	}
	c.wanted = unseenLinks(c.found)
	if maps.Copy(c.wanted, s.partlyHeld); len(c.wanted) == 0 {
		return c.found, nil
	}
	c.search, c.found, c.bytes = search, nil, 0
	err := c.entries("/", &root, nil, 0)
	return c.found, err
}

// unseenLinks returns the inode numbers of changed host files that have names not in changes.
func unseenLinks(changes []Change) map[uint64]bool {
	names := map[ID]uint32{}
	for _, c := range changes {
		if c.New != nil && c.New.Nlink > 1 {
			names[c.New.ID]++
		}
	}
	wanted := map[uint64]bool{}
	for _, c := range changes {
		if o := c.New; c.Kind != Untouched && o != nil && !o.IsDir() && o.Source != "" && o.Nlink > max(1, names[o.ID]) {
			wanted[o.ID.Ino] = true
		}
	}
	return wanted
}

func leadsTo(dir string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return within(root, dir) || within(dir, root) })
}

// entries compares what is in the directory at path. Either side may be nil or no directory.
// moved is when the host's directory, or one above it, went elsewhere in the sandbox.
func (c *comparison) entries(path string, guest, host *Node, moved int64) error {
	if guest != nil && !guest.IsDir() {
		guest = nil
	}
	hostHas := host != nil && host.IsDir() || guest != nil && guest.in != nil && guest.in.fixed
	names, errno := c.names(path, guest, host, moved)
	if errno != 0 {
		return fmt.Errorf("list %q: %w", path, errno)
	}
	for _, name := range names {
		if err := c.ctx.Err(); err != nil {
			return err
		}
		below := join(path, name)
		if !leadsTo(below, c.roots) {
			continue
		}
		var g, h *Node
		if guest != nil {
			g, errno = existing(c.inSandbox(guest, name))
		}
		if hostHas && errno == 0 {
			h, errno = c.onHost(path, name)
		}
		if errno != 0 {
			return fmt.Errorf("look at %q: %w", below, errno)
		}
		if err := c.visit(below, g, h, moved); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) inSandbox(dir *Node, name string) (Node, unix.Errno) {
	if dir.in != nil && dir.in.entries[name] != nil {
		return nodeOf(dir.in.entries[name]), 0
	}
	return c.shadow.child(dir, name, 0)
}

// names returns the entries that may differ.
func (c *comparison) names(path string, guest, host *Node, moved int64) (names []string, errno unix.Errno) {
	list := func(n *Node, keep func(Dirent) bool) unix.Errno {
		if errno := c.readable(n); errno != 0 {
			return errno
		}
		return c.shadow.eachEntry(n, 0, func(entry Dirent) bool {
			if keep == nil || keep(entry) {
				names = append(names, entry.Name)
			}
			return true
		})
	}
	if guest != nil && (guest.hostPath() == path && !c.covered || guest.in != nil && guest.in.fixed) {
		if guest.in != nil {
			names = slices.Collect(maps.Keys(guest.in.entries))
		}
		if leadsTo(path, c.search) {
			// What cannot be read hides no name that a guest could find.
			_ = list(guest, func(e Dirent) bool { return e.Kind == unix.S_IFDIR || e.Kind == 0 || c.wanted[e.Ino] })
		}
	} else {
		if guest != nil {
			errno = list(guest, nil)
		}
		// If the host has made a directory where the guests made one too, they deleted nothing in it.
		if _, known := c.records[path]; errno == 0 && host != nil && host.IsDir() && (known || moved != 0 || c.covered || guest == nil) {
			errno = list(host, nil)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), errno
}

func (c *comparison) visit(path string, guest, host *Node, moved int64) error {
	switch {
	case guest == nil && host == nil, host != nil && host.shared:
		return nil
	case guest == nil:
	case guest.shared || guest.mount != nil || guest.in != nil && (guest.in.sealed || guest.in.device != nil):
		return nil
	case guest.in != nil && guest.in.fixed:
		return c.entries(path, guest, nil, 0)
	case guest.hostPath() == path && !c.covered && (guest.in == nil || !guest.in.changed):
		if guest.IsDir() && host != nil && host.IsDir() {
			return c.entries(path, guest, host, 0)
		}
		if guest.in == nil && !c.wanted[guest.st.Ino] || !guest.IsDir() && host == nil {
			return nil
		}
	}
	change, err := c.compare(path, guest, host, moved)
	if err != nil {
		return fmt.Errorf("compare %q with the host's: %w", path, err)
	}
	before := len(c.found)
	if change.Kind == Added || Within(path, c.roots...) {
		if err := c.add(change); err != nil {
			return err
		}
	}
	through := guest != nil && guest.IsDir() && guest.hostPath() == path
	if r := c.records[path]; through {
		moved = 0
	} else if r.alive {
		moved = r.taken
	}
	wasCovered := c.covered
	c.covered = c.covered || change.Opaque
	err = c.entries(path, guest, host, moved)
	if c.covered = wasCovered; err != nil {
		return err
	}
	if through && !change.Old.IsDir() && len(c.found) == before+1 {
		c.found = c.found[:before] // the host took it away, and the guests have nothing in it
	}
	return nil
}

func (c *comparison) add(change Change) error {
	c.bytes += len(change.Path)
	for _, o := range [...]*Object{change.Old, change.New} {
		if o != nil {
			c.bytes += len(o.Source) + len(o.Target) + xattrCost(o.Xattrs)
		}
	}
	if c.found = append(c.found, change); len(c.found) > maxChanges || c.bytes > maxChangeBytes {
		return errTooManyChanges
	}
	return nil
}

func (c *comparison) compare(path string, guest, host *Node, moved int64) (change Change, err error) {
	access := c.shadow.View.check(path)
	change = Change{Path: path, Hidden: !access.visible || access.passage}
	var errno unix.Errno
	if change.Old, errno = c.describe(host); errno == 0 {
		change.New, errno = c.describe(guest)
	}
	if errno != 0 {
		return change, errno
	}
	r, known := c.records[path]
	if !known && host != nil && c.shadow.byLink[change.Old.ID] != nil {
		r, known = recordOf(c.shadow.byLink[change.Old.ID]), true
	}
	switch {
	case host == nil:
		change.Conflict = known
	case known && host.IsDir():
		change.Conflict = r.origin.kind() != unix.S_IFDIR || guest != nil && attributesOf(host.st) != r.origin.attributes
	case known:
		change.Conflict = stampOf(host.st) != r.origin
	case guest != nil && guest.in == nil && guest.host == path:
	default:
		change.Conflict = moved == 0 || !host.IsDir() && nanos(host.st.Ctime) > moved
	}
	change.Opaque = change.New.IsDir() && change.Old.IsDir() && (c.covered || change.New.Source != path && (known || moved != 0))
	if change.Kind, err = c.kindOf(&change, guest); change.Kind == Untouched && c.covered {
		change.Kind = Touched
	}
	return change, err
}

func (c *comparison) kindOf(change *Change, guest *Node) (ChangeKind, error) {
	was, is := change.Old, change.New
	if is == nil {
		return Deleted, nil
	}
	// Whatever the host has done since, the guests have not changed what they left as they found it.
	if in := guest.in; in != nil && is.Source == change.Path && in.attributes == in.origin.attributes && in.xattrs == nil {
		switch {
		case is.IsDir() && was.IsDir() && in.mtime == in.origin.mtime:
			return Untouched, nil
		case is.IsDir() && was.IsDir():
			return Touched, nil
		case change.Conflict && !is.IsDir():
			if is.stored != nil {
				file, err := c.Open(is)
				if err != nil {
					return Modified, ignoreGone(err)
				}
				_ = file.Close()
			}
			if is.stored == nil || is.Mtime == timespec(in.origin.mtime) && uint64(is.Size) == in.origin.size {
				return Untouched, nil
			}
		}
	}
	if was == nil {
		return Added, nil
	}
	same := was.Mode == is.Mode && was.UID == is.UID && was.GID == is.GID && was.Target == is.Target && maps.Equal(was.Xattrs, is.Xattrs)
	if same && is.Kind() == unix.S_IFREG && (is.stored != nil || is.ID != was.ID) {
		var err error
		if same, err = c.sameBytes(was, is); err != nil {
			return Modified, ignoreGone(err)
		}
	}
	switch {
	case !same:
		return Modified, nil
	case was.ID != is.ID || was.Mtime != is.Mtime:
		return Touched, nil
	}
	return Untouched, nil
}

// ignoreGone lets a file that cannot be read, or has just been removed, count as different.
func ignoreGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}

func (c *comparison) sameBytes(was, is *Object) (bool, error) {
	var files [2]io.Reader
	for i, o := range [...]*Object{is, was} {
		file, err := c.Open(o)
		if err != nil {
			return false, err
		}
		defer func() { _ = file.Close() }()
		if files[i] = file; is.Size != was.Size {
			return false, nil
		}
	}
	for left := was.Size; left > 0; left -= compareChunk {
		size := min(left, compareChunk)
		for i, file := range files {
			if _, err := io.ReadFull(file, c.chunks[i][:size]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return false, nil
			} else if err != nil {
				return false, err
			}
		}
		if err := c.ctx.Err(); err != nil || !bytes.Equal(c.chunks[0][:size], c.chunks[1][:size]) {
			return false, err
		}
	}
	return true, nil
}
