package kernel

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
	"github.com/bvisor/bvisor/vfs/view"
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

// mayRemove is checkMode for taking a name out of a directory.
func (op *Op) mayRemove(at entry) unix.Errno {
	if !op.cred.Foreign {
		return 0
	}
	st, errno := host.StatAt(at.dir.FD, strings.TrimRight(at.name, "/"), unix.AT_SYMLINK_NOFOLLOW)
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

// Open implements vfs.Files.
func (op *Op) Open(p vfs.Path, flags int, mode uint32) (*hostfile.File, vfs.Node, error) {
	file, n, errno := op.open(nil, p, flags, mode)
	if errno != 0 {
		return nil, nil, errno
	}
	if n.file = file; op.tid == 0 {
		op.lent = append(slices.DeleteFunc(op.lent, (*hostfile.File).Closed), file)
	}
	return file, n, nil
}

// open does the work of Open. table is as for hostfile.Source.Open.
func (op *Op) open(table *hostfile.Table, p vfs.Path, flags int, mode uint32) (*hostfile.File, Node, unix.Errno) {
	const onlyNew = unix.O_CREAT | unix.O_EXCL
	p.Follow = flags&unix.O_NOFOLLOW == 0 && flags&onlyNew != onlyNew
	if flags&(unix.O_ACCMODE|unix.O_TRUNC|unix.O_CREAT) != unix.O_RDONLY {
		op.beforeChange()
		op.changed = true
	}
	for range view.MaxSymlinks {
		o, errno := op.find(p)
		switch {
		case errno == 0 && flags&onlyNew == onlyNew:
			errno = unix.EEXIST
		case errno == 0:
			defer o.close()
			return op.reopen(table, o, flags, mode)
		case errno == unix.ENOENT && flags&unix.O_CREAT != 0:
			file, n, errno := op.createFile(&p, flags, mode)
			if errno != unix.EEXIST || flags&onlyNew == onlyNew {
				return file, n, errno
			}
			continue
		}
		o.close()
		return nil, Node{}, errno
	}
	return nil, Node{}, unix.ELOOP
}

// createFile makes a new file. If a symlink is in the way it gives EEXIST, and changes p to where that leads.
func (op *Op) createFile(p *vfs.Path, flags int, mode uint32) (file *hostfile.File, n Node, errno unix.Errno) {
	errno = op.change(*p, func(at entry) unix.Errno {
		if target, errno := host.ReadlinkAt(at.dir.FD, at.name); errno == 0 {
			p.From, p.Name = Node{path: at.dir.path}, target
			return unix.EEXIST
		}
		if errno := op.checkMode(at.dir, unix.W_OK); errno != 0 {
			return errno
		}
		if mode &= 0o7777; op.isShared(at.dir) {
			mode &^= PrivilegeBits
		}
		if op.writesApart(flags) {
			file, n, errno = op.createApart(at, flags, mode)
			return errno
		}
		fd, errno := host.OpenAt(at.dir.FD, at.name, flags|unix.O_EXCL, mode&^PrivilegeBits)
		made, errno := objectOf(fd, errno, at.path())
		if errno == 0 {
			op.claim(made.Object, at.dir, mode)
			file, n = hostfile.Adopt(fd, made.Stat), op.nodeOf(made)
		}
		return errno
	})
	return file, n, errno
}

// writesApart reports whether a file is to be opened outside the embedder's descriptor table. A fork elsewhere in the
// embedder would hold it open for writing for a moment, and a guest that ran it then would get ETXTBSY.
func (op *Op) writesApart(flags int) bool {
	return op.tid == 0 && flags&unix.O_ACCMODE != unix.O_RDONLY
}

func (op *Op) createApart(at entry, flags int, mode uint32) (*hostfile.File, Node, unix.Errno) {
	fd, errno := host.OpenAt(at.dir.FD, at.name, unix.O_RDONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	made, errno := objectOf(fd, errno, at.path())
	if errno != 0 {
		return nil, Node{}, errno
	}
	defer made.close()
	_ = unix.Fchmod(fd, 0o600) // whatever the embedder's umask is
	file, errno := hostfile.OpenApart(fd, flags&^(unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW))
	made.Stat.Mode = unix.S_IFREG | 0o600
	op.claim(made.Object, at.dir, mode)
	return file, op.nodeOf(made), errno
}

var accessFor = [...]uint32{unix.O_RDONLY: unix.R_OK, unix.O_WRONLY: unix.W_OK, unix.O_RDWR: unix.R_OK | unix.W_OK, unix.O_ACCMODE: unix.R_OK | unix.W_OK}

// reopen opens an object that exists.
func (op *Op) reopen(table *hostfile.Table, o object, flags int, mode uint32) (*hostfile.File, Node, unix.Errno) {
	n, want := op.nodeOf(o), accessFor[flags&unix.O_ACCMODE]
	if flags&unix.O_TRUNC != 0 {
		want |= unix.W_OK
	}
	unnamed := flags&unix.O_TMPFILE == unix.O_TMPFILE
	switch errno := op.checkMode(o, want); {
	case errno != 0:
		return nil, n, errno
	case n.Kind() == unix.S_IFLNK:
		return nil, n, unix.ELOOP
	case n.IsDir() && unnamed:
		return op.openUnnamed(o, flags, mode)
	case n.IsDir() && flags&unix.O_CREAT != 0:
		return nil, n, unix.EISDIR
	case n.shared && n.Kind() == unix.S_IFREG && want&unix.W_OK != 0 && (o.Stat.Mode&PrivilegeBits != 0 || o.IsPrivileged()):
		return nil, n, unix.EACCES // a write through mmap would keep the privilege
	case op.cred.Foreign && host.IDOf(o.Stat).Dev == op.procDev && !n.IsDir() && o.Stat.Mode&unix.S_IROTH == 0:
		return nil, n, unix.EACCES
	}
	flags &^= unix.O_CREAT | unix.O_EXCL | unix.O_NOFOLLOW
	if n.Kind() == unix.S_IFREG && op.writesApart(flags) {
		file, errno := hostfile.OpenApart(o.FD, flags)
		return file, n, errno
	}
	if n.Kind() == unix.S_IFREG || n.IsDir() {
		if !n.shared && !op.ShowsHostObjects() { // locks on an overlay's file are not on the host's
			fd, errno := op.host.Reopen(o.FD, flags)
			return hostfile.Own(fd), n, errno
		}
		file, errno := op.host.OpenFile(o.Object, flags, table)
		return file, n, errno
	}
	fd, errno := op.openSpecial(o, flags)
	return hostfile.Own(fd), n, errno
}

func (op *Op) openUnnamed(dir object, flags int, mode uint32) (*hostfile.File, Node, unix.Errno) {
	if op.isShared(dir) {
		mode &^= PrivilegeBits
	}
	fd, errno := host.OpenAt(dir.FD, ".", flags, mode&0o777)
	made, errno := objectOf(fd, errno, dir.path)
	if errno != 0 {
		return nil, Node{}, errno
	}
	op.claim(made.Object, dir, mode)
	return hostfile.Own(fd), op.nodeOf(made), 0
}

// Device numbers.
const (
	terminalDevices     = 5
	controllingTerminal = 0
	ptyMultiplexer      = 2
)

// openSpecial opens a device or a FIFO, without waiting.
func (op *Op) openSpecial(o object, flags int) (int, unix.Errno) {
	isTerminal := host.KindOf(o.Stat) == unix.S_IFCHR && o.Stat.Rdev_major == terminalDevices
	if isTerminal && o.Stat.Rdev_minor == controllingTerminal { // it would be the embedder's
		number := uint64(hostproc.Of(op.tid).Stat().Int(hostproc.StatTerminal))
		if op.tid == 0 || number == 0 {
			return -1, unix.ENXIO
		}
		return host.OpenResolving(op.root, "dev/pts/"+strconv.Itoa(int(unix.Minor(number))), flags|unix.O_NOCTTY, unix.RESOLVE_IN_ROOT|unix.RESOLVE_NO_SYMLINKS)
	}
	fd, errno := op.host.Reopen(o.FD, flags|unix.O_NONBLOCK)
	if errno == 0 && flags&unix.O_NONBLOCK == 0 {
		_ = unix.SetNonblock(fd, false)
	}
	if errno == 0 && isTerminal && o.Stat.Rdev_minor == ptyMultiplexer && op.cred.Foreign {
		if peer, errno := openPeer(fd, unix.O_PATH); errno == 0 {
			_ = unix.Fchownat(peer, "", int(op.cred.UID), int(op.cred.GID), unix.AT_EMPTY_PATH)
			sys.Close(peer)
		}
	}
	return fd, errno
}

func openPeer(master, flags int) (int, unix.Errno) {
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, uintptr(flags|unix.O_CLOEXEC|unix.O_NOCTTY))
	return int(peer), errno
}

// OpenTerminal implements vfs.Files.
func (op *Op) OpenTerminal() (master, slave int, errno unix.Errno) {
	fd, errno := host.OpenResolving(op.root, "dev/pts/ptmx", unix.O_PATH, unix.RESOLVE_IN_ROOT|unix.RESOLVE_NO_SYMLINKS)
	o, errno := objectOf(fd, errno, "/dev/pts/ptmx")
	if errno != 0 {
		return -1, -1, errno
	}
	defer o.close()
	if master, errno = op.openSpecial(o, unix.O_RDWR|unix.O_NONBLOCK); errno != 0 {
		return -1, -1, errno
	}
	if errno = sys.Errno(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); errno == 0 {
		slave, errno = openPeer(master, unix.O_RDWR)
	}
	if errno != 0 {
		sys.Close(master)
		return -1, -1, errno
	}
	return master, slave, 0
}

// Give makes a pipe the guests' user's, who could otherwise not open it again as /dev/stdout.
func Give(fd int, user *cred.Cred) {
	if user.Foreign {
		_ = unix.Fchown(fd, int(user.UID), int(user.GID)) // root can
	}
}
