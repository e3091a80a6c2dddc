package bvisor

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

// SetNetwork replaces the sandbox's Mode, Allow, Deny, AllowHTTP and DenyHTTP. The other fields are
// fixed at New, and must be empty. After a bad rule, nothing has changed.
//
// Open connections that the new rules refuse are reset before it returns. Where the kernel will not
// let the supervisor do that, as in a default Docker container, the processes that hold them are
// killed. ctx bounds only that wait.
func (s *Sandbox) SetNetwork(ctx context.Context, rules Network) error {
	if len(rules.Ports)+len(rules.DNS) > 0 {
		return errors.New("a sandbox's Ports and DNS cannot change; leave them empty")
	}
	if rules.Proxy != "" || rules.InstallCA {
		return errors.New("a sandbox's Proxy and InstallCA cannot change; leave them empty")
	}
	policy, err := rules.policy()
	if err != nil {
		return err
	}
	return s.tree.SetNetworkPolicy(ctx, policy)
}

// Ports returns the mapped ports, in the order of Network.Ports and then of Publish.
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
