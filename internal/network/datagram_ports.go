package network

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// udpPorts records which carried socket has which of the sandbox's UDP ports.
type udpPorts struct {
	sweeper *sweeper
	byPort  map[uint16][]*UDPSocket // in the order of binding
}

// prune removes the sockets on a port that guests have closed. It may remove others too.
func (p *udpPorts) prune(port uint16) {
	for _, u := range slices.Clone(p.byPort[port]) {
		p.sweeper.isHeld(u.socket)
	}
}

func (p *udpPorts) bind(u *UDPSocket, raw []byte) unix.Errno {
	at, errno := decodeInet(u.family, raw)
	switch a := at.Addr(); {
	case errno != 0:
		return errno
	case !a.IsUnspecified() && !isGuestAddress(a) && !a.IsMulticast():
		return unix.EADDRNOTAVAIL
	case u.bound || u.v6only && a.Is4():
		return unix.EINVAL
	}
	if p.prune(at.Port()); u.fd < 0 {
		return unix.EBADF
	}
	if errno := p.assign(u, at); errno != 0 {
		return errno
	}
	u.requested = at
	return 0
}

// bindAny gives a port to a socket that has none.
func (p *udpPorts) bindAny(u *UDPSocket) unix.Errno {
	if u.bound {
		return 0
	}
	return p.assign(u, netip.AddrPortFrom(u.requestedAddr(), 0))
}

func (p *udpPorts) assign(u *UDPSocket, at netip.AddrPort) unix.Errno {
	u.local, u.reuseAddr = freePort(at, p.byPort), option(u.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR)
	port := u.local.Port()
	if slices.ContainsFunc(p.byPort[port], func(other *UDPSocket) bool { return u.conflicts(other.socket, false) }) {
		u.local = netip.AddrPort{}
		return unix.EADDRINUSE
	}
	u.bound, p.byPort[port] = true, append(p.byPort[port], u)
	return 0
}

func (p *udpPorts) unbind(u *UDPSocket) {
	port := u.local.Port()
	if p.byPort[port] = slices.DeleteFunc(p.byPort[port], func(other *UDPSocket) bool { return other == u }); len(p.byPort[port]) == 0 {
		delete(p.byPort, port)
	}
	u.bound = false
}

// receiverOf returns the socket that gets a packet, or nil. As on Linux that is the most specific, and then the
// latest. Sockets with SO_REUSEPORT share the senders among them.
func (p *udpPorts) receiverOf(sent packet) *UDPSocket {
	var best []*UDPSocket
	top := 0
	for _, u := range p.byPort[sent.to.Port()] {
		if !u.covers(sent.to.Addr()) || !u.accepts(sent.from) {
			continue
		}
		score := 0
		for weight, holds := range [...]bool{u.family == unix.AF_INET, u.local == sent.to, u.state == connected} {
			if holds {
				score += 1 << weight
			}
		}
		if score > top {
			best, top = best[:0], score
		}
		if score == top {
			best = append(best, u)
		}
	}
	if len(best) == 0 {
		return nil
	}
	if latest := best[len(best)-1]; !latest.reusePort {
		return latest
	}
	return best[int(sent.from.Port())%len(best)]
}
