package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

// Requests that package unix lacks.
const (
	fionbio       = 0x5421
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
		virtual("lseek", ByVFS, lseek, 0).otherwise(notif.Allow).except(
			notif.When(notif.Notify, fromStart, notif.Is(1, 0), notif.HighIs(1, 0)),
			notif.When(notif.Notify, fromStart, notif.HighIs(1, cookieMark)),
		).mayContinue("it moves only a position of the guest's own").
			noted("native, but a rewind is seen, for directories and /proc"),

		virtual("fcntl", ByVFS, fcntl, 0).otherwise(notif.Fail(unix.EINVAL)).except(
			notif.When(notif.Allow, notif.Is(1, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL,
				unix.F_DUPFD, unix.F_DUPFD_CLOEXEC, fDupfdQuery, fCreatedQuery, unix.F_GETOWN, unix.F_GETOWN_EX,
				unix.F_GETSIG, unix.F_SETSIG, unix.F_GETLEASE, unix.F_GETPIPE_SZ, unix.F_SETPIPE_SZ, unix.F_GET_SEALS, unix.F_ADD_SEALS)),
			notif.When(notif.Notify, notif.Is(1, unix.F_GETLK, unix.F_SETLK, unix.F_SETLKW,
				unix.F_OFD_GETLK, unix.F_OFD_SETLK, unix.F_OFD_SETLKW, unix.F_SETOWN, unix.F_SETOWN_EX)),
		).mayContinue("only to set an owner that a register or the PID namespace shows to be the sandbox's").
			noted("locks bind only the sandbox; no leases; F_SETOWN_EX needs namespaces"),
		virtual("flock", ByVFS, flock, 0).noted("binds only the sandbox"),

		virtual("ioctl", ByNetwork, interfaceIoctl, 0).otherwise(notif.Fail(unix.ENOTTY)).except(
			notif.When(notif.Allow, notif.Is(1,
				unix.TCGETS, unix.TCSETS, unix.TCSETSW, unix.TCSETSF, unix.TCGETS2, unix.TCSETS2, unix.TCSETSW2, unix.TCSETSF2,
				unix.TCGETA, unix.TCSETA, unix.TCSETAW, unix.TCSETAF, unix.TCSBRK, unix.TCSBRKP, unix.TCXONC, unix.TCFLSH,
				unix.TIOCGWINSZ, unix.TIOCSWINSZ, unix.TIOCGPGRP, unix.TIOCSPGRP, unix.TIOCGSID, unix.TIOCSCTTY, unix.TIOCNOTTY,
				unix.TIOCEXCL, unix.TIOCNXCL, unix.TIOCGEXCL, unix.TIOCGETD, unix.TIOCGPTN, unix.TIOCSPTLCK, unix.TIOCGPTLCK,
				unix.TIOCPKT, unix.TIOCGPKT, unix.TIOCSIG, unix.TIOCINQ, unix.TIOCOUTQ,
				fionbio, fionclex, fioclex, fioasync, fiogetown, unix.SIOCGPGRP, unix.SIOCATMARK, unix.SIOCOUTQNSD, unix.RNDGETENTCNT)),
			notif.When(notif.Notify, notif.Test{Arg: 1, Mask: ^uint32(0xf), Values: []uint32{0x8910, 0x8920, 0x8930, 0x8940}}),
			// openpty falls back on /dev/pts when TIOCGPTPEER is refused.
			notif.When(notif.Fail(unix.EPERM), notif.Is(1, unix.TIOCSTI, unix.TIOCCONS, unix.TIOCLINUX, unix.TIOCSETD, unix.TIOCGPTPEER)),
			notif.When(notif.Fail(unix.EOPNOTSUPP), notif.Is(1, unix.FICLONE, unix.FICLONERANGE, unix.FIDEDUPERANGE)),
		).noted("terminal and descriptor requests; never TIOCSTI or one that changes a filesystem"),
	}
}

func fcntl(c *Call) Verdict {
	switch command := c.int(1); command {
	case unix.F_SETOWN:
		return setOwner(c)
	case unix.F_SETOWN_EX:
		// The owner is in memory, which can change after any check.
		if c.Layers.Namespaces {
			return proceeds()
		}
		return Errno(unix.EPERM)
	default:
		return recordLock(c, command)
	}
}
