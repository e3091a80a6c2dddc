package network

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
)

// Linux's default range of ephemeral ports.
const firstEphemeral, ephemeralPorts = 32768, 28232

// A portTable is the private loopback: it records which TCP socket has which of the sandbox's ports.
type portTable struct {
	handles *handles
	sweeper *sweeper
	queues  *acceptQueues

	// realAddr is the address on which listeners really listen, each on a port of the kernel's
	// choice. It is not 127.0.0.1, so they take no port from the host's programs.
	realAddr netip.Addr
	byPort   map[uint16][]*socket
}

func randomLoopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(2 + rand.N(253)), byte(rand.N(256)), byte(1 + rand.N(254))})
}

// requestedAddr returns the address that bind was given, or else the wildcard.
func (k *socket) requestedAddr() netip.Addr {
	switch {
	case k.requested.Addr().IsValid():
		return k.requested.Addr()
	case k.family == unix.AF_INET6:
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

// freePort replaces port 0 by one that a table lacks. Every entry has a handle, so a table is far smaller than the range.
func freePort[T any](at netip.AddrPort, byPort map[uint16][]T) netip.AddrPort {
	for at.Port() == 0 {
		if port := uint16(firstEphemeral + rand.N(ephemeralPorts)); byPort[port] == nil {
			at = netip.AddrPortFrom(at.Addr(), port)
		}
	}
	return at
}

// covers reports whether a bound socket receives what is sent to a.
func (k *socket) covers(a netip.Addr) bool {
	bound := k.local.Addr()
	if !bound.IsUnspecified() {
		return bound == a
	}
	return bound.Is4() == a.Is4() || bound.Is6() && !k.v6only
}

// conflicts is Linux's rule for two sockets on one port.
func (k *socket) conflicts(other *socket, listens bool) bool {
	switch {
	case k == other, !k.covers(other.local.Addr()) && !other.covers(k.local.Addr()):
		return false
	case k.reusePort && other.reusePort:
		return false
	default:
		return !k.reuseAddr || !other.reuseAddr || listens
	}
}

func (p *portTable) isTaken(k *socket) bool {
	k.reuseAddr = option(k.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR)
	k.reusePort = option(k.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT)
	return slices.ContainsFunc(slices.Clone(p.byPort[k.local.Port()]), func(other *socket) bool {
		if !k.conflicts(other, other.state == listening) || !p.sweeper.isHeld(other) {
			return false
		}
		// A listener that was shut down keeps only a port that was asked for by number.
		return other.state != listening || p.isListening(other) || other.requested.Port() != 0 && k.conflicts(other, false)
	})
}

// bind binds in the table alone. The real socket gets an address when it
// listens or connects, so a guest never occupies a port of its choice.
func (p *portTable) bind(k *socket, raw []byte) unix.Errno {
	at, errno := decodeInet(k.family, raw)
	switch {
	case errno != 0:
		return errno
	case !at.Addr().IsUnspecified() && !isGuestAddress(at.Addr()):
		return unix.EADDRNOTAVAIL
	case k.bound || k.state != fresh:
		return unix.EINVAL
	}
	return p.assign(k, at)
}

// assign enters a socket in the table. Port 0 picks a free one.
func (p *portTable) assign(k *socket, at netip.AddrPort) unix.Errno {
	k.v6only = k.family == unix.AF_INET6 && option(k.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
	if k.v6only && at.Addr().Is4() {
		return unix.EINVAL
	}
	k.local = freePort(at, p.byPort)
	if p.isTaken(k) {
		k.local = netip.AddrPort{}
		return unix.EADDRINUSE
	}
	if k.fd < 0 {
		return unix.EBADF // isTaken swept, and found that the guest has closed it
	}
	k.bound, k.requested = true, at
	p.byPort[k.local.Port()] = append(p.byPort[k.local.Port()], k)
	return 0
}

func (p *portTable) unbind(k *socket) {
	if !k.bound {
		return
	}
	k.bound = false
	port := k.local.Port()
	if p.byPort[port] = slices.DeleteFunc(p.byPort[port], func(other *socket) bool { return other == k }); len(p.byPort[port]) == 0 {
		delete(p.byPort, port)
	}
}

func (p *portTable) listen(k *socket, backlog int) unix.Errno {
	if !k.bound {
		if errno := p.assign(k, netip.AddrPortFrom(k.requestedAddr(), 0)); errno != 0 {
			return errno
		}
	} else if !p.isListening(k) && p.isTaken(k) {
		return unix.EADDRINUSE
	}
	// Without this, listen would bind the socket to every address of the host.
	if realAddress(k.fd).Addr() != p.realAddr {
		k.dualStack()
		if err := unix.Bind(k.fd, sockaddrOf(k.family, netip.AddrPortFrom(p.realAddr, 0))); err != nil {
			return sys.Errno(err)
		}
	}
	if err := unix.Listen(k.fd, backlog); err != nil {
		return sys.Errno(err)
	}
	k.state, k.realListen = listening, realAddress(k.fd)
	return 0
}

// dualStack lets an IPv6 socket use the table's real address. The private loopback runs over IPv4
// alone, so one listener serves both families, and ::1 works on a host that has none.
func (k *socket) dualStack() {
	if k.family == unix.AF_INET6 && option(k.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY) {
		k.dualStacked = unix.SetsockoptInt(k.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) == nil
	}
}

// isListening reports whether a socket still listens. A guest can stop that with shutdown, which is
// native and frees the real port. The pending connections are then dropped.
func (p *portTable) isListening(k *socket) bool {
	if k.state != listening {
		return false
	}
	if option(k.fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN) {
		return true
	}
	p.queues.dropAll(k)
	return false
}

// listenerAt returns the socket that gets a connection to an address, or nil.
func (p *portTable) listenerAt(to netip.AddrPort) *socket {
	var exact, wildcard []*socket
	for _, k := range slices.Clone(p.byPort[to.Port()]) {
		switch {
		case k.state != listening || !k.covers(to.Addr()) || !p.sweeper.isHeld(k) || !p.isListening(k):
		case k.local == to:
			exact = append(exact, k)
		default:
			wildcard = append(wildcard, k)
		}
	}
	if exact == nil {
		exact = wildcard
	}
	// A later isHeld may have swept, and removed a socket that was already chosen.
	if exact = slices.DeleteFunc(exact, func(k *socket) bool { return k.fd < 0 }); len(exact) == 0 {
		return nil
	}
	return exact[rand.N(len(exact))]
}

// listenerOn finds a listener on a port, at the preferred address or else any.
func (p *portTable) listenerOn(preferred netip.Addr, port uint16) (*socket, netip.AddrPort) {
	addrs := []netip.Addr{preferred, loopback4, loopback6}
	for _, k := range p.byPort[port] {
		addrs = append(addrs, k.local.Addr())
	}
	for _, a := range slices.DeleteFunc(addrs, func(a netip.Addr) bool { return !isGuestAddress(a) }) {
		to := netip.AddrPortFrom(a, port)
		if k := p.listenerAt(to); k != nil {
			return k, to
		}
	}
	return nil, netip.AddrPort{}
}

// openReal returns a handle to a new socket that is bound to a free port of the real address.
func (p *portTable) openReal() (int, unix.Errno) {
	fd, errno := p.handles.open(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK)
	if errno == 0 {
		if errno = sys.Errno(unix.Bind(fd, sockaddrOf(unix.AF_INET, netip.AddrPortFrom(p.realAddr, 0)))); errno != 0 {
			p.handles.release(&fd)
		}
	}
	return fd, errno
}
