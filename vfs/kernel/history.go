package kernel

import (
	"maps"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
	"github.com/bvisor/bvisor/vfs/kernel/store"
)

// An upper layer says what the guests have changed, but not what they changed it from. So after each command the
// engine looks for paths that are new in a directory which the host has too, and records the host's version.
// A host object that has changed since the command began counts as a conflict, because the guests may have seen it
// either way.

const (
	// maxCovered is how many objects below deleted and moved directories are recorded after one command. The
	// rest are judged by their times.
	maxCovered = 1 << 16
	// settleTime is longer than a tick of the clock that files' times come from.
	settleTime = 20 * time.Millisecond
)

// history is what the upper layers do not record.
type history struct {
	// since is when the overlays last showed the host afresh, in nanoseconds.
	since int64
	// origins has each host path that the sandbox has taken.
	origins map[string]origin
	// dirs has the directories of the upper layers through which the host's own still show.
	dirs map[string]*mergedDir
	// lineages has, for a path that something was renamed to, the host path whose data that carries.
	lineages map[string]string
	// budget is what is left of maxCovered.
	budget int
}

type origin struct {
	changes.Origin
	// shown are the attributes that guests saw. In a user namespace, those of a mask differ from the host's.
	shown cred.Attributes
	// covered is set for a directory once what was below it has been recorded.
	covered bool
}

type mergedDir struct {
	// ctime is that of the upper directory when it was last read, or zero if it could change and keep that time.
	ctime  int64
	merged []string
	// first has the names at which the sandbox had something before the host did.
	first map[string]bool
}

func newHistory() history {
	return history{origins: map[string]origin{}, dirs: map[string]*mergedDir{}, lineages: map[string]string{}}
}

func (h *history) clone() history {
	copied := history{origins: maps.Clone(h.origins), dirs: make(map[string]*mergedDir, len(h.dirs)), lineages: maps.Clone(h.lineages)}
	for name, dir := range h.dirs {
		copied.dirs[name] = &mergedDir{first: maps.Clone(dir.first)}
	}
	return copied
}

func (h *history) dir(name string) *mergedDir {
	if h.dirs[name] == nil {
		h.dirs[name] = new(mergedDir)
	}
	return h.dirs[name]
}

// noteFirst records that whatever the host has at a path, the guests did not start from it.
func (h *history) noteFirst(name string) {
	dir := h.dir(path.Dir(name))
	if dir.first == nil {
		dir.first = map[string]bool{}
	}
	dir.first[path.Base(name)] = true
}

// catchUp records the origins of what has come into the upper layers.
func (e *Engine) catchUp() {
	if !e.changed && !e.options.Running() {
		return
	}
	e.changed, e.history.budget = false, maxCovered
	e.settle()
	for _, m := range e.overlays() {
		e.scan(m, m.Path)
	}
}

// scan looks for new entries in a merged directory, and in those below it.
func (e *Engine) scan(overlay *plan.Node, name string) {
	h, upper := &e.history, upperIn(overlay, name)
	st, errno := e.store.Stat(upper)
	if errno != 0 {
		return
	}
	dir := h.dir(name)
	if ctime := host.Nanos(st.Ctime); ctime != dir.ctime {
		if dir.ctime = ctime; time.Since(time.Unix(0, ctime)) < settleTime {
			dir.ctime = 0
		}
		e.readDir(overlay, name, upper, dir)
	}
	for _, entry := range dir.merged {
		e.scan(overlay, host.Join(name, entry))
	}
}

func (e *Engine) readDir(overlay *plan.Node, name, upper string, dir *mergedDir) {
	h := &e.history
	matters := func(entry string) bool {
		at := host.Join(name, entry)
		if n := e.plan.Find(at); n != nil && n.Mount != plan.None {
			return false
		}
		return !dir.first[entry] && e.options.View.Check(at).Visible
	}
	items, errno := e.store.List(upper, func(entry host.Dirent) bool {
		_, known := h.origins[host.Join(name, entry.Name)]
		return (!known || entry.Kind == unix.S_IFDIR) && matters(entry.Name)
	})
	if errno != 0 { // a guest has just removed it
		dir.ctime = 0
		return
	}
	first := map[string]bool{}
	dir.merged = dir.merged[:0]
	for i := range items {
		item, at := &items[i], host.Join(name, items[i].Name)
		if dir.first[item.Name] {
			first[item.Name] = true
		}
		if !matters(item.Name) {
			continue
		}
		inPlace := item.Stat != nil && item.IsDir() && lowerOf(overlay, name, item) == at
		switch {
		case !e.take(at, item, inPlace):
			if n := e.plan.Find(at); n == nil || !n.Builtin {
				first[item.Name] = true
			} else if inPlace {
				dir.merged = append(dir.merged, item.Name)
			}
		case inPlace:
			dir.merged = append(dir.merged, item.Name)
		}
	}
	dir.first = first
}

