package vfs

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ID is a device and inode number.
type ID struct{ Dev, Ino uint64 }

// Node refers to a filesystem object, and follows it through renames. It holds no descriptor.
// It is one of:
//
//   - an inode of the overlay;
//   - a host object, known by a path with no symlinks in it;
//   - an entry of a generated tree;
//   - a nameless object that a guest holds, such as a pipe, known by the link to it in /proc.
type Node struct {
	kind uint32

	in   *inode
	name string // by which in was found, if it has several

	host   string
	shared bool
	moves  int // how much of the FS's moveLog host reflects

	mount *inode
	rel   string
	entry *Entry

	via   string // a /proc/TID/fd link that led to the object, whose real identity was real
	real  ID
	label string // what that link said, for a nameless object
	// writable marks a nameless object that is the sandbox's own, not a file of the host.
	writable bool

	st *Stat // of the real object, if it was read during this operation
}

// IsDir reports whether the node is a directory.
func (n Node) IsDir() bool { return n.kind == unix.S_IFDIR }

// Kind returns the node's S_IFMT bits.
func (n Node) Kind() uint32 { return n.kind }

// Keep returns the node in a form to keep beyond the present operation.
func (n Node) Keep() Node {
	if n.st = nil; !n.nameless() {
		n.via = ""
	}
	n.name = strings.Clone(n.name)
	return n
}

// Private returns a comparable identity for an object that was made in the sandbox, or nil.
func (n Node) Private() any {
	if n.in == nil || n.in.host != "" {
		return nil
	}
	return n.in
}

func (n *Node) nameless() bool { return n.in == nil && n.host == "" && n.mount == nil }

func nodeOf(in *inode) Node {
	if in.tree != nil {
		return Node{kind: unix.S_IFDIR, mount: in, entry: &Entry{Mode: in.mode, Ino: 1}}
	}
	return Node{kind: in.kind(), in: in, shared: in.shared}
}

// Root returns the root directory.
func (fs *FS) Root() Node { return nodeOf(fs.root) }

// refresh accounts for what has happened to a host object since the node was made.
func (fs *FS) refresh(n *Node) {
	if n.in != nil || n.host == "" {
		return
	}
	if n.shared {
		n.host, n.moves = fs.moves.apply(n.host, n.moves)
	}
	if in := fs.byHost[n.host]; in != nil && (n.real == ID{} || n.real == in.id) {
		n.in = in
	} else if n.real != (ID{}) {
		n.in = fs.byLink[n.real]
	}
}

// hostPath returns the host object that shows through n, or "".
func (n *Node) hostPath() string {
	if n.in != nil {
		return n.in.host
	}
	return n.host
}

// up returns the parent of a directory.
func (fs *FS) up(n Node) Node {
	switch {
	case n.mount != nil && n.rel == "":
		return nodeOf(n.mount.parent())
	case n.mount != nil:
		rel := strings.TrimSuffix(path.Dir("/" + n.rel)[1:], "/")
		return Node{kind: unix.S_IFDIR, mount: n.mount, rel: rel}
	case n.in != nil:
		return nodeOf(n.in.parent())
	}
	above := Node{kind: unix.S_IFDIR, host: path.Dir(n.host), moves: fs.moves.total}
	above.shared = n.shared && fs.View.check(above.host).shared
	fs.refresh(&above)
	return above
}

// PathOf returns the node's absolute path in the sandbox, and whether it has been removed. For a
// nameless object it returns what /proc would show.
func (fs *FS) PathOf(n Node) (name string, removed bool) {
	fs.refresh(&n)
	var parts []string
	in := n.in
	switch {
	case n.nameless():
		return n.label, false
	case n.mount != nil:
		if in = n.mount; n.rel != "" {
			parts = append(parts, n.rel)
		}
	case in == nil || len(in.links) == 0 && in.nlink > 0 && n.host != "" && fs.byHost[n.host] == nil:
		above := n.host
		for in = nil; in == nil; in = fs.byHost[above] {
			above = path.Dir(above)
		}
		parts = append(parts, strings.TrimPrefix(n.host[len(above):], "/"))
	}
	for preferred := n.name; in != fs.root && in != nil; preferred = "" {
		at := in.last
		if len(in.links) == 0 {
			removed = true
		} else {
			at = in.links[max(0, slices.IndexFunc(in.links, func(l link) bool { return preferred == "" || l.name == preferred }))]
		}
		parts, in = append(parts, at.name), at.dir
	}
	slices.Reverse(parts)
	return "/" + strings.Join(parts, "/"), removed
}

// LinkText returns the node's path as a link in /proc spells it.
func (fs *FS) LinkText(n Node) string {
	name, removed := fs.PathOf(n)
	if removed {
		return name + deletedSuffix
	}
	return name
}

const deletedSuffix = " (deleted)"

// maxMoves is how many renames in shared paths a working directory or descriptor can follow
// without being used in between.
const maxMoves = 256

// moveLog records the latest renames of shared directories. Those are real, so the paths in
// older nodes go out of date.
type moveLog struct {
	recent [][2]string
	total  int
}

func (l *moveLog) add(from, to string) {
	if len(l.recent) == maxMoves {
		l.recent = slices.Delete(l.recent, 0, 1)
	}
	l.recent = append(l.recent, [2]string{from, to})
	l.total++
}

func (l *moveLog) apply(host string, seen int) (string, int) {
	for _, move := range l.recent[max(0, len(l.recent)-(l.total-seen)):] {
		if within(host, move[0]) {
			host = move[1] + host[len(move[0]):]
		}
	}
	return host, l.total
}

// within reports whether the clean absolute path p is dir or lies below it.
func within(p, dir string) bool {
	return strings.HasPrefix(p, dir) && (len(p) == len(dir) || p[len(dir)] == '/' || dir == "/")
}
