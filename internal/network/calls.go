package network

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
)

// This file has the socket calls. Each finds the socket's record and chooses a part by its role.

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

// IsNative reports whether the guest may make this socket itself: UDP, in a
// network namespace of the sandbox's own.
func (s *Stack) IsNative(g Guest, family, kind, protocol int) bool {
	return isUDP(family, kind&^socketFlags, protocol) && s.udp.start(g)
}

func isInet(family int) bool { return family == unix.AF_INET || family == unix.AF_INET6 }

func isUDP(family, kind, protocol int) bool {
	return isInet(family) && kind == unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_UDP)
}

// Socket makes a socket for a guest.
func (s *Stack) Socket(family, kind, protocol int) (*Loan, unix.Errno) {
	nonblock := kind & unix.SOCK_NONBLOCK
	kind &^= socketFlags
	if kind < 0 || kind > unix.SOCK_PACKET {
		return nil, unix.EINVAL
	}
	if errno := s.sweeper.makeRoom(); errno != 0 {
		return nil, errno
	}
	switch {
	case isInet(family) && kind == unix.SOCK_STREAM && (protocol == 0 || protocol == unix.IPPROTO_TCP):
		return s.create(roleTCP, family, kind, nonblock)
	case isUDP(family, kind, protocol) && s.carrier.enabled:
		return s.carrier.create(family, nonblock)
	case isUDP(family, kind, protocol):
		return s.create(roleStub, family, kind, nonblock)
	case family == unix.AF_PACKET || isInet(family) && kind == unix.SOCK_RAW:
		return nil, unix.EPERM
	case family == unix.AF_NETLINK && protocol == unix.NETLINK_ROUTE && (kind == unix.SOCK_RAW || kind == unix.SOCK_DGRAM):
		return s.netlink.create(kind, nonblock, routeReplies)
	case family == unix.AF_NETLINK && protocol == unix.NETLINK_SOCK_DIAG && (kind == unix.SOCK_RAW || kind == unix.SOCK_DGRAM):
		s.bg.driver.SocketsChanged() // the tables are about to be read
		return s.netlink.create(kind, nonblock, diagnosticReplies)
	case isInet(family) || family == unix.AF_NETLINK || family == unix.AF_UNIX && protocol != 0 && protocol != unix.PF_UNIX:
		return nil, unix.EPROTONOSUPPORT
	case family != unix.AF_UNIX:
		return nil, unix.EAFNOSUPPORT
	case kind == unix.SOCK_STREAM || kind == unix.SOCK_SEQPACKET:
		return s.create(roleUnixStream, family, kind, nonblock)
	case kind != unix.SOCK_DGRAM && kind != unix.SOCK_RAW:
		return nil, unix.ESOCKTNOSUPPORT
	case s.unix.datagrams:
		return s.create(roleUnixDatagram, family, unix.SOCK_DGRAM, nonblock)
	default:
		return s.create(roleStub, family, unix.SOCK_DGRAM, nonblock)
	}
}

func (s *Stack) create(role role, family, kind, nonblock int) (*Loan, unix.Errno) {
	realFamily, realKind := family, kind
	if role == roleStub {
		realFamily, realKind = unix.AF_UNIX, unix.SOCK_SEQPACKET
	}
	fd, errno := s.handles.open(realFamily, realKind|nonblock)
	if errno != 0 {
		return nil, errno
	}
	k := s.sockets.add(fd, role, family, kind)
	if role == roleStub {
		return s.handles.lend(fd), 0
	}
	k.fd = fd
	if role == roleUnixDatagram {
		// Left unbound, it could get an abstract name, which the host can reach.
		if errno := s.unix.bindHidden(k); errno != 0 {
			s.sockets.remove(k)
			return nil, errno
		}
	}
	return &Loan{FD: fd, Done: func() {}}, 0
}