// lowerOf returns the path of the layers below that shows through an upper directory, or "". dir is the same
// for the directory that it is in.
func lowerOf(overlay *plan.Node, dir string, item *store.Item) string {
	switch redirect := item.Redirect(); {
	case item.Opaque() || overlay.Bare: // there guests could set any attribute
		return ""
	case path.IsAbs(redirect):
		return path.Join(overlay.Path, redirect)
	case dir == "":
		return ""
	case redirect != "":
		return host.Join(dir, redirect)
	}
	return host.Join(dir, item.Name)
}

// take records the origin of a path that the sandbox holds, unless that is known. It reports whether there is one.
// inPlace says that the host's directory still shows there.
func (e *Engine) take(name string, item *store.Item, inPlace bool) bool {
	h := &e.history
	o, known := h.origins[name]
	if !known {
		st := e.hostStat(name)
		if st == nil {
			return false
		}
		bornSince := st.Mask&unix.STATX_BTIME != 0 && host.Nanos(st.Btime) > h.since
		if bornSince && item != nil && !item.IsWhiteout() && !item.CopiedUp() {
			return false
		}
		o = h.originOf(st)
		if n := e.plan.Find(name); n != nil {
			o.shown = n.Attributes
		}
	}
	switch {
	case !o.IsDir() || o.covered == !inPlace:
	case inPlace: // it has been moved back
		maps.DeleteFunc(h.origins, func(below string, _ origin) bool {
			if !host.Within(below, name) {
				return false
			}
			_, errno := e.store.Stat(e.upperOf(below))
			return errno == unix.ENOENT
		})
		o.covered, o.Shown = false, false
	default:
		o.covered, o.Taken = true, h.since
		o.Shown = !e.cover(name)
	}
	h.origins[name] = o
	return true
}

func (h *history) originOf(st *host.Stat) origin {
	o := origin{Origin: changes.Origin{Version: host.VersionOf(st), Taken: h.since}, shown: cred.AttributesOf(st)}
	if !o.IsDir() && host.Nanos(st.Ctime) > h.since {
		o.ID = host.ID{} // which no object has
	}
	return o
}

// cover records the origins of what a host directory holds, since it no longer shows at its own path. It
// reports whether it has got to them all.
func (e *Engine) cover(dir string) (whole bool) {
	h, finder := &e.history, e.options.View.Finder(e.host)
	var names []string
	errno := finder.EachEntry(dir, func(entry host.Dirent) bool {
		if entry.Name != ".." {
			names, h.budget = append(names, host.Join(dir, entry.Name)), h.budget-1
		}
		return h.budget > 0
	})
	finder.Close()
	whole = errno == 0 && h.budget > 0
	for _, name := range names {
		o, known := h.origins[name]
		if !known {
			st := e.hostStat(name)
			if st == nil || st.Mask&unix.STATX_BTIME != 0 && host.Nanos(st.Btime) > h.since || h.dirs[dir] != nil && h.dirs[dir].first[path.Base(name)] {
				continue // the guests never saw it
			}
			o = h.originOf(st)
		}
		if o.IsDir() && !o.covered {
			o.covered, o.Taken = true, h.since
			o.Shown = h.budget <= 0 || !e.cover(name)
		}
		h.origins[name] = o
	}
	return whole
}

// hostStat returns the status of what the view shows at a host path, or nil.
func (e *Engine) hostStat(name string) *host.Stat {
	if !e.options.View.Check(name).Visible {
		return nil
	}
	finder := e.options.View.Finder(e.host)
	defer finder.Close()
	o, _ := finder.FindEntry(name)
	return o.Stat
}
