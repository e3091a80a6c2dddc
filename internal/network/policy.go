package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Policy decides what may leave a sandbox. It is immutable, and its
// decisions are pure functions.
type Policy struct {
	// closed is why a destination that no rule allows is refused, or empty if
	// it is not.
	closed      string
	allow, deny []rule
}

// A Denial is a refusal, as a command's result reports it.
type Denial struct{ Target, Rule string }

// refusal is why a destination is refused. The zero value allows it.
type refusal struct {
	rule  string
	errno unix.Errno
}

// NewPolicy parses a mode and its rules. With no mode, outbound traffic is
// allowed unless there are allow rules, which are then all that is allowed.
func NewPolicy(mode string, allow, deny []string) (*Policy, error) {
	p := &Policy{}
	var err error
	if p.allow, err = parseRules(allow); err != nil {
		return nil, err
	}
	if p.deny, err = parseRules(deny); err != nil {
		return nil, err
	}
	if len(p.allow) > 0 {
		p.closed = "no allow rule matches"
	}
	switch strings.ToLower(strings.TrimSpace(mode)) {
	case "":
	case "outbound":
		p.closed = ""
	case "none", "off":
		if p.closed == "" {
			p.closed = "the network is off"
		}
	default:
		return nil, fmt.Errorf("network mode %q is unknown: use outbound or none", mode)
	}
	return p, nil
}

// checkConnect decides on a connection that would leave the sandbox. names are
// those that resolved to the address; isHost tells the host's own addresses.
func (p *Policy) checkConnect(to netip.AddrPort, names []string, isHost func(netip.Addr) bool) refusal {
	port := to.Port()
	addrs := spellings(canonical(to.Addr()))
	for _, r := range p.deny {
		if slices.ContainsFunc(addrs, func(a netip.Addr) bool { return r.matches(a, port, names) }) {
			return refusal{"deny " + r.text, unix.EACCES}
		}
	}
	// A carried address can refuse, but not allow: the packet may go elsewhere.
	if p.closed != "" && !slices.ContainsFunc(p.allow, func(r rule) bool { return r.matches(addrs[0], port, names) }) {
		return refusal{p.closed, unix.ENETUNREACH}
	}
	for _, a := range addrs {
		guard, guarded := reserveOf(a)
		if !guarded && isHost(a) {
			guard, guarded = reserve{single(a), reasonHost}, true
		}
		if guarded && !slices.ContainsFunc(p.allow, func(r rule) bool { return r.opens(a, port, guard.prefix) }) {
			return refusal{guard.reason, unix.EACCES}
		}
	}
	return refusal{}
}

// deniesName returns the rule that denies every port of a name, if any.
func (p *Policy) deniesName(name string) string {
	for _, r := range p.deny {
		if r.ports == allPorts && (r.anyHost() || r.matchesName(name)) {
			return "deny " + r.text
		}
	}
	return ""
}

// checkQuery returns why a name may not be looked up, or "". A query is itself
// a message to whoever owns the name, so a closed policy must allow the name.
func (p *Policy) checkQuery(name string) string {
	if why := p.deniesName(name); why != "" {
		return why
	}
	if slices.ContainsFunc(p.allow, func(r rule) bool { return r.anyHost() || r.matchesName(name) }) {
		return ""
	}
	return p.closed
}
