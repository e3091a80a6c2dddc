package network

import (
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network/dns"
	"github.com/bvisor/bvisor/internal/network/policy"
	"github.com/bvisor/bvisor/internal/sys"
)

const (
	// MaxUDP is the most data that a datagram has over IPv6, and maxUDP4 over IPv4.
	MaxUDP, maxUDP4 = 65527, 65507
	// maxBatch is how many datagrams are taken from one descriptor before the driver does something else.
	maxBatch = 1024
	// maxUDPQueries is how many queries can be waiting for the resolver. More are dropped.
	maxUDPQueries = 256
)

// A carrier implements UDP where guests cannot have real sockets, because the filter cannot see where sendmsg
// sends. A guest gets one end of a seqpacket pair instead, on which the kernel ignores any address. So a call
// that runs natively reaches only the carrier, which passes each datagram to a socket of the sandbox, to the
// resolver, or to a flow.
type carrier struct {
	bg       *background
	handles  *handles
	poller   *poller
	sockets  *socketTable
	relay    *relay
	resolver *dns.Resolver
	policy   func() *policy.Policy

	enabled bool // Host.CarryUDP
	count   int
	ports   udpPorts
	flows   []*flow // the least recently used first
	queries int
	spare   []byte
}

// A UDPSocket is a socket that the supervisor carries. Its record's handle is the guest's own end of the pair.
type UDPSocket struct {
	*socket
	carrier *carrier

	back    int  // a handle to the other end
	shut    bool // the guest has shut its end down for writing
	inbox   inbox
	options map[socketOption]int
	pending unix.Errno // an error for the next call that the supervisor sees
	report  func(Denial)
}

// A packet is a datagram on its way. Its addresses are canonical, and as guests see them.
type packet struct {
	from, to    netip.AddrPort
	hops, class uint8
	data        []byte
}

// UDP returns the socket behind a descriptor, if the supervisor carries it.
func (s *Stack) UDP(g Guest, fd int) *UDPSocket {
	if s.carrier.count == 0 {
		return nil
	}
	k, _, _ := s.sockets.find(g, fd)
	if k == nil || k.udp == nil {
		return nil
	}
	k.udp.report = g.Reporter()
	return k.udp
}

func (c *carrier) create(family, nonblock int) (*Loan, unix.Errno) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|nonblock, 0)
	if err != nil {
		return nil, sys.Errno(err)
	}
	c.handles.add(2)
	c.count++
	k := c.sockets.add(fds[0], roleUDP, family, unix.SOCK_DGRAM)
	k.fd, k.udp = fds[0], &UDPSocket{socket: k, carrier: c, back: fds[1]}
	// The kernel doubles the size, and refuses a write that is within 32 bytes of that. If this fails, flush refuses it.
	_ = unix.SetsockoptInt(k.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, (maxSizeFor(family)+33)/2)
	_ = unix.SetsockoptInt(fds[1], unix.SOL_SOCKET, unix.SO_SNDBUF, firstInboxBytes/2) // it takes any size
	if errno := k.udp.watch(); errno != 0 {
		c.sockets.remove(k)
		return nil, errno
	}
	return &Loan{FD: k.fd, Done: func() {}}, 0
}

func maxSizeFor(family int) int {
	if family == unix.AF_INET {
		return maxUDP4
	}
	return MaxUDP
}

// detach sends what a closed socket has left, and forgets it.
func (c *carrier) detach(u *UDPSocket) {
	c.ports.unbind(u)
	u.flush(false)
	c.closeFlows(func(f *flow) bool { return f.owner == u })
	c.poller.unwatch(u.back)
	c.handles.release(&u.back)
	c.count--
}

// withBuffer lends use room for one more byte than any datagram has. Calls can nest.
func (c *carrier) withBuffer(use func(buffer []byte)) {
	buffer := c.spare
	if c.spare = nil; buffer == nil {
		buffer = make([]byte, MaxUDP+1)
	}
	use(buffer)
	c.spare = buffer
}

func (u *UDPSocket) watch() unix.Errno {
	return u.carrier.poller.watch(u.back, unix.EPOLLIN, func() {
		if u.flush(true); u.back >= 0 && !u.shut {
			_ = u.watch() // it is in the poller already
		}
	})
}

