package changes

import (
	"fmt"
	"path"
	"slices"

	"github.com/bvisor/bvisor/vfs/host"
)

// keepRemainder prepares the sandbox to go on showing the changes that are not applied. Those that were
// moved still read the host's objects, so they need a copy of any that Apply is about to change.
func (a *applier) keepRemainder(roots []string, outside []Change) (*Applied, error) {
	applied, within := &Applied{Roots: roots}, newPathSet(roots)
	// Rebase does not look into a shared directory.
	for _, m := range a.survey.places().Mounts() {
		if view := a.survey.layer.View; within.holds(m.Target) && !within.exact[m.Target] && view.Check(path.Dir(m.Target)).Shared {
			applied.Roots = append(slices.Clip(applied.Roots), m.Target)
		}
	}
	for _, s := range a.skipped {
		applied.Kept = append(applied.Kept, *s.Change)
	}
	var written []string
	var above []Change // new directories above a root stay the sandbox's own, even once they are written
	for _, s := range a.steps {
		if written = append(written, s.Path); !within.holds(s.Path) {
			above = append(above, *s.Change)
		}
	}
	touched := newPathSet(written)
	// staysWhole reports whether the host keeps a path, and all below it, while the sandbox goes on hiding it.
	staysWhole := func(name string) bool {
		s := a.byPath[name]
		return s != nil && !touched.exact[name] && !touched.above[name] && (!s.Old.IsDir() || !s.New.IsDir())
	}
	showsHost := map[string]string{} // the source of each directory that needs no copy
	for _, c := range slices.Concat(above, applied.Kept, outside) {
		kept := within.holds(c.Path)
		if c.New == nil || c.New.Source == c.Path || c.New.Source == "" || !kept && !within.holds(c.New.Source) {
			continue
		}
		// Rebase rebuilds the directories in the roots from their kept entries.
		cut := kept && c.New.IsDir() || within.holds(c.New.Source) && !staysWhole(c.New.Source)
		if !cut && c.New.IsDir() {
			showsHost[c.Path] = c.New.Source
		}
		if c.isLost() || !cut && showsHost[path.Dir(c.Path)] == path.Dir(c.New.Source) {
			continue
		}
		if err := a.ctx.Err(); err != nil {
			return nil, err
		}
		if err := a.survey.source.Detach(c.Path, cut); err != nil {
			return nil, fmt.Errorf("keep a copy of %q, which was %q, in the sandbox: %w", c.Path, c.New.Source, err)
		}
		if cut {
			applied.Detached = append(applied.Detached, c.Path)
		}
	}
	// A new root may be in a host directory that the guests have moved away, and must not turn up there.
	newRoots := slices.DeleteFunc(a.hostChanges(), func(c HostChange) bool {
		return !c.Adds || host.Within(path.Dir(c.Path), roots...)
	})
	return applied, a.survey.source.Preserve(newRoots)
}
