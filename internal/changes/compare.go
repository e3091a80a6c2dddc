package changes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// A guest can change any number of paths with one rename, so a list of changes has its own bounds.
const (
	maxChanges     = 1 << 20
	maxChangeBytes = 256 << 20 // in paths, link targets and xattrs

	xattrOverhead = 80
	compareChunk  = 64 << 10
)

var errTooManyChanges = fmt.Errorf("there are over %d changes, or %d MiB of names and xattrs; ask for a smaller directory",
	maxChanges, maxChangeBytes>>20)

// comparison walks the sandbox's tree and the host's side by side.
type comparison struct {
	*Survey
	ctx   context.Context
	roots pathSet
	skip  func(path string) bool // if set, picks trees to leave out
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

// Changes lists what the sandbox holds at and below roots, and the directories above them that
// it added. A directory comes before its entries, which are in order of name.
//
// The layer does not know every name of a host file with hard links. The others are looked for
// in the directories in search.
//
// It is an error if the host has lost something that the guests have moved.
func (s *Survey) Changes(ctx context.Context, roots, search []string) ([]Change, error) {
	found, err := s.list(ctx, roots, search)
	if err != nil {
		return nil, err
	}
	for _, c := range found {
		if c.isLost() && c.New.Source != c.Path {
			if err := s.passOver(c.Path, c.New.vanished()); err != nil {
				return nil, fmt.Errorf("%q: %w", c.Path, err)
			}
		}
	}
	// That leaves files that the host has deleted, of which the guests changed only the attributes, and what
	// Salvage passes over. A directory stays, since the guests may have files of their own in it.
	return slices.DeleteFunc(found, func(c Change) bool { return c.isLost() && !c.New.IsDir() }), nil
}

// isLost reports whether the sandbox's side cannot be read. A directory in its own place needs no host's.
func (c *Change) isLost() bool {
	return c.New != nil && c.New.lost && (c.New.Source != c.Path || !c.New.IsDir())
}

func (s *Survey) list(ctx context.Context, roots, search []string) ([]Change, error) {
	c := &comparison{Survey: s, ctx: ctx, roots: newPathSet(roots)}
	root := &node{entry: s.layer.Root}
	if err := c.entries("/", root, nil, 0); err != nil {
		return nil, err
	}
	c.wanted = unseenLinks(c.found)
	if maps.Copy(c.wanted, s.layer.PartlyHeld); len(c.wanted) == 0 || len(search) == 0 {
		return c.found, nil
	}
	c.search, c.found, c.bytes = search, nil, 0
	err := c.entries("/", root, nil, 0)
	return c.found, err
}

// unseenLinks returns the inode numbers of changed host files that have names not in changes.
func unseenLinks(changes []Change) map[uint64]bool {
	names := map[host.ID]uint32{}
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
	return slices.ContainsFunc(roots, func(root string) bool { return host.Within(root, dir) || host.Within(dir, root) })
}

// entries compares what is in the directory at path. Either side may be nil or no directory.
// moved is when the host's directory, or one above it, went elsewhere in the sandbox.
func (c *comparison) entries(path string, guest, old *node, moved int64) error {
	if !guest.isDir() {
		guest = nil
	}
	names, errno := c.names(path, guest, old, moved)
	if errno != 0 {
		return fmt.Errorf("list %q: %w", path, errno)
	}
	for _, name := range names {
		if err := c.ctx.Err(); err != nil {
			return err
		}
		below := host.Join(path, name)
		if !c.roots.leadsTo(below) || c.skip != nil && c.skip(below) {
			continue
		}
		var guestEntry, oldEntry *node
		if guest != nil {
			guestEntry, errno = c.inSandbox(guest, name)
		}
		if errno == 0 && (old.isDir() || guest.isBuiltin()) {
			// A directory that the caller cannot search was shown empty to whoever made the entry.
			if oldEntry, errno = c.onHost(below); errno == unix.EACCES && guest != nil && guest.source() == path {
				errno = 0
			}
		}
		if errno != 0 {
			return fmt.Errorf("look at %q: %w", below, errno)
		}
		if err := c.visit(below, guestEntry, oldEntry, moved); err != nil {
			return err
		}
	}
	return nil
}

// names returns the entries that may differ.
func (c *comparison) names(path string, guest, old *node, moved int64) (names []string, errno unix.Errno) {
	add := func(entry host.Dirent) { names = append(names, entry.Name) }
	if guest != nil && (guest.source() == path && !c.covered || guest.isBuiltin()) {
		if guest.entry != nil {
			names = slices.Collect(maps.Keys(guest.entry.Entries))
		}
		if leadsTo(path, c.search) {
			// What cannot be read hides no name that a guest could find.
			_ = c.eachEntry(guest, func(e host.Dirent) {
				if e.Kind == unix.S_IFDIR || e.Kind == 0 || c.wanted[e.Ino] {
					add(e)
				}
			})
		}
	} else {
		if guest != nil {
			errno = c.eachEntry(guest, add)
		}
		// If the host has made a directory where the guests made one too, they deleted nothing in it.
		if _, known := c.layer.Origins[path]; errno == 0 && old.isDir() && (known || moved != 0 || c.covered || guest == nil) {
			errno = c.eachEntry(old, add)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), errno
}

func (c *comparison) visit(path string, guest, old *node, moved int64) error {
	switch {
	case guest != nil && (guest.shared || guest.entry != nil && guest.entry.Ignored) && c.places().Pins(path):
		return c.mountsBelow(path, guest)
	case guest == nil && old == nil, old != nil && old.shared:
		return nil
	case guest == nil:
	case guest.shared || guest.entry != nil && guest.entry.Ignored:
		return nil
	case guest.isBuiltin():
		return c.builtin(path, guest, old)
	case guest.source() == path && !c.covered && (guest.entry == nil || !guest.entry.Changed):
		if guest.isDir() && old.isDir() {
			return c.entries(path, guest, old, 0)
		}
		if guest.entry == nil && !c.wanted[guest.stat.Ino] || !guest.isDir() && old == nil {
			return nil
		}
	}
	change, err := c.compare(path, guest, old, moved)
	if err != nil {
		return c.passOver(path, fmt.Errorf("compare %q with the host's: %w", path, err))
	}
	before := len(c.found)
	if change.Kind == Added || c.roots.holds(path) {
		if err := c.add(change); err != nil {
			return err
		}
	}
	inPlace := guest.isDir() && guest.source() == path
	if origin, known := c.layer.Origins[path]; inPlace || known && !origin.Shown {
		moved = 0
	} else if known {
		moved = origin.Taken
	}
	wasCovered := c.covered
	c.covered = c.covered || change.Opaque
	err = c.entries(path, guest, old, moved)
	if c.covered = wasCovered; err != nil {
		return err
	}
	if inPlace && !change.Old.IsDir() && len(c.found) == before+1 {
		c.found = c.found[:before] // the host took it away, and the guests have nothing in it
	}
	return nil
}

// mountsBelow looks through a directory that can hold no change, for the mounts that can.
func (c *comparison) mountsBelow(path string, dir *node) error {
	if dir.entry == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(dir.entry.Entries)) {
		if below := host.Join(path, name); c.places().Pins(below) && c.roots.leadsTo(below) {
			old, errno := c.onHost(below)
			if errno != 0 {
				return fmt.Errorf("look at %q: %w", below, errno)
			}
			if err := c.visit(below, &node{entry: dir.entry.Entries[name]}, old, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// builtin compares what is in one of the sandbox's own directories. One that the host lacks, such as the way
// to a mount, is an addition once the guests have put something in it.
func (c *comparison) builtin(name string, guest, old *node) error {
	before := len(c.found)
	if err := c.entries(name, guest, nil, 0); err != nil || old != nil || c.places() == nil || !c.layer.View.Check(name).Whole() {
		return err
	}
	if !slices.ContainsFunc(c.found[before:], func(inside Change) bool { return inside.Kind == Added && path.Dir(inside.Path) == name }) {
		return nil
	}
	change, err := c.compare(name, guest, nil, 0)
	if err == nil {
		change.Kind, change.Conflict = Added, false
		c.found = slices.Insert(c.found, before, change)
	}
	return err
}

func (c *comparison) add(change Change) error {
	c.bytes += len(change.Path)
	for _, o := range [...]*Object{change.Old, change.New} {
		if o != nil {
			c.bytes += len(o.MovedFrom) + len(o.Target)
			for name, value := range o.Xattrs {
				c.bytes += xattrOverhead + len(name) + len(value)
			}
		}
	}
	if c.found = append(c.found, change); len(c.found) > maxChanges || c.bytes > maxChangeBytes {
		return errTooManyChanges
	}
	return nil
}

func (c *comparison) compare(path string, guest, old *node, moved int64) (change Change, err error) {
	change = Change{Path: path, Hidden: !c.layer.View.Check(path).Whole()}
	if places := c.places(); places != nil {
		change.mounted = places.Host(path)
	}
	var errno unix.Errno
	if change.Old, errno = c.describe(old); errno == 0 {
		change.New, errno = c.describe(guest)
	}
	if errno != 0 {
		return change, errno
	}
	if guest != nil {
		change.New.inSandbox = true
	}
	origin, known := c.layer.Origins[path]
	if !known && old != nil && c.layer.ByLink[change.Old.ID] != nil {
		origin, known = c.layer.ByLink[change.Old.ID].Origin, true
	}
	switch {
	case old == nil:
		change.Conflict = known
	case known && old.isDir():
		change.Conflict = !origin.IsDir() || guest != nil && change.Old.Attributes != origin.Attributes
	case known:
		change.Conflict = host.VersionOf(old.stat) != origin.Version
	case guest != nil && guest.entry == nil && guest.path == path:
	default:
		change.Conflict = moved == 0 || !old.isDir() && host.Nanos(old.stat.Ctime) > moved
	}
	if change.Conflict && guest == nil {
		bornBeforeMove := old.stat.Mask&unix.STATX_BTIME != 0 && host.Nanos(old.stat.Btime) < moved
		change.Unseen = known && origin.Kind() != old.kind() || !known && !bornBeforeMove
	}
	change.settleACLs()
	change.Opaque = change.New.IsDir() && change.Old.IsDir() && (c.covered || change.New.Source != path && (known || moved != 0))
	if change.Kind, err = c.kindOf(&change, guest); change.Kind == Untouched && c.covered {
		change.Kind = Touched
	}
	return change, err
}

func (c *comparison) kindOf(change *Change, guest *node) (Kind, error) {
	was, is := change.Old, change.New
	if is == nil {
		return Deleted, nil
	}
	// Whatever the host has done since, the guests have not changed what they left as they found it.
	if e := guest.entry; e != nil && is.Source == change.Path && e.Attributes == e.Origin.Attributes && e.Xattrs == nil {
		switch {
		case is.IsDir() && was.IsDir() && e.Mtime == e.Origin.Mtime:
			return Untouched, nil
		case is.IsDir() && was.IsDir():
			return Touched, nil
		case change.Conflict && !is.IsDir():
			if is.data != nil {
				file, err := c.Open(is)
				if err != nil {
					return Modified, err
				}
				_ = file.Close()
			}
			if is.data == nil || is.Mtime == host.Timespec(e.Origin.Mtime) && uint64(is.Size) == e.Origin.Size {
				return Untouched, nil
			}
		}
	}
	if was == nil {
		return Added, nil
	}
	same := !is.lost && was.Attributes == is.Attributes && was.Target == is.Target && maps.Equal(was.Xattrs, is.Xattrs)
	if same && is.Kind() == unix.S_IFREG && (is.data != nil || is.ID != was.ID) {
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

// ignoreGone lets a file that cannot be read, or that the host has just removed, count as different.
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
