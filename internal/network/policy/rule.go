package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/miekg/dns"
)

// A rule matches destinations by address or by name, and by port. One with
// neither prefixes nor a name matches every host.
type rule struct {
	text     string
	prefixes []netip.Prefix
	name     string // lower case, with the final dot
	below    bool   // the names below name, and not name itself
	absolute bool   // it was typed with the final dot
	ports    portRange
	only     protocol
}

// A protocol is the suffix by which a rule names one. An allow rule with none is for TCP, and a deny rule for both.
type protocol string

const unnamed, tcp, udp protocol = "", "/tcp", "/udp"

type portRange struct{ first, last uint16 }

var allPorts = portRange{0, 65535}

func (p portRange) contains(port uint16) bool { return p.first <= port && port <= p.last }

var schemePorts = map[string]string{"http": "80", "https": "443", "ws": "80", "wss": "443", "ssh": "22", "git": "9418"}

// SplitList splits each string of a list at commas and spaces.
func SplitList(list []string) []string {
	var items []string
	for _, s := range list {
		fields := strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if len(fields) == 0 {
			// An empty item is often an unset variable. Dropping it could leave no allow rule,
			// which allows everything, so it is kept for the parser to refuse.
			fields = []string{""}
		}
		items = append(items, fields...)
	}
	return items
}

func parseRules(list []string) ([]rule, error) {
	var rules []rule
	for _, text := range SplitList(list) {
		r, err := parseRule(text)
		if err != nil {
			return nil, fmt.Errorf("network rule %q: %w", text, err)
		}
		rules = append(rules, r)
	}
	return rules, nil
}

func parseRule(text string) (rule, error) {
	r := rule{text: text, ports: allPorts}
	s := strings.ToLower(text)
	scheme, rest, isURL := strings.Cut(s, "://")
	for _, suffix := range [...]protocol{tcp, udp} {
		if before, found := strings.CutSuffix(s, string(suffix)); found && !isURL && r.only == unnamed {
			s, r.only = before, suffix
		}
	}
	if s == "" {
		return r, errors.New("it is empty; write an address, a CIDR or a name, with an optional :port")
	}
	if isURL {
		if s = strings.TrimSuffix(rest, "/"); s == "" || strings.ContainsAny(s, "/?#@") {
			return r, errors.New("a rule sees only the host and the port; leave out the rest of the URL")
		}
	}
	host, port, hasPort, err := splitHostPort(s)
	if err != nil {
		return r, err
	}
	if isURL && !hasPort {
		port, hasPort = schemePorts[scheme]
	}
	if hasPort && port != "*" {
		if r.ports, err = parsePortRange(port); err != nil {
			return r, err
		}
	}
	err = r.setHost(host)
	return r, err
}

// splitHostPort is net.SplitHostPort with an optional port, and CIDRs.
func splitHostPort(s string) (host, port string, hasPort bool, err error) {
	if inner, ok := strings.CutPrefix(s, "["); ok {
		host, rest, closed := strings.Cut(inner, "]")
		bits, port, hasPort := strings.Cut(rest, ":")
		if !closed || !strings.Contains(host, ":") || (bits != "" && bits[0] != '/') {
			return "", "", false, errors.New("write an IPv6 address and port as [2001:db8::1]:443")
		}
		return host + bits, port, hasPort, nil
	}
	colon := strings.LastIndexByte(s, ':')
	afterBits := strings.Contains(s[:max(colon, 0)], "/")
	if colon < 0 || (strings.Count(s, ":") > 1 && !afterBits) {
		return s, "", false, nil
	}
	return s[:colon], s[colon+1:], true, nil
}

// ParsePort reads a port from 1 to 65535.
func ParsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("port %q is not a number from 1 to 65535", s)
	}
	return uint16(n), nil
}

func parsePortRange(s string) (portRange, error) {
	from, to, isRange := strings.Cut(s, "-")
	first, err := ParsePort(from)
	if err != nil || !isRange {
		return portRange{first, first}, err
	}
	last, err := ParsePort(to)
	if err == nil && last < first {
		err = fmt.Errorf("port range %q runs backwards", s)
	}
	return portRange{first, last}, err
}

func (r *rule) setHost(host string) error {
	switch {
	case host == "" || host == "*":
		return nil
	case host == "localhost" || host == "localhost.":
		r.prefixes = []netip.Prefix{single(loopback4), single(loopback6)}
	case strings.Contains(host, "/"):
		p, err := netip.ParsePrefix(host)
		if err != nil {
			return fmt.Errorf("%q is not a CIDR such as 203.0.113.0/24", host)
		}
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
		r.prefixes = []netip.Prefix{p.Masked()}
	default:
		a, err := netip.ParseAddr(host)
		if err != nil {
			return r.setName(host)
		}
		if a.IsUnspecified() {
			return errors.New("write * for every host, or localhost for the host's loopback")
		}
		r.prefixes = []netip.Prefix{single(Canonical(a))}
	}
	return nil
}

func (r *rule) setName(host string) error {
	name, below := strings.CutPrefix(host, "*.")
	if !below {
		name, below = strings.CutPrefix(host, ".")
	}
	name, r.absolute = strings.CutSuffix(name, ".")
	for _, c := range name {
		switch {
		case c == '*':
			return errors.New("a wildcard goes first, as in *.example.com; write a range of addresses as a CIDR")
		case c == ':':
			return fmt.Errorf("%q is not an IPv6 address; with a port, write [2001:db8::1]:443", host)
		case c > unicode.MaxASCII:
			return errors.New("write an international name in its xn-- form")
		case !unicode.IsLower(c) && !unicode.IsDigit(c) && !strings.ContainsRune("-_.", c):
			return fmt.Errorf("a name cannot contain %q", c)
		}
	}
	if _, ok := dns.IsDomainName(name); !ok || strings.HasSuffix(name, ".") {
		return fmt.Errorf("%q is not a name", host)
	}
	// No top-level domain is a number, and libc would read it as an address.
	last := name[strings.LastIndexByte(name, '.')+1:]
	if _, err := strconv.ParseUint(last, 0, 64); err == nil || strings.Trim(last, "0123456789") == "" {
		return fmt.Errorf("%q is not an address; write all four parts of one, or :443 for a port alone", host)
	}
	r.name, r.below = name+".", below
	return nil
}

func (r *rule) anyHost() bool { return r.name == "" && r.prefixes == nil }

// matchesName compares whole labels: a label may itself contain a dot.
func (r *rule) matchesName(name string) bool {
	if r.below {
		return name != r.name && dns.IsSubDomain(r.name, name)
	}
	return r.name != "" && name == r.name
}

// matches and opens are about TCP. CheckDatagram rewrites the rules for UDP.
func (r *rule) matches(a netip.Addr, port uint16, names []string) bool {
	if r.only == udp || !r.ports.contains(port) {
		return false
	}
	for _, p := range r.prefixes {
		if p.Contains(a) {
			return true
		}
	}
	for _, name := range names {
		if r.matchesName(name) {
			return true
		}
	}
	return r.anyHost()
}

// opens reports whether the rule allows a guarded address. That takes a prefix that lies wholly
// within the guarded range. A name never does, since its owner can point it anywhere.
func (r *rule) opens(a netip.Addr, port uint16, guarded netip.Prefix) bool {
	for _, p := range r.prefixes {
		if p.Contains(a) && p.Bits() >= guarded.Bits() && r.ports.contains(port) && r.only != udp {
			return true
		}
	}
	return false
}
