package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

// Sockets is the state of the socket calls.
type Sockets struct{}

func socketRows() []row {
	return []row{
		blocked(unix.EPERM, "socket bind listen connect accept accept4"),
		blocked(unix.EPERM, "socketpair").except(notif.When(notif.Allow, notif.Is(0, unix.AF_UNIX),
			notif.Test{Arg: 1, Mask: 0xf, Values: []uint32{unix.SOCK_STREAM, unix.SOCK_SEQPACKET}})),
		native("sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg shutdown getsockname getpeername"),
		blocked(unix.ENOPROTOOPT, "getsockopt setsockopt").except(notif.When(notif.Allow, notif.Is(1, unix.SOL_SOCKET),
			notif.Is(2, unix.SO_TYPE, unix.SO_ERROR, unix.SO_SNDBUF, unix.SO_RCVBUF, unix.SO_PASSCRED, unix.SO_DOMAIN, unix.SO_PROTOCOL))),
	}
}

func interfaceIoctl(*Call) Verdict { return Errno(unix.ENOTTY) }
