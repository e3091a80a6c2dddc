package kernel

import (
	"errors"
	"fmt"
	"path"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
	"github.com/bvisor/bvisor/vfs/kernel/store"
	"github.com/bvisor/bvisor/vfs/view"
)

// snapshot is a way to a sandbox's upper layers. The fork copies them as it starts, while the sandbox goes on.
type snapshot struct {
	view    *view.View
	store   *store.Store
	plan    *plan.Plan
	history history

	resets    *atomic.Uint64
	resetsNow uint64
}

func (s *snapshot) View() *view.View     { return s.view }
func (*snapshot) Stores() map[string]int { return nil }
func (s *snapshot) Close()               { s.store.Close() }

// Snapshot implements vfs.Engine.
func (e *Engine) Snapshot(bool) (vfs.Snapshot, error) {
	e.catchUp()
	clone, err := e.store.Clone()
	if err != nil {
		return nil, err
	}
	return &snapshot{e.options.View.Clone(), clone, e.plan, e.history.clone(), e.resets, e.resets.Load()}, nil
}

var errMountsMoved = errors.New("the host's directories have changed too much since the sandbox started; export its changes, and import them")

// startFrom copies a snapshot's changes, which must fit in size bytes, before the overlays are mounted.
func (e *Engine) startFrom(from *snapshot, size int64) error {
	copier := store.Copier{From: from.store, To: e.store, Check: func() error {
		if from.resets.Load() != from.resetsNow {
			return errors.New("the sandbox was reset meanwhile")
		}
		if used, _ := e.Usage(); used > size {
			return fmt.Errorf("they do not fit in the fork's disk limit: %w", unix.ENOSPC)
		}
		return nil
	}}
	for _, was := range from.plan.Mounts {
		if was.Mount != plan.Overlay {
			continue
		}
		is := e.plan.Find(was.Path)
		if is == nil || is.Mount != plan.Overlay {
			if items, _ := from.store.List(plan.Of(plan.Uppers, was.Layer), nil); len(items) > 0 {
				return errMountsMoved
			}
			continue
		}
		if err := copier.Copy(plan.Of(plan.Uppers, was.Layer), plan.Of(plan.Uppers, is.Layer)); err != nil {
			return err
		}
		if err := copier.CopyIndex(plan.Of(plan.Works, was.Layer), plan.Of(plan.Works, is.Layer)); err != nil {
			return err
		}
	}
	if err := errors.Join(copier.Check(), copier.Finish()); err != nil {
		return err
	}
	e.history, e.changed = from.history, true
	return e.checkMountPoints()
}

// checkMountPoints makes sure that the upper layers have nothing of their own on the way to a mount. The launcher would
// follow a symlink there.
func (e *Engine) checkMountPoints() error {
	for _, m := range e.plan.Mounts[1:] {
		overlay := e.plan.MountOf(path.Dir(m.Path))
		for name := m.Path; overlay.Mount == plan.Overlay && name != overlay.Path; name = path.Dir(name) {
			item, errno := e.store.Examine(upperIn(overlay, name))
			if errno != unix.ENOENT && (errno != 0 || !item.IsDir() || lowerOf(overlay, path.Dir(name), &item) != name) {
				return errMountsMoved
			}
		}
	}
	return nil
}
