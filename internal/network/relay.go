package network

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network/dns"
	"github.com/bvisor/bvisor/internal/network/egress"
	"github.com/bvisor/bvisor/internal/network/policy"
)

const (
	// lookupTimeout is how long a connection waits for the addresses of the hosts that HTTP rules name.
	lookupTimeout = 3 * time.Second
	// lookupAge is the age at which those are looked up again, in the background.
	lookupAge = time.Minute
	// maxLookups is how many of them are looked up at once.
	maxLookups = 8
	// slowConnect is how long a connection takes before it counts as failed, for the hint about a proxy.
	// Firewalls drop packets, and the supervisor does not see a guest give up.
	slowConnect = 2 * time.Second
)

// relay decides which outbound connections go through the gateway instead of straight out.
type relay struct {
	bg       *background
	outbound *outbound
	resolver *dns.Resolver

	gateway *egress.Gateway // nil if the sandbox has no CA and no proxy
	// unused is the caller's proxy, if the sandbox was not told to use it.
	unused *egress.Proxy

	lookedUpFor *policy.Policy
	lookedUpAt  time.Time
	lookingUp   bool
}

func (r *relay) configure(settings egress.Settings) {
	if r.unused = settings.UnusedProxy; r.unused != nil {
		r.resolver.Unresolved = func(name string, report func(Denial)) {
			if r.unused.CarriesName(name) {
				report(r.unused.Hint(name))
			}
		}
	}
	if settings.Authority == nil && settings.Proxy == nil {
		return
	}
	r.gateway = egress.New(r.bg.ctx, settings, egress.Network{
		Policy: r.outbound.policy.Load, IsHost: isHostAddress, Resolver: r.resolver,
	})
	r.resolver.Watched = r.gateway.HasName
	if settings.Proxy != nil {
		r.resolver.Proxied = func(name string) bool { return settings.Proxy.CarriesName(strings.TrimSuffix(name, ".")) }
	}
}

// knowsHosts reports whether the hosts that HTTP rules name have been looked up, and starts that if not.
// Without it, a guest that knew an address would get past the rules by never asking for the name.
func (r *relay) knowsHosts() bool {
	rules := r.outbound.policy.Load()
	if !rules.HasHTTPRules() {
		return true
	}
	if !r.lookingUp && (r.lookedUpFor != rules || time.Since(r.lookedUpAt) > lookupAge) {
		r.lookingUp = true
		r.bg.workers.Go(func() {
			r.lookUp(rules.HTTPNames())
			r.bg.post(func() { r.lookedUpFor, r.lookedUpAt, r.lookingUp = rules, time.Now(), false })
		})
	}
	return r.lookedUpFor == rules
}

func (r *relay) lookUp(names []string) {
	ctx, cancel := context.WithTimeout(r.bg.ctx, lookupTimeout)
	defer cancel()
	var lookups sync.WaitGroup
	slots := make(chan struct{}, maxLookups)
	for _, name := range names {
		slots <- struct{}{}
		lookups.Go(func() {
			r.resolver.Lookup(ctx, name)
			<-slots
		})
	}
	lookups.Wait()
}

// beginOutbound starts a connection that the policy allows.
func (c *tcpConnector) beginOutbound(k *socket, r *route) unix.Errno {
	gateway, d := c.relay.gateway, r.destination()
	if gateway != nil && gateway.Takes(d) {
		// The socket gets no route: when the rules change, the gateway closes its own end.
		return c.beginServed(k, r.to, func(conn net.Conn) { gateway.Serve(conn, d, c.bg.relay(r.report)) })
	}
	if c.resolver.IsStandIn(r.to.Addr()) {
		return unix.ENETUNREACH
	}
	at := &attempt{target: -1}
	hint := c.relay.hintFor(d, r.report)
	if hint == nil {
		return c.attempts.dial(k, r.to, r.to, at, r)
	}
	timer := time.AfterFunc(slowConnect, func() { c.bg.post(hint) })
	at.done = func(ok bool) {
		if timer.Stop() && !ok {
			hint()
		}
	}
	errno := c.attempts.dial(k, r.to, r.to, at, r)
	if errno != 0 {
		at.done(false)
	}
	return errno
}

// hintFor returns what reports that a connection has failed without the caller's proxy. It returns nil
// if there is no proxy that would have carried it.
func (r *relay) hintFor(d policy.Destination, report func(Denial)) func() {
	if r.unused == nil || !r.unused.Carries(d) {
		return nil
	}
	return func() { report(r.unused.Hint(d.String())) }
}

// hintIfProxy is for a refused connection, which may be that of a guest with the caller's variables.
func (r *relay) hintIfProxy(to netip.AddrPort, report func(Denial)) {
	if r.unused != nil && r.unused.IsAt(policy.Destination{To: to, Names: r.resolver.NamesOf(to.Addr())}) {
		report(r.unused.Hint(to.String()))
	}
}

// Gateway returns the part that carries intercepted and proxied connections, or nil if the sandbox has
// none. Any goroutine may call it.
func (s *Stack) Gateway() *egress.Gateway { return s.relay.gateway }

// KnowsHTTPHosts reports whether Revoke can tell which connections the HTTP rules apply to. If not, it
// starts the lookups, which take a bounded time.
func (s *Stack) KnowsHTTPHosts() bool { return s.relay.knowsHosts() }
