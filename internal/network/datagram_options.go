package network

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// This file has the options and control messages of carried sockets, which a unix socket would refuse.

const defaultHops = 64

type socketOption struct{ level, name int }

var (
	reusePort = socketOption{unix.SOL_SOCKET, unix.SO_REUSEPORT}
	v6only    = socketOption{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}
	hops4     = socketOption{unix.IPPROTO_IP, unix.IP_TTL}
	hops6     = socketOption{unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS}
	class4    = socketOption{unix.IPPROTO_IP, unix.IP_TOS}
	class6    = socketOption{unix.IPPROTO_IPV6, unix.IPV6_TCLASS}
)

// initialValue returns what an option is until it is set.
func initialValue(o socketOption) int {
	switch o {
	case hops4, hops6:
		return defaultHops
	case socketOption{unix.SOL_SOCKET, unix.SO_PROTOCOL}:
		return unix.IPPROTO_UDP
	case socketOption{unix.IPPROTO_IP, unix.IP_MTU}, socketOption{unix.IPPROTO_IPV6, unix.IPV6_MTU}:
		return ethernetMTU
	case socketOption{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER}, socketOption{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER},
		socketOption{unix.IPPROTO_IP, unix.IP_MULTICAST_TTL}, socketOption{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS},
		socketOption{unix.IPPROTO_IP, unix.IP_MULTICAST_LOOP}, socketOption{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP}:
		return 1
	}
	return 0
}

func (u *UDPSocket) value(o socketOption) int {
	if n, set := u.options[o]; set {
		return n
	}
	return initialValue(o)
}

// lacks reports whether the socket has no options at a level. Those of UDP itself join or split datagrams, and
// programs do without them.
func (u *UDPSocket) lacks(level int) bool {
	return level != unix.SOL_SOCKET && level != unix.IPPROTO_IP && (level != unix.IPPROTO_IPV6 || u.family != unix.AF_INET6)
}

// Option is getsockopt(2), for one of the options that guests may read.
func (u *UDPSocket) Option(level, name int) ([]byte, unix.Errno) {
	switch o := (socketOption{level, name}); {
	case u.lacks(level):
		return nil, unix.ENOPROTOOPT
	case o == socketOption{unix.IPPROTO_IP, unix.IP_OPTIONS}:
		return []byte{}, 0
	default:
		return native.AppendUint32(nil, uint32(u.value(o))), 0
	}
}

// SetOption is setsockopt(2), for one of the options that guests may set. It takes up to four bytes of the value.
func (u *UDPSocket) SetOption(level, name int, value []byte) unix.Errno {
	var n int
	switch {
	case u.lacks(level):
		return unix.ENOPROTOOPT
	case len(value) >= 4:
		n = int(int32(native.Uint32(value)))
	case len(value) > 0 && level == unix.IPPROTO_IP:
		n = int(value[0])
	default:
		return unix.EINVAL
	}
	o := socketOption{level, name}
	switch o {
	case reusePort:
		u.reusePort = n != 0
	case v6only:
		if u.bound {
			return unix.EINVAL
		}
		u.v6only = n != 0
	case hops4, hops6, class6:
		if n < -1 || n > 255 {
			return unix.EINVAL
		} else if n == -1 {
			n = initialValue(o)
		}
	}
	if u.options == nil {
		u.options = map[socketOption]int{}
	}
	u.options[o] = n
	return 0
}

// headerFor returns the hop limit and the traffic class of a packet to an address.
func (u *UDPSocket) headerFor(to netip.Addr) (hops, class uint8) {
	if to.Is4() {
		return uint8(u.value(hops4)), uint8(u.value(class4))
	}
	return uint8(u.value(hops6)), uint8(u.value(class6))
}

// applyControl carries out a sender's control messages.
func (p *packet) applyControl(messages []unix.SocketControlMessage) unix.Errno {
	for _, m := range messages {
		source := netip.IPv4Unspecified()
		switch kind := (socketOption{int(m.Header.Level), int(m.Header.Type)}); {
		case kind == socketOption{unix.IPPROTO_IP, unix.IP_PKTINFO} && len(m.Data) == unix.SizeofInet4Pktinfo:
			source = netip.AddrFrom4([4]byte(m.Data[4:]))
		case kind == socketOption{unix.IPPROTO_IPV6, unix.IPV6_PKTINFO} && len(m.Data) >= unix.SizeofInet6Pktinfo:
			source = netip.AddrFrom16([16]byte(m.Data)).Unmap()
		case kind == class4 && len(m.Data) == 1:
			p.class = m.Data[0]
		case (kind == class4 || kind == class6) && len(m.Data) == 4:
			p.class = uint8(native.Uint32(m.Data))
		case (kind == hops4 || kind == socketOption{unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT}) && len(m.Data) == 4:
			p.hops = uint8(native.Uint32(m.Data))
		case kind.level == unix.SOL_SOCKET || kind.level == unix.IPPROTO_IP || kind.level == unix.IPPROTO_IPV6 || kind.level == unix.IPPROTO_UDP:
			if kind.level != unix.SOL_SOCKET || kind.name != unix.SCM_RIGHTS && kind.name != unix.SCM_CREDENTIALS { // Linux ignores these
				return unix.EINVAL
			}
		}
		if !source.IsUnspecified() {
			if !isGuestAddress(source) || source.Is4() != p.to.Addr().Is4() {
				return unix.EINVAL
			}
			p.from = netip.AddrPortFrom(source, p.from.Port())
		}
	}
	return 0
}

// controlFor returns the control messages that the socket has asked for with each datagram.
func (u *UDPSocket) controlFor(p packet) (messages []unix.SocketControlMessage) {
	if u.options == nil {
		return nil
	}
	add := func(level, option, kind int, data []byte) {
		if u.options[socketOption{level, option}] != 0 {
			messages = append(messages, unix.SocketControlMessage{Header: unix.Cmsghdr{Level: int32(level), Type: int32(kind)}, Data: data})
		}
	}
	number := func(n int) []byte { return native.AppendUint32(nil, uint32(n)) }
	to, index := p.to.Addr().As16(), number(interfaceFor(p.from.Addr()))
	add(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, unix.IPV6_PKTINFO, append(to[:], index...))
	if p.to.Addr().Is6() {
		add(unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, unix.IPV6_HOPLIMIT, number(int(p.hops)))
		add(unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, unix.IPV6_TCLASS, number(int(p.class)))
		return messages
	}
	add(unix.IPPROTO_IP, unix.IP_PKTINFO, unix.IP_PKTINFO, append(append(index, to[12:]...), to[12:]...))
	add(unix.IPPROTO_IP, unix.IP_RECVTTL, unix.IP_TTL, number(int(p.hops)))
	add(unix.IPPROTO_IP, unix.IP_RECVTOS, unix.IP_TOS, []byte{p.class})
	add(unix.IPPROTO_IP, unix.IP_RECVORIGDSTADDR, unix.IP_ORIGDSTADDR, encodeInet(unix.AF_INET, p.to))
	return messages
}
