package kernel

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
	"github.com/bvisor/bvisor/vfs/kernel/store"
)

// maxLooks bounds how often the entries of a directory are examined, while guests keep replacing them.
const maxLooks = 16

// source gives the upper layers to package changes. It implements changes.Source.
type source struct{ *Engine }

func (s source) Layer() (*changes.Layer, error) {
	s.catchUp()
	layer := &changes.Layer{
		View: s.options.View.Clone(), User: s.options.User, PartlyHeld: map[uint64]bool{},
		ByLink: map[host.ID]*changes.Entry{}, Origins: make(map[string]changes.Origin, len(s.history.origins)),
	}
	for name, o := range s.history.origins {
		layer.Origins[name] = o.Origin
	}
	r := layerReader{Engine: s.Engine, layer: layer, linked: map[uint64]*changes.Entry{}, names: map[uint64]uint32{}, pinning: s.options.Running()}
	r.losesUserXattrs = !store.AllowsUserXattrs(s.store.FD)
	for _, r.overlay = range s.overlays() {
		if err := r.readOverlay(); err != nil {
			s.Unpin(layer.Pinned)
			return nil, err
		}
	}
	return layer, nil
}

// layerReader turns upper layers into entries. A file with several names becomes one entry.
type layerReader struct {
	*Engine
	layer   *changes.Layer
	overlay *plan.Node
	// linked and names have, by upper inode, the entries of files with several names, and how many have been seen.
	linked map[uint64]*changes.Entry
	names  map[uint64]uint32
	// indexed has, by upper inode, the host files with several names that have been copied up.
	indexed map[uint64]indexedFile
	pinning bool
	// missed is set when a file has gone between being listed and being pinned.
	missed bool
	// losesUserXattrs says that a copy-up drops user.* attributes.
	losesUserXattrs bool
}

// place is where an object of an upper layer is.
type place struct {
	path  string // in the sandbox
	upper string // in the store
	lower string // what shows through it, if it is a directory, or else what it covers
	// lineage is the host path that it, or a directory above it, was renamed from.
	lineage string
}

func (r *layerReader) readOverlay() error {
	at := place{path: r.overlay.Path, upper: plan.Of(plan.Uppers, r.overlay.Layer), lower: r.overlay.Path}
	top, errno := r.store.Examine(at.upper)
	if errno != 0 {
		return errno
	}
	r.indexed = r.readIndex(r.overlay)
	entry, err := r.entryOf(at, &top)
	if err != nil {
		return err
	}
	for ino, file := range r.indexed {
		held := r.linked[ino]
		if held == nil { // it shows only at names that the guests have left alone
			held = r.file(place{upper: file.upper}, &file.item)
		}
		held.ID, held.Nlink = file.id, file.links
		if held.Source == "" {
			held.Source, held.Origin = r.nameOf(file.id)
		}
		if r.layer.ByLink[file.id] = held; file.links > r.names[ino] {
			r.layer.PartlyHeld[file.id.Ino] = true
		}
	}
	if at.path == "/" {
		r.layer.Root = entry
	} else if dir := r.dirAt(path.Dir(at.path)); dir != nil {
		dir.Entries[path.Base(at.path)] = entry
	}
	return nil
}

// dirAt returns the entry of a directory above a mount, and makes one that changes nothing if there is none.
func (r *layerReader) dirAt(name string) *changes.Entry {
	if name == "/" {
		return r.layer.Root
	}
	above := r.dirAt(path.Dir(name))
	dir := above.Entries[path.Base(name)]
	if dir == nil || !dir.IsDir() {
		n := r.plan.Find(name)
		dir = &changes.Entry{Attributes: n.Attributes, Source: name, Builtin: n.Builtin, Entries: map[string]*changes.Entry{}}
		above.Entries[path.Base(name)] = dir
	}
	return dir
}

// nameOf returns a path at which the sandbox took a host file.
func (r *layerReader) nameOf(id host.ID) (string, changes.Origin) {
	for name, o := range r.history.origins {
		if o.ID == id {
			return name, o.Origin
		}
	}
	return "", changes.Origin{}
}

