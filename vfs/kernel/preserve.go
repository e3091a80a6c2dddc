package kernel

import (
	"cmp"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
	"github.com/bvisor/bvisor/vfs/kernel/store"
)

// A moved directory goes on showing the host's. This file gives the sandbox a copy of its own when
// an Apply, in this sandbox or in one of its family, is about to change that.

func (s source) PauseMoves(paused bool) {
	if s.movesPaused, s.shownAt = paused, nil; !paused {
		// A directory that the overlay remembers may be one that the Apply has removed.
		_ = s.dropCaches() // this fails only if init has gone
	}
}

func (s source) Detach(name string, withBytes bool) error {
	o, errno := s.own().resolve(name, false)
	if errno != 0 {
		return errno
	}
	defer o.close()
	if errno = s.keep(o); errno != 0 || withBytes || host.KindOf(o.Stat) != unix.S_IFDIR {
		return sys.Err(errno)
	}
	// It goes on showing the host's, also once the directory above it no longer does.
	overlay := s.plan.MountOf(name)
	if lower := s.lowerAt(overlay, name); lower != "" && s.privileged {
		errno = s.store.SetRedirect(upperIn(overlay, name), path.Join("/", lower[len(overlay.Path):]))
	}
	return sys.Err(errno)
}

// lowerAt returns the path of the layers below that shows through a directory of an upper layer, or "".
func (e *Engine) lowerAt(overlay *plan.Node, name string) string {
	if name == overlay.Path {
		return name
	}
	item, errno := e.store.Examine(upperIn(overlay, name))
	if errno != 0 || !item.IsDir() {
		return ""
	}
	return lowerOf(overlay, e.lowerAt(overlay, path.Dir(name)), &item)
}

// keep copies an object up.
func (e *Engine) keep(o object) unix.Errno {
	if e.isCopiedUp(o.path) {
		return 0
	}
	e.changed = true
	return copyUp(o)
}

func (s source) Preserve(coming []changes.HostChange) error {
	shownAt := s.shownAt
	if shownAt == nil {
		if shownAt = s.movedDirs(); s.movesPaused {
			s.shownAt = shownAt
		}
	}
	for _, c := range coming {
		for above := c.Path; len(shownAt) > 0 && above != "/"; above = path.Dir(above) {
			at, moved := shownAt[above]
			if !moved {
				continue
			}
			// If the host has lost the object already, it is too late.
			if errno := s.preserve(at+c.Path[len(above):], c, above == c.Path); errno != 0 && errno != unix.ENOENT && errno != unix.ENOTDIR {
				return fmt.Errorf("what was %q: %w", c.Path, errno)
			}
			break
		}
	}
	return nil
}

// movedDirs returns where each host directory that has been moved shows now.
func (e *Engine) movedDirs() map[string]string {
	shownAt := map[string]string{}
	var walk func(overlay *plan.Node, name, lower string)
	walk = func(overlay *plan.Node, name, lower string) {
		items, _ := e.store.List(upperIn(overlay, name), func(entry host.Dirent) bool { return entry.Kind == unix.S_IFDIR })
		for _, item := range items {
			if at := host.Join(name, item.Name); item.IsDir() && len(at) < store.MaxPath {
				source := lowerOf(overlay, lower, &item)
				if item.Redirect() != "" && source != "" && source != at {
					shownAt[source] = at
				}
				walk(overlay, at, source)
			}
		}
	}
	if e.privileged && len(e.history.lineages) > 0 {
		for _, m := range e.overlays() {
			walk(m, m.Path, m.Path)
		}
	}
	return shownAt
}

// preserve keeps a host change from showing at a path in a moved directory. top is set for that directory itself.
func (e *Engine) preserve(at string, c changes.HostChange, top bool) unix.Errno {
	if c.Adds {
		dir, errno := e.own().resolve(path.Dir(at), false)
		if errno != 0 {
			return errno
		}
		defer dir.close()
		if errno = e.keep(dir); errno == 0 && dir.path == path.Dir(at) && !top {
			errno = e.store.Whiteout(e.upperOf(at))
		}
		if errno == unix.EEXIST {
			return 0
		}
		return errno
	}
	o, errno := e.own().resolve(at, false)
	if errno != 0 {
		return errno
	}
	defer o.close()
	if o.path != at {
		return 0
	}
	if errno = e.keep(o); errno == 0 && c.Removes && host.KindOf(o.Stat) == unix.S_IFDIR { // its entries came first
		errno = e.cut(at)
	}
	return errno
}

// cut stops the host from showing through an upper directory, which has copies of all that it showed.
func (e *Engine) cut(name string) unix.Errno {
	upper := e.upperOf(name)
	items, errno := e.store.List(upper, func(host.Dirent) bool { return false })
	if errno = cmp.Or(errno, e.store.SetOpaque(upper, true)); errno != 0 {
		return errno
	}
	for _, item := range items {
		if item.IsWhiteout() { // in a directory that is not merged it would be listed
			errno = cmp.Or(errno, e.store.Remove(upper+"/"+item.Name))
		}
	}
	return errno
}
