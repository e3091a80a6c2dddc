package changes

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// This file looks at what the guests have done outside the roots.

// walk visits the layer's entries, and goes into each directory for which visit returns true.
func (l *Layer) walk(visit func(path string, e *Entry) bool) {
	var descend func(at string, dir *Entry)
	descend = func(at string, dir *Entry) {
		for name, e := range dir.Entries {
			if below := host.Join(at, name); e != nil && visit(below, e) {
				descend(below, e)
			}
		}
	}
	descend("/", l.Root)
}

// destinations lists the changes outside roots that may hold the data of a host file which one of inside
// destroys: all that was moved from there, and whatever could be a copy.
func (s *Survey) destinations(ctx context.Context, roots []string, inside []Change) ([]Change, error) {
	shapes := map[shape]bool{}
	for i := range inside {
		if c := &inside[i]; mayHaveCopy(c) {
			shapes[shapeOf(c.Old)] = true
		}
	}
	within := newPathSet(roots)
	var paths, filePaths []string
	var files []*Object
	s.layer.walk(func(at string, e *Entry) bool {
		from := e.movedFrom()
		switch {
		case within.holds(at):
			return false
		case from != "" && from != at && within.leadsTo(from):
			paths = append(paths, at)
			return false
		case e.Kind() == unix.S_IFLNK && !e.Builtin && shapes[shape{target: e.Target}]:
			paths = append(paths, at)
		case e.Data != nil && len(shapes) > 0:
			filePaths, files = append(filePaths, at), append(files, &Object{data: e.Data})
		}
		return true
	})
	if err := s.measure(ctx, files); err != nil {
		return nil, err
	}
	for i, o := range files {
		if shapes[shapeOf(o)] {
			paths = append(paths, filePaths[i])
		}
	}
	if len(paths) == 0 {
		return nil, nil
	}
	found, err := s.list(ctx, paths, nil)
	return slices.DeleteFunc(found, func(c Change) bool { return within.holds(c.Path) || c.Old == nil && within.above[c.Path] }), err
}

// maxMoveChain bounds how often ForArchive goes through all the changes.
const maxMoveChain = 64

// ForArchive returns the changes in roots that are not omitted, and any other place that the data which they
// destroy was moved to. An archive that had only that half of a move would lose the data when it is applied.
// Such a place can replace data that has moved on in turn.
func (s *Survey) ForArchive(ctx context.Context, roots []string, all []Change, omitted Omissions) ([]Change, error) {
	found := omitted.RestForArchive(slices.Clone(all))
	leftOut := slices.DeleteFunc(slices.Clone(all), func(c Change) bool { return !omitted.Has(&c) || c.New == nil })
	for range maxMoveChain + 1 {
		paths, err := s.missingPlaces(ctx, roots, found, leftOut)
		if err != nil || len(paths) == 0 {
			return found, err
		}
		more, err := s.Changes(ctx, paths, nil)
		if err != nil {
			return nil, err
		}
		roots, found = slices.Concat(roots, paths), append(found, more...)
		slices.SortStableFunc(found, inTreeOrder)
		found = slices.CompactFunc(found, func(a, b Change) bool { return a.Path == b.Path })
	}
	return nil, fmt.Errorf("data was moved along a chain of over %d places that are left out; choose those too", maxMoveChain)
}

// inTreeOrder puts each directory directly before its entries.
func inTreeOrder(a, b Change) int {
	return strings.Compare(strings.ReplaceAll(a.Path, "/", "\x00"), strings.ReplaceAll(b.Path, "/", "\x00"))
}

// missingPlaces returns the paths, outside roots or among leftOut, that alone have data which found destroys.
func (s *Survey) missingPlaces(ctx context.Context, roots []string, found, leftOut []Change) (paths []string, err error) {
	outside, err := s.destinations(ctx, roots, found)
	if outside = append(outside, leftOut...); err != nil || len(outside) == 0 {
		return nil, err
	}
	p, listed := &plan{byPath: map[string]*step{}}, map[string]bool{}
	for i := range found {
		c := &found[i]
		if listed[c.Path] = true; c.Kind >= Added {
			p.byPath[c.Path] = &step{Change: c}
			p.steps = append(p.steps, p.byPath[c.Path])
		}
	}
	outside = slices.DeleteFunc(outside, func(c Change) bool { return listed[c.Path] })
	if err := p.holdBack(ctx, s, found, outside); err != nil {
		return nil, err
	}
	for _, step := range p.steps {
		if step.movedTo != "" && !listed[step.movedTo] {
			paths = append(paths, s.outermostReplacement(step.movedTo))
		}
	}
	return paths, nil
}

