package kernel

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
)

// Renames and links are the only changes that the engine is told of. It notes where host data goes, so that Apply never
// deletes a file without writing it to its new place. It acts on paths that a guest can still change, but a
// guest that does so confuses only the account of its own work.

// maxLineages bounds the record of renames. Beyond it, Apply knows a moved file by its bytes alone.
const maxLineages = 1 << 18

// NoteRename comes before a guest's rename, which the kernel is to make unless done is set. The error is an errno or
// vfs.ErrCopyInProgress. It gives none for a rename that is going to fail, since the kernel will say why.
func (op *Op) NoteRename(from, to vfs.Path, flags uint) (done bool, err error) {
	source, errno := op.findEntry(from)
	if errno != 0 {
		return false, nil
	}
	defer source.dir.close()
	target, errno := op.findEntry(to)
	if errno != 0 {
		return false, nil
	}
	defer target.dir.close()
	m, err := op.examineMove(source, target, flags)
	switch {
	case m == nil:
		return false, err
	case m.crosses:
		// The kernel refuses it, and mv then copies the object there and removes it. Its bytes would not tell, once it is edited.
		op.history.record(m)
		return false, nil
	case m.ofHostDir(), m.ofDir() && op.movesPaused:
		// The kernel could make it after an Apply had looked for moved directories.
		return true, op.move(m)
	}
	op.history.record(m)
	op.unsettled = m
	return false, nil
}

// NoteLink comes before a guest's link, which the kernel is to make unless it gives an errno.
func (op *Op) NoteLink(from, to vfs.Path) unix.Errno {
	op.settle()
	source, errno := op.find(from)
	if errno != 0 {
		return 0
	}
	if op.mustCopy(source) {
		source.close()
		return unix.EXDEV
	}
	op.renumberAndClose(source)
	lineage := op.lineageOf(source.path, source.Stat)
	if lineage == "" {
		return 0
	}
	target, errno := op.findEntry(to)
	if errno != 0 {
		return 0
	}
	defer target.dir.close()
	if _, errno := host.StatAt(target.dir.FD, target.name, unix.AT_SYMLINK_NOFOLLOW); errno == unix.ENOENT && op.upperOf(target.path()) != "" {
		op.history.putLineages(target.path(), lineage, nil)
	}
	return 0
}

// renumberAndClose comes before a link. In a user namespace, a copied-up file keeps the host's inode number only at its first name, and
// only while the overlay remembers that. So the overlay is made to forget it, or the two names would seem to be two files.
func (e *Engine) renumberAndClose(o object) {
	stale := false
	if !e.privileged && o.Stat.Uid == e.options.User.UID && host.KindOf(o.Stat) != unix.S_IFDIR && path.IsAbs(o.path) &&
		e.upperOf(o.path) != "" && e.keep(o) == 0 {
		upper, errno := e.store.Stat(e.upperOf(o.path))
		stale = errno == 0 && upper.Ino != o.Stat.Ino
	}
	if o.close(); stale {
		_ = e.dropCacheOf(e.plan.MountOf(o.path)) // this fails only if init has gone
	}
}

// mustCopy reports whether a link is one of a local git clone. In a user namespace a link gives a host file another inode
// number, which git takes for an attack. It copies the file if it cannot link, and the link would have made a copy too.
func (op *Op) mustCopy(source object) bool {
	if op.privileged || !strings.Contains(source.path, "/objects/") || op.upperOf(source.path) == "" || op.isCopiedUp(source.path) {
		return false
	}
	stat := hostproc.Of(op.tid).Stat()
	return stat != nil && stat[hostproc.StatName] == "(git)"
}

// Rename implements vfs.Files.
func (op *Op) Rename(from, to vfs.Path) (err error) {
	errno := op.change(from, func(source entry) unix.Errno {
		return op.change(to, func(target entry) unix.Errno {
			var m *move
			if m, err = op.examineMove(source, target, 0); m != nil && !m.crosses {
				err = op.move(m)
			} else if err == nil {
				err = sys.Err(op.rename(source, target, 0))
			}
			return 0
		})
	})
	return cmp.Or(sys.Err(errno), err)
}

// move is a rename within an overlay or, if it crosses, from one to another.
type move struct {
	from, to moveEnd
	flags    uint
	crosses  bool
}

type moveEnd struct {
	entry
	stat    *host.Stat // nil if nothing is there
	lineage string
}

func (e *moveEnd) isDir() bool { return e.stat != nil && host.KindOf(e.stat) == unix.S_IFDIR }

func (m *move) exchanges() bool { return m.flags&unix.RENAME_EXCHANGE != 0 }

// movers returns the ends whose objects go elsewhere.
func (m *move) movers() []*moveEnd {
	if m.exchanges() {
		return []*moveEnd{&m.from, &m.to}
	}
	return []*moveEnd{&m.from}
}

func (m *move) ofDir() bool { return slices.ContainsFunc(m.movers(), (*moveEnd).isDir) }

func (m *move) ofHostDir() bool {
	return slices.ContainsFunc(m.movers(), func(e *moveEnd) bool { return e.isDir() && e.lineage != "" })
}

