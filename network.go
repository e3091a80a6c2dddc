package bvisor

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/network"
)

// NetworkMode is the fate of a destination that no rule matches.
type NetworkMode string

// The modes. The zero value is Outbound, unless there are Allow rules: then it is NoNetwork.
const (
	// Outbound allows TCP connections and DNS queries.
	Outbound NetworkMode = "outbound"
	// NoNetwork lets nothing leave. The sandbox's own loopback and unix sockets still work.
	NoNetwork NetworkMode = "none"
)

// Network says what guests can reach. The zero value allows outbound TCP and DNS, but not to the
// host's loopback, its own addresses, or link-local and cloud metadata addresses. Nothing can
// connect in.
type Network struct {
	Mode NetworkMode
	// Allow and Deny hold rules: an address, a CIDR, a name or "*", with an optional port or range
	// of ports, as in "10.0.0.0/8", "*.example.com:443" or "localhost:5432". Deny beats Allow.
	// Only a rule that gives an address of the host, or localhost, opens it; a name never does.
	Allow, Deny []string
	// Ports maps TCP ports of the host into the sandbox, as "[ADDRESS:]HOST:GUEST". The default
	// address is 127.0.0.1. Host port 0 picks a free one, which Sandbox.Ports reports.
	Ports []string
	// DNS lists the servers that queries go to, as "ADDRESS[:PORT]". The default is the host's.
	DNS []string
}

func (n *Network) policy() (*network.Policy, error) {
	return network.NewPolicy(string(n.Mode), n.Allow, n.Deny)
}

func (n *Network) apply(options *actors.Options) error {
	policy, err := n.policy()
	options.Network = actors.NetworkOptions{Policy: policy, Ports: n.Ports, DNS: n.DNS}
	return err
}

// SetNetwork replaces the sandbox's Mode, Allow and Deny. Ports and DNS are fixed at New, and must
// be empty. After a bad rule, nothing has changed.
//
// Open connections that the new rules refuse are reset before it returns. Where the kernel will not
// let the supervisor do that, as in a default Docker container, the processes that hold them are
// killed. ctx bounds only that wait.
func (s *Sandbox) SetNetwork(ctx context.Context, rules Network) error {
	if len(rules.Ports)+len(rules.DNS) > 0 {
		return errors.New("a sandbox's Ports and DNS cannot change; leave them empty")
	}
	policy, err := rules.policy()
	if err != nil {
		return err
	}
	return s.tree.SetNetworkPolicy(ctx, policy)
}

// Port is a port of the host that leads into a sandbox.
type Port struct {
	Host  netip.AddrPort
	Guest uint16
}

// Ports returns the mapped ports, in the order of Network.Ports.
func (s *Sandbox) Ports() []Port {
	var ports []Port
	for _, m := range s.tree.Mappings() {
		ports = append(ports, Port(m))
	}
	return ports
}

// DialContext connects to a TCP server in the sandbox, with no port of the host, whatever the
// rules. It fits http.Transport's field of that name. Any host in address means the sandbox; an IP
// address only chooses among several listeners on the port.
func (s *Sandbox) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := s.dial(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: sandboxAddress(address), Err: err}
	}
	return conn, nil
}

func (s *Sandbox) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return nil, net.UnknownNetworkError(network)
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, err
	}
	preferred, _ := netip.ParseAddr(host) // a name gives no preference
	return s.tree.Dial(ctx, preferred, uint16(port))
}

// sandboxAddress is an address as DialContext was given it.
type sandboxAddress string

func (sandboxAddress) Network() string  { return "tcp" }
func (a sandboxAddress) String() string { return string(a) + " in the sandbox" }
