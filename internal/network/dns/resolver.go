// Package dns is a sandbox's DNS server. It answers from the host's /etc/hosts and name servers,
// for the names that the policy allows. It remembers which names led to which addresses, so that a
// rule for a name can be applied to the connection that follows.
package dns

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/network/policy"
)

// maxAliases is how many names a chain of CNAME records can have.
const maxAliases = 16

var (
	// Address is where guests find the resolver.
	Address = netip.MustParseAddrPort("127.0.0.53:53")

	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	loopback6 = netip.IPv6Loopback()
)

// A Resolver is the DNS server of one sandbox. It is safe for concurrent use.
type Resolver struct {
	// Descriptors counts the connections to name servers. It may be replaced before the first query.
	Descriptors *fdbudget.Share
	// These may be set before the first query. Watched reports whether a name's addresses must not be
	// forgotten, and Proxied whether a proxy would carry connections to it. Unresolved is told of each
	// outside name that has no address.
	Watched, Proxied func(name string) bool
	Unresolved       func(name string, report func(policy.Denial))

	policy         func() *policy.Policy
	config         func() *hostConfig
	names, watched learntNames
	standIns       standIns
	slots          chan struct{} // holds a value for each query that is being answered
}

// New returns a resolver that forwards to servers, given as ADDRESS[:PORT], or else to the host's.
// It calls current for the policy at each query, from any goroutine.
func New(servers []string, current func() *policy.Policy) (*Resolver, error) {
	parsed, err := parseServers(servers)
	if err != nil {
		return nil, err
	}
	return &Resolver{
		Descriptors: new(fdbudget.Share),
		policy:      current,
		config:      sync.OnceValue(func() *hostConfig { return readHostConfig(parsed) }),
		slots:       make(chan struct{}, maxQueries),
	}, nil
}

// A lookup is the work of answering one query.
type lookup struct {
	*Resolver
	ctx    context.Context
	rules  *policy.Policy
	kind   uint16 // the type of record that is asked for
	report func(policy.Denial)
}

// A result is the part of a reply that depends on the name.
type result struct {
	rcode             int
	answer, authority []dns.RR
}

var (
	// notFound also answers a refused query, since a client would retry after REFUSED.
	notFound = result{rcode: dns.RcodeNameError}
	failure  = result{rcode: dns.RcodeServerFailure}
)

func (r *Resolver) answer(ctx context.Context, query *dns.Msg, report func(policy.Denial)) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Compress = true, true
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || !isLookup(query.Question[0]) {
		reply.Rcode = dns.RcodeNotImplemented
		return reply
	}
	l := lookup{r, ctx, r.policy(), query.Question[0].Qtype, report}
	name := dns.CanonicalName(query.Question[0].Name)
	var found result
	if dns.IsSubDomain(markerDomain, name) {
		found = l.resolveMarked(name)
	} else {
		found = l.resolve(name)
	}
	reply.Rcode, reply.Answer, reply.Ns = found.rcode, found.answer, found.authority
	return reply
}

// resolve answers for a full name.
func (l *lookup) resolve(name string) result {
	if entries := l.listed(name); entries != nil && !slices.ContainsFunc(entries, func(e hostEntry) bool { return !e.addr.IsLoopback() }) {
		// Inside the sandbox this is a name for its own loopback, to which no rule applies.
		for _, e := range entries {
			l.rememberIfWatched(e.addr, name) // but a rule for localhost may lead on to the host's
		}
		return result{answer: addressRecords(name, l.kind, entries)}
	}
	if why := l.rules.CheckQuery(name); why != "" {
		return l.resolveExpansion(name, why)
	}
	return l.fetch(name)
}

// listed returns the entries for a name that needs no server.
func (l *lookup) listed(name string) []hostEntry {
	if dns.IsSubDomain("localhost.", name) {
		return []hostEntry{{loopback4, name}, {loopback6, name}}
	}
	return l.config().hosts()[name]
}

// fetch returns the records of a name that may be looked up, unless it leads to a denied name. It
// remembers the addresses under every name that led to them, including the short ones given.
func (l *lookup) fetch(name string, short ...string) result {
	found, entries := l.recordsBehindProxy(name), l.listed(name)
	aliases := aliasesOf(name, found.answer)
	if len(aliases) > maxAliases {
		return failure // the rest of the chain has not been checked
	}
	// An entry's first name is to its others what the target of a CNAME record is.
	targets := slices.Clone(aliases)
	for _, e := range entries {
		targets = append(targets, e.canonical)
	}
	for _, target := range targets {
		if why := l.rules.CheckAlias(target); why != "" {
			return l.refuse(name, why)
		}
	}
	for _, e := range entries {
		l.remember(policy.Canonical(e.addr), e.canonical)
	}
	l.learn(slices.Concat(short, aliases), found.answer)
	return found
}

// records returns what /etc/hosts or else a server has for a name, whatever the policy says.
func (l *lookup) records(name string, kind uint16) result {
	if entries := l.listed(name); entries != nil {
		return result{answer: addressRecords(name, kind, entries)}
	}
	if reply := l.forward(l.ctx, name, kind); reply != nil {
		return result{reply.Rcode, reply.Answer, reply.Ns}
	}
	return failure
}

// refuse reports a denial, unless the query is one that programs make in passing.
func (l *lookup) refuse(name, why string) result {
	if !l.isSearchGuess(name) && l.kind != dns.TypePTR {
		l.report(policy.Denial{Target: strings.TrimSuffix(name, "."), Rule: why})
	}
	return notFound
}

func isLookup(q dns.Question) bool {
	return q.Qclass == dns.ClassINET && q.Qtype != dns.TypeAXFR && q.Qtype != dns.TypeIXFR
}

func addressRecords(name string, kind uint16, entries []hostEntry) []dns.RR {
	header := dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET}
	var records []dns.RR
	for _, e := range entries {
		if e.addr.Is4() && kind == dns.TypeA {
			records = append(records, &dns.A{Hdr: header, A: e.addr.AsSlice()})
		} else if e.addr.Is6() && kind == dns.TypeAAAA {
			records = append(records, &dns.AAAA{Hdr: header, AAAA: e.addr.AsSlice()})
		}
	}
	return records
}

// aliasesOf returns name and the names that CNAME records lead it through. It stops after one
// more than maxAliases.
func aliasesOf(name string, records []dns.RR) []string {
	aliases := []string{name}
	for i := 0; i < len(aliases) && i < maxAliases; i++ {
		for _, record := range records {
			if c, ok := record.(*dns.CNAME); ok && dns.CanonicalName(c.Hdr.Name) == aliases[i] {
				aliases = append(aliases, dns.CanonicalName(c.Target))
				break
			}
		}
	}
	return aliases
}

func (r *Resolver) learn(aliases []string, records []dns.RR) {
	for _, record := range records {
		if a, ok := addressOf(record); ok && slices.Contains(aliases, dns.CanonicalName(record.Header().Name)) {
			for _, alias := range slices.Backward(aliases) {
				r.remember(a, alias)
			}
		}
	}
}
