package follow

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
)

// maxListings is how often the descriptors of a process are listed while it keeps closing some.
const maxListings = 3

// isHeldBy reports whether a process has the old file open, or has a shared mapping of it. If the process is running, and
// its descriptors change too quickly to tell, the answer is yes.
func (m *move) isHeldBy(p *threads.Process, running bool) bool {
	listed, live := map[*fdtable.Ref]bool{}, 0
	for _, tid := range p.Tids() {
		table := m.follower.Threads.Thread(tid).Files()
		for try := 1; !listed[table]; try++ {
			found, all, vanished := m.descriptorsOf(tid)
			if len(found) > 0 || vanished && running && try == maxListings {
				return true
			}
			if all == 0 { // a thread that is exiting shows none
				break
			}
			listed[table], live = !vanished || !running, tid
		}
	}
	if live == 0 {
		live = p.Pid
	}
	// A program maps a file before it closes it, so the mappings come second.
	return len(m.mappingsOf(live)) > 0
}

// descriptorsOf returns a thread's descriptors on the old file, and how many it has in all. If one has vanished
// during the listing, a duplicate of it may have been missed.
func (m *move) descriptorsOf(tid int) (found []int, all int, vanished bool) {
	task := hostproc.Of(tid)
	fds, _ := task.FDs()
	for _, fd := range fds {
		if st, errno := host.StatAt(unix.AT_FDCWD, task.FDPath(fd), unix.AT_STATX_DONT_SYNC); errno != 0 {
			vanished = true
		} else if host.IDOf(st) == m.Old {
			found = append(found, fd)
		}
	}
	return found, len(fds), vanished
}

// mappingsOf returns a thread's shared mappings of the old file.
func (m *move) mappingsOf(tid int) (found []hostproc.Mapping) {
	hostproc.Of(tid).EachMapping(func(mapping *hostproc.Mapping) {
		// On btrfs and overlayfs, maps and stat disagree about the device.
		if strings.HasSuffix(mapping.Permissions, "s") && (host.ID{Dev: mapping.Dev, Ino: mapping.Ino} == m.Old || mapping.Path == m.OldPath) {
			found = append(found, *mapping)
		}
	})
	return found
}
