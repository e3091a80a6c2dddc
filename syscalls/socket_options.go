package syscalls

import (
	"encoding/binary"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/notif"
)

// tuningOptions are those that a guest can set. None can change where a packet goes, send one
// before connect, load a module, or name a process.
func tuningOptions() []notif.Case {
	at := func(level uint32, names ...uint32) notif.Case { return optionCase(notif.Allow, level, names...) }
	return []notif.Case{
		at(unix.SOL_SOCKET, unix.SO_REUSEADDR, unix.SO_REUSEPORT, unix.SO_KEEPALIVE, unix.SO_LINGER, unix.SO_SNDBUF, unix.SO_RCVBUF,
			unix.SO_RCVTIMEO, unix.SO_SNDTIMEO, unix.SO_RCVTIMEO_NEW, unix.SO_SNDTIMEO_NEW, unix.SO_RCVLOWAT, unix.SO_SNDLOWAT,
			unix.SO_BROADCAST, unix.SO_OOBINLINE, unix.SO_PASSCRED, unix.SO_PRIORITY, unix.SO_DEBUG, unix.SO_PEEK_OFF,
			unix.SO_TIMESTAMP, unix.SO_TIMESTAMPNS, unix.SO_RXQ_OVFL, unix.SO_MAX_PACING_RATE, unix.SO_INCOMING_CPU, unix.SO_NO_CHECK),
		at(unix.IPPROTO_TCP, unix.TCP_NODELAY, unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT, unix.TCP_CORK, unix.TCP_QUICKACK,
			unix.TCP_MAXSEG, unix.TCP_SYNCNT, unix.TCP_LINGER2, unix.TCP_DEFER_ACCEPT, unix.TCP_WINDOW_CLAMP, unix.TCP_CONGESTION,
			unix.TCP_USER_TIMEOUT, unix.TCP_NOTSENT_LOWAT, unix.TCP_FASTOPEN, unix.TCP_INQ, unix.TCP_THIN_LINEAR_TIMEOUTS),
		at(unix.IPPROTO_IP, unix.IP_TOS, unix.IP_TTL, unix.IP_MINTTL, unix.IP_PKTINFO, unix.IP_RECVTOS, unix.IP_RECVTTL, unix.IP_RECVERR,
			unix.IP_MTU_DISCOVER, unix.IP_FREEBIND, unix.IP_BIND_ADDRESS_NO_PORT, unix.IP_RECVORIGDSTADDR,
			// The kernel refuses these on a TCP socket.
			unix.IP_MULTICAST_IF, unix.IP_MULTICAST_TTL, unix.IP_MULTICAST_LOOP, unix.IP_MULTICAST_ALL,
			unix.IP_ADD_MEMBERSHIP, unix.IP_DROP_MEMBERSHIP),
		at(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, unix.IPV6_TCLASS, unix.IPV6_UNICAST_HOPS, unix.IPV6_RECVPKTINFO, unix.IPV6_RECVTCLASS,
			unix.IPV6_RECVHOPLIMIT, unix.IPV6_RECVERR, unix.IPV6_MTU_DISCOVER, unix.IPV6_DONTFRAG, unix.IPV6_FREEBIND,
			unix.IPV6_MULTICAST_IF, unix.IPV6_MULTICAST_HOPS, unix.IPV6_MULTICAST_LOOP, unix.IPV6_MULTICAST_ALL,
			unix.IPV6_JOIN_GROUP, unix.IPV6_LEAVE_GROUP),
		at(unix.IPPROTO_UDP, unix.UDP_CORK, unix.UDP_SEGMENT, unix.UDP_GRO),
	}
}

// readableOptions are those that the kernel can answer for, unless the socket is a UDP one that the supervisor carries.
func readableOptions() []notif.Case {
	return append([]notif.Case{
		optionCase(notif.Allow, unix.SOL_SOCKET, unix.SO_ERROR, unix.SO_ACCEPTCONN, unix.SO_PROTOCOL, unix.SO_MEMINFO, unix.SO_COOKIE,
			unix.SO_BINDTODEVICE, unix.SO_DONTROUTE, unix.SO_MARK),
		optionCase(notif.Notify, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY),
		optionCase(notif.Allow, unix.IPPROTO_TCP, unix.TCP_INFO),
		optionCase(notif.Allow, unix.IPPROTO_IP, unix.IP_MTU, unix.IP_OPTIONS),
		optionCase(notif.Allow, unix.IPPROTO_IPV6, unix.IPV6_MTU),
	}, tuningOptions()...)
}

