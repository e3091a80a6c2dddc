package network

import (
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network/dns"
	"github.com/bvisor/bvisor/internal/network/policy"
	"github.com/bvisor/bvisor/internal/sys"
)

// A tcpConnector implements connect for TCP. It chooses where a connection really goes: to the
// resolver, to a listener of the sandbox, to the gateway, or out.
type tcpConnector struct {
	bg        *background
	handles   *handles
	queues    *acceptQueues
	ports     *portTable
	attempts  *attempts
	outbound  *outbound
	relay     *relay
	resolver  *dns.Resolver
	newSocket func(family, kind, protocol int) (*Loan, unix.Errno)
}

func (c *tcpConnector) connect(g Guest, fd int, k *socket, raw []byte) Result {
	c.attempts.refresh(k)
	if addressFamily(raw) == unix.AF_UNSPEC {
		return Result{Errno: c.dissolve(g, fd, k)}
	}
	busy := unix.EALREADY
	switch k.state {
	case listening:
		return Result{Errno: unix.EISCONN}
	case connected:
		if !k.unreported {
			return Result{Errno: unix.EISCONN}
		}
		return c.attempts.outcome(k, 0)
	case failed:
		return c.attempts.outcome(k, 0)
	case fresh:
		to, errno := decodeInet(k.family, raw)
		if errno != 0 {
			return Result{Errno: errno}
		}
		to = netip.AddrPortFrom(policy.Canonical(to.Addr()), to.Port())
		if to != dns.Address && !c.relay.knowsHosts() && (!isGuestAddress(to.Addr()) || c.ports.listenerAt(to) == nil) {
			return Result{Retry: func() Result { return c.connect(g, fd, k, raw) }}
		}
		blocking := isBlocking(k.fd)
		if errno := c.begin(g, k, to); errno != 0 {
			return Result{Errno: errno}
		}
		if !blocking {
			return Result{Errno: unix.EINPROGRESS}
		}
		busy = unix.EINPROGRESS
	case connecting:
	}
	try := func() Result { return c.attempts.outcome(k, busy) }
	if r := try(); r.Errno != busy || !isBlocking(k.fd) {
		return r
	}
	return waitFor(k.fd, unix.SO_SNDTIMEO, busy, try)
}

// dissolve is connect with AF_UNSPEC, which returns a socket to the unconnected state.
func (c *tcpConnector) dissolve(g Guest, fd int, k *socket) unix.Errno {
	if k.fd >= 0 {
		if k.attempt != nil {
			c.attempts.abort(k)
		}
		c.queues.dropAll(k)
		c.attempts.reset(k)
		return 0
	}
	// The handle of a connected socket is gone, so the guest gets a new socket.
	flags := k.holder.info().Flags()
	loan, errno := c.newSocket(k.family, unix.SOCK_STREAM|flags&unix.O_NONBLOCK, 0)
	if errno != 0 {
		return errno
	}
	defer loan.Done()
	return g.Replace(fd, loan.FD, flags&unix.O_CLOEXEC != 0)
}

// begin starts a connection to a canonical address.
func (c *tcpConnector) begin(g Guest, k *socket, to netip.AddrPort) unix.Errno {
	if k.family == unix.AF_INET6 && to.Addr().Is4() && option(k.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY) {
		return unix.ENETUNREACH
	}
	if bound := k.requested.Addr(); bound.IsValid() && !bound.IsUnspecified() && bound.Is4() != to.Addr().Is4() {
		if bound.Is4() {
			return unix.EAFNOSUPPORT
		}
		return unix.ENETUNREACH
	}
	if to == dns.Address {
		report := c.bg.relay(g.Reporter())
		return c.beginServed(k, to, func(conn net.Conn) { c.resolver.ServeStream(c.bg.ctx, conn, report) })
	}
	if isGuestAddress(to.Addr()) {
		if listener := c.ports.listenerAt(to); listener != nil {
			return c.beginLocal(k, to, listener, &pendingConn{fd: -1})
		}
		if k.bound && netip.AddrPortFrom(k.sourceFor(to.Addr()), k.local.Port()) == to {
			return c.beginSelf(k, to)
		}
		if !to.Addr().IsLoopback() {
			return c.beginRefused(k, to)
		}
	}
	r, errno := c.outbound.check(to, g.Reporter())
	if errno == 0 {
		return c.beginOutbound(k, r)
	}
	if c.relay.hintIfProxy(to, g.Reporter()); !to.Addr().IsLoopback() {
		return errno
	}
	return c.beginRefused(k, to)
}

