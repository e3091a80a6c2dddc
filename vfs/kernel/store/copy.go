package store

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// MaxPath is the length of the longest name that is read from an upper layer. Guests can nest directories without end.
const MaxPath = 16 * unix.PathMax

// Copier copies upper layers from one store to another, that nothing uses yet.
type Copier struct {
	From, To *Store
	// Check is called for each object. An error ends the copy.
	Check func() error

	linked map[uint64]string // the copy of each file that has several names
	dirs   []copiedDir       // each after those inside it
}

type copiedDir struct {
	name string
	item Item
}

// Copy copies the entries of one directory into another, and then its attributes. Those of the layer's top that
// tie it to its own overlay are left out.
func (c *Copier) Copy(from, to string) error {
	top, errno := c.From.Examine(from)
	if errno != 0 {
		return errno
	}
	for _, own := range [...]string{"origin", "uuid", "upper"} {
		delete(top.Xattrs, c.From.prefix+own)
	}
	if errno := sys.Errno(unix.Fchmodat(c.To.FD, to, unix.S_IRWXU, 0)); errno != 0 {
		return errno
	}
	return c.copyDir(from, to, top)
}

// CopyIndex copies the index in an overlay's work directory, if that has any file.
func (c *Copier) CopyIndex(from, to string) error {
	items, _ := c.From.List(from+"/index", nil) // there is none in a user namespace
	for _, item := range items {
		if item.IsDir() || item.IsWhiteout() || strings.HasPrefix(item.Name, "#") { // the kernel's temporary names
			continue
		}
		if err := c.To.mkdir(to + "/index"); err != nil && err != unix.EEXIST {
			return err
		}
		if errno := c.copyItem(from+"/index/"+item.Name, to+"/index/"+item.Name, item); errno != 0 && errno != unix.ENOENT {
			return errno
		}
	}
	return nil
}

// Finish gives the directories their attributes, which could have kept the copier out.
func (c *Copier) Finish() error {
	for _, dir := range c.dirs {
		if errno := c.setAttributes(dir.name, dir.item); errno != 0 {
			return errno
		}
	}
	return nil
}

func (c *Copier) copyDir(from, to string, dir Item) error {
	if len(from) > MaxPath {
		return fmt.Errorf("%.200q...: %w", from, unix.ENAMETOOLONG)
	}
	items, errno := c.From.List(from, nil)
	if errno != 0 && errno != unix.ENOENT && errno != unix.ENOTDIR && errno != unix.ELOOP { // a guest may have moved it
		return errno
	}
	for _, item := range items {
		if err := c.Check(); err != nil {
			return err
		}
		source, target := from+"/"+item.Name, to+"/"+item.Name
		if errno := c.copyItem(source, target, item); errno != 0 && errno != unix.ENOENT {
			return errno
		}
		if item.IsDir() {
			if err := c.copyDir(source, target, item); err != nil {
				return err
			}
		}
	}
	c.dirs = append(c.dirs, copiedDir{to, dir})
	return nil
}

func (c *Copier) copyItem(source, target string, item Item) unix.Errno {
	dir, errno := c.To.Open(path.Dir(target), unix.O_PATH)
	if errno != 0 {
		return errno
	}
	defer sys.Close(dir)
	if first, found := c.linked[item.Ino]; found {
		fd, errno := c.To.Open(first, unix.O_PATH)
		if errno != 0 {
			return errno
		}
		defer sys.Close(fd)
		return sys.Errno(unix.Linkat(unix.AT_FDCWD, sys.FDPath(fd), dir, item.Name, unix.AT_SYMLINK_FOLLOW))
	}
	switch item.Kind {
	case unix.S_IFDIR:
		if errno = sys.Errno(unix.Mkdirat(dir, item.Name, unix.S_IRWXU)); errno != 0 {
			return errno
		}
		return sys.Errno(unix.Fchmodat(dir, item.Name, unix.S_IRWXU, 0))
	case unix.S_IFLNK:
		errno = sys.Errno(unix.Symlinkat(item.Target, dir, item.Name))
	case unix.S_IFREG:
		errno = c.copyFile(source, dir, item)
	default:
		errno = sys.Errno(unix.Mknodat(dir, item.Name, item.Kind, 0))
	}
	if errno != 0 {
		return errno
	}
	if item.Stat.Nlink > 1 {
		if c.linked == nil {
			c.linked = map[uint64]string{}
		}
		c.linked[item.Ino] = target
	}
	return c.setAttributes(target, item)
}

func (c *Copier) setAttributes(name string, item Item) unix.Errno {
	return c.To.SetAttributes(name, cred.AttributesOf(item.Stat), item.Xattrs, item.Stat.Atime, item.Stat.Mtime)
}

// copyFile leaves holes as they are.
func (c *Copier) copyFile(name string, dir int, item Item) unix.Errno {
	source, errno := c.From.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOATIME)
	if errno != 0 {
		return errno
	}
	defer sys.Close(source)
	st, errno := host.StatFD(source)
	if errno != 0 || host.KindOf(st) != unix.S_IFREG {
		return unix.ENOENT
	}
	target, errno := host.OpenAt(dir, item.Name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if errno != 0 {
		return errno
	}
	defer sys.Close(target)
	for at, size := int64(0), int64(st.Size); at < size; {
		start, err := unix.Seek(source, at, unix.SEEK_DATA)
		if err != nil {
			break // the rest is a hole
		}
		end, err := unix.Seek(source, start, unix.SEEK_HOLE)
		if err == nil {
			_, err = unix.Seek(target, start, unix.SEEK_SET)
		}
		for at = start; err == nil && at < min(end, size); {
			var n int
			if n, err = unix.Sendfile(target, source, &at, int(min(end, size)-at)); n == 0 && err == nil {
				size = at // a guest has truncated it
			} else if err == unix.EINTR {
				err = nil
			}
		}
		if err != nil && err != unix.ENXIO {
			return sys.Errno(err)
		}
		at = max(at, end, start+1)
	}
	return sys.Errno(unix.Ftruncate(target, int64(st.Size)))
}
