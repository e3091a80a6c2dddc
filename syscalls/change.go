package syscalls

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/vfs/portable"
)

func changeRows() []row {
	return []row{
		virtual("mkdirat", mkdirat, 0),
		spelling("mkdir", "mkdirat", func(a Args) Args { return Args{cwd, a[0], a[1]} }),
		virtual("mknodat", mknodat, 0).noted("files, FIFOs and sockets; no devices"),
		spelling("mknod", "mknodat", func(a Args) Args { return Args{cwd, a[0], a[1], a[2]} }),
		virtual("unlinkat", unlinkat, 0),
		spelling("unlink", "unlinkat", func(a Args) Args { return Args{cwd, a[0]} }),
		spelling("rmdir", "unlinkat", func(a Args) Args { return Args{cwd, a[0], unix.AT_REMOVEDIR} }),
		virtual("renameat2", renameat2, 0, 2).noted("EXDEV into or out of a shared path; no RENAME_WHITEOUT"),
		spelling("renameat", "renameat2", func(a Args) Args { return Args{a[0], a[1], a[2], a[3]} }),
		spelling("rename", "renameat2", func(a Args) Args { return Args{cwd, a[0], cwd, a[1]} }),
		virtual("linkat", linkat, 0, 2).noted("EXDEV into or out of a shared path"),
		spelling("link", "linkat", func(a Args) Args { return Args{cwd, a[0], cwd, a[1]} }),
		virtual("symlinkat", symlinkat, 1),
		spelling("symlink", "symlinkat", func(a Args) Args { return Args{a[0], cwd, a[1]} }),
		virtual("truncate", truncate),
	}
}

func mkdirat(c FileCall) Verdict {
	p, errno := c.path(0, 1, 0)
	if errno == 0 {
		errno = c.FS.Mkdir(p, uint32(c.Args[2]))
	}
	return Errno(errno)
}

func mknodat(c FileCall) Verdict {
	p, errno := c.path(0, 1, 0)
	if errno == 0 {
		errno = c.FS.Mknod(p, uint32(c.Args[2]))
	}
	return Errno(errno)
}

func unlinkat(c FileCall) Verdict {
	flags := c.int(2)
	if flags&^unix.AT_REMOVEDIR != 0 {
		return Errno(unix.EINVAL)
	}
	p, errno := c.path(0, 1, 0)
	switch {
	case errno != 0:
		return Errno(errno)
	case flags != 0:
		return Errno(c.FS.Rmdir(p))
	}
	return Errno(c.FS.Unlink(p))
}

func renameat2(c FileCall) Verdict {
	from, errno := c.path(0, 1, 0)
	if errno != 0 {
		return Errno(errno)
	}
	to, errno := c.path(2, 3, 0)
	if errno != 0 {
		return Errno(cmp.Or(c.FS.CheckParent(from), errno)) // in Linux's order
	}
	return outcome(c.FS.Rename(from, to, uint(uint32(c.Args[4]))))
}

func linkat(c FileCall) Verdict {
	flags := c.int(4)
	if flags&^(unix.AT_SYMLINK_FOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return Errno(unix.EINVAL)
	}
	if flags&unix.AT_SYMLINK_FOLLOW == 0 {
		flags |= unix.AT_SYMLINK_NOFOLLOW
	}
	var to portable.Path
	n, errno := c.lookup(0, 1, flags)
	if errno == 0 {
		to, errno = c.path(2, 3, 0)
	}
	if errno == 0 {
		return outcome(c.FS.Link(n, to))
	}
	return Errno(errno)
}

func symlinkat(c FileCall) Verdict {
	var p portable.Path
	text, errno := c.text(c.Args[0], unix.PathMax)
	if errno == 0 && text == "" {
		errno = unix.ENOENT
	}
	if errno == 0 {
		p, errno = c.path(1, 2, 0)
	}
	if errno == 0 {
		errno = c.FS.Symlink(text, p)
	}
	return Errno(errno)
}

func truncate(c FileCall) Verdict {
	length := int64(c.Args[1])
	if length < 0 {
		return Errno(unix.EINVAL)
	}
	n, errno := atPath(c)
	if errno == 0 && c.growsPastLimit(n, length) {
		_ = c.Init.Send(&wire.Signal{Pid: c.Thread.Process.Pid, Signal: unix.SIGXFSZ}) // if init is gone, so is the guest
		errno = unix.EFBIG
	}
	if errno != 0 {
		return Errno(errno)
	}
	return outcome(c.FS.Truncate(n, length))
}

// growsPastLimit applies the caller's RLIMIT_FSIZE, which does not bind the supervisor.
func (c FileCall) growsPastLimit(n portable.Node, length int64) bool {
	if n.Kind() != unix.S_IFREG || uint64(length) <= c.softLimit(unix.RLIMIT_FSIZE) {
		return false
	}
	st, errno := c.FS.Stat(n)
	return errno == 0 && uint64(length) > st.Size && c.FS.Access(n, unix.W_OK) == 0
}
