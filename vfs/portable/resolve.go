package portable

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
	"github.com/bvisor/bvisor/vfs/view"
)

// Path is a name as a guest gave it.
type Path struct {
	From   Node   // where a relative name starts; an empty name is From itself
	Name   string // bytes, not text
	Follow bool   // follow a symlink in the last place
	// Resolve holds openat2's RESOLVE flags.
	Resolve uint64
}

// resolver is the state of one resolution.
type resolver struct {
	op    *Op
	path  Path
	links int
	depth int // below path.From, for the flags that confine a lookup
}

const confined = unix.RESOLVE_BENEATH | unix.RESOLVE_IN_ROOT

func (op *Op) resolver(p *Path) resolver {
	op.fs.refresh(&p.From)
	return resolver{op: op, path: *p}
}

// Lookup resolves a path.
func (op *Op) Lookup(p Path) (Node, unix.Errno) {
	w := op.resolver(&p)
	return w.walk(p.From, p.Name, p.Follow)
}

// place is where a path's last component is or would be.
type place struct {
	dir   Node
	name  string // "" for the root
	slash bool   // the path ended with one
}

func (p *place) isDots() bool { return p.name == "" || p.name == "." || p.name == ".." }

func (p *place) hostPath() string { return host.Join(p.dir.hostPath(), p.name) }

// locate resolves all of a path but its last component.
func (op *Op) locate(p Path) (place, unix.Errno) {
	w := op.resolver(&p)
	return w.locate(p.From, p.Name)
}

// CheckParent resolves all of a path but its last component, for the error alone.
func (op *Op) CheckParent(p Path) unix.Errno {
	_, errno := op.locate(p)
	return errno
}

func (w *resolver) locate(from Node, name string) (place, unix.Errno) {
	trimmed := strings.TrimRight(name, "/")
	cut := strings.LastIndexByte(trimmed, '/') + 1
	at := place{name: trimmed[cut:], slash: len(trimmed) < len(name)}
	if trimmed == "" {
		cut = len(name)
	}
	var errno unix.Errno
	if at.dir, errno = w.walk(from, name[:cut], true); errno == 0 {
		errno = w.op.searchable(&at.dir)
	}
	return at, errno
}

func (w *resolver) walk(at Node, name string, follow bool) (Node, unix.Errno) {
	if strings.HasPrefix(name, "/") {
		switch {
		case w.path.Resolve&unix.RESOLVE_BENEATH != 0:
			return Node{}, unix.EXDEV
		case w.path.Resolve&unix.RESOLVE_IN_ROOT != 0:
			at, w.depth = w.path.From, 0
		default:
			at = w.op.fs.root()
		}
	}
	// Where the overlay has nothing to say, one syscall covers several components. That relies on the
	// kernel's permission checks, and falls back on single steps where it meets a symlink.
	canBatch := (w.op.cred.LikeSupervisor() || w.op.cred.Capable(unix.CAP_DAC_OVERRIDE)) && !w.op.rights.Limited() && w.path.Resolve == 0
	batch := canBatch
	for {
		if name = strings.TrimLeft(name, "/"); name == "" {
			return at, 0
		}
		errno := w.op.searchable(&at)
		if errno != 0 {
			return Node{}, errno
		}
		var next Node
		end, dir := componentEnd(name), at
		if far := plainEnd(name); batch && far > end && at.passesToHost(name[:end]) {
			if next, errno = (hostReader{w.op}).descendant(&at, name[:far]); errno == unix.ELOOP {
				batch = false
				continue
			}
			if end = far; next.kind == unix.S_IFLNK {
				dir = hostReader{w.op}.parent(next)
			}
		} else {
			next, errno = w.step(&at, name[:end])
		}
		if name = name[end:]; errno == 0 && next.kind == unix.S_IFLNK && (follow || name != "") {
			var target string
			var jump *Node
			switch target, jump, errno = w.enter(next); {
			case errno != 0:
			case jump != nil:
				next = *jump
			case canBatch: // resolve the link's text and the rest together
				return w.walk(dir, target+name, follow)
			default:
				next, errno = w.walk(dir, target, true)
			}
			batch = canBatch
		}
		if errno == 0 && name != "" && !next.IsDir() {
			errno = unix.ENOTDIR
		}
		if errno == 0 && w.path.Resolve&unix.RESOLVE_NO_XDEV != 0 && w.op.Identity(next).Dev != w.op.Identity(at).Dev {
			errno = unix.EXDEV
		}
		if errno != 0 {
			return Node{}, errno
		}
		at = next
	}
}

