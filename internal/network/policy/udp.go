package policy

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// The reasons for refusing a datagram that no deny rule or guard covers.
const (
	ReasonNoUDPRule  = "no allow rule that ends in /udp matches"
	ReasonUDPAndHTTP = "HTTP rules apply there, and cannot check UDP"
)

// AllowsUDP reports whether any datagram may leave.
func (p *Policy) AllowsUDP() bool {
	return slices.ContainsFunc(p.allow, func(r rule) bool { return r.only == udp })
}

// CheckDatagram is CheckConnect for UDP, which in every mode takes an allow rule that names it. It refuses
// a destination that has HTTP rules, since HTTP/3 would get past them.
func (p *Policy) CheckDatagram(d Destination, isHost func(netip.Addr) bool) Refusal {
	forUDP := Policy{unmatched: ReasonNoUDPRule, search: p.search, allow: rulesFor(p.allow, udp), deny: rulesFor(p.deny, udp, unnamed)}
	refused := forUDP.CheckConnect(d.To, d.Names, isHost)
	if refused.Errno == 0 && p.ControlsHTTP(d) {
		return Refusal{ReasonUDPAndHTTP, unix.EACCES}
	}
	return refused
}

// rulesFor returns the rules that name one of the protocols, as if they named none.
func rulesFor(rules []rule, wanted ...protocol) (found []rule) {
	for _, r := range rules {
		if slices.Contains(wanted, r.only) {
			r.only = unnamed
			found = append(found, r)
		}
	}
	return found
}
