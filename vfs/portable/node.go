package portable

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// Node refers to a filesystem object, and follows it through renames. It holds no descriptor.
// Which of its fields are set decides its backends. It implements vfs.Node.
type Node struct {
	kind uint32

	// An inode of the overlay.
	in   *overlay.Inode
	name string // by which it was found, in case it has several

	// A host object, known by the view's path for it, with no symlinks in it. It gains an inode when the overlay takes it.
	host     string
	shared   bool
	readOnly bool // it is in a read-only mount
	moves    int  // how much of the moveLog that path reflects

	// An entry of a generated tree.
	mount *overlay.Inode
	rel   string
	entry *vfs.Entry

	// An anonymous object that a guest holds, such as a pipe, has none of the above.
	label    string // the text of its link in /proc
	writable bool   // it is the sandbox's own, and not a file of the host

	// Any node that came from a guest's descriptor has that descriptor's link in /proc, and the identity
	// of what the link led to.
	via  string
	real host.ID

	st *vfs.Stat // of the real object, if it was read during this operation
}

func inodeNode(in *overlay.Inode) Node {
	if in.Generated {
		return Node{kind: unix.S_IFDIR, mount: in, entry: &vfs.Entry{Mode: in.Mode, Ino: generatedRootIno}}
	}
	return Node{kind: in.Kind(), in: in, shared: in.Shared}
}

// hostNode returns the node for a host path that is up to date.
func (fs *FS) hostNode(kind uint32, path string, shared bool) Node {
	return Node{kind: kind, host: path, shared: shared, readOnly: fs.view.Places().IsReadOnly(path), moves: fs.moves.total}
}

func (fs *FS) root() Node { return inodeNode(fs.overlay.Root) }

// IsDir reports whether the node is a directory.
func (n Node) IsDir() bool { return n.kind == unix.S_IFDIR }

// Kind returns the node's S_IFMT bits.
func (n Node) Kind() uint32 { return n.kind }

// IsGenerated reports whether the node belongs to a generated tree.
func (n Node) IsGenerated() bool { return n.mount != nil }

// InStore implements vfs.Node.
func (n Node) InStore() bool { return n.in != nil && n.in.Blob != nil }

// Private implements vfs.Node.
func (n Node) Private() any {
	if n.in == nil || n.in.Host != "" {
		return nil
	}
	return n.in
}

// Keep returns the node in a form that stays valid after the present operation.
func (n Node) Keep() Node {
	if n.st = nil; !n.isAnonymous() {
		n.via = ""
	}
	n.name = strings.Clone(n.name)
	return n
}

func (n *Node) isAnonymous() bool { return n.in == nil && n.host == "" && n.mount == nil }

// isRemoved reports whether the node has lost its last name.
func (n *Node) isRemoved() bool { return n.in != nil && n.in.Nlink == 0 }

// isChanged reports whether the overlay, and not the host, has the node's attributes.
func (n *Node) isChanged() bool { return n.in != nil && n.in.Changed }

// isBuiltin reports whether the node is part of every sandbox.
func (n *Node) isBuiltin() bool { return n.mount != nil || n.in != nil && n.in.Builtin }

// isPinned reports whether the node is a mount point, or leads to one.
func (n *Node) isPinned() bool { return n.in != nil && n.in.Pinned }

func (n *Node) isReadOnly() bool {
	if n.in != nil {
		return n.in.ReadOnly
	}
	return n.readOnly || host.Within(n.host, "/sys")
}

// hostPath returns the host object that shows through n, or "".
func (n *Node) hostPath() string {
	if n.in != nil {
		return n.in.Host
	}
	return n.host
}

// passesToHost reports whether the overlay has nothing to say about name in this directory.
func (n *Node) passesToHost(name string) bool {
	if n.in == nil {
		return n.host != ""
	}
	_, held := n.in.Entries[name]
	return !held && n.in.Host != "" && n.in.Nlink > 0
}

// onUnlinkedBlob reports whether id is that of n's file in the store, which has been unlinked. The
// identity then proves nothing: once the file is closed, a new host file can get its number.
func (n *Node) onUnlinkedBlob(id host.ID) bool {
	return n.InStore() && n.in.Blob.Unlinked && n.in.Blob.ID == id
}

// refresh accounts for what has happened to a host object since its node was made.
func (fs *FS) refresh(n *Node) {
	if n.in != nil || n.host == "" {
		return
	}
	if n.shared {
		n.host, n.moves = fs.moves.apply(n.host, n.moves)
	}
	if in := fs.overlay.ByHost[n.host]; in != nil && (n.real == host.ID{} || n.real == in.ID) {
		n.in = in
	} else if n.real != (host.ID{}) && !n.readOnly {
		n.in = fs.overlay.ByLink[n.real]
	}
}
