package network

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network/policy"
	"github.com/bvisor/bvisor/internal/sys"
)

// maxFlows is how many flows a sandbox has. Another takes the place of the least recently used.
const maxFlows = 256

// A flow carries one socket's datagrams to one destination outside, and the replies back. Only the supervisor
// holds its real socket, which is connected, so that the kernel gives it nothing from anywhere else.
type flow struct {
	owner   *UDPSocket
	to      netip.AddrPort
	names   []string // those that had resolved to the address when it was opened
	fd      int
	allowed *policy.Policy // the last that allowed it
}

func (c *carrier) describe(to netip.AddrPort) policy.Destination {
	return policy.Destination{To: to, Names: c.resolver.NamesOf(to.Addr())}
}

// review checks a flow against the rules in force, and the names that its address has by now.
func (c *carrier) review(f *flow) policy.Refusal {
	rules := c.policy()
	if f.allowed == rules && !rules.HasHTTPRules() {
		return policy.Refusal{}
	}
	d := c.describe(f.to)
	if d.Names = slices.Concat(f.names, d.Names); f.allowed == rules && !rules.ControlsHTTP(d) {
		return policy.Refusal{}
	}
	refused := rules.CheckDatagram(d, isHostAddress)
	if refused.Errno == 0 {
		f.allowed = rules
	}
	return refused
}

// flowTo returns a flow that the rules allow, or else the reason, if there is one, and an error as for Send.
func (u *UDPSocket) flowTo(to netip.AddrPort, approved bool) (_ *flow, refused string, _ unix.Errno) {
	c := u.carrier
	if c.policy().AllowsUDP() && !c.relay.knowsHosts() {
		return nil, "", unix.EAGAIN
	}
	i := slices.IndexFunc(c.flows, func(f *flow) bool { return f.owner == u && f.to == to })
	var f *flow
	if i >= 0 {
		f = c.flows[i]
	} else {
		f = &flow{owner: u, to: to, names: c.resolver.NamesOf(to.Addr()), fd: -1}
	}
	if refusal := c.review(f); refusal.Errno != 0 {
		c.closeFlows(func(other *flow) bool { return other == f })
		return nil, refusal.Reason, refusal.Errno
	}
	switch {
	case i >= 0:
		c.flows = append(slices.Delete(c.flows, i, i+1), f)
		return f, "", 0
	case c.resolver.IsStandIn(to.Addr()):
		return nil, "only the proxy knows its address, and a proxy carries no UDP", unix.ENETUNREACH
	case !approved:
		return nil, "", unix.EINPROGRESS
	}
	return f, "", c.open(f)
}

func (c *carrier) open(f *flow) (errno unix.Errno) {
	if len(c.flows) >= maxFlows || len(c.flows) > 0 && !c.handles.hasRoom(1) {
		oldest := c.flows[0]
		c.closeFlows(func(other *flow) bool { return other == oldest })
	}
	family := familyOf(f.to.Addr())
	if f.fd, errno = c.handles.open(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK); errno != 0 {
		return errno
	}
	if errno = sys.Errno(unix.Connect(f.fd, sockaddrOf(family, f.to))); errno == 0 {
		errno = f.watch()
	}
	if errno != 0 {
		c.handles.release(&f.fd)
		return errno
	}
	c.flows = append(c.flows, f)
	return 0
}

func (c *carrier) closeFlows(chosen func(*flow) bool) {
	c.flows = slices.DeleteFunc(c.flows, func(f *flow) bool {
		if !chosen(f) {
			return false
		}
		c.poller.unwatch(f.fd)
		c.handles.release(&f.fd)
		return true
	})
}

// revoke closes the flows that the rules now refuse, so that no more replies come in.
func (c *carrier) revoke() {
	c.closeFlows(func(f *flow) bool { return c.review(f).Errno != 0 })
}

func (f *flow) send(data []byte) unix.Errno {
	errno := sys.Errno(unix.Send(f.fd, data, unix.MSG_DONTWAIT))
	if errno == unix.ECONNREFUSED && f.owner.state != connected { // that is about an earlier datagram
		errno = sys.Errno(unix.Send(f.fd, data, unix.MSG_DONTWAIT))
	}
	if errno == unix.EAGAIN { // the host's queue is full, so it is lost on the way
		return 0
	}
	return errno
}

func (f *flow) watch() unix.Errno {
	return f.owner.carrier.poller.watch(f.fd, unix.EPOLLIN, func() {
		f.owner.carrier.withBuffer(f.passReplies)
		_ = f.watch() // it is in the poller already
	})
}

func (f *flow) passReplies(buffer []byte) {
	u := f.owner
	for range maxBatch {
		n, _, err := unix.Recvfrom(f.fd, buffer, unix.MSG_DONTWAIT)
		switch errno := sys.Errno(err); {
		case errno == unix.EAGAIN:
			return
		case !u.accepts(f.to):
		case errno == 0:
			u.deliver(packet{from: f.to, to: netip.AddrPortFrom(u.sourceFor(f.to.Addr()), u.local.Port()), hops: defaultHops, data: buffer[:n]})
		case u.state == connected:
			u.fail(errno)
		}
	}
}