// DatagramPair makes a seqpacket pair in place of a datagram pair, which could
// send to any unix socket of the host.
func (s *Stack) DatagramPair(g Guest, flags int) (ends [2]*Loan, errno unix.Errno) {
	if errno := s.sweeper.makeRoom(); errno != 0 {
		return ends, errno
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|flags&unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return ends, sys.Errno(err)
	}
	for i, fd := range fds {
		s.handles.add(1)
		k := s.sockets.add(fd, rolePair, unix.AF_UNIX, unix.SOCK_DGRAM)
		k.state, k.peerCred = connected, g.Credentials()
		ends[i] = s.handles.lend(fd)
	}
	return ends, 0
}

// StreamPair is socketpair(2) for a guest whose ids are emulated, which SO_PEERCRED must show. kind has the flags too.
func (s *Stack) StreamPair(g Guest, kind int) (ends [2]*Loan, errno unix.Errno) {
	if errno := s.sweeper.makeRoom(); errno != 0 {
		return ends, errno
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ends, sys.Errno(err)
	}
	for i, fd := range fds {
		s.handles.add(1)
		k := s.sockets.add(fd, roleNamedPair, unix.AF_UNIX, kind&^(unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK))
		k.state, k.peerCred = connected, g.Credentials()
		ends[i] = s.handles.lend(fd)
	}
	return ends, 0
}

// Bind is bind(2).
func (s *Stack) Bind(g Guest, fd int, raw []byte) unix.Errno {
	k, ino, errno := s.sockets.find(g, fd)
	switch {
	case errno != 0:
		return errno
	case k == nil && (guestFD{g.TID(), fd}).isUnix():
		return s.unix.bindPair(g, fd, ino, raw)
	case k == nil:
		return s.udp.forward(g, fd, ino, unix.SYS_BIND, raw, unix.EINVAL)
	case k.role == roleUDP:
		defer s.bg.driver.SocketsChanged()
		return s.carrier.ports.bind(k.udp, raw)
	case k.role == roleNetlink:
		return 0
	case k.role == roleStub:
		return refuseStub(g, k)
	case k.role == roleTCP:
		return s.ports.bind(k, raw)
	default:
		return s.unix.bind(g, k, raw)
	}
}

func refuseStub(g Guest, k *socket) unix.Errno {
	denial := Denial{Target: "UDP", Rule: "it needs a loopback interface, which the host refuses to bring up"}
	if k.family == unix.AF_UNIX {
		denial = Denial{Target: "a named unix datagram socket", Rule: "it needs Landlock ABI 9"}
	}
	g.Reporter()(denial)
	return unix.EPERM
}

// Listen is listen(2).
func (s *Stack) Listen(g Guest, fd, backlog int) unix.Errno {
	k, _, errno := s.sockets.find(g, fd)
	switch {
	case errno != 0:
		return errno
	case k == nil || k.role != roleTCP && k.role != roleUnixStream:
		return unix.EOPNOTSUPP
	case k.state != fresh && k.state != listening:
		return unix.EINVAL
	}
	defer s.bg.driver.SocketsChanged()
	if k.role == roleTCP {
		return s.ports.listen(k, backlog)
	}
	return s.unix.listen(g, k, backlog)
}

// Connect is connect(2).
func (s *Stack) Connect(g Guest, fd int, raw []byte) Result {
	k, ino, errno := s.sockets.find(g, fd)
	switch {
	case errno != 0:
		return Result{Errno: errno}
	case addressFamily(raw) < 0:
		return Result{Errno: unix.EINVAL}
	case k == nil:
		return Result{Errno: s.udp.forward(g, fd, ino, unix.SYS_CONNECT, raw, unix.EISCONN)}
	case k.role == roleNetlink:
		return Result{}
	case k.role == roleNamedPair:
		return Result{Errno: unix.EISCONN}
	case k.role == roleUDP:
		return k.udp.connect(g, raw)
	case k.role == roleTCP:
		return s.tcp.connect(g, fd, k, raw)
	case k.family == unix.AF_UNIX:
		return s.unix.connect(g, k, raw)
	default:
		// libc connects UDP sockets only to sort addresses: no denial is reported.
		return Result{Errno: unix.ENETUNREACH}
	}
}

