package kernel

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/store"
)

// A survey reads its files after the guests have gone on, so each gets a second name that they cannot take away.
// Guests can see that in a file's link count. So it is done only when something is about to be able to change them.

// data is a file of an upper layer. It is this engine's changes.Data.
type data struct {
	name   string // in the store
	pinned bool
}

type pins struct {
	waiting map[*data]struct{} // those that have no second name yet
	serial  int
}

func (p *pins) add(name string) *data {
	d := &data{name: name}
	if p.waiting == nil {
		p.waiting = map[*data]struct{}{}
	}
	p.waiting[d] = struct{}{}
	return d
}

// pin does what it can. A file that it cannot link is still read by its own name, if it keeps that.
// It reports whether a guest has already taken the file from that name.
func (e *Engine) pin(d *data) (gone bool) {
	delete(e.pins.waiting, d)
	fd, errno := e.store.Open(d.name, unix.O_PATH)
	if errno != 0 {
		return errno == unix.ENOENT || errno == unix.ENOTDIR || errno == unix.ELOOP
	}
	defer sys.Close(fd)
	if st, errno := host.StatFD(fd); errno == 0 && host.KindOf(st) != unix.S_IFREG {
		return true
	}
	e.pins.serial++
	name := store.Pins + "/" + strconv.Itoa(e.pins.serial)
	if errno = e.store.Link(fd, name); errno == 0 {
		d.name, d.pinned = name, true
	}
	return errno == unix.ENOENT
}

// beforeChange comes before anything that could change the upper layers.
func (e *Engine) beforeChange() {
	for d := range e.pins.waiting {
		e.pin(d)
	}
	e.pins.waiting = nil
}

func (s source) Unpin(pinned []changes.Data) {
	for _, d := range pinned {
		d := d.(*data)
		if delete(s.pins.waiting, d); d.pinned {
			_ = unix.Unlinkat(s.store.FD, d.name, 0) // nothing else removes it
			d.pinned = false
		}
	}
}

func (s source) Stat(files []changes.Data) ([]*host.Stat, error) {
	stats := make([]*host.Stat, len(files))
	for i, d := range files {
		if st, errno := s.store.Stat(d.(*data).name); errno == 0 && host.KindOf(st) == unix.S_IFREG {
			stats[i] = st
		}
	}
	return stats, nil
}

func (s source) Open(d changes.Data) (*os.File, error) {
	fd, errno := s.store.Open(d.(*data).name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOATIME)
	if errno == unix.ELOOP || errno == unix.ENXIO {
		errno = unix.ENOENT
	}
	if errno != 0 {
		return nil, errno
	}
	switch st, failed := host.StatFD(fd); {
	case failed != 0 || host.KindOf(st) != unix.S_IFREG:
		errno = unix.ENOENT
	case s.isClosedToGuests(st):
		errno = unix.EACCES
	default:
		return os.NewFile(uintptr(fd), "file"), nil
	}
	sys.Close(fd)
	return nil, errno
}

// isClosedToGuests keeps a root supervisor from handing out, in a diff or an archive, a host file that its guests
// could move but not read. The kernel copies such a file up with root's rights.
func (e *Engine) isClosedToGuests(st *host.Stat) bool {
	user := e.options.User
	return user.Foreign && !user.Owns(st.Uid) && !user.May(cred.AttributesOf(st), unix.R_OK)
}