func componentEnd(name string) int {
	if i := strings.IndexByte(name, '/'); i >= 0 {
		return i
	}
	return len(name)
}

// plainEnd returns the length of the leading components that are ordinary names.
func plainEnd(name string) (end int) {
	for start := 0; start < len(name); start = end + 1 {
		part := name[start : start+componentEnd(name[start:])]
		if part == "" || part == "." || part == ".." {
			break
		}
		end = start + len(part)
	}
	return end
}

func (w *resolver) step(dir *Node, name string) (Node, unix.Errno) {
	switch {
	case name == "." || name == "":
		return *dir, 0
	case name != "..":
		w.depth++
		return w.op.child(*dir, name)
	case w.depth > 0 || w.path.Resolve&confined == 0:
		w.depth--
		return w.op.parent(*dir), 0
	case w.path.Resolve&unix.RESOLVE_BENEATH != 0:
		return Node{}, unix.EXDEV
	}
	return *dir, 0
}

// enter returns a symlink's text or, for a link of /proc, the object that it stands for.
func (w *resolver) enter(symlink Node) (target string, jump *Node, errno unix.Errno) {
	w.depth--
	if w.links++; w.links > view.MaxSymlinks || w.path.Resolve&unix.RESOLVE_NO_SYMLINKS != 0 {
		return "", nil, unix.ELOOP
	}
	if symlink.entry == nil || symlink.entry.Jump == nil {
		target, errno = w.op.Readlink(symlink)
		return target, nil, errno
	}
	switch {
	case w.path.Resolve&unix.RESOLVE_NO_MAGICLINKS != 0:
		return "", nil, unix.ELOOP
	case w.path.Resolve&confined != 0:
		return "", nil, unix.EXDEV
	}
	to := NodeOf(symlink.entry.Jump)
	w.op.fs.refresh(&to)
	return "", &to, 0
}

// child looks one ordinary name up in a directory.
func (op *Op) child(dir Node, name string) (Node, unix.Errno) {
	r := op.reader(&dir)
	switch {
	case dir.isRemoved():
		return Node{}, unix.ENOENT
	case len(name) > overlay.MaxName:
		return Node{}, unix.ENAMETOOLONG
	}
	return r.child(dir, name)
}

// parent returns the directory above another. It goes by the tree, never by a path's text.
func (op *Op) parent(dir Node) Node {
	r := op.reader(&dir)
	return r.parent(dir)
}

// descend finds a clean absolute path. It follows no symlink, and no mode stops it.
func (op *Op) descend(name string) (n Node, errno unix.Errno) {
	n = op.fs.root()
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if !n.IsDir() {
			return n, unix.ENOTDIR
		}
		if n, errno = op.child(n, part); errno != 0 {
			break
		}
	}
	return n, errno
}

// searchable checks that names can be looked up in n.
func (op *Op) searchable(n *Node) unix.Errno {
	switch {
	case !n.IsDir():
		return unix.ENOTDIR
	case op.cred.Capable(unix.CAP_DAC_OVERRIDE) || n.IsGenerated():
		return 0
	case op.cred.LikeSupervisor() && !n.isChanged():
		return 0 // the kernel checks
	}
	return op.Access(*n, unix.X_OK)
}
