// Package policy decides what may leave a sandbox, from a mode, allow and deny rules, and a list of
// guarded addresses. It also has the rules for HTTP requests.
//
//	p, err := policy.New("", []string{"*.example.com:443"}, nil)
//	refusal := p.CheckConnect(address, namesOfAddress, isHost)
//
// Its decisions are pure functions. It sends nothing, looks up no name and enforces nothing.
package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// A Policy is a mode and its rules. It is immutable.
type Policy struct {
	// unmatched is the reason for refusing a destination that no rule matches. It is empty if such
	// a destination is allowed.
	unmatched   string
	allow, deny []rule
	// search has the domains that libc appends to a name, in lower case and with the final dot.
	search []string
	http   []httpRule
}

// A Denial is a refusal, as a command's result reports it.
type Denial struct {
	Kind         string // empty for a connection or a query that the network's rules refuse
	Target, Rule string
}

// The other kinds of denial.
const (
	KindHTTP  = "http"
	KindProxy = "proxy"
)

// A Refusal says why a connection is refused, and which error the guest gets. The zero value
// allows the connection.
type Refusal struct {
	Reason string
	Errno  unix.Errno
}

const denyPrefix = "deny "

// ByDenyRule reports whether a deny rule refused the connection, so that no allow rule would help.
func (r Refusal) ByDenyRule() bool { return strings.HasPrefix(r.Reason, denyPrefix) }

// New parses a mode and its rules. With no mode, outbound traffic is allowed unless there are
// allow rules, which are then all that is allowed.
func New(mode string, allow, deny []string) (*Policy, error) {
	p := &Policy{}
	var err error
	if p.allow, err = parseRules(allow); err != nil {
		return nil, err
	}
	if p.deny, err = parseRules(deny); err != nil {
		return nil, err
	}
	if len(p.allow) > 0 {
		p.unmatched = "no allow rule matches"
	}
	switch strings.ToLower(strings.TrimSpace(mode)) {
	case "":
	case "outbound":
		p.unmatched = ""
	case "none", "off":
		if p.unmatched == "" {
			p.unmatched = "the network is off"
		}
	default:
		return nil, fmt.Errorf("network mode %q is unknown: use outbound or none", mode)
	}
	return p, nil
}

// WithSearch returns a copy of the policy whose deny rules also match their names with one of the
// domains appended. Allow rules do not: see MayExpand.
func (p *Policy) WithSearch(domains []string) *Policy {
	with := *p
	with.search = domains
	return &with
}

// DeniesAddresses reports whether a deny rule for TCP gives an address or a range.
func (p *Policy) DeniesAddresses() bool {
	return slices.ContainsFunc(p.deny, func(r rule) bool { return r.prefixes != nil && r.only != udp })
}

// withShortNames returns the names, and what is left of each without a search domain.
func (p *Policy) withShortNames(names ...string) []string {
	all := slices.Clip(names)
	for _, name := range names {
		for _, domain := range p.search {
			if short, ok := TrimDomain(name, domain); ok {
				all = append(all, short)
			}
		}
	}
	return all
}

// TrimDomain removes a domain from the end of a name below it. All three have the final dot.
func TrimDomain(name, domain string) (short string, ok bool) {
	if name == domain || !dns.IsSubDomain(domain, name) {
		return "", false
	}
	return strings.CutSuffix(name, domain)
}

// CheckConnect decides on a connection that would leave the sandbox. names are those that resolved
// to the address, and isHost reports whether an address is the host's own.
func (p *Policy) CheckConnect(to netip.AddrPort, names []string, isHost func(netip.Addr) bool) Refusal {
	port := to.Port()
	addrs := withEmbedded(Canonical(to.Addr()))
	deniable := p.withShortNames(names...)
	for _, r := range p.deny {
		if slices.ContainsFunc(addrs, func(a netip.Addr) bool { return r.matches(a, port, deniable) }) {
			return Refusal{denyPrefix + r.text, unix.EACCES}
		}
	}
	// Allow rules ignore an embedded IPv4 address, because the packet may be delivered elsewhere.
	if p.unmatched != "" && !slices.ContainsFunc(p.allow, func(r rule) bool { return r.matches(addrs[0], port, names) }) {
		return Refusal{p.unmatched, unix.ENETUNREACH}
	}
	for _, a := range addrs {
		guard, guarded := guardOf(a, isHost)
		if guarded && !slices.ContainsFunc(p.allow, func(r rule) bool { return r.opens(a, port, guard.prefix) }) {
			return Refusal{guard.reason, unix.EACCES}
		}
	}
	return Refusal{}
}

// CheckAlias returns the deny rule that covers all traffic to a name, or "". It is the check for a
// name that a CNAME record leads to, which needs no allow rule of its own.
func (p *Policy) CheckAlias(name string) string {
	deniable := p.withShortNames(name)
	for _, r := range p.deny {
		if r.ports == allPorts && r.only == unnamed && (r.anyHost() || slices.ContainsFunc(deniable, r.matchesName)) {
			return denyPrefix + r.text
		}
	}
	return ""
}

// CheckQuery returns why a name may not be looked up, or "". A query carries data to whoever owns
// the name, so where only some destinations are allowed, an allow rule must match the name.
func (p *Policy) CheckQuery(name string) string {
	if why := p.CheckAlias(name); why != "" {
		return why
	}
	if slices.ContainsFunc(p.allow, func(r rule) bool { return r.anyHost() || r.matchesName(name) }) {
		return ""
	}
	return p.unmatched
}

// MayExpand reports whether the resolver may append search domains to a name, to find the one name
// that it stands for. Where only some destinations are allowed, that takes an allow rule with
// exactly this name and no final dot. A wildcard is not enough, since guests could then send any
// text to the search domains' servers, and reach whatever those answer.
func (p *Policy) MayExpand(name string) bool {
	return p.CheckAlias(name) == "" && (p.unmatched == "" || slices.ContainsFunc(p.allow, func(r rule) bool {
		return r.anyHost() || r.name == name && !r.below && !r.absolute
	}))
}
