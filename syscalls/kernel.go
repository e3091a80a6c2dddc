package syscalls

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel"
)

// This file has the handlers of the few file calls that the kernel engine is told of.

// path decodes a directory argument and a path argument, as FileCall.path does.
func (c MountCall) path(dirArg, pathArg, flags int) (p vfs.Path, errno unix.Errno) {
	p.Follow = flags&unix.AT_SYMLINK_NOFOLLOW == 0
	switch p.Name, errno = c.text(c.Args[pathArg], unix.PathMax); {
	case errno != 0 || path.IsAbs(p.Name):
	case p.Name == "" && flags&unix.AT_EMPTY_PATH == 0:
		errno = unix.ENOENT
	case p.Name == "":
		p = descriptorPath(c.int(dirArg))
	default:
		p.From, errno = c.FS.At(c.int(dirArg))
	}
	return p, errno
}

func descriptorPath(fd int) vfs.Path {
	if fd == unix.AT_FDCWD {
		return vfs.Path{Name: "/proc/self/cwd", Follow: true}
	}
	return vfs.Path{Name: "/proc/self/fd/" + strconv.Itoa(fd), Follow: true}
}

func noteRename(c MountCall) Verdict {
	if c.int(4)&unix.RENAME_WHITEOUT != 0 { // outside an overlay it would leave a device
		return Errno(unix.EINVAL)
	}
	from, errno := c.path(0, 1, 0)
	if errno != 0 {
		return proceeds()
	}
	to, errno := c.path(2, 3, 0)
	if errno != 0 {
		return proceeds()
	}
	if done, err := c.FS.NoteRename(from, to, uint(uint32(c.Args[4]))); done || err != nil {
		return outcome(err)
	}
	return proceeds()
}

func noteLink(c MountCall) Verdict {
	flags := c.int(4)
	if flags&unix.AT_SYMLINK_FOLLOW == 0 {
		flags |= unix.AT_SYMLINK_NOFOLLOW
	}
	if from, errno := c.path(0, 1, flags); errno == 0 {
		if to, errno := c.path(2, 3, 0); errno == 0 {
			if errno = c.FS.NoteLink(from, to); errno != 0 {
				return Errno(errno)
			}
		}
	}
	return proceeds()
}

// noteFallocate names the disk limit in the command's result. The kernel takes back what it had allocated when it
// runs out, so the store would not be found full afterwards.
func noteFallocate(c MountCall) Verdict {
	if c.int(1)&^unix.FALLOC_FL_KEEP_SIZE == 0 && c.FS.WouldOverfill(c.int(0), int64(c.Args[3])) {
		c.Mail.DiskFull(c.Thread.Process)
	}
	return proceeds()
}

func mountOpen(c MountCall) Verdict {
	p, errno := c.path(0, 1, 0)
	flags := c.int(2)
	if errno == 0 && c.lacksDescriptor(flags) {
		errno = unix.EMFILE
	}
	if errno != 0 {
		return Errno(errno)
	}
	opened, errno := c.FS.OpenForGuest(p, flags, uint32(c.Args[3])&^c.Thread.Umask())
	if errno != 0 {
		return Errno(errno)
	}
	return Verdict{kind: install, opened: opened.Real, file: opened.File, closeFirst: opened.HasOtherEnd, closeOnExec: flags&unix.O_CLOEXEC != 0}
}

func mountMknod(c MountCall) Verdict {
	p, errno := c.path(0, 1, 0)
	if errno == 0 {
		_, errno = c.FS.Mknod(p, uint32(c.Args[2])&^c.Thread.Umask())
	}
	return Errno(errno)
}

func mountChmod(c MountCall) Verdict {
	p, errno := c.path(0, 1, c.int(3))
	if errno == 0 {
		errno = c.FS.Chmod(p, uint32(c.Args[2]))
	}
	return Errno(errno)
}

func mountFchmod(c MountCall) Verdict {
	if _, errno := c.FS.At(c.int(0)); errno == unix.EBADF || c.int(0) < 0 {
		return Errno(unix.EBADF)
	}
	return Errno(c.FS.Chmod(descriptorPath(c.int(0)), uint32(c.Args[1])))
}

func mountIoctl(c MountCall) Verdict {
	d := &c.descriptors[0]
	if d.entry.Stat == nil || host.KindOf(d.entry.Stat) != unix.S_IFSOCK && kernel.IsPathOnly(c.Tid, d.entry.FD) {
		return Errno(unix.EBADF)
	}
	return otherIoctl(c.Call, host.KindOf(d.entry.Stat))
}

// lockTarget returns the file that a lock call is about.
func (c MountCall) lockTarget() (lockCall, unix.Errno) {
	d := &c.descriptors[0]
	if d.entry.Stat == nil {
		return lockCall{}, unix.EBADF
	}
	file, errno := kernel.Describe(c.Thread.Files(), c.Tid, d.entry)
	if errno == 0 {
		errno = c.confirm()
	}
	return lockCall{c.Call, c.Locks, file, host.IDOf(d.entry.Stat), int64(d.entry.Stat.Size)}, errno
}

func mountFlock(c MountCall) Verdict { return flock(c.lockTarget()) }

func mountFcntl(c MountCall) Verdict {
	switch verdict, handled := ownerFcntl(c.Call); {
	case !handled:
		return recordLock(c.lockTarget())
	case kernel.IsPathOnly(c.Tid, c.int(0)):
		return Errno(unix.EBADF)
	default:
		return verdict
	}
}

// mountExec finds the program that an exec will run, for a hook to be asked about. Init checks that it is the one.
func mountExec(c MountCall) Verdict {
	p, errno := c.path(0, 1, c.int(4))
	name := p.Name
	if c.int(0) != unix.AT_FDCWD && !path.IsAbs(name) {
		name = "/dev/fd/" + strconv.Itoa(c.int(0)) + "/" + name
	}
	name = strings.Replace(name, "/proc/self/fd/", "/dev/fd/", 1)
	var prefix []string
	for range maxInterpreters + 1 {
		if errno != 0 {
			return Errno(errno)
		}
		var program kernel.Node
		var f format
		if program, f, errno = c.load(p); errno != 0 {
			continue
		}
		if f.interpreter == nil {
			dir, _ := c.FS.At(unix.AT_FDCWD) // if the thread has gone, nobody is answered
			plan := &wire.ExecPlan{Dev: program.ID().Dev, Ino: program.ID().Ino}
			return c.vetExec(c.FS.LinkText(program), c.FS.LinkText(dir), prefix, Verdict{kind: execute, plan: plan})
		}
		if prefix == nil {
			prefix = []string{name}
		}
		prefix, p = slices.Concat(f.interpreter, prefix), vfs.Path{Name: f.interpreter[0], Follow: true}
	}
	return Errno(unix.ELOOP)
}

func (c MountCall) load(p vfs.Path) (kernel.Node, format, unix.Errno) {
	file, n, errno := c.FS.OpenProgram(p)
	if errno != 0 {
		return n, format{}, errno
	}
	defer file.Close()
	f, errno := readFormat(file)
	return n, f, errno
}