func (r *layerReader) entryOf(at place, item *store.Item) (*changes.Entry, error) {
	if explicit := r.history.lineages[at.path]; explicit != "" {
		at.lineage = explicit
	}
	if item.IsDir() {
		return r.dir(at, item)
	}
	_, indexed := r.indexed[item.Ino]
	if item.Stat.Nlink == 1 && !indexed {
		return r.file(at, item), nil
	}
	if r.names[item.Ino]++; r.linked[item.Ino] == nil {
		r.linked[item.Ino] = r.file(at, item)
	} else if e := r.linked[item.Ino]; e.Source == "" {
		r.trace(e, at, item)
	}
	return r.linked[item.Ino], nil
}

func newEntry(item *store.Item) *changes.Entry {
	return &changes.Entry{
		Attributes: cred.AttributesOf(item.Stat), ID: host.IDOf(item.Stat), Nlink: item.Stat.Nlink, Mtime: item.Stat.Mtime,
		Target: item.Target, Xattrs: item.KeptXattrs(), Changed: true,
	}
}

func (r *layerReader) file(at place, item *store.Item) *changes.Entry {
	e := newEntry(item)
	r.trace(e, at, item)
	unedited := e.Source != "" && e.Mtime == e.Origin.Mtime && item.Stat.Size == e.Origin.Size
	if item.Kind == unix.S_IFREG && (!unedited || !r.isClosedToGuests(item.Stat)) {
		data := r.pins.add(at.upper)
		if e.Data, r.layer.Pinned = data, append(r.layer.Pinned, data); r.pinning {
			r.missed = r.pin(data)
		}
	}
	return e
}

// trace works out which host object an entry began as, or has its data from.
func (r *layerReader) trace(e *changes.Entry, at place, item *store.Item) {
	if n := r.plan.Find(cmp.Or(at.path, "/")); n != nil && n.Builtin && n.Kind() == item.Kind {
		e.Builtin = true
	}
	moved := at.lineage != "" && at.lineage != at.lower
	o, known := r.history.origins[at.lower]
	if item.IsDir() && at.lower != "" && !known && at.lower != at.path {
		if st := r.hostStat(at.lower); st != nil {
			o, known = r.history.originOf(st), true
		}
	}
	switch {
	case item.IsDir() && e.Builtin && at.lower == at.path, !known && at.lower != "" && item.Redirect() != "":
		e.Source = at.lower
		r.restoreUserXattrs(e, at.lower)
	case known && item.IsDir() && (o.IsDir() || o.Kind() == 0), known && o.Kind() == item.Kind && item.CopiedUp() && !moved:
		e.Source, e.Origin = at.lower, o.Origin
		if file, indexed := r.indexed[item.Ino]; indexed && file.id != o.ID && o.ID != (host.ID{}) {
			e.Source = ""
			break
		}
		if e.ID = cmp.Or(o.ID, e.ID); e.Attributes == o.shown {
			e.Attributes = o.Attributes
		}
		onHost := r.hostXattrs(at.lower)
		for name, value := range onHost {
			// In a user namespace, a mask's directories lack the host's ACLs.
			lostACL := acl.IsName(name) && !r.privileged && e.Xattrs[name] == "" && r.plan.Find(at.lower) != nil
			if lostACL || !acl.IsName(name) && r.losesUserXattrs {
				e.Xattrs[name] = value
			}
		}
		if maps.Equal(e.Xattrs, onHost) {
			e.Xattrs = nil
		}
	case at.lineage != "":
		if _, known := r.history.origins[at.lineage]; known || r.history.lineages[at.path] != "" {
			e.MovedFrom = at.lineage
		}
		if item.CopiedUp() {
			r.restoreUserXattrs(e, at.lineage)
		}
	}
}