// flush passes on what the guest has written natively. Only if sweeps is set does it ask whether guests still
// hold the receiver, which can remove any socket.
func (u *UDPSocket) flush(sweeps bool) {
	if u.shut || u.back < 0 || !isReady(u.back, unix.POLLIN) {
		return
	}
	if sweeps && u.state == connected {
		u.carrier.ports.prune(u.peer.Port())
	}
	u.carrier.withBuffer(func(buffer []byte) {
		for range maxBatch {
			var n int
			var err error
			// This closes any descriptors that were sent along, and a close can block.
			u.carrier.handles.watchdog.run(nil, func() { n, _, err = unix.Recvfrom(u.back, buffer, unix.MSG_DONTWAIT) })
			if u.shut = err == nil && n == 0 && u.hasEnded(); err != nil || u.shut {
				return
			}
			errno := unix.EDESTADDRREQ
			if u.state == connected {
				errno = u.carry(u.packetTo(u.peer, buffer[:n]), true)
			}
			if errno != 0 && errno != unix.EAGAIN {
				u.fail(errno)
			}
		}
	})
}

// hasEnded tells the end of the guest's writing from an empty datagram.
func (u *UDPSocket) hasEnded() bool {
	return isReady(u.back, unix.POLLRDHUP) && unreadBytes(u.back) == 0
}

func (u *UDPSocket) fail(errno unix.Errno) {
	u.pending = errno
	u.carrier.bg.driver.Wake()
}

func (u *UDPSocket) takeError() (errno unix.Errno) {
	errno, u.pending = u.pending, 0
	return errno
}

func (u *UDPSocket) packetTo(to netip.AddrPort, data []byte) packet {
	p := packet{from: netip.AddrPortFrom(u.sourceFor(to.Addr()), u.local.Port()), to: to, data: data}
	p.hops, p.class = u.headerFor(to.Addr())
	return p
}

// destination reads an address to send or connect to.
func (u *UDPSocket) destination(raw []byte) (netip.AddrPort, unix.Errno) {
	family := u.family
	if addressFamily(raw) == unix.AF_INET {
		family = unix.AF_INET // an IPv6 socket takes these too
	}
	to, errno := decodeInet(family, raw)
	if errno != 0 {
		return to, errno
	}
	to = netip.AddrPortFrom(policy.Canonical(to.Addr()), to.Port())
	bound := u.requested.Addr()
	if u.v6only && to.Addr().Is4() || bound.IsValid() && !bound.IsUnspecified() && bound.Is4() != to.Addr().Is4() {
		return to, unix.ENETUNREACH
	}
	return to, 0
}

// A Datagram is the content of a struct msghdr.
type Datagram struct {
	Data []byte
	// Address is nil if there is none.
	Address []byte
	Control []unix.SocketControlMessage
}

// Send sends a datagram. It gives EAGAIN if it must be called again shortly. If approved is not set, it
// gives EINPROGRESS for a datagram that would be the socket's first to a destination outside.
func (u *UDPSocket) Send(d Datagram, flags int, approved bool) (errno unix.Errno) {
	if flags&(unix.MSG_OOB|unix.MSG_MORE) != 0 {
		return unix.EOPNOTSUPP
	}
	to := u.peer
	if d.Address != nil {
		if to, errno = u.destination(d.Address); errno == 0 && to.Port() == 0 {
			errno = unix.EINVAL
		}
	} else if approved = true; u.state != connected { // the connect was approved
		errno = unix.EDESTADDRREQ
	}
	if errno != 0 {
		return errno
	}
	u.flush(true)
	u.carrier.ports.prune(to.Port())
	switch {
	case u.fd < 0:
		return unix.EBADF
	case u.shut:
		return unix.EPIPE
	case u.pending != 0:
		return u.takeError()
	}
	if errno := u.carrier.ports.bindAny(u); errno != 0 {
		return errno
	}
	p := u.packetTo(to, d.Data)
	if errno := p.applyControl(d.Control); errno != 0 {
		return errno
	}
	return u.carry(p, approved)
}