// beginLocal connects to a listener of the sandbox, and adds the connection to its pending ones.
func (c *tcpConnector) beginLocal(k *socket, to netip.AddrPort, listener *socket, a *pendingConn) unix.Errno {
	if c.queues.isFull() {
		return unix.EAGAIN
	}
	k.dualStack()
	at := &attempt{listener: listener, target: -1}
	if errno := c.attempts.start(k, to, listener.realListen, at); errno != 0 {
		return errno
	}
	if !c.ports.isListening(listener) {
		// It was shut down just now, so its real port may be another's.
		c.attempts.abort(k)
		c.attempts.reset(k)
		return unix.ECONNREFUSED
	}
	a.client, a.local, a.since = k, to, time.Now()
	if !a.peer.IsValid() {
		a.peer = k.local
	}
	c.queues.expect(listener, at.source, a)
	if k.internal {
		return 0 // connectInternal sets at.done, and then follows the attempt
	}
	return c.attempts.follow(k)
}

// beginSelf connects a socket to its own address, as TCP allows.
func (c *tcpConnector) beginSelf(k *socket, to netip.AddrPort) unix.Errno {
	k.dualStack()
	// Only a port that the socket has just been given is sure to be its own.
	if unix.Bind(k.fd, sockaddrOf(k.family, netip.AddrPortFrom(c.ports.realAddr, 0))) != nil {
		return c.beginRefused(k, to)
	}
	return c.attempts.dial(k, to, realAddress(k.fd), &attempt{target: -1}, nil)
}

// sourceFor is the address that the socket appears to use to reach a.
func (k *socket) sourceFor(a netip.Addr) netip.Addr {
	if bound := k.requested.Addr(); bound.IsValid() && !bound.IsUnspecified() {
		return bound
	}
	return sourceFor(a)
}

// beginRefused connects to a port on which nothing listens, so that the guest sees the refusal as
// it would on Linux: EINPROGRESS, then SO_ERROR.
func (c *tcpConnector) beginRefused(k *socket, to netip.AddrPort) unix.Errno {
	target, errno := c.ports.openReal()
	if errno != 0 {
		return unix.ECONNREFUSED
	}
	k.dualStack()
	return c.attempts.dial(k, to, realAddress(target), &attempt{target: target}, nil)
}

// beginServed connects to a worker that runs serve, through a listener made for this one connection.
func (c *tcpConnector) beginServed(k *socket, to netip.AddrPort, serve func(net.Conn)) unix.Errno {
	fd, errno := c.ports.openReal()
	if errno != 0 {
		return errno
	}
	const backlog = 8
	if err := unix.Listen(fd, backlog); err != nil {
		c.handles.release(&fd)
		return sys.Errno(err)
	}
	k.dualStack()
	at := &attempt{target: fd}
	at.done = func(ok bool) {
		if !ok {
			return
		}
		at.target = -1 // the worker owns it now, and it counts as a handle until the worker ends
		c.bg.workers.Go(func() {
			if conn := acceptFrom(fd, at.source); conn != nil {
				serve(conn)
			}
			c.bg.post(func() { c.handles.add(-1) })
		})
	}
	return c.attempts.dial(k, to, realAddress(fd), at, nil)
}

// acceptFrom accepts the connection that source has already made, and closes the listener.
func acceptFrom(listener int, source netip.AddrPort) net.Conn {
	defer sys.Close(listener)
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); {
		fd, from, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		switch {
		case err != nil:
			time.Sleep(time.Millisecond) // the handshake's last packet is on its way
		case addrPortOf(from) != source:
			resetAndClose(fd)
		default:
			conn, _ := connOf(fd)
			return conn
		}
	}
	return nil
}
