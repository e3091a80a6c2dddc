package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/portable"
)

func lookRows() []row {
	return append([]row{
		virtual("newfstatat", newfstatat, 0),
		virtual("fstat", on(atDescriptor, func(c FileCall, n portable.Node) Verdict { return c.stat(n, c.Args[1]) }), 0),
		virtual("statx", statx, 0).noted("everything has the root's mount id"),
		spelling("stat", "newfstatat", func(a Args) Args { return Args{cwd, a[0], a[1]} }),
		spelling("lstat", "newfstatat", func(a Args) Args { return Args{cwd, a[0], a[1], unix.AT_SYMLINK_NOFOLLOW} }),
		virtual("statfs", on(atPath, statfs)).noted("describes the store, where writes go"),
		virtual("fstatfs", on(atDescriptor, statfs), 0),

		virtual("faccessat2", faccessat2, 0),
		spelling("faccessat", "faccessat2", func(a Args) Args { return Args{a[0], a[1], a[2]} }),
		spelling("access", "faccessat2", func(a Args) Args { return Args{cwd, a[0], a[1]} }),
		virtual("readlinkat", readlinkat, 0),
		spelling("readlink", "readlinkat", func(a Args) Args { return Args{cwd, a[0], a[1], a[2]} }),

		virtual("getdents64", getdents(appendDirent64), 0),
		virtual("getdents", getdents(appendOldDirent), 0),
		virtual("getcwd", getcwd),

		virtual("inotify_init1", inotifyInit).noted("emulated; a read returns one event"),
		spelling("inotify_init", "inotify_init1", func(Args) Args { return Args{} }),
		virtual("inotify_add_watch", inotifyAddWatch, 0),
		virtual("inotify_rm_watch", inotifyRemoveWatch, 0),
	}, xattrLookRows()...)
}

// statTarget finds the object of a stat call, for which a null path may stand for an empty one.
func (c FileCall) statTarget(flags int) (portable.Node, unix.Errno) {
	const known = unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_SYNC_TYPE
	switch {
	case flags&^known != 0:
		return portable.Node{}, unix.EINVAL
	case c.Args[1] == 0 && flags&unix.AT_EMPTY_PATH != 0:
		return c.start(0)
	}
	return c.lookup(0, 1, flags)
}

func newfstatat(c FileCall) Verdict {
	n, errno := c.statTarget(c.int(3))
	if errno != 0 {
		return Errno(errno)
	}
	return c.stat(n, c.Args[2])
}

func (c FileCall) stat(n portable.Node, addr uint64) Verdict {
	st, errno := c.FS.Stat(n)
	if errno != 0 {
		return Errno(errno)
	}
	classic := vfs.Classic(&st)
	return Errno(c.write(addr, notif.Bytes(&classic)))
}

func statx(c FileCall) Verdict {
	if c.int(2)&unix.AT_STATX_SYNC_TYPE == unix.AT_STATX_SYNC_TYPE || uint32(c.Args[3])&unix.STATX__RESERVED != 0 {
		return Errno(unix.EINVAL)
	}
	n, errno := c.statTarget(c.int(2))
	if errno != 0 {
		return Errno(errno)
	}
	st, errno := c.FS.Stat(n)
	if errno != 0 {
		return Errno(errno)
	}
	st.Mask, st.Mnt_id = st.Mask|unix.STATX_MNT_ID, 1 // as in /proc/PID/fdinfo
	return Errno(c.write(c.Args[4], notif.Bytes(&st)))
}

func statfs(c FileCall, n portable.Node) Verdict {
	info, errno := c.FS.Statfs(n)
	if errno != 0 {
		return Errno(errno)
	}
	return Errno(c.write(c.Args[1], notif.Bytes(&info)))
}

func faccessat2(c FileCall) Verdict {
	want, flags := uint32(c.Args[2]), c.int(3)
	if want&^7 != 0 || flags&^(unix.AT_EACCESS|unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return Errno(unix.EINVAL)
	}
	if flags&unix.AT_EACCESS == 0 {
		c.FS.UseRealIDs()
	}
	n, errno := c.lookup(0, 1, flags)
	if errno != 0 || want == 0 {
		return Errno(errno)
	}
	return Errno(c.FS.Predict(n, want))
}

func readlinkat(c FileCall) Verdict {
	size := c.int(3)
	if size <= 0 {
		return Errno(unix.EINVAL)
	}
	p, errno := c.path(0, 1, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	if errno != 0 {
		return Errno(errno)
	}
	n, errno := c.FS.Lookup(p)
	if errno != 0 {
		return Errno(errno)
	}
	text, errno := c.FS.Readlink(n)
	if errno == unix.EINVAL && p.Name == "" {
		errno = unix.ENOENT
	}
	if errno != 0 {
		return Errno(errno)
	}
	return c.writeCounted(c.Args[2], []byte(text[:min(size, len(text))]))
}

func getcwd(c FileCall) Verdict {
	name, removed := c.FS.PathOf(c.cwd())
	switch {
	case removed:
		return Errno(unix.ENOENT)
	case len(name) >= unix.PathMax:
		return Errno(unix.ENAMETOOLONG)
	case uint64(len(name)) >= c.Args[1]:
		return Errno(unix.ERANGE)
	}
	return c.writeCounted(c.Args[0], append([]byte(name), 0))
}
