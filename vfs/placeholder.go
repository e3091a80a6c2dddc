package vfs

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// maxPlaceholders bounds the directories and O_PATH descriptors that a sandbox has open.
const maxPlaceholders = 16384

// placeholder is an empty directory in the store. It stands in for one open directory or O_PATH
// descriptor at a time, so that its inode number identifies that open file through any dup, fork
// or SCM_RIGHTS, and so that no guest ever holds a host directory.
type placeholder struct {
	name string
	id   ID
	file *File
}

// placeholderPool reuses placeholders. The open file holds a flock on its placeholder, which the
// kernel drops at the last close: that tells which are free, with no descriptor kept and no sweep.
type placeholderPool struct {
	all  []*placeholder
	byID map[ID]*placeholder
	hand int // where the search for a free one goes on
}

// claim takes the mark that says a file of the store is in use. Guests' own locks are emulated,
// so they never disturb it.
func claim(fd int) bool { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil }

func (fs *FS) openPlaceholder(n Node, flags int) (Opened, unix.Errno) {
	p, fd, errno := fs.freePlaceholder(unix.O_RDONLY | unix.O_DIRECTORY | flags&unix.O_NONBLOCK)
	if errno != 0 {
		return Opened{}, errno
	}
	if p.file != nil {
		fs.listings.drop(p.file)
	}
	p.file = &File{node: n.Keep(), real: p.id, flags: flags, placeholder: p}
	return Opened{FD: fd, File: p.file}, 0
}

func (fs *FS) freePlaceholder(flags int) (*placeholder, int, unix.Errno) {
	pool := &fs.placeholders
	// Programs mostly close what they opened last, so start with that one. A few tries
	// suffice: when they fail, growing the pool makes the next search likelier to succeed.
	tries := min(len(pool.all), 8)
	if len(pool.all) == maxPlaceholders {
		tries = maxPlaceholders
	}
	for range tries {
		p := pool.all[pool.hand]
		fd, errno := openAt(fs.StoreFD, p.name, flags|unix.O_NOFOLLOW, 0)
		if errno != 0 {
			return nil, -1, errno
		}
		if claim(fd) {
			return p, fd, 0
		}
		closeFD(fd)
		pool.hand = (pool.hand + 1) % len(pool.all)
	}
	if len(pool.all) == maxPlaceholders {
		return nil, -1, unix.ENFILE
	}
	p := &placeholder{name: "d" + strconv.Itoa(len(pool.all))}
	if errno := fs.makeStoreDir(p.name); errno != 0 {
		return nil, -1, errno
	}
	fd, errno := openAt(fs.StoreFD, p.name, flags|unix.O_NOFOLLOW, 0)
	if errno != 0 {
		return nil, -1, errno
	}
	st, errno := statFD(fd)
	if errno != 0 || !claim(fd) {
		closeFD(fd)
		return nil, -1, unix.EIO
	}
	if p.id = idOf(st); pool.byID == nil {
		pool.byID = map[ID]*placeholder{}
	}
	pool.byID[p.id] = p
	pool.all = append(pool.all, p)
	return p, fd, 0
}

// makeStoreDir makes a directory in the store, unless it is there.
func (fs *FS) makeStoreDir(name string) unix.Errno {
	const mode = 0o711
	if err := unix.Mkdirat(fs.StoreFD, name, mode); err != nil && err != unix.EEXIST {
		return errnoOf(err)
	}
	return errnoOf(unix.Fchmodat(fs.StoreFD, name, mode, 0)) // past the embedder's umask
}

// inUse reports whether a guest still has the placeholder open as this file.
func (fs *FS) inUse(f *File) bool {
	if f.placeholder.file != f {
		return false
	}
	fd, errno := openAt(fs.StoreFD, f.placeholder.name, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
	defer closeFD(fd)
	return errno != 0 || !claim(fd)
}
