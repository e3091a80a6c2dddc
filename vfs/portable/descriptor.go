package portable

import (
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/locks"
	"github.com/bvisor/bvisor/vfs/portable/store"
)

// File is what the engine knows of one open file description. It implements locks.File.
type File struct {
	node        Node
	real        host.ID
	flags       int
	placeholder *store.Placeholder[*File]
	listing     listing
	marks       locks.Marks
}

// Node returns the object that was opened.
func (f *File) Node() Node { return f.node }

// PathOnly reports whether the file was opened with O_PATH.
func (f *File) PathOnly() bool { return f.flags&unix.O_PATH != 0 }

// HasOtherEnd reports whether the file is a FIFO or a terminal, whose other end sees it close.
func (f *File) HasOtherEnd() bool {
	in := f.node.in
	return f.node.kind == unix.S_IFIFO || in != nil && in.Device != nil && in.Device.Major != memoryDevices
}

// Real implements fdtable.File.
func (f *File) Real() host.ID { return f.real }

// Locked implements fdtable.File.
func (f *File) Locked() bool { return f.marks.Locked() }

// Marks implements locks.File.
func (f *File) Marks() *locks.Marks { return &f.marks }

// InUse implements locks.File. The store can tell for a placeholder.
func (f *File) InUse() (inUse, known bool) {
	p := f.placeholder
	return p != nil && p.File == f && p.InUse(), p != nil
}

// Descriptor is a guest's descriptor, as verified during the present operation.
type Descriptor struct {
	File *File
	Node Node
}

// Describe finds the open file behind an entry of a descriptor table. If the table did not know, it is told.
func (op *Op) Describe(table *fdtable.Ref, e fdtable.Entry) Descriptor {
	real := host.IDOf(e.Stat)
	if p := op.fs.placeholders.Find(real); p != nil {
		return Descriptor{p.File, p.File.node}
	}
	d := describer{op, e, e.Real}
	file := d.match(e.File)
	if file == nil {
		file = d.findOrMake(table)
		table.Remember(e.FD, file)
	}
	n := file.node
	if n.shared && n.in == nil {
		n = d.classify() // a shared file can really be renamed
	}
	n.via, n.real, n.st = e.Link, real, e.Stat
	op.fs.refresh(&n)
	return Descriptor{file, n}
}

// describer works out what one descriptor refers to.
type describer struct {
	op *Op
	fdtable.Entry
	real host.ID
}

// match returns a table's record if that can be the descriptor's open file, and otherwise nil.
func (d describer) match(record fdtable.File) *File {
	file, _ := record.(*File)
	if file == nil || file.real != d.real || file.node.isAnonymous() || file.node.onUnlinkedBlob(d.real) && !leadsToStore(d.Link) {
		return nil
	}
	// Some filesystems give a deleted blob's number to the next one.
	if owner := d.op.overlay.ByBlob(d.real); owner != nil && owner != file.node.in {
		return nil
	}
	return file
}

// findOrMake serves a descriptor that the guest made itself. It is most likely a copy of another in its table.
func (d describer) findOrMake(table *fdtable.Ref) *File {
	for _, other := range table.Records(d.real) {
		if file := d.match(other.File); file != nil {
			return file
		}
	}
	if in := d.op.overlay.ByBlob(d.real); in != nil && d.real != host.IDOf(d.Stat) { // it has yet to be moved there
		return &File{node: inodeNode(in), real: d.real}
	}
	return &File{node: d.classify(), real: d.real}
}

// classify finds the object with no record to go by. Whatever it cannot prove to be the sandbox's own is
// treated as the host's, and so is never changed.
func (d describer) classify() Node {
	fs, kind := d.op.fs, host.KindOf(d.Stat)
	if in := fs.overlay.ByBlob(d.real); in != nil && in.Kind() == kind && in.Blob.Unlinked == d.lostItsName() {
		return inodeNode(in)
	}
	if kind == unix.S_IFCHR {
		if in := fs.deviceInode(d.Stat); in != nil {
			return inodeNode(in)
		}
	}
	label, _ := host.ReadlinkAt(unix.AT_FDCWD, d.Link)
	n := Node{kind: kind, label: label, via: d.Link, real: d.real}
	switch {
	case kind == unix.S_IFIFO || kind == unix.S_IFSOCK || kind == unix.S_IFREG && d.real.Dev == memfdDevice():
		n.writable = true // no host FIFO or socket is ever opened
	case kind == unix.S_IFREG && strings.HasPrefix(label, "/"):
		var visible bool
		if n.label, visible = fs.view.Guest(label); !visible || d.Stat.Nlink == 0 {
			break
		}
		// The link was read after the stat, so check that both were of one file.
		if o, errno := d.op.finder.Find(n.label); errno == 0 && host.IDOf(o.Stat) == d.real {
			return fs.hostNode(kind, n.label, fs.view.Check(n.label).Shared)
		}
	}
	if host.Within(label, fs.store.Path) {
		n.label = label[strings.LastIndexByte(label, '/'):]
	}
	return n
}

// lostItsName reports whether the name by which the descriptor was opened has been unlinked. The link
// count alone does not say, because the disk meter may have given the file another.
func (d describer) lostItsName() bool {
	if d.Stat.Nlink == 0 {
		return true
	}
	label, _ := host.ReadlinkAt(unix.AT_FDCWD, d.Link)
	return strings.HasSuffix(label, host.DeletedSuffix)
}

// memfdDevice returns the device that all memfds are on.
var memfdDevice = sync.OnceValue(func() uint64 {
	fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	if err != nil {
		return 0
	}
	defer sys.Close(fd)
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	return st.Dev
})
