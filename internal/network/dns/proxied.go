package dns

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/bvisor/bvisor/internal/network/policy"
)

// Behind a company's proxy, the host's servers often know no outside name. A guest still needs an
// address to connect to, so it gets a stand-in, and the proxy is given the name.

// proxiedTimeout is how long the servers get for a name that can do without them.
const proxiedTimeout = time.Second

// standInRange is reserved for benchmarks (RFC 2544), and is not routed.
var standInRange = netip.MustParsePrefix("198.18.0.0/15")

// standIns hands out the addresses of standInRange in turn.
type standIns struct {
	mu     sync.Mutex
	last   netip.Addr
	byName map[string]netip.Addr
}

func (s *standIns) addressFor(name string) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a, ok := s.byName[name]; ok {
		return a
	}
	if s.byName == nil || len(s.byName) >= maxKnownAddresses {
		s.byName = map[string]netip.Addr{}
	}
	if s.last = s.last.Next(); !standInRange.Contains(s.last) {
		s.last = standInRange.Addr().Next()
	}
	s.byName[name] = s.last
	return s.last
}

// IsStandIn reports whether an address may have been made up for a name that only the proxy can resolve.
func (r *Resolver) IsStandIn(a netip.Addr) bool { return r.Proxied != nil && standInRange.Contains(a) }

// isOutsideQuery reports whether a query is for the address of a name that a proxy could be asked for.
// Names in the search domains are not, since libc must be able to go on to its next guess.
func (l *lookup) isOutsideQuery(name string) bool {
	return (l.kind == dns.TypeA || l.kind == dns.TypeAAAA) && dns.CountLabel(name) > 1 && policy.IsHostName(name) && l.listed(name) == nil &&
		!slices.ContainsFunc(l.config().search, func(domain string) bool { return dns.IsSubDomain(domain, name) })
}

// recordsBehindProxy is records, with a stand-in or a hint where the servers fail.
func (l *lookup) recordsBehindProxy(name string) result {
	if l.Proxied == nil || !l.isOutsideQuery(name) || !l.Proxied(name) {
		found := l.records(name, l.kind)
		if found.rcode != dns.RcodeSuccess && l.kind == dns.TypeA && l.Unresolved != nil && l.isOutsideQuery(name) {
			l.Unresolved(strings.TrimSuffix(name, "."), l.report)
		}
		return found
	}
	ctx, cancel := context.WithTimeout(l.ctx, proxiedTimeout)
	defer cancel()
	if reply := l.forward(ctx, name, l.kind); reply != nil && len(reply.Answer) > 0 {
		return result{reply.Rcode, reply.Answer, reply.Ns}
	}
	if l.kind == dns.TypeAAAA {
		return result{}
	}
	return result{answer: addressRecords(name, l.kind, []hostEntry{{addr: l.standIns.addressFor(name)}})}
}
