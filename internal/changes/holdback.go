package changes

import (
	"context"
	"crypto/sha256"
	"path"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// This file keeps Apply from destroying the only copy of something. A step that deletes or overwrites a host
// object is held back if the guests kept that object's data, and no place where they kept it is written.
// Holding it back leaves its own new object unwritten, which can hold back another step in turn.

// move is the data of a host object, as the sandbox has it at one or more paths.
type move struct {
	from    *step
	written int // how many of those paths the host has, or is still going to get
}

// shape is what tells cheaply that two files, or two symlinks, differ.
type shape struct {
	size   int64
	target string
}

func shapeOf(o *Object) shape {
	if o.Kind() == unix.S_IFLNK {
		return shape{target: o.Target}
	}
	return shape{size: o.Size}
}

// mayHaveCopy reports whether a change destroys data that could have been moved by copying it.
func mayHaveCopy(c *Change) bool {
	hasData := c.Old.Kind() == unix.S_IFLNK || c.Old.Kind() == unix.S_IFREG && c.Old.Size > 0
	return c.Kind >= Added && hasData && (c.New == nil || c.New.MovedFrom != c.Path)
}

// isCopy reports whether o, which has the same bytes as the host's object at c, counts as a move of it. To
// copy a file and then edit the original is no move, so for an overwrite the time must match too, as it does
// after mv has copied across filesystems.
func isCopy(o *Object, c *Change) bool {
	return c.New.Kind() != c.Old.Kind() || o.Mtime == c.Old.Mtime
}

// lookalikes are the steps that destroy something of one shape, and the sandbox's objects that have it.
type lookalikes struct {
	sources []*step
	copies  []*Change
}

type holdback struct {
	ctx    context.Context
	survey *Survey
	byPath map[string]*step
	// entries has the steps in each directory that is made or removed.
	entries map[*step][]*step
	// carries has the moves that each change is a place of.
	carries map[*Change][]*move
	// unmatched are those whose bytes have not been compared. That waits until one is left unwritten.
	unmatched map[shape]*lookalikes
	queue     []*step // skipped, but not yet followed up
}

// holdBack skips what cannot or must not be done without the steps that are skipped already, or without the
// changes outside the roots.
func (p *plan) holdBack(ctx context.Context, s *Survey, inside, outside []Change) error {
	h := &holdback{
		ctx: ctx, survey: s, byPath: p.byPath,
		entries: map[*step][]*step{}, carries: map[*Change][]*move{}, unmatched: map[shape]*lookalikes{},
	}
	for _, s := range p.steps {
		if above := p.byPath[path.Dir(s.Path)]; above != nil && (above.makesDir() || above.removesDir()) {
			h.entries[above] = append(h.entries[above], s)
		}
		if s.skip != "" {
			h.queue = append(h.queue, s)
		}
	}
	var places []*Change
	for _, list := range [...][]Change{inside, outside} {
		for i := range list {
			if list[i].New != nil {
				places = append(places, &list[i])
			}
		}
	}
	if err := h.findLookalikes(p.steps, places, h.followLineages(places)); err != nil {
		return err
	}
	for i := range outside {
		if c := &outside[i]; c.Kind >= Added {
			h.leaveUnwritten(c, skipOutside)
		}
	}
	for ; len(h.queue) > 0; h.queue = h.queue[1:] {
		h.followUp(h.queue[0])
	}
	return ctx.Err()
}

// followLineages notes the moves that the engine saw. It returns the steps that they start from.
func (h *holdback) followLineages(places []*Change) map[*step]bool {
	type object struct {
		from *step
		id   host.ID
	}
	moves, traced := map[object]*move{}, map[*step]bool{}
	for _, c := range places {
		from := h.byPath[c.New.MovedFrom]
		if from == nil || from.Old == nil || from.Kind < Added || from.Old.IsDir() && from.New.IsDir() {
			continue
		}
		key := object{from, c.New.ID}
		if moves[key] == nil {
			moves[key] = &move{from: from}
		}
		h.addPlace(moves[key], c)
		traced[from] = true
	}
	return traced
}

func (h *holdback) addPlace(m *move, c *Change) {
	m.written++
	h.carries[c] = append(h.carries[c], m)
}

func (h *holdback) findLookalikes(steps []*step, places []*Change, traced map[*step]bool) error {
	for _, s := range steps {
		if !traced[s] && mayHaveCopy(s.Change) {
			key := shapeOf(s.Old)
			if h.unmatched[key] == nil {
				h.unmatched[key] = new(lookalikes)
			}
			h.unmatched[key].sources = append(h.unmatched[key].sources, s)
		}
	}
	if len(h.unmatched) == 0 {
		return nil
	}
	var files []*Object
	for _, c := range places {
		if c.New.data != nil {
			files = append(files, c.New)
		}
	}
	err := h.survey.measure(h.ctx, files)
	for _, c := range places {
		if alike := h.alike(c); alike != nil {
			alike.copies = append(alike.copies, c)
		}
	}
	return err
}

// alike returns the group of a change whose object the guests have made or written, if it has one.
func (h *holdback) alike(c *Change) *lookalikes {
	if c.Kind == Untouched || c.New == nil || c.New.data == nil && (c.New.Kind() != unix.S_IFLNK || c.New.Source != "") {
		return nil
	}
	// An engine may hold the bytes of a file that has only been moved. They are no copy of any other.
	if from, known := h.survey.layer.Origins[c.New.MovedFrom]; known && c.New.data != nil &&
		c.New.Mtime == host.Timespec(from.Mtime) && uint64(c.New.Size) == from.Size && c.New.MovedFrom != c.Path {
		return nil
	}
	return h.unmatched[shapeOf(c.New)]
}

// match notes the moves that were made by copying, and those that an old archive does not tell of.
func (h *holdback) match(alike *lookalikes) {
	copies := map[[sha256.Size]byte][]*Change{}
	for _, c := range alike.copies {
		if sum, ok := h.sum(c.New); ok {
			copies[sum] = append(copies[sum], c)
		}
	}
	for _, s := range alike.sources {
		sum, ok := h.sum(s.Old)
		if !ok {
			continue
		}
		m := &move{from: s}
		for _, c := range copies[sum][:min(len(copies[sum]), maxCopies)] {
			if isCopy(c.New, s.Change) {
				h.addPlace(m, c)
			}
		}
	}
}

// maxCopies bounds the work for one file. Only so many places with its bytes are considered.
const maxCopies = 64

// sum fails for a file that cannot be read, which guests cannot have copied either.
func (h *holdback) sum(o *Object) (sum [sha256.Size]byte, ok bool) {
	hash := sha256.New()
	ok = o.Kind() == unix.S_IFLNK || h.ctx.Err() == nil && copyOut(h.ctx, hash, h.survey, o) == nil
	return [sha256.Size]byte(hash.Sum(nil)), ok
}

func (h *holdback) leaveUnwritten(c *Change, reason string) {
	if alike := h.alike(c); alike != nil {
		delete(h.unmatched, shapeOf(c.New))
		h.match(alike)
	}
	for _, m := range h.carries[c] {
		if m.written--; m.written == 0 && h.skip(m.from, reason) {
			m.from.movedTo = c.Path
		}
	}
}

func (h *holdback) skip(s *step, reason string) bool {
	if s.skip != "" {
		return false
	}
	s.skip, h.queue = reason, append(h.queue, s)
	return true
}

func (h *holdback) followUp(s *step) {
	for _, entry := range h.entries[s] {
		if s.makesDir() && h.skip(entry, s.skip) {
			entry.unlisted = s.unlisted
		}
	}
	if s.Kind >= Added {
		h.leaveUnwritten(s.Change, s.skip)
	}
	if above := h.byPath[path.Dir(s.Path)]; above != nil && above.removesDir() {
		if h.skip(above, s.skip) && path.Base(s.movedTo) == path.Base(s.Path) {
			h.keepEmpties(above, path.Dir(s.movedTo))
		}
	}
}

// keepEmpties is for a removed directory that seems to have been copied to another. Its empty files and its
// directories have no bytes to be known by, so it holds back those whose names are in the copy.
func (h *holdback) keepEmpties(dir *step, copied string) {
	for _, s := range h.entries[dir] {
		there := host.Join(copied, path.Base(s.Path))
		if s.New != nil || mayHaveCopy(s.Change) || h.survey.nodeAt(there).kind() != s.Old.Kind() {
			continue
		}
		if h.skip(s, dir.skip) {
			s.movedTo = there
			h.keepEmpties(s, there)
		}
	}
	if path.Base(copied) == path.Base(dir.Path) {
		dir.movedTo = copied
	}
}
