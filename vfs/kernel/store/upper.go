package store

import (
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/vfs/host"
)

// This file reads and edits upper layers, in overlayfs's format.

// Item is an object of an upper layer.
type Item struct {
	host.Dirent
	// These are set only if they were asked for.
	Stat   *host.Stat
	Target string
	// Xattrs has the extended attributes as they are stored.
	Xattrs map[string]string

	prefix string
}

// IsWhiteout reports whether the item deletes the host's object. Guests can make no device.
func (i *Item) IsWhiteout() bool { return i.Kind == unix.S_IFCHR }

// IsDir reports whether the item is a directory.
func (i *Item) IsDir() bool { return i.Kind == unix.S_IFDIR }

// Opaque reports whether a directory shows nothing of the layers below.
func (i *Item) Opaque() bool { return i.Xattrs[i.prefix+"opaque"] == "y" }

// Redirect returns where a moved directory is in the layers below: a name in its parent, or a path from the
// top of the overlay. For any other it returns "".
func (i *Item) Redirect() string { return i.Xattrs[i.prefix+"redirect"] }

// CopiedUp reports whether the item is known to have begun as an object of the layers below.
func (i *Item) CopiedUp() bool {
	_, found := i.Xattrs[i.prefix+"origin"]
	return found
}

// HasCopiedData reports whether the item is a copy of a file of the layers below, with its bytes.
func (i *Item) HasCopiedData() bool {
	_, onlyMetadata := i.Xattrs[i.prefix+"metacopy"]
	return i.CopiedUp() && !onlyMetadata
}

// Links returns how many names guests see for an indexed file, given how many the host's has.
func (i *Item) Links(onHost uint32) uint32 {
	// The attribute is U or L, for the upper or the lower file's count, and a signed difference from that.
	text := i.Xattrs[i.prefix+"nlink"]
	difference, err := strconv.Atoi(text[min(1, len(text)):])
	switch {
	case err != nil:
		return onHost
	case text[0] == 'U':
		return uint32(int(i.Stat.Nlink) + difference)
	}
	return uint32(int(onHost) + difference)
}

// KeptXattrs returns the ACLs and the extended attributes in the user namespace, as guests see them.
func (i *Item) KeptXattrs() map[string]string {
	shown := map[string]string{}
	for name, value := range i.Xattrs {
		if rest, own := strings.CutPrefix(name, i.prefix); own {
			// The kernel stores a guest's attribute with one of its own names under a longer one.
			if rest, own = strings.CutPrefix(rest, "overlay."); !own {
				continue
			}
			name = i.prefix + rest
		}
		if host.IsKeptXattr(name) {
			shown[name] = value
		}
	}
	if _, removed := i.Xattrs[i.prefix+removedACL]; removed && shown[acl.AccessName] == "" {
		shown[acl.AccessName] = acl.List{}.Value()
	}
	return shown
}

// removedACL is among overlayfs's own attributes, where guests do not see it.
const removedACL = "bvisor-removed-acl"

// NoteRemovedACL records that a file is not to take the ACL of the host's file that it replaces.
func (s *Store) NoteRemovedACL(name string) unix.Errno {
	return s.In(path.Dir(name), func(dir int) unix.Errno {
		return sys.Errno(unix.Lsetxattr(sys.FDPath(dir)+"/"+path.Base(name), s.prefix+removedACL, nil, 0))
	})
}

// List returns a directory's entries. It gives the details of those that examine picks, or of all if that is nil.
func (s *Store) List(name string, examine func(host.Dirent) bool) (items []Item, errno unix.Errno) {
	errno = s.In(name, func(dir int) unix.Errno {
		entries, errno := entriesOf(dir)
		for _, entry := range entries {
			item := Item{Dirent: entry, prefix: s.prefix}
			if examine != nil && !examine(entry) {
				items = append(items, item)
			} else if errno := item.examine(dir, entry.Name); errno == 0 {
				items = append(items, item)
			} else if errno != unix.ENOENT {
				return errno
			}
		}
		return errno
	})
	return items, errno
}

// Examine returns one object with its details.
func (s *Store) Examine(name string) (item Item, errno unix.Errno) {
	item = Item{Dirent: host.Dirent{Name: path.Base(name)}, prefix: s.prefix}
	return item, s.In(path.Dir(name), func(dir int) unix.Errno { return item.examine(dir, item.Name) })
}

