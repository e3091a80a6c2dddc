package kernel

import (
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs/host"
)

// overlayfs moves descriptors to a file's copy, but not mappings. Even a new mapping shows the host's file, if its descriptor is
// older than the copy. The engine sees neither the copy-up nor munmap, so it cannot repair that, and can say only that it may have happened.

// maxMappings is how many files are remembered for one process. The oldest make room.
const maxMappings = 256

// Mappings remembers the files that guests have mapped shared and read-only. The zero value is ready for use.
type Mappings struct {
	byProcess map[*threads.Process][]mapping // a slice is never changed, so that a fork can share it
}

type mapping struct {
	path string
	// stale is set if the mapping may have been out of date from the start. Otherwise the file had this size and mtime.
	stale bool
	size  uint64
	mtime host.Time
}

// copyOf returns the status of a path's copy in an upper layer, or nil if it has none or is the sandbox's own.
func (e *Engine) copyOf(name string) *host.Stat {
	item, errno := e.store.Examine(e.upperOf(name))
	if errno != 0 || item.Kind != unix.S_IFREG || !item.HasCopiedData() {
		return nil
	}
	return item.Stat
}

// NoteMapping is for a process that is about to map its descriptor fd.
func (op *Op) NoteMapping(all *Mappings, p *threads.Process, fd int) {
	task := hostproc.Of(op.tid)
	name, _ := host.ReadlinkAt(unix.AT_FDCWD, task.FDPath(fd))
	st, errno := host.StatAt(unix.AT_FDCWD, task.FDPath(fd), 0)
	if errno != 0 || !path.IsAbs(name) || st.Nlink == 0 || op.upperOf(name) == "" || task.AccessMode(fd) != unix.O_RDONLY {
		return
	}
	m := mapping{path: name, size: st.Size, mtime: st.Mtime}
	switch item, errno := op.store.Examine(op.upperOf(name)); {
	case errno != 0: // it is still the host's
	case item.Kind == unix.S_IFREG && item.HasCopiedData():
		// A program seldom maps a descriptor that it did not open itself.
		if m.stale = time.Unix(0, host.Nanos(item.Stat.Btime)).After(p.ExecTime()) && item.Stat.Mtime != op.hostMtime(name); !m.stale {
			return
		}
	case !item.CopiedUp():
		return
	}
	known := all.byProcess[p]
	if slices.Contains(known, m) {
		return
	}
	if all.byProcess == nil {
		all.byProcess = map[*threads.Process][]mapping{}
	}
	all.byProcess[p] = append(slices.Clip(known[max(0, len(known)+1-maxMappings):]), m)
}

func (e *Engine) hostMtime(name string) (mtime host.Time) {
	if st := e.hostStat(name); st != nil {
		mtime = st.Mtime
	}
	return mtime
}

// Empty reports whether no process has such a mapping.
func (all *Mappings) Empty() bool { return len(all.byProcess) == 0 }

// Inherit gives a new process its parent's mappings.
func (all *Mappings) Inherit(child *threads.Process) {
	if known := all.byProcess[child.Parent()]; known != nil && all.byProcess[child] == nil {
		all.byProcess[child] = known
	}
}

// Forget is for a process that has ended, or has run a new program.
func (all *Mappings) Forget(p *threads.Process) { delete(all.byProcess, p) }

// Of returns a command's processes that have mappings.
func (all *Mappings) Of(command uint64) (found []*threads.Process) {
	for p := range all.byProcess {
		if p.Command == command {
			found = append(found, p)
		}
	}
	return found
}

// StaleMappings returns the files that have been written since a process mapped them.
func (e *Engine) StaleMappings(all *Mappings, p *threads.Process) (paths []string) {
	for _, m := range all.byProcess[p] {
		if copied := e.copyOf(m.path); m.stale || copied != nil && (copied.Size != m.size || copied.Mtime != m.mtime) {
			paths = append(paths, m.path)
		}
	}
	return paths
}