// examineMove returns nil for a rename that is outside the overlays, or after which the object plainly will not have moved.
func (op *Op) examineMove(source, target entry, flags uint) (*move, error) {
	op.settle()
	m := &move{from: moveEnd{entry: source}, to: moveEnd{entry: target}, flags: flags}
	for _, end := range []*moveEnd{&m.from, &m.to} {
		name := strings.TrimRight(end.name, "/")
		if name == "." || name == ".." || !path.IsAbs(end.dir.path) {
			return nil, nil
		}
		end.stat, _ = host.StatAt(end.dir.FD, name, unix.AT_SYMLINK_NOFOLLOW)
	}
	from, to, overlay := source.path(), target.path(), op.plan.MountOf(source.dir.path)
	other := op.plan.MountOf(target.dir.path)
	m.crosses = other != overlay
	switch exists := m.to.stat != nil; {
	case m.from.stat == nil, host.Within(to, from), host.Within(from, to), overlay.Mount != plan.Overlay, other.Mount != plan.Overlay,
		m.exchanges() && (!exists || m.crosses), exists && !m.exchanges() && m.from.isDir() != m.to.isDir():
		return nil, nil
	case exists && flags&unix.RENAME_NOREPLACE != 0 && (!m.crosses || m.to.isDir()): // after EXDEV, mv replaces a file with no second try
		return nil, nil
	case m.crosses:
	case op.plan.HasMountAt(from), m.exchanges() && op.plan.HasMountAt(to), op.options.View.Places().Pins(from), op.options.View.Places().Pins(to):
		return nil, unix.EBUSY
	}
	m.from.lineage, m.to.lineage = op.lineageOf(from, m.from.stat), op.lineageOf(to, m.to.stat)
	return m, nil
}

// move makes a rename for the caller.
func (op *Op) move(m *move) error {
	if m.ofDir() && op.movesPaused { // the host may have lost it already, so that it has no lineage
		return vfs.ErrCopyInProgress
	}
	errno := op.rename(m.from.entry, m.to.entry, m.flags)
	if errno == unix.EXDEV {
		for _, end := range m.movers() {
			if end.isDir() {
				if errno = op.rebuild(end.dir, path.Base(end.path())); errno != 0 {
					return errno
				}
			}
		}
		errno = op.rename(m.from.entry, m.to.entry, m.flags)
	}
	if errno != 0 {
		return errno
	}
	op.history.record(m)
	if !m.exchanges() {
		op.history.forgetLineages(m.from.path(), m.from.isDir())
	}
	return nil
}

func (op *Op) rename(source, target entry, flags uint) unix.Errno {
	taken := op.mayRemove(target)
	if taken == unix.ENOENT {
		taken = op.checkMode(target.dir, unix.W_OK)
	}
	if errno := cmp.Or(op.mayRemove(source), taken); errno != 0 {
		return errno
	}
	return sys.Errno(unix.Renameat2(source.dir.FD, source.name, target.dir.FD, target.name, flags))
}

// settle forgets the lineages at the old path of the last rename that was left to the kernel, if that has succeeded.
func (e *Engine) settle() {
	m := e.unsettled
	if e.unsettled = nil; m == nil || m.exchanges() || !m.from.isDir() && e.history.lineages[m.from.path()] == "" {
		return
	}
	o, errno := e.own().resolve(m.from.path(), false)
	if o.close(); errno != 0 || host.IDOf(o.Stat) != host.IDOf(m.from.stat) {
		e.history.forgetLineages(m.from.path(), m.from.isDir())
	}
}

// lineageOf returns the host path whose data the object at a path carries, or "".
func (e *Engine) lineageOf(name string, st *host.Stat) string {
	if st == nil || !path.IsAbs(name) {
		return ""
	}
	if known := e.history.lineages[name]; known != "" {
		return known
	}
	onHost := name
	for above := path.Dir(name); above != "/" && len(e.history.lineages) > 0; above = path.Dir(above) {
		if known := e.history.lineages[above]; known != "" {
			onHost = known + name[len(above):]
			break
		}
	}
	if dir := e.history.dirs[path.Dir(onHost)]; dir != nil && dir.first[path.Base(onHost)] {
		return ""
	}
	if found := e.hostStat(onHost); found == nil || host.KindOf(found) != host.KindOf(st) {
		return ""
	}
	return onHost
}

// record gives the new paths of a rename their lineages.
func (h *history) record(m *move) {
	carried, below := m.from.lineage, h.lineagesBelow(&m.from)
	if m.exchanges() {
		other := h.lineagesBelow(&m.to)
		h.forgetLineages(m.from.path(), m.from.isDir())
		h.forgetLineages(m.to.path(), m.to.isDir())
		h.putLineages(m.from.path(), m.to.lineage, other)
	} else if !m.from.isDir() {
		carried = cmp.Or(carried, m.to.lineage) // that is how editors save a file
	}
	h.putLineages(m.to.path(), carried, below)
}

// lineagesBelow returns those inside a directory, by the rest of their paths.
func (h *history) lineagesBelow(end *moveEnd) map[string]string {
	if !end.isDir() {
		return nil
	}
	below, dir := map[string]string{}, end.path()+"/"
	for at, from := range h.lineages {
		if strings.HasPrefix(at, dir) {
			below[at[len(dir)-1:]] = from
		}
	}
	return below
}

func (h *history) forgetLineages(name string, isDir bool) {
	if delete(h.lineages, name); isDir {
		maps.DeleteFunc(h.lineages, func(at, _ string) bool { return host.Within(at, name) })
	}
}

func (h *history) putLineages(name, own string, below map[string]string) {
	if delete(h.lineages, name); own != "" && len(h.lineages) < maxLineages {
		h.lineages[name] = own
	}
	for rest, from := range below {
		if len(h.lineages) < maxLineages {
			h.lineages[name+rest] = from
		}
	}
}
