package network

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network/dns"
	"github.com/bvisor/bvisor/internal/network/egress"
	"github.com/bvisor/bvisor/internal/network/policy"
)

// A route is what the policy needs to judge an outbound connection again.
type route struct {
	to     netip.AddrPort
	names  []string // those that had resolved to the address when the connection was made
	report func(Denial)
}

func (r *route) destination() policy.Destination { return policy.Destination{To: r.to, Names: r.names} }

func (r *route) denial(refused policy.Refusal) Denial {
	return Denial{Target: r.destination().String(), Rule: refused.Reason}
}

// outbound applies the policy to the connections that leave the sandbox.
type outbound struct {
	bg       *background
	handles  *handles
	poller   *poller
	sockets  *socketTable
	sweeper  *sweeper
	attempts *attempts
	resolver *dns.Resolver

	policy atomic.Pointer[policy.Policy]
}

// check returns the route for a new connection, or reports a denial and returns the guest's error.
func (o *outbound) check(to netip.AddrPort, report func(Denial)) (*route, unix.Errno) {
	r := &route{to: to, names: o.resolver.NamesOf(to.Addr()), report: report}
	refused := o.policy.Load().CheckConnect(to, r.names, isHostAddress)
	switch {
	case refused.Errno == 0:
		return r, 0
	case !to.Addr().IsLoopback():
		report(r.denial(refused))
	case !hostListens(to):
		// The guest is probably waiting for a server of its own to start, which is no denial.
	case refused.ByDenyRule():
		report(Denial{Target: to.String(), Rule: refused.Reason})
	default:
		report(Denial{Target: to.String(), Rule: policy.ReasonLoopback})
	}
	return nil, refused.Errno
}

// revoke implements Stack.Revoke.
func (o *outbound) revoke() (left int) {
	alive, err := o.poller.survivors()
	var held map[uint64]guestFD
	for _, k := range o.sockets.byInode {
		r := k.route
		if r == nil || err == nil && !alive[k.ino] {
			continue
		}
		names := slices.Concat(r.names, o.resolver.NamesOf(r.to.Addr()))
		rules := o.policy.Load()
		denial := r.denial(rules.CheckConnect(r.to, names, isHostAddress))
		if denial.Rule == "" {
			if !rules.ControlsHTTP(policy.Destination{To: r.to, Names: names}) {
				continue
			}
			denial.Kind, denial.Rule = policy.KindHTTP, egress.ReasonUnchecked
		}
		if r.report != nil {
			r.report(denial)
			r.report = nil
		}
		if k.fd >= 0 {
			if k.attempt != nil {
				o.attempts.abort(k)
			}
			k.route = nil
			continue
		}
		if held == nil {
			held = map[uint64]guestFD{}
			o.sweeper.scan(held)
		}
		if h, ok := held[k.ino]; ok && o.cut(h, k.ino) {
			k.route = nil
		} else {
			left++
		}
	}
	return left
}

// cut resets a guest's connection, and reports whether it could. If the kernel refuses to lend the
// socket, cut kills the process.
func (o *outbound) cut(h guestFD, ino uint64) bool {
	fd, errno := o.handles.borrow(h, ino)
	if errno == unix.EPERM || errno == unix.ENOSYS {
		o.bg.driver.Kill(h.tid)
	}
	if errno != 0 {
		return false
	}
	defer o.handles.release(&fd)
	// The reset also drops unsent data, but some kernels refuse it while a
	// thread is reading.
	disconnect(fd)
	_ = unix.Shutdown(fd, unix.SHUT_RDWR)
	return true
}
