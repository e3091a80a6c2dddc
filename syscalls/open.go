package syscalls

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/vfs/portable"
)

func openRows() []row {
	return []row{
		virtual("openat", openat, 0).noted("an O_PATH descriptor is really a directory of the store"),
		virtual("openat2", openat2, 0),
		spelling("open", "openat", func(a Args) Args { return Args{cwd, a[0], a[1], a[2]} }),
		spelling("creat", "openat", func(a Args) Args { return Args{cwd, a[0], unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, a[1]} }),
	}
}

func openat(c FileCall) Verdict {
	p, errno := c.path(0, 1, 0)
	if errno != 0 {
		return Errno(errno)
	}
	return c.open(p, c.int(2), uint32(c.Args[3]))
}

func openat2(c FileCall) Verdict {
	how, errno := c.openHow()
	if errno != 0 {
		return Errno(errno)
	}
	p, errno := c.path(0, 1, 0)
	if errno == 0 && how.Resolve&unix.RESOLVE_IN_ROOT != 0 {
		p.From, errno = c.start(0)
	}
	if errno != 0 {
		return Errno(errno)
	}
	p.Resolve = how.Resolve
	return c.open(p, int(how.Flags), uint32(how.Mode))
}

// openHow reads and checks openat2's argument, which later kernels may make longer.
func (c *Call) openHow() (how unix.OpenHow, errno unix.Errno) {
	size := c.Args[3]
	switch {
	case size < unix.SizeofOpenHow:
		return how, unix.EINVAL
	case size > 4096:
		return how, unix.E2BIG
	}
	raw := make([]byte, size)
	if errno = c.read(c.Args[2], raw); errno != 0 {
		return how, errno
	}
	if slices.ContainsFunc(raw[copy(notif.Bytes(&how), raw):], func(b byte) bool { return b != 0 }) {
		return how, unix.E2BIG
	}
	const (
		knownFlags    = 0o37777703
		knownResolve  = 0x3f
		resolveCached = 0x20
		confined      = unix.RESOLVE_BENEATH | unix.RESOLVE_IN_ROOT
		pathFlags     = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	)
	creates := how.Flags&(unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY) != 0
	switch {
	case how.Flags&^knownFlags != 0, how.Resolve&^knownResolve != 0, how.Resolve&confined == confined,
		how.Mode&^0o7777 != 0, how.Mode != 0 && !creates, how.Flags&unix.O_PATH != 0 && how.Flags&^pathFlags != 0:
		return how, unix.EINVAL
	case how.Resolve&resolveCached != 0:
		return how, unix.EAGAIN
	}
	return how, 0
}

func (c FileCall) open(p portable.Path, flags int, mode uint32) Verdict {
	if c.lacksDescriptor(flags) {
		return Errno(unix.EMFILE)
	}
	opened, err := c.FS.Open(p, flags, mode)
	if err != nil {
		return outcome(err)
	}
	closeOnExec := flags&unix.O_CLOEXEC != 0
	if opened.Rendezvous != nil || opened.File.Node().Kind() == unix.S_IFIFO {
		c.Mail.Wake()
	}
	if r := opened.Rendezvous; r != nil {
		wait := &Wait{Abandon: r.Abandon, OnSignal: Restartable}
		wait.Poll = func() Verdict {
			if !r.Met() {
				return Postpone(wait)
			}
			opened, errno := r.Result()
			if errno != 0 {
				return Errno(errno)
			}
			return givesFile(opened, closeOnExec)
		}
		return Postpone(wait)
	}
	if flags&(unix.O_DIRECT|unix.O_PATH) == unix.O_DIRECT && opened.File.Node().Kind() == unix.S_IFREG {
		// Where the store cannot do it, cached I/O gives the same results.
		_ = opened.Real.SetFlags(flags)
	}
	return c.givesOpened(opened, flags)
}

// lacksDescriptor reports whether an open would create or truncate something, and then fail for
// want of a descriptor. Linux takes the number first, and so changes nothing.
func (c *Call) lacksDescriptor(flags int) bool {
	if flags&(unix.O_CREAT|unix.O_TRUNC) == 0 {
		return false
	}
	limit := c.softLimit(unix.RLIMIT_NOFILE)
	return limit != unix.RLIM_INFINITY && c.Thread.Files().Full(c.Tid, int(limit))
}
