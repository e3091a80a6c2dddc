package kernel

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// This file opens objects, for the API and for the few opens of guests that are notified.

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
