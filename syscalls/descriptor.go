package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

// Requests that package unix lacks.
const (
	fionbio       = 0x5421
	fiosetown     = 0x8901
	fiogetown     = 0x8903
	fionclex      = 0x5450
	fioclex       = 0x5451
	fioasync      = 0x5452
	fDupfdQuery   = 1027
	fCreatedQuery = 1028
)

func descriptorRows() []row {
	fromStart := notif.Is(2, unix.SEEK_SET)
	return []row{
		virtual("lseek", lseek, 0).otherwise(notif.Allow).except(
			notif.When(notif.Notify, fromStart, notif.Is(1, 0), notif.HighIs(1, 0)),
			notif.When(notif.Notify, fromStart, notif.HighIs(1, cookieMark)),
			notif.When(notif.Notify, notif.Is(2, unix.SEEK_END), notif.Is(1, 0), notif.HighIs(1, 0)),
		).mayContinue("it moves only a position of the guest's own").
			noted("native, but a move to the start or the end is seen, for directories and /proc"),

		virtual("fcntl", fcntl, 0).otherwise(notif.Fail(unix.EINVAL)).except(fcntlCases(notif.Notify)...).mayContinue(ownerIsInside).
			noted("locks bind only the sandbox; no leases; F_SETOWN_EX needs namespaces or Landlock ABI 6"),
		virtual("flock", func(c FileCall) Verdict { return flock(c.lockTarget()) }, 0).noted("binds only the sandbox"),

		virtual("ioctl", ioctl, 0).except(ioctlCases()...).
			mayContinue("only to count unread bytes, or to set an owner that a layer keeps within the sandbox").
			noted("terminal and descriptor requests; never TIOCSTI or one that changes a filesystem"),
	}
}

const ownerIsInside = "only to read an owner, or to set one that a register or a layer keeps within the sandbox"

// fcntlCases take the given action for a lock.
func fcntlCases(locks notif.Action) []notif.Case {
	return []notif.Case{
		notif.When(notif.Fail(unix.EINVAL), notif.Is(1, unix.F_SETSIG), notif.Is(2, uint32(unix.SIGKILL), uint32(unix.SIGSTOP))),
		notif.When(notif.Allow, notif.Is(1, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL,
			unix.F_DUPFD, unix.F_DUPFD_CLOEXEC, fDupfdQuery, fCreatedQuery,
			unix.F_GETSIG, unix.F_SETSIG, unix.F_GETLEASE, unix.F_GETPIPE_SZ, unix.F_SETPIPE_SZ, unix.F_GET_SEALS, unix.F_ADD_SEALS)),
		notif.When(locks, notif.Is(1, unix.F_GETLK, unix.F_SETLK, unix.F_SETLKW, unix.F_OFD_GETLK, unix.F_OFD_SETLK, unix.F_OFD_SETLKW)),
		notif.When(notif.Notify, notif.Is(1, unix.F_GETOWN, unix.F_GETOWN_EX, unix.F_SETOWN, unix.F_SETOWN_EX)),
	}
}

func ioctlCases() []notif.Case {
	return []notif.Case{
		notif.When(notif.Allow, notif.Is(1,
			unix.TCGETS, unix.TCSETS, unix.TCSETSW, unix.TCSETSF, unix.TCGETS2, unix.TCSETS2, unix.TCSETSW2, unix.TCSETSF2,
			unix.TCGETA, unix.TCSETA, unix.TCSETAW, unix.TCSETAF, unix.TCSBRK, unix.TCSBRKP, unix.TCXONC, unix.TCFLSH,
			unix.TIOCGWINSZ, unix.TIOCSWINSZ, unix.TIOCGPGRP, unix.TIOCSPGRP, unix.TIOCGSID, unix.TIOCSCTTY, unix.TIOCNOTTY,
			unix.TIOCEXCL, unix.TIOCNXCL, unix.TIOCGEXCL, unix.TIOCGETD, unix.TIOCGPTN, unix.TIOCSPTLCK, unix.TIOCGPTLCK,
			unix.TIOCPKT, unix.TIOCGPKT, unix.TIOCSIG, unix.TIOCOUTQ,
			fionbio, fionclex, fioclex, fioasync, fiogetown, unix.SIOCGPGRP, unix.SIOCATMARK, unix.SIOCOUTQNSD, unix.RNDGETENTCNT)),
		notif.When(notif.Fail(unix.EPERM), notif.Is(1, unix.TIOCSTI, unix.TIOCCONS, unix.TIOCLINUX, unix.TIOCSETD)),
		notif.When(notif.Fail(unix.EOPNOTSUPP), notif.Is(1, unix.FICLONE, unix.FICLONERANGE, unix.FIDEDUPERANGE)),
	}
}

func fcntl(c FileCall) Verdict {
	target, errno := c.lockTarget()
	if errno == 0 {
		if verdict, handled := ownerFcntl(c.Call); handled {
			return verdict
		}
	}
	return recordLock(target, errno)
}

// ownerFcntl serves the commands that are about a descriptor's owner.
func ownerFcntl(c *Call) (_ Verdict, handled bool) {
	switch c.int(1) {
	case unix.F_GETOWN, unix.F_GETOWN_EX:
		return proceeds(), true
	case unix.F_SETOWN:
		return setOwner(c), true
	case unix.F_SETOWN_EX:
		return setTypedOwner(c), true
	}
	return Verdict{}, false
}

// lockTarget returns the file that a lock call is about.
func (c FileCall) lockTarget() (lockCall, unix.Errno) {
	d, errno := c.openFile(0)
	if errno != 0 {
		return lockCall{}, errno
	}
	st, _ := c.FS.Stat(d.Node)
	return lockCall{c.Call, c.Locks, d.File, c.FS.Identity(d.Node), int64(st.Size)}, 0
}

func ioctl(c FileCall) Verdict {
	d, errno := c.openFile(0)
	switch request := uint32(c.Args[1]); {
	case errno != 0:
		return Errno(errno)
	case request == unix.TIOCINQ:
		c.FS.Watcher().CatchUp(d.File.Real())
		return proceeds()
	case request == unix.TIOCGPTPEER:
		opened, err := c.FS.OpenPeer(c.int(0), c.int(2))
		if err != nil {
			return outcome(err)
		}
		return c.givesOpened(opened, c.int(2))
	}
	return otherIoctl(c.Call, d.Node.Kind())
}

// otherIoctl serves the requests that no engine knows of. kind has the S_IFMT bits of the descriptor.
func otherIoctl(c *Call, kind uint32) Verdict {
	switch request := uint32(c.Args[1]); {
	case kind != unix.S_IFSOCK:
	case request == fiosetown || request == unix.SIOCSPGRP:
		return setSocketOwner(c)
	case request >= unix.SIOCGIFNAME && request < unix.SIOCGIFNAME+0x40:
		return interfaceIoctl(c)
	}
	return Errno(unix.ENOTTY)
}