// restoreUserXattrs gives a copy of the host's object the attributes that the tmpfs could not hold.
func (r *layerReader) restoreUserXattrs(e *changes.Entry, source string) {
	if !r.losesUserXattrs {
		return
	}
	for name, value := range r.hostXattrs(source) {
		if !acl.IsName(name) {
			e.Xattrs[name] = value
		}
	}
}

func (e *Engine) hostXattrs(name string) map[string]string {
	o, errno := e.host.Open(name)
	if errno != 0 {
		return nil
	}
	defer sys.Close(o.FD)
	xattrs, _ := o.KeptXattrs() // what cannot be read was not copied up either
	return xattrs
}

func (r *layerReader) dir(at place, item *store.Item) (*changes.Entry, error) {
	if len(at.upper) > store.MaxPath {
		return nil, fmt.Errorf("the directories in %.200q are nested too deeply to be read; remove or move them", at.path)
	}
	e := newEntry(item)
	r.trace(e, at, item)
	if e.Source == "" {
		at.lower = ""
	}
	items, errno := r.store.List(at.upper, nil)
	if errno != 0 && errno != unix.ENOENT && errno != unix.ENOTDIR && errno != unix.ELOOP { // a guest may have moved it
		return nil, fmt.Errorf("list %q: %w", at.path, errno)
	}
	e.Entries = make(map[string]*changes.Entry, len(items))
	for i, most := 0, len(items)*maxLooks; i < len(items); i++ {
		child := &items[i]
		inside := place{path: host.Join(at.path, child.Name), upper: at.upper + "/" + child.Name}
		switch {
		case child.IsWhiteout():
			if n := r.plan.Find(inside.path); n == nil || !n.Builtin {
				e.Entries[child.Name] = nil
			}
			continue
		case child.IsDir():
			inside.lower = lowerOf(r.overlay, at.lower, child)
		case at.lower != "":
			inside.lower = host.Join(at.lower, child.Name)
		}
		if at.lineage != "" {
			inside.lineage = host.Join(at.lineage, child.Name)
		}
		var err error
		r.missed = false
		if e.Entries[child.Name], err = r.entryOf(inside, child); err != nil {
			return nil, err
		}
		if r.missed && !child.IsDir() && len(items) < most { // what is there now takes its place
			delete(e.Entries, child.Name)
			delete(r.linked, child.Ino)
			delete(r.names, child.Ino)
			if now, errno := r.store.Examine(inside.upper); errno == 0 {
				items = append(items, now)
			}
		}
	}
	return e, nil
}

// indexedFile is the copy of a host file that has several names. It shows at them all.
type indexedFile struct {
	upper string
	item  store.Item
	id    host.ID
	links uint32
}

// readIndex returns an overlay's indexed files, by upper inode. It leaves out those that the host no longer has.
func (e *Engine) readIndex(overlay *plan.Node) map[uint64]indexedFile {
	index := plan.Of(plan.Works, overlay.Layer) + "/index"
	items, _ := e.store.List(index, nil) // there is none in a user namespace
	if len(items) == 0 {
		return nil
	}
	mount, errno := host.OpenAt(unix.AT_FDCWD, overlay.Host, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if errno != 0 {
		return nil
	}
	defer sys.Close(mount)
	files := map[uint64]indexedFile{}
	for _, item := range items {
		// The name is the host file's handle: a version, a magic number, a length, flags, its type, a UUID and its bytes.
		const typeAt, handleAt = 4, 21
		raw, err := hex.DecodeString(item.Name)
		if err != nil || len(raw) <= handleAt || item.IsWhiteout() || strings.HasPrefix(item.Name, "#") {
			continue
		}
		fd, err := unix.OpenByHandleAt(mount, unix.NewFileHandle(int32(raw[typeAt]), raw[handleAt:]), unix.O_PATH|unix.O_CLOEXEC)
		if err != nil {
			continue
		}
		st, errno := host.StatFD(fd)
		if sys.Close(fd); errno == 0 {
			files[item.Ino] = indexedFile{index + "/" + item.Name, item, host.IDOf(st), item.Links(st.Nlink)}
		}
	}
	return files
}
