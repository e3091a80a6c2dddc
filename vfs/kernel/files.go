package kernel

import (
	"cmp"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
)

// PrivilegeBits would let a guest leave a program that runs as the caller.
const PrivilegeBits = unix.S_ISUID | unix.S_ISGID

func (op *Op) nodeOf(o object) Node { return Node{path: o.path, stat: o.Stat, shared: op.isShared(o)} }

// isShared reports whether an object is on the host's own filesystem. It asks the kernel, since guests can move
// directories while a path is resolved.
func (op *Op) isShared(o object) bool {
	var fs unix.Statfs_t
	if !op.Shares() {
		return false
	}
	if unix.Fstatfs(o.FD, &fs) != nil || fs.Type != unix.OVERLAYFS_SUPER_MAGIC {
		return true
	}
	// The host's filesystem may be an overlay too.
	return !path.IsAbs(o.path) || op.plan.MountOf(o.path).Mount != plan.Overlay || !op.isStore(&fs)
}

// isStore reports whether a filesystem is the tmpfs, or an overlay on it.
func (op *Op) isStore(fs *unix.Statfs_t) bool {
	var own unix.Statfs_t
	return unix.Fstatfs(op.store.FD, &own) == nil && own.Blocks == fs.Blocks && own.Files == fs.Files
}

// with calls act on the object that a node names.
func (op *Op) with(n vfs.Node, act func(object) unix.Errno) unix.Errno {
	o, errno := op.resolve(n.(Node).path, false)
	if errno != 0 {
		return errno
	}
	defer o.close()
	return act(o)
}

// Lookup implements vfs.Files.
func (op *Op) Lookup(p vfs.Path) (vfs.Node, unix.Errno) {
	o, errno := op.find(p)
	if errno != 0 {
		return Node{}, errno
	}
	defer o.close()
	return op.nodeOf(o), 0
}

// Stat implements vfs.Files.
func (op *Op) Stat(n vfs.Node) (st vfs.Stat, errno unix.Errno) {
	if file := n.(Node).file; file != nil {
		if st, errno := file.Stat(); errno == 0 {
			return *st, 0
		}
	}
	return st, op.with(n, func(o object) unix.Errno {
		st = *o.Stat
		return 0
	})
}

// Access implements vfs.Files.
func (op *Op) Access(n vfs.Node, want uint32) unix.Errno {
	return op.with(n, func(o object) unix.Errno {
		return cmp.Or(op.checkMode(o, want), sys.Errno(unix.Faccessat2(o.FD, "", want, unix.AT_EMPTY_PATH|unix.AT_EACCESS)))
	})
}

// Readlink implements vfs.Files.
func (op *Op) Readlink(n vfs.Node) (target string, errno unix.Errno) {
	if n.Kind() != unix.S_IFLNK {
		return "", unix.EINVAL
	}
	errno = op.with(n, func(o object) (errno unix.Errno) {
		target, errno = host.ReadlinkAt(o.FD, "")
		return errno
	})
	return target, errno
}

// List implements vfs.Files.
func (op *Op) List(n vfs.Node) (entries []vfs.Dirent, errno unix.Errno) {
	errno = op.with(n, func(o object) unix.Errno {
		entries, errno = op.list(o)
		return errno
	})
	return entries, errno
}

func (op *Op) list(dir object) (entries []vfs.Dirent, errno unix.Errno) {
	if host.KindOf(dir.Stat) != unix.S_IFDIR {
		return nil, unix.ENOTDIR
	}
	if errno = op.checkMode(dir, unix.R_OK); errno != 0 {
		return nil, errno
	}
	file, errno := op.host.OpenFile(dir.Object, unix.O_RDONLY|unix.O_DIRECTORY, nil)
	if errno != 0 {
		return nil, errno
	}
	defer file.Close()
	errno = host.EachEntry(file, func(entry host.Dirent) bool {
		if entry.Name != ".." && (dir.path != "/proc" || !isProcess(entry.Name)) {
			entries = append(entries, entry)
		}
		return true
	})
	return entries, errno
}

// LinkText implements vfs.Files.
func (*Op) LinkText(n vfs.Node) string {
	node, _ := n.(Node)
	return node.path
}

// change calls act on the last name of a path, which it is about to make or remove.
func (op *Op) change(p vfs.Path, act func(entry) unix.Errno) unix.Errno {
	at, errno := op.findEntry(p)
	if errno != 0 {
		return errno
	}
	defer at.dir.close()
	op.beforeChange()
	op.changed = true
	return act(at)
}