func optionCase(then notif.Action, level uint32, names ...uint32) notif.Case {
	return notif.When(then, notif.Is(1, level), notif.Is(2, names...))
}

// These give Allow for an option that a guest may set, or read.
var (
	settable = sync.OnceValue(func() notif.Rule { return notif.Rule{Cases: tuningOptions(), Default: notif.Notify} })
	readable = sync.OnceValue(func() notif.Rule { return notif.Rule{Cases: readableOptions(), Default: notif.Notify} })
)

func socketOptionRows() []row {
	// These are the options that the unix socket behind a carried one would get wrong.
	ofUDP := []notif.Case{
		notif.When(notif.Notify, notif.Is(1, unix.IPPROTO_IP, unix.IPPROTO_IPV6, unix.IPPROTO_UDP)),
		optionCase(notif.Notify, unix.SOL_SOCKET, unix.SO_REUSEPORT, unix.SO_PROTOCOL),
	}
	return []row{
		virtual("setsockopt", setsockopt).except(settable().Cases...).withCarriedUDP(notif.Notify, slices.Concat(ofUDP, settable().Cases)...).
			mayContinue("only for a tuning option, which is named in registers").
			noted("tuning only: nothing that routes, filters or passes a pidfd"),
		virtual("getsockopt", getsockopt).except(readable().Cases...).withCarriedUDP(notif.Notify, slices.Concat(ofUDP, readable().Cases)...).
			mayContinue("the kernel's answer changes nothing, and shows at most the supervisor's ids").
			noted("SO_PEERCRED names the guest; no SO_PEERPIDFD"),
	}
}

func refuseOption(c SocketCall, reading bool) Verdict {
	return Errno(c.Sockets.RefuseOption(socketCaller{c}, c.int(0), c.int(1), reading))
}

func setsockopt(c SocketCall) Verdict {
	if settable().Decide(&c.Args) != notif.Allow {
		return refuseOption(c, false)
	}
	s := c.udp()
	if s == nil {
		return proceeds()
	}
	value := make([]byte, min(max(c.int(4), 0), 4))
	if errno := c.read(c.Args[3], value); errno != 0 {
		return Errno(errno)
	}
	return Errno(s.SetOption(c.int(1), c.int(2), value))
}

func getsockopt(c SocketCall) Verdict {
	var value []byte
	var errno unix.Errno
	option := [2]int{c.int(1), c.int(2)}
	isV6Only := option == [2]int{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}
	switch s, allowed := c.udp(), readable().Decide(&c.Args) == notif.Allow; {
	case s != nil && (allowed || isV6Only):
		value, errno = s.Option(c.int(1), c.int(2))
	case allowed:
	case isV6Only, option[0] == unix.SOL_SOCKET && (option[1] == unix.SO_PEERCRED || option[1] == unix.SO_TYPE || option[1] == unix.SO_DOMAIN):
		value, errno = c.Sockets.Option(socketCaller{c}, c.int(0), c.int(1), c.int(2))
	default:
		return refuseOption(c, true)
	}
	switch {
	case errno != 0:
		return Errno(errno)
	case value == nil:
		return proceeds()
	}
	return Errno(c.putSized(3, value, false))
}

// interfaceIoctl answers the requests about network interfaces, for which a guest's socket
// would show the host's.
func interfaceIoctl(c *Call) Verdict {
	if c.int(1) == unix.SIOCGIFCONF {
		return Errno(listInterfaces(c))
	}
	var request [network.RequestSize]byte
	errno := c.read(c.Args[2], request[:])
	if errno == 0 {
		errno = network.InterfaceRequest(uint32(c.Args[1]), &request)
	}
	if errno == 0 {
		errno = c.write(c.Args[2], request[:])
	}
	return Errno(errno)
}

func listInterfaces(c *Call) unix.Errno {
	var conf [16]byte // struct ifconf: a size and a pointer
	if errno := c.read(c.Args[2], conf[:]); errno != 0 {
		return errno
	}
	list := network.InterfaceList()
	if buffer := binary.NativeEndian.Uint64(conf[8:]); buffer != 0 {
		room := max(0, int(int32(binary.NativeEndian.Uint32(conf[:]))))
		list = list[:min(len(list), room-room%network.RequestSize)]
		if errno := c.write(buffer, list); errno != 0 {
			return errno
		}
	}
	return c.putInt(c.Args[2], len(list))
}
