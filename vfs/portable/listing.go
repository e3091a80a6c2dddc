package portable

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
)

// maxListed bounds the entries in all the listings of one sandbox. Past it the others are
// dropped, and made again if their readers go on.
const maxListed = 1 << 20

// listing is the state of an open directory.
type listing struct {
	entries  []vfs.Dirent // as they were at the first read
	position int
	ended    bool
}

// listingCache has the open directories whose entries are in memory.
type listingCache struct {
	files   map[*File]struct{}
	entries int
}

func (c *listingCache) keep(f *File, entries []vfs.Dirent) {
	if c.entries+len(entries) > maxListed {
		for other := range c.files {
			c.drop(other)
		}
	}
	if c.files == nil {
		c.files = map[*File]struct{}{}
	}
	f.listing.entries, c.files[f] = entries, struct{}{}
	c.entries += len(entries)
}

func (c *listingCache) drop(f *File) {
	c.entries -= len(f.listing.entries)
	f.listing.entries = nil
	delete(c.files, f)
}

// ReadDir offers the next entries of an open directory, each with the position after it, until
// take refuses one.
func (op *Op) ReadDir(d Descriptor, take func(entry vfs.Dirent, next int) bool) unix.Errno {
	f := d.File
	switch op.fs.refresh(&d.Node); {
	case f.PathOnly():
		return unix.EBADF
	case !d.Node.IsDir():
		return unix.ENOTDIR
	case d.Node.isRemoved():
		return unix.ENOENT
	case f.listing.ended:
		return 0
	case f.listing.entries == nil:
		entries, errno := op.listAll(d.Node)
		if errno != 0 {
			return errno
		}
		op.fs.listings.keep(f, entries)
	}
	if in := d.Node.in; in != nil && in.Host == "" { // the kernel reports it for a host directory
		in.Accessed()
		op.overlay.Events.Changed(in, unix.IN_ACCESS)
	}
	l := &f.listing
	for ; l.position < len(l.entries); l.position++ {
		if !take(l.entries[l.position], l.position+1) {
			return 0
		}
	}
	l.ended = true
	return 0
}

// Seek handles a guest's move to a position in a directory, or to the start of a file. It reports
// whether that was all; otherwise the real descriptor must still be moved.
func (op *Op) Seek(d Descriptor, position int) (done bool) {
	f := d.File
	if f.placeholder == nil {
		if d.Node.IsGenerated() && position == 0 && f.flags&unix.O_ACCMODE == unix.O_RDONLY {
			generated{op: op}.regenerate(d.Node)
		}
		return false
	}
	if position == 0 {
		op.fs.listings.drop(f)
	}
	f.listing.position, f.listing.ended = position, false
	return true
}

// Position returns how many entries of an open directory have been read.
func (f *File) Position() int { return f.listing.position }

// listAll returns all of a directory's entries, "." and ".." first.
func (op *Op) listAll(dir Node) ([]vfs.Dirent, unix.Errno) {
	r := op.reader(&dir)
	self, errno := r.stat(dir)
	if errno != 0 {
		return nil, errno
	}
	entries := append(make([]vfs.Dirent, 0, 16),
		vfs.Dirent{Name: ".", Ino: self.Ino, Kind: unix.S_IFDIR}, vfs.Dirent{Name: "..", Ino: self.Ino, Kind: unix.S_IFDIR})
	// The host's own entry for ".." saves a stat, but is right only if the overlay cannot have moved the directory.
	_, onHost := r.(hostReader)
	if !onHost {
		entries[1].Ino = op.Identity(r.parent(dir)).Ino
	}
	errno = r.list(dir, func(entry vfs.Dirent) bool {
		if entry.Name != ".." {
			entries = append(entries, entry)
		} else if onHost {
			entries[1].Ino = entry.Ino
		}
		return true
	})
	if errno == unix.EACCES && op.showsEmpty(dir, unix.R_OK) {
		errno = 0
	}
	return entries, errno
}

// eachEntry visits the entries of a directory, without "." and "..", until visit returns false.
func (op *Op) eachEntry(dir Node, visit func(vfs.Dirent) bool) unix.Errno {
	r := op.reader(&dir)
	return r.list(dir, func(entry vfs.Dirent) bool { return entry.Name == ".." || visit(entry) })
}
