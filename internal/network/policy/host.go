package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// Localhost is the name of the loopback addresses, in the form that a Destination has.
const Localhost = "localhost."

// A Destination is where a connection goes.
type Destination struct {
	To netip.AddrPort
	// Names are those that have resolved to the address, in lower case and with the final dot.
	Names []string
}

func (d Destination) String() string {
	if len(d.Names) == 0 {
		return d.To.String()
	}
	return d.To.String() + " (" + strings.TrimSuffix(d.Names[0], ".") + ")"
}

// A Host is the part of a secret or an HTTP rule that says where it applies.
type Host struct {
	rule
	// Scheme is "http" or "https" if one was typed.
	Scheme string
	// impliedPort is set if the port comes from the scheme.
	impliedPort bool
}

// ParseHost reads [SCHEME://]HOST[:PORT], where the host and the port are as in a network rule.
func ParseHost(text string) (h Host, err error) {
	scheme, rest, isURL := strings.Cut(strings.ToLower(text), "://")
	if !isURL {
		scheme, rest = "", scheme
	}
	rest = strings.TrimSuffix(rest, "/")
	switch {
	case isURL && scheme != "http" && scheme != "https":
		return h, fmt.Errorf("the scheme %q is not http or https", scheme)
	case rest == "" || rest[0] == ':' && !strings.HasPrefix(rest, "::"):
		return h, errors.New("it has no host")
	case strings.Contains(rest, "/"):
		return h, errors.New("a host cannot have a path, or be a range of addresses")
	}
	_, _, hasPort, _ := splitHostPort(rest) // parseRule gives the error
	h.Scheme, h.impliedPort = scheme, isURL && !hasPort
	h.rule, err = parseRule(strings.TrimSuffix(text, "/"))
	return h, err
}

// IsBroad reports whether the host is every host, or a whole top-level domain.
func (h *Host) IsBroad() bool { return h.anyHost() || h.below && strings.Count(h.name, ".") == 1 }

// HasName reports whether a name is one of the host's.
func (h *Host) HasName(name string) bool { return h.matchesName(name) }

// MayBe reports whether a connection may be meant for the host.
func (h *Host) MayBe(d Destination) bool { return h.matches(d.To.Addr(), d.To.Port(), d.Names) }

// Is reports whether a request is for the host, given the name that it asks for, or "" if it asks
// for the address. A host that is an address does not stand for the sites that are served there.
func (h *Host) Is(name string, to netip.AddrPort) bool {
	return (h.prefixes == nil || name == "" || name == Localhost) && h.matches(to.Addr(), to.Port(), []string{name})
}

// IsHostName reports whether a name from a guest is one that no other program would take for an
// address, or for more than a name.
func IsHostName(name string) bool {
	var r rule
	return name != "" && r.setName(name) == nil && !r.below
}