// carry takes a packet to wherever it goes.
func (u *UDPSocket) carry(p packet, approved bool) unix.Errno {
	c := u.carrier
	if len(p.data) > maxSizeFor(familyOf(p.to.Addr())) {
		return unix.EMSGSIZE
	}
	if p.to == dns.Address {
		u.query(p)
		return 0
	}
	inside := isGuestAddress(p.to.Addr())
	if inside {
		if receiver := c.ports.receiverOf(p); receiver != nil {
			receiver.deliver(p)
			return 0
		}
	}
	if !inside || p.to.Addr().IsLoopback() && c.policy().AllowsUDP() {
		f, refused, errno := u.flowTo(p.to, approved)
		switch {
		case errno == 0:
			return f.send(p.data)
		case refused == "":
			return errno
		case !inside || refused == policy.ReasonUDPAndHTTP:
			u.deny(p.to, refused)
			return errno
		}
	}
	if u.state == connected && p.to == u.peer {
		u.fail(unix.ECONNREFUSED)
	}
	return 0
}

func (u *UDPSocket) deny(to netip.AddrPort, rule string) {
	if c := u.carrier; u.report != nil && c.bg.ctx.Err() == nil {
		// The target starts with the rule that would allow it.
		d := Denial{Target: strings.Replace(c.describe(to).String(), to.String(), to.String()+"/udp", 1), Rule: rule}
		if rule == policy.ReasonUDPAndHTTP {
			d.Kind = policy.KindHTTP
		}
		u.report(d)
	}
}

// query has a worker answer a datagram for the resolver.
func (u *UDPSocket) query(p packet) {
	c := u.carrier
	if c.queries >= maxUDPQueries || len(p.data) > dns.MaxQuerySize || c.bg.ctx.Err() != nil {
		return
	}
	c.queries++
	question, report := append([]byte(nil), p.data...), c.bg.relay(u.report)
	reply := packet{from: p.to, to: p.from, hops: defaultHops}
	c.bg.workers.Go(func() {
		reply.data = c.resolver.AnswerPacket(c.bg.ctx, question, report)
		c.bg.post(func() {
			if c.queries--; reply.data != nil && u.accepts(reply.from) {
				u.deliver(reply)
			}
		})
	})
}

// accepts reports whether the socket takes datagrams from an address.
func (u *UDPSocket) accepts(from netip.AddrPort) bool {
	return u.bound && (u.state != connected || u.peer == from)
}

func (u *UDPSocket) connect(g Guest, raw []byte) Result {
	c := u.carrier
	if u.flush(true); u.fd < 0 {
		return Result{Errno: unix.EBADF}
	}
	if addressFamily(raw) == unix.AF_UNSPEC {
		if u.requested.Port() == 0 {
			c.ports.unbind(u)
			u.local = netip.AddrPort{}
		}
		if u.state, u.local = fresh, netip.AddrPortFrom(u.requestedAddr(), u.local.Port()); !u.bound {
			c.closeFlows(func(f *flow) bool { return f.owner == u })
		}
		return Result{}
	}
	to, errno := u.destination(raw)
	if errno != 0 {
		return Result{Errno: errno}
	}
	if u.report = g.Reporter(); c.policy().AllowsUDP() && to != dns.Address && !c.relay.knowsHosts() {
		return Result{Retry: func() Result { return u.connect(g, raw) }}
	}
	if !isGuestAddress(to.Addr()) {
		if _, refused, errno := u.flowTo(to, true); errno != 0 {
			// libc connects to each address that it has looked up, only to sort them. That is no denial.
			sorts := refused == policy.ReasonNoUDPRule && len(c.resolver.NamesOf(to.Addr())) > 0
			if refused != "" && !sorts && c.policy().AllowsUDP() {
				u.deny(to, refused)
			}
			return Result{Errno: errno}
		}
	}
	if errno := c.ports.bindAny(u); errno != 0 {
		return Result{Errno: errno}
	}
	u.state, u.peer, u.local = connected, to, netip.AddrPortFrom(u.sourceFor(to.Addr()), u.local.Port())
	return Result{}
}
