package dns

import (
	"context"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/bvisor/bvisor/internal/network/policy"
)

// remember records that a name has resolved to an address.
func (r *Resolver) remember(a netip.Addr, name string) {
	r.names.add(a, name)
	r.rememberIfWatched(a, name)
}

// rememberIfWatched keeps watched names in a table of their own, so that a guest cannot push them out
// by looking up others.
func (r *Resolver) rememberIfWatched(a netip.Addr, name string) {
	if r.Watched != nil && r.Watched(name) {
		r.watched.add(a, name)
	}
}

// NamesOf returns the names that have resolved to a canonical address, the latest first. The
// caller must not change the slice.
func (r *Resolver) NamesOf(a netip.Addr) []string {
	names := r.names.lookup(a)
	for _, name := range r.watched.lookup(a) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Lookup returns the addresses of a name, as a guest would get them. It reports no denial.
func (r *Resolver) Lookup(ctx context.Context, name string) (addrs []netip.Addr) {
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		l := lookup{r, ctx, r.policy(), kind, func(policy.Denial) {}}
		found := notFound
		if dns.CountLabel(name) == 1 {
			found = l.resolveMarked(name + markerDomain)
		}
		if found.rcode != dns.RcodeSuccess {
			found = l.resolve(name)
		}
		for _, record := range found.answer {
			if a, ok := addressOf(record); ok {
				addrs = append(addrs, a)
			}
		}
	}
	return addrs
}

// addressOf returns the canonical address in an A or AAAA record.
func addressOf(record dns.RR) (a netip.Addr, ok bool) {
	switch record := record.(type) {
	case *dns.A:
		a, ok = netip.AddrFromSlice(record.A)
	case *dns.AAAA:
		a, ok = netip.AddrFromSlice(record.AAAA)
	}
	return policy.Canonical(a), ok
}