// Accept is accept4(2). Only the supervisor accepts, so a listener that polls as ready cannot
// block.
func (s *Stack) Accept(g Guest, fd, flags int) Result {
	k, _, errno := s.sockets.find(g, fd)
	switch {
	case errno != 0:
		return Result{Errno: errno}
	case flags&^socketFlags != 0:
		return Result{Errno: unix.EINVAL}
	case k == nil || k.role != roleTCP && k.role != roleUnixStream:
		return Result{Errno: unix.EOPNOTSUPP}
	}
	try := func() Result { return s.acceptor.acceptNow(k, flags&unix.SOCK_NONBLOCK) }
	if r := try(); r.Errno != unix.EAGAIN || !isBlocking(k.fd) {
		return r
	}
	return waitFor(k.fd, unix.SO_RCVTIMEO, unix.EAGAIN, try)
}

// Name is getsockname(2), or getpeername(2). With neither an address nor an
// error, the kernel's answer is right.
func (s *Stack) Name(g Guest, fd int, peer bool) ([]byte, unix.Errno) {
	k, _, errno := s.sockets.find(g, fd)
	if k == nil || k.role == roleNamedPair && peer {
		return nil, errno
	}
	if k.role == roleNetlink {
		return netlinkName(k, peer), 0
	}
	s.attempts.refresh(k)
	switch {
	case peer && k.state != connected:
		return nil, unix.ENOTCONN
	case peer && k.family == unix.AF_UNIX:
		return encodeUnix(k.peerName), 0
	case peer:
		return encodeInet(k.family, k.peer), 0
	case k.family == unix.AF_UNIX:
		return encodeUnix(k.name), 0
	default:
		return encodeInet(k.family, k.local), 0
	}
}

// Option is getsockopt(2), for the options that the real socket would get
// wrong. With neither a value nor an error, the kernel's answer is right.
func (s *Stack) Option(g Guest, fd, level, name int) ([]byte, unix.Errno) {
	k, _, errno := s.sockets.find(g, fd)
	number := func(n int) []byte { return native.AppendUint32(nil, uint32(n)) }
	switch {
	case k == nil || k.role == roleNamedPair && k.peerCred.Pid == 0:
		return nil, errno
	case level == unix.IPPROTO_IPV6 && name == unix.IPV6_V6ONLY && k.dualStacked:
		return number(1), 0
	case level != unix.SOL_SOCKET:
		return nil, 0
	case name == unix.SO_TYPE:
		return number(k.kind), 0
	case name == unix.SO_DOMAIN:
		return number(k.family), 0
	case name == unix.SO_PEERCRED:
		return native.AppendUint32(native.AppendUint32(number(int(k.peerCred.Pid)), k.peerCred.Uid), k.peerCred.Gid), 0
	}
	return nil, 0
}

// RefuseOption returns what Linux gives for an option that it does not know.
func (s *Stack) RefuseOption(g Guest, fd, level int, reading bool) unix.Errno {
	k, _, errno := s.sockets.find(g, fd)
	switch isUnix := k != nil && k.family == unix.AF_UNIX || k == nil && (guestFD{g.TID(), fd}).isUnix(); {
	case errno != 0:
		return errno
	case level == unix.SOL_SOCKET:
	case isUnix, reading && k != nil && k.family == unix.AF_INET && level != unix.IPPROTO_IP && level != unix.IPPROTO_TCP:
		return unix.EOPNOTSUPP
	}
	return unix.ENOPROTOOPT
}

// MaxDatagram is the size of the largest unix datagram that SendTo sends.
const MaxDatagram = 1 << 20

// IsUnixDatagram reports whether a sendto on the descriptor needs SendTo.
func (s *Stack) IsUnixDatagram(g Guest, fd int) bool {
	k, _, _ := s.sockets.find(g, fd)
	return k != nil && k.role == roleUnixDatagram
}

// SendTo is sendto(2) with an address, on a unix datagram socket. It calls read
// for the data at each try, so a guest that waits costs no memory.
func (s *Stack) SendTo(g Guest, fd int, raw []byte, flags int, read func() ([]byte, unix.Errno)) Result {
	k, _, _ := s.sockets.find(g, fd)
	if k == nil || k.role != roleUnixDatagram {
		return Result{Errno: unix.EBADF}
	}
	return s.unix.sendTo(g, k, raw, flags, read)
}