func (i *Item) examine(dir int, name string) unix.Errno {
	fd, errno := host.OpenAt(dir, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if errno != 0 {
		return errno
	}
	defer sys.Close(fd)
	if i.Stat, errno = host.StatFD(fd); errno != 0 {
		return errno
	}
	if i.Kind, i.Ino = host.KindOf(i.Stat), i.Stat.Ino; i.Kind == unix.S_IFLNK {
		i.Target, errno = host.ReadlinkAt(fd, "")
	}
	if errno != 0 || i.IsWhiteout() {
		return errno
	}
	if i.Stat.Mode&unix.S_IRUSR == 0 {
		defer grant(fd, unix.S_IRUSR)()
	}
	i.Xattrs, errno = host.Object{FD: fd, Stat: i.Stat}.Xattrs(func(string) bool { return true })
	return errno
}

// Whiteout makes a whiteout.
func (s *Store) Whiteout(name string) unix.Errno {
	return s.In(path.Dir(name), func(dir int) unix.Errno { return sys.Errno(unix.Mknodat(dir, path.Base(name), unix.S_IFCHR, 0)) })
}

// SetOpaque has a directory show nothing of the layers below, or else what they have at its own path.
func (s *Store) SetOpaque(name string, opaque bool) unix.Errno {
	return s.In(name, func(dir int) unix.Errno {
		// These fail only if there is no such attribute.
		_ = unix.Fremovexattr(dir, s.prefix+"redirect")
		if !opaque {
			_ = unix.Fremovexattr(dir, s.prefix+"opaque")
			return 0
		}
		return sys.Errno(unix.Fsetxattr(dir, s.prefix+"opaque", []byte("y"), 0))
	})
}

// SetRedirect has a directory show what the layers below have at a path from the top of the overlay.
func (s *Store) SetRedirect(name, lower string) unix.Errno {
	return s.In(name, func(dir int) unix.Errno { return sys.Errno(unix.Fsetxattr(dir, s.prefix+"redirect", []byte(lower), 0)) })
}

// Link gives a file a second name, in Pins.
func (s *Store) Link(fd int, pin string) unix.Errno {
	return sys.Errno(unix.Linkat(unix.AT_FDCWD, sys.FDPath(fd), s.FD, pin, unix.AT_SYMLINK_FOLLOW))
}

// Remove removes an object and all below it. A missing one is no error.
func (s *Store) Remove(name string) unix.Errno {
	errno := s.In(path.Dir(name), func(dir int) unix.Errno { return removeIn(dir, path.Base(name)) })
	if errno == unix.ENOENT {
		return 0
	}
	return errno
}

// removeIn takes two descriptors, however deep the tree is: it moves each directory to the top before it empties it.
func removeIn(parent int, name string) unix.Errno {
	if err := unix.Unlinkat(parent, name, 0); err != unix.EISDIR {
		return sys.Errno(err)
	}
	top, errno := openToEmpty(parent, name)
	if errno != 0 {
		return errno
	}
	defer sys.Close(top)
	serial := 0
	// hoist empties a directory into top, and returns the names that it has made there.
	hoist := func(dir int) (moved []string, errno unix.Errno) {
		entries, errno := entriesOf(dir)
		for _, entry := range entries {
			err := unix.Unlinkat(dir, entry.Name, 0)
			if err == unix.EISDIR {
				_ = unix.Fchmodat(dir, entry.Name, unix.S_IRWXU, 0) // if this fails, so does the rename
				for err = unix.EEXIST; err == unix.EEXIST; serial++ {
					err = unix.Renameat2(dir, entry.Name, top, strconv.Itoa(serial), unix.RENAME_NOREPLACE)
				}
				moved = append(moved, strconv.Itoa(serial-1))
			}
			if err != nil {
				return nil, sys.Errno(err)
			}
		}
		return moved, errno
	}
	queue, errno := hoist(top)
	for ; len(queue) > 0 && errno == 0; queue = queue[1:] {
		var dir int
		if dir, errno = openToEmpty(top, queue[0]); errno == 0 {
			var moved []string
			moved, errno = hoist(dir)
			queue = append(queue, moved...)
			sys.Close(dir)
		}
		if errno == 0 {
			errno = sys.Errno(unix.Unlinkat(top, queue[0], unix.AT_REMOVEDIR))
		}
	}
	if errno != 0 {
		return errno
	}
	return sys.Errno(unix.Unlinkat(parent, name, unix.AT_REMOVEDIR))
}

func openToEmpty(parent int, name string) (int, unix.Errno) {
	_ = unix.Fchmodat(parent, name, unix.S_IRWXU, 0) // if this fails, so does the open
	return host.OpenAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}
