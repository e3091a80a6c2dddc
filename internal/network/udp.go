package network

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network/dns"
	"github.com/bvisor/bvisor/internal/sys"
)

// udpSockets supports the UDP that guests use natively, in a network namespace. Other UDP is the carrier's.
type udpSockets struct {
	bg       *background
	handles  *handles
	resolver *dns.Resolver

	resolverFD int  // Host.UDP
	started    bool // the resolver serves resolverFD, and has taken it over
	report     func(Denial)
}

// start reports whether guests can have UDP. The first call makes the resolver serve it.
func (u *udpSockets) start(g Guest) bool {
	if u.resolverFD < 0 {
		return false
	}
	// A datagram does not say who sent it, so a denial goes to the command that
	// last made a socket.
	u.report = g.Reporter()
	if u.started {
		return true
	}
	u.started = true
	// If this fails, queries over UDP are refused, and libc uses TCP anyway.
	_ = unix.SetsockoptInt(u.resolverFD, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	_ = unix.Bind(u.resolverFD, sockaddrOf(unix.AF_INET, dns.Address))
	f := os.NewFile(uintptr(u.resolverFD), "resolver")
	defer func() { _ = f.Close() }()
	if conn, err := net.FilePacketConn(f); err == nil {
		u.bg.workers.Go(func() {
			u.resolver.ServePackets(u.bg.ctx, conn, u.bg.relay(func(d Denial) { u.report(d) }))
		})
	}
	return true
}

// forward makes a bind or connect call for a guest if the socket is a UDP one, and otherwise
// returns the given error. The namespace makes any address harmless, but the guest's own call
// cannot continue, since another thread could replace the descriptor first.
func (u *udpSockets) forward(g Guest, number int, ino uint64, call uintptr, raw []byte, otherwise unix.Errno) unix.Errno {
	if !u.started {
		return otherwise
	}
	fd, errno := u.handles.borrow(guestFD{g.TID(), number}, ino)
	if errno != 0 {
		return errno
	}
	defer u.handles.release(&fd)
	family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if !isInet(family) || kind != unix.SOCK_DGRAM || !g.Alive() {
		return otherwise
	}
	return addressCall(call, fd, raw)
}

func (u *udpSockets) close() {
	if u.resolverFD >= 0 && !u.started {
		sys.Close(u.resolverFD)
	}
}
