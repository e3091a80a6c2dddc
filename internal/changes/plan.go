package changes

import (
	"context"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// Why a change is not applied.
const (
	skipHook     = "hook"
	skipHidden   = "hidden"
	skipSpecial  = "special"
	skipConflict = "conflict"
	skipExcluded = "excluded"
	skipOutside  = "outside"
)

// step is one change to make on the host.
type step struct {
	*Change
	skip string
	// movedTo is where Old's data is, if the step is skipped because that is not written.
	movedTo  string
	unlisted bool // the caller has excluded it, and needs no telling
	// staged is the host path at which New waits. It is inside a new directory if nested.
	staged string
	nested bool
}

func (s *step) removesDir() bool { return s.Old.IsDir() && !s.New.IsDir() }
func (s *step) makesDir() bool   { return s.New.IsDir() && !s.Old.IsDir() }

// relinks reports whether a file that reads the same has gained or lost hard links.
func relinks(c *Change) bool {
	return c.Kind == Touched && !c.Conflict && c.Old.ID != c.New.ID && (hasLinks(c.Old) || hasLinks(c.New))
}

// plan says what is to be done, and what not. Directories come before their entries.
type plan struct {
	steps, skipped []*step
	byPath         map[string]*step
	onConflict     ConflictMode
	// anchors are host files that stay as they are, and may get more names.
	anchors map[host.ID]string
}

// newPlan decides about the changes in the roots. outside are the places elsewhere that data may have moved to.
func newPlan(ctx context.Context, survey *Survey, changes, outside []Change, options ApplyOptions) (*plan, error) {
	byPath := map[string]*step{}
	p := &plan{anchors: map[host.ID]string{}, byPath: byPath, onConflict: options.OnConflict}
	for i := range changes {
		if c := &changes[i]; c.Kind >= Added || relinks(c) {
			byPath[c.Path] = &step{Change: c}
			p.steps = append(p.steps, byPath[c.Path])
		}
	}
	runsCode := func(*Change) bool { return false }
	if !options.AllowHooks {
		runsCode = newHookGuard(survey, p.steps).runsCode
	}
	for i := range changes {
		c := &changes[i]
		s := byPath[c.Path]
		switch kind := c.New.Kind(); {
		case s == nil:
			if hasLinks(c.New) && !c.Conflict && c.Old.ID == c.New.ID && c.Old.Mode&privilegeBits == 0 && !runsCode(c) {
				p.anchors[c.New.ID] = c.hostPath()
			}
		case options.Exclude != nil && options.Exclude(c):
			s.skip, s.unlisted = skipExcluded, true
		case c.Hidden || s.removesDir() && holdsMore(c, byPath):
			s.skip = skipHidden
		case kind != 0 && kind != unix.S_IFREG && kind != unix.S_IFDIR && kind != unix.S_IFLNK:
			s.skip = skipSpecial
		case runsCode(c):
			s.skip = skipHook
		case c.Conflict && options.OnConflict == Skip, (c.Unseen || c.isLost()) && options.OnConflict != Fail:
			s.skip = skipConflict
		case c.isLost() && !c.Conflict:
			return nil, fmt.Errorf("%q: %w; nothing was written", c.Path, c.New.vanished())
		}
	}
	if err := p.holdBack(ctx, survey, changes, outside); err != nil {
		return nil, err
	}
	for _, s := range p.steps {
		if s.skip != "" {
			p.skipped = append(p.skipped, s)
		}
	}
	p.steps = slices.DeleteFunc(p.steps, func(s *step) bool { return s.skip != "" })
	return p, nil
}

// holdsMore reports whether a host directory has entries that the guests did not see.
func holdsMore(dir *Change, byPath map[string]*step) bool {
	fd, err := openDir(dir.hostPath())
	if err != nil {
		return false // staging says why
	}
	defer sys.Close(fd)
	entries := host.List(sys.FDPath(fd))
	return slices.ContainsFunc(entries, func(entry host.Dirent) bool { return byPath[path.Join(dir.Path, entry.Name)] == nil })
}

// hostChanges returns what the steps do to the host, with each directory after its entries.
func (p *plan) hostChanges() (coming []HostChange) {
	for _, s := range slices.Backward(p.steps) {
		if !s.isInNewDir(p.byPath) {
			coming = append(coming, HostChange{Path: s.Path, Adds: s.Old == nil, Removes: s.Old != nil && s.Old.Kind() != s.New.Kind()})
		}
	}
	return coming
}

func (s *step) isInNewDir(byPath map[string]*step) bool {
	above := byPath[path.Dir(s.Path)]
	return above != nil && above.makesDir()
}

// conflicts returns the paths at which the host is not as the sandbox found it.
func (p *plan) conflicts() (paths []string) {
	for _, s := range p.steps {
		if s.Conflict && p.onConflict != Overwrite || !s.isInNewDir(p.byPath) && !isAsListed(s.hostPath(), s.Old) {
			paths = append(paths, s.Path)
		}
	}
	for _, s := range p.skipped {
		// The guests' move would take the host's edit along, wherever it is applied.
		if s.Conflict && s.skip == skipOutside && p.onConflict == Fail {
			paths = append(paths, s.Path)
		}
	}
	return paths
}

// isAsListed reports whether the host still has o, which may be nil, at a path.
func isAsListed(name string, o *Object) bool {
	fd, errno := host.Open(name)
	if errno != 0 {
		// If it cannot be looked at, it cannot be written either, and that error says more.
		return o == nil && errno == unix.ENOENT || errno == unix.EACCES
	}
	defer sys.Close(fd)
	var st unix.Stat_t
	if o == nil || unix.Fstat(fd, &st) != nil {
		return false
	}
	if o.IsDir() {
		return st.Mode&unix.S_IFMT == unix.S_IFDIR
	}
	return st.Mode == o.Mode && st.Ino == o.ID.Ino && st.Size == o.Size && st.Mtim == o.Mtime
}