// create has act make an object, and gives that the owner and mode that it would have if the caller had made it.
func (op *Op) create(at entry, mode uint32, act func(mode uint32) error) (object, unix.Errno) {
	name := strings.TrimRight(at.name, "/")
	if errno := op.checkMode(at.dir, unix.W_OK); errno != 0 {
		if _, missing := host.StatAt(at.dir.FD, name, unix.AT_SYMLINK_NOFOLLOW); missing == 0 {
			errno = unix.EEXIST
		}
		return noObject, errno
	}
	if op.isShared(at.dir) {
		mode &^= PrivilegeBits
	}
	if err := act(mode &^ PrivilegeBits); err != nil {
		return noObject, sys.Errno(err)
	}
	fd, errno := host.OpenAt(at.dir.FD, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	made, errno := objectOf(fd, errno, at.path())
	// A guest may have put something else there by now, but only what it may move.
	if errno == 0 && host.KindOf(made.Stat) == mode&unix.S_IFMT && made.Stat.Uid == uint32(unix.Geteuid()) && (made.Stat.Nlink == 1 || mode&unix.S_IFMT == unix.S_IFDIR) &&
		(made.Stat.Size == 0 || mode&unix.S_IFMT != unix.S_IFREG) && op.isNew(made) {
		op.claim(made.Object, at.dir, mode)
	}
	return made, errno
}

// isNew reports whether an object can be the one that the supervisor has just made.
func (op *Op) isNew(o object) bool {
	return o.Stat.Mask&unix.STATX_BTIME == 0 || host.Nanos(o.Stat.Btime) >= op.history.since-int64(settleTime)
}

// claim gives a new object the caller's ids and a mode that the embedder's umask has no part in. Filesystems
// without owners or modes refuse, which is no failure.
func (op *Op) claim(o host.Object, dir object, mode uint32) {
	if op.cred.Foreign {
		gid := int(op.cred.GID)
		if dir.Stat.Mode&unix.S_ISGID != 0 {
			gid = -1
		}
		_ = unix.Fchownat(o.FD, "", int(op.cred.UID), gid, unix.AT_EMPTY_PATH)
	}
	if mode |= uint32(o.Stat.Mode) & unix.S_ISGID; uint32(o.Stat.Mode)&0o7777 != mode&0o7777 && host.KindOf(o.Stat) != unix.S_IFLNK {
		_ = unix.Chmod(o.Path(), mode&0o7777)
	}
}

// Mkdir implements vfs.Files.
func (op *Op) Mkdir(p vfs.Path, mode uint32) unix.Errno {
	return op.change(p, func(at entry) unix.Errno {
		made, errno := op.create(at, unix.S_IFDIR|mode&0o1777, func(mode uint32) error { return unix.Mkdirat(at.dir.FD, at.name, mode&0o1777) })
		made.close()
		return errno
	})
}

// MakeSocket implements vfs.Files.
func (op *Op) MakeSocket(p vfs.Path, mode uint32) (vfs.Node, unix.Errno) {
	return op.Mknod(p, unix.S_IFSOCK|mode&0o7777)
}

// Mknod makes a file, a FIFO or the name of a socket.
func (op *Op) Mknod(p vfs.Path, mode uint32) (n Node, errno unix.Errno) {
	switch mode & unix.S_IFMT {
	case 0:
		mode |= unix.S_IFREG
	case unix.S_IFCHR, unix.S_IFBLK:
		return n, unix.EPERM
	}
	errno = op.change(p, func(at entry) unix.Errno {
		made, errno := op.create(at, mode, func(mode uint32) error { return unix.Mknodat(at.dir.FD, at.name, mode, 0) })
		if errno == 0 {
			n = op.nodeOf(made)
			made.close()
		}
		return errno
	})
	return n, errno
}

// mayRemove is checkMode for taking a name out of a directory. It also refuses a mount point, which from outside
// the guests' namespace the kernel would unmount and remove.
func (op *Op) mayRemove(at entry) unix.Errno {
	name := strings.TrimRight(at.name, "/")
	st, errno := host.StatAt(at.dir.FD, name, unix.AT_SYMLINK_NOFOLLOW)
	if errno == 0 && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 && name != "." && name != ".." {
		return unix.EBUSY
	}
	if !op.cred.Foreign {
		return 0
	}
	if errno = cmp.Or(errno, op.checkMode(at.dir, unix.W_OK)); errno != 0 {
		return errno
	}
	if at.dir.Stat.Mode&unix.S_ISVTX != 0 && !op.cred.Owns(st.Uid) && !op.cred.Owns(at.dir.Stat.Uid) {
		return unix.EPERM
	}
	return 0
}

// Unlink implements vfs.Files.
func (op *Op) Unlink(p vfs.Path) unix.Errno { return op.remove(p, 0) }

// Rmdir implements vfs.Files.
func (op *Op) Rmdir(p vfs.Path) unix.Errno { return op.remove(p, unix.AT_REMOVEDIR) }

func (op *Op) remove(p vfs.Path, flags int) unix.Errno {
	return op.change(p, func(at entry) unix.Errno {
		if errno := op.mayRemove(at); errno != 0 {
			return errno
		}
		return sys.Errno(unix.Unlinkat(at.dir.FD, at.name, flags))
	})
}

// Chmod changes a mode. In a shared path it sets no setuid or setgid bit of a file.
func (op *Op) Chmod(p vfs.Path, mode uint32) unix.Errno {
	o, errno := op.find(p)
	if errno != 0 {
		return errno
	}
	defer o.close()
	switch kind := host.KindOf(o.Stat); {
	case kind == unix.S_IFLNK:
		return unix.EOPNOTSUPP
	case op.cred.Foreign && !op.cred.Owns(o.Stat.Uid):
		return unix.EPERM
	case kind != unix.S_IFDIR && op.isShared(o):
		mode &^= PrivilegeBits
	case op.cred.Foreign && !op.cred.InGroup(o.Stat.Gid):
		mode &^= unix.S_ISGID
	}
	return sys.Errno(unix.Chmod(o.Path(), mode&0o7777))
}
