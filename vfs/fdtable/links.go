package fdtable

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// callsToKeep is how many descriptors in a row one thread must name to have its directory kept open.
const callsToKeep = 6

func linkTo(tid, fd int) string { return hostproc.Of(tid).FDPath(fd) }

// Links reads /proc/TID/fd. It keeps the busiest thread's directory open, which saves a third of each
// lookup. That descriptor stands for the thread, and not for whatever gets its id next.
//
// A sandbox's tables share one, so that guests cannot make the supervisor hold a descriptor for each
// table. The zero value is ready for use, and must be closed.
type Links struct {
	tid, streak int
	dir         int // open once streak has reached callsToKeep

	moving map[host.ID]host.ID
}

// BeginMove has descriptors on one object count as being on another, which is about to take its place in every table.
func (l *Links) BeginMove(from, to host.ID) {
	if l.moving == nil {
		l.moving = map[host.ID]host.ID{}
	}
	l.moving[from] = to
}

// EndMove undoes BeginMove.
func (l *Links) EndMove(from host.ID) { delete(l.moving, from) }

// identity returns what a descriptor with this status counts as being on.
func (l *Links) identity(st *host.Stat) host.ID {
	id := host.IDOf(st)
	for range len(l.moving) {
		if to, found := l.moving[id]; found {
			id = to
		}
	}
	return id
}

// stat returns the status of what link, made by linkTo for tid, leads to.
func (l *Links) stat(tid int, link string) (*host.Stat, unix.Errno) {
	if l.tid != tid {
		l.Close()
		l.tid = tid
	}
	cut := strings.LastIndexByte(link, '/')
	if l.streak++; l.streak == callsToKeep {
		l.dir, _ = host.OpenAt(unix.AT_FDCWD, link[:cut], unix.O_PATH, 0)
	}
	if l.streak < callsToKeep || l.dir < 0 {
		return host.StatAt(unix.AT_FDCWD, link, 0)
	}
	return host.StatAt(l.dir, link[cut+1:], 0)
}

// release closes tid's directory, if that is the one kept.
func (l *Links) release(tid int) {
	if l.tid == tid {
		l.Close()
	}
}

// Close closes the directory that is kept, if any.
func (l *Links) Close() {
	if l.streak >= callsToKeep {
		sys.Close(l.dir)
	}
	l.tid, l.streak = 0, 0
}
