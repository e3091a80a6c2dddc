package kernel

import (
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// The supervisor is outside the guests' root, and may have rights that they lack. So it never lets the kernel follow
// a symlink, and it enters no process's directory in /proc.

// Op is the guests' tree as one caller sees it. It implements vfs.Files, and holds no descriptor.
type Op struct {
	*Engine
	cred *cred.Cred
	tid  int
}

// For returns the tree as a caller sees it.
func (e *Engine) For(caller vfs.Caller) *Op { return &Op{e, caller.Cred, caller.Tid} }

// own returns the tree for the engine's own work, with all the supervisor's rights.
func (e *Engine) own() *Op {
	user := *e.options.User
	user.Foreign = false
	return &Op{Engine: e, cred: &user}
}

// Node is an object, by its path in the guests' tree. It implements vfs.Node.
type Node struct {
	path string
	stat *host.Stat
	file *hostfile.File // if it has been opened, which follows it through renames
	// shared is set for one of the host's own objects.
	shared bool
}

// Kind implements vfs.Node.
func (n Node) Kind() uint32 {
	if n.stat == nil {
		return 0
	}
	return host.KindOf(n.stat)
}

// IsDir implements vfs.Node.
func (n Node) IsDir() bool { return n.Kind() == unix.S_IFDIR }

// InStore implements vfs.Node. The tmpfs enforces the disk limit by itself.
func (Node) InStore() bool { return false }

// Private implements vfs.Node. A host socket has an identity too, but no socket of the sandbox has that.
func (n Node) Private() any {
	type identity struct {
		host.ID
		born host.Time
	}
	if n.stat == nil {
		return nil
	}
	return identity{host.IDOf(n.stat), n.stat.Btime}
}

// ID returns the identity that guests see.
func (n Node) ID() host.ID { return host.IDOf(n.stat) }

// object is an O_PATH descriptor in the guests' tree. Whoever is given one closes it.
type object struct {
	host.Object
	path string
}

func (o object) close() { sys.Close(o.FD) }

var noObject = object{Object: host.Object{FD: -1}}

func objectOf(fd int, errno unix.Errno, name string) (object, unix.Errno) {
	if errno != 0 {
		return noObject, errno
	}
	st, errno := host.StatFD(fd)
	if errno != 0 {
		sys.Close(fd)
		return noObject, errno
	}
	return object{host.Object{FD: fd, Stat: st}, name}, 0
}

// At returns a node for a guest's descriptor, or for AT_FDCWD its working directory, to resolve a path from.
func (op *Op) At(fd int) (vfs.Node, unix.Errno) {
	link := hostproc.Of(op.tid).Path("cwd")
	if fd != unix.AT_FDCWD {
		link = hostproc.Of(op.tid).FDPath(fd)
	}
	name, errno := host.ReadlinkAt(unix.AT_FDCWD, link)
	switch {
	case errno == unix.ENOENT:
		return nil, unix.EBADF
	case errno == 0 && !path.IsAbs(name):
		return nil, unix.ENOTDIR
	}
	return Node{path: name}, errno
}

// spell returns a path from the guests' root.
func (op *Op) spell(p vfs.Path) (string, unix.Errno) {
	if path.IsAbs(p.Name) {
		return p.Name, 0
	}
	from := p.From
	if from == nil {
		var errno unix.Errno
		if from, errno = op.At(unix.AT_FDCWD); errno != 0 {
			return "", errno
		}
	}
	if p.Name == "" {
		return from.(Node).path, 0
	}
	return host.Join(from.(Node).path, p.Name), 0
}

// find resolves a path.
func (op *Op) find(p vfs.Path) (object, unix.Errno) {
	name, errno := op.spell(p)
	if errno != 0 {
		return noObject, errno
	}
	return op.resolve(name, p.Follow && p.Name != "")
}

func (op *Op) resolve(name string, follow bool) (object, unix.Errno) {
	// Most paths have no symlink, and then one call does.
	if clean := path.Clean(name); !op.cred.Foreign && !host.Within(clean, "/proc") && !strings.Contains(name, "..") {
		flags := unix.O_PATH
		if !follow {
			flags |= unix.O_NOFOLLOW
		}
		fd, errno := host.OpenResolving(op.root, name, flags, unix.RESOLVE_IN_ROOT|unix.RESOLVE_NO_SYMLINKS)
		if errno != unix.ELOOP && errno != unix.ENAMETOOLONG {
			return objectOf(fd, errno, clean)
		}
	}
	return op.walk(name, follow)
}

func (op *Op) top() (object, unix.Errno) {
	fd, err := unix.FcntlInt(uintptr(op.root), unix.F_DUPFD_CLOEXEC, 0)
	return objectOf(fd, sys.Errno(err), "/")
}

// walk resolves an absolute path one name at a time.
func (op *Op) walk(rest string, follow bool) (object, unix.Errno) {
	at, errno := op.top()
	for links := 0; errno == 0 && rest != ""; {
		var part string
		var more bool
		if part, rest, more = strings.Cut(rest, "/"); more && rest == "" {
			rest = "."
		}
		if part == "" {
			continue
		}
		next := noObject
		if at.path == "/proc" && isProcess(part) {
			next, rest, errno = op.enterProcess(part, rest)
		} else if next, errno = op.step(at, part); errno == 0 && host.KindOf(next.Stat) == unix.S_IFLNK && (more || follow) {
			var target string
			target, errno = host.ReadlinkAt(next.FD, "")
			if next.close(); more {
				target += "/" + rest
			}
			if rest, links = target, links+1; links > view.MaxSymlinks {
				errno = unix.ELOOP
			}
			if errno == 0 && !path.IsAbs(target) {
				continue
			}
			if next = noObject; errno == 0 {
				next, errno = op.top()
			}
		}
		at.close()
		at = next
	}
	return at, errno
}

func (op *Op) step(dir object, name string) (object, unix.Errno) {
	if host.KindOf(dir.Stat) != unix.S_IFDIR {
		return noObject, unix.ENOTDIR
	}
	if errno := op.checkMode(dir, unix.X_OK); errno != 0 {
		return noObject, errno
	}
	// Guests can move directories meanwhile, so only the kernel can say where the top is.
	if name == ".." && op.isTop(dir) {
		return op.top()
	}
	fd, errno := host.OpenAt(dir.FD, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	next, errno := objectOf(fd, errno, path.Join(dir.path, name))
	if errno == 0 && host.IDOf(next.Stat).Dev == op.procDev && host.IDOf(dir.Stat).Dev != op.procDev {
		next.path = "/proc"
	}
	return next, errno
}

func (op *Op) isTop(dir object) bool {
	st, errno := host.StatFD(op.root)
	return errno != 0 || host.IDOf(st) == host.IDOf(dir.Stat)
}

func isProcess(name string) bool {
	_, err := strconv.Atoi(name)
	return err == nil || name == "self" || name == "thread-self"
}

// enterProcess follows one of a guest's links to its own files, and returns what is left of the path.
func (op *Op) enterProcess(name, rest string) (object, string, unix.Errno) {
	link, rest, _ := strings.Cut(rest, "/")
	if link == "fd" {
		var number string
		if number, rest, _ = strings.Cut(rest, "/"); isProcess(number) {
			link = "fd/" + number
		}
	}
	switch {
	case op.tid == 0:
		return noObject, "", unix.ENOENT
	case !strings.HasSuffix(name, "self") || link != "cwd" && link != "root" && link != "exe" && !strings.HasPrefix(link, "fd/"):
		return noObject, "", unix.EACCES
	}
	link = hostproc.Of(op.tid).Path(link)
	text, _ := host.ReadlinkAt(unix.AT_FDCWD, link) // if this fails, so does the open
	fd, errno := host.OpenAt(unix.AT_FDCWD, link, unix.O_PATH, 0)
	o, errno := objectOf(fd, errno, text)
	if errno == 0 && host.IDOf(o.Stat).Dev == op.procDev {
		o.close()
		return noObject, "", unix.EACCES
	}
	return o, rest, errno
}

// checkMode makes the check that the kernel cannot, because the supervisor is not the caller.
func (op *Op) checkMode(o object, want uint32) unix.Errno {
	if op.cred.Foreign && !o.Allows(op.cred, want) {
		return unix.EACCES
	}
	return 0
}

// entry is a name in a directory, that is about to be made or removed.
type entry struct {
	dir  object
	name string // with any slash that ended the path
}

func (at entry) path() string { return path.Join(at.dir.path, at.name) }

// findEntry resolves all but the last name of a path. The caller closes the directory.
func (op *Op) findEntry(p vfs.Path) (entry, unix.Errno) {
	name, errno := op.spell(p)
	if errno != 0 {
		return entry{dir: noObject}, errno
	}
	cut := strings.LastIndexByte(strings.TrimRight(name, "/"), '/') + 1
	if cut == 0 {
		name, cut = "/.", 1
	}
	dir, errno := op.resolve(name[:cut], true)
	if errno == 0 && host.IDOf(dir.Stat).Dev == op.procDev {
		errno = unix.EROFS
	}
	if errno == 0 {
		errno = op.checkMode(dir, unix.X_OK)
	}
	if errno != 0 {
		dir.close()
		dir = noObject
	}
	return entry{dir, name[cut:]}, errno
}