// outermostReplacement returns the path itself, or the one above it at which the host has no directory but a file.
func (s *Survey) outermostReplacement(name string) string {
	for above := path.Dir(name); above != "/"; above = path.Dir(above) {
		if old, _ := s.onHost(above); old.isDir() {
			break
		} else if old != nil {
			return above
		}
	}
	return name
}

// measure sets the sizes and times of the files whose bytes the sandbox has.
func (s *Survey) measure(ctx context.Context, files []*Object) error {
	for some := range slices.Chunk(files, batch) {
		if err := ctx.Err(); err != nil {
			return err
		}
		data := make([]Data, len(some))
		for i, o := range some {
			data[i] = o.data
		}
		stats, err := s.source.Stat(data)
		if err != nil {
			return err
		}
		for i, st := range stats {
			if st != nil {
				some[i].Size, some[i].Mtime = int64(st.Size), host.Timespec(st.Mtime)
			}
		}
	}
	return nil
}

var (
	// privateDirs are the sandbox's own, and never the host's.
	privateDirs = []string{"/tmp", "/dev", "/run"}
	// scratchSuffixes end the paths of what programs write as a side effect of running.
	scratchSuffixes = []string{
		"/.cache", "/var/cache", "/__pycache__", "/.npm", "/.ccache", "/go/pkg", "/.config/go/telemetry", "/.cargo/registry", "/.cargo/git",
		"/.cargo/.package-cache", "/.cargo/.global-cache", "/.m2/repository", "/.gradle", "/.local/state", "/.local/share/pnpm",
		"/.yarn/berry", "/.bun/install/cache", "_history", "/.lesshst", "/.viminfo", "/.wget-hsts",
	}
)

func isScratch(name string) bool {
	return slices.Contains(privateDirs, name) || slices.ContainsFunc(scratchSuffixes, func(s string) bool { return strings.HasSuffix(name, s) })
}

// countOutside counts the changes outside roots that someone may have expected to be applied.
func (s *Survey) countOutside(ctx context.Context, roots []string) (count int, err error) {
	within, leftOut := newPathSet(roots), slices.Clone(roots)
	c := &comparison{Survey: s, ctx: ctx, roots: newPathSet([]string{"/"})}
	c.skip = func(name string) bool {
		scratch := isScratch(name) && !within.leadsTo(name) && !s.places().Pins(name)
		if scratch {
			leftOut = append(leftOut, name)
		}
		return scratch || within.holds(name)
	}
	// What cannot be listed, as when there is too much of it, does not stop an Apply that is not about it.
	if c.entries("/", &node{entry: s.layer.Root}, nil, 0) != nil {
		count++
	}
	made := newPathSet(leftOut).above // new directories that only lead there are no news either
	for _, change := range c.found {
		inPrivateDir := change.Hidden && host.Within(change.Path, privateDirs...)
		if change.Kind >= Added && !inPrivateDir && (change.Kind != Added || !made[change.Path]) {
			count++
		}
	}
	return count, ctx.Err()
}

// pathSet is a number of clean absolute paths, and all that is below them.
type pathSet struct{ exact, above map[string]bool }

func newPathSet(paths []string) pathSet {
	set := pathSet{map[string]bool{}, map[string]bool{}}
	for _, name := range paths {
		for set.exact[name] = true; name != "/" && !set.above[path.Dir(name)]; name = path.Dir(name) {
			set.above[path.Dir(name)] = true
		}
	}
	return set
}

func (set pathSet) holds(name string) bool {
	if set.exact["/"] {
		return true
	}
	for end := 1; end < len(name); end++ {
		if name[end] == '/' && (set.exact[name[:end]] || !set.above[name[:end]]) {
			return set.exact[name[:end]]
		}
	}
	return set.exact[name]
}

// leadsTo reports whether a path is in the set, or is above something that is.
func (set pathSet) leadsTo(name string) bool { return set.above[name] || set.holds(name) }
