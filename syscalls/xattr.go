package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel"
	"github.com/bvisor/bvisor/vfs/portable"
)

func xattrLookRows() []row {
	return append(append(threeForms("getxattr", getxattr), threeForms("listxattr", listxattr)...),
		blocked(unix.ENOSYS, "getxattrat listxattrat"))
}

func xattrChangeRows() []row {
	return append(append(threeForms("setxattr", setxattr), threeForms("removexattr", removexattr)...),
		blocked(unix.ENOSYS, "setxattrat removexattrat"))
}

func threeForms(name string, act func(FileCall, portable.Node) Verdict) []row {
	const note = "only ACLs, user.*, and trusted.* for root"
	return []row{
		virtual(name, on(atPath, act)).noted(note),
		virtual("l"+name, on(atSymlink, act)).noted(note),
		virtual("f"+name, on(atOpenFile, act), 0).noted(note),
	}
}

func (c *Call) xattrName() (string, unix.Errno) {
	const maxName = 255
	name, errno := c.text(c.Args[1], maxName+1)
	if errno == unix.ENAMETOOLONG || errno == 0 && name == "" {
		errno = unix.ERANGE
	}
	return name, errno
}

// writeSized answers a call that returns just the length when its buffer's size is zero.
func (c FileCall) writeSized(addr, size uint64, data []byte) Verdict {
	switch {
	case size == 0:
		return Value(len(data))
	case size < uint64(len(data)):
		return Errno(unix.ERANGE)
	}
	return c.writeCounted(addr, data)
}

func getxattr(c FileCall, n portable.Node) Verdict {
	var value string
	name, errno := c.xattrName()
	if errno == 0 {
		value, errno = c.FS.GetXattr(n, name)
	}
	if errno != 0 {
		return Errno(errno)
	}
	return c.writeSized(c.Args[2], c.Args[3], []byte(value))
}

func listxattr(c FileCall, n portable.Node) Verdict {
	names, errno := c.FS.ListXattrs(n)
	if errno != 0 {
		return Errno(errno)
	}
	var list []byte
	for _, name := range names {
		list = append(append(list, name...), 0)
	}
	return c.writeSized(c.Args[1], c.Args[2], list)
}

// xattrToSet copies in the name and the value that setxattr was given.
func (c *Call) xattrToSet() (name string, value []byte, errno unix.Errno) {
	switch name, errno = c.xattrName(); {
	case c.int(4)&^(unix.XATTR_CREATE|unix.XATTR_REPLACE) != 0:
		return "", nil, unix.EINVAL
	case errno != 0:
		return "", nil, errno
	case c.Args[3] > host.MaxXattr:
		return "", nil, unix.E2BIG
	}
	value = make([]byte, c.Args[3])
	return name, value, c.read(c.Args[2], value)
}

func setxattr(c FileCall, n portable.Node) Verdict {
	name, value, errno := c.xattrToSet()
	if errno == 0 {
		errno = c.FS.SetXattr(n, name, value, c.int(4))
	}
	return Errno(errno)
}

// kernelXattrRows have the supervisor set every attribute that could be an ACL: a header of four bytes, and entries of eight.
func kernelXattrRows() []row {
	set := func(name string, target func(MountCall) (vfs.Path, unix.Errno)) row {
		return virtual(name, func(c MountCall) Verdict {
			p, errno := target(c)
			if errno != 0 {
				return Errno(errno)
			}
			name, value, errno := c.xattrToSet()
			if errno == 0 {
				errno = c.FS.SetXattr(p, name, value, c.int(4))
			}
			return Errno(errno)
		}).otherwise(notif.Allow).except(notif.When(notif.Notify, notif.Test{Arg: 3, Mask: 7, Values: []uint32{4}}))
	}
	atPath := func(follow bool) func(MountCall) (vfs.Path, unix.Errno) {
		return func(c MountCall) (p vfs.Path, errno unix.Errno) {
			if p.Name, errno = c.text(c.Args[0], unix.PathMax); errno == 0 && p.Name == "" {
				errno = unix.ENOENT
			}
			p.Follow = follow
			return p, errno
		}
	}
	return []row{set("setxattr", atPath(true)), set("lsetxattr", atPath(false)), set("fsetxattr", func(c MountCall) (vfs.Path, unix.Errno) {
		if kernel.IsPathOnly(c.Tid, c.int(0)) {
			return vfs.Path{}, unix.EBADF
		}
		return descriptorPath(c.int(0)), 0
	})}
}

func removexattr(c FileCall, n portable.Node) Verdict {
	name, errno := c.xattrName()
	if errno == 0 {
		errno = c.FS.RemoveXattr(n, name)
	}
	return Errno(errno)
}
