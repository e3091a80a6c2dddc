// Package network gives a sandbox its sockets: outbound TCP and UDP, a private loopback, unix sockets,
// mapped ports and a list of interfaces. Beneath it, package policy decides what may leave,
// package dns resolves names, and package egress intercepts HTTP and speaks to the caller's proxy.
//
// Guests hold real sockets and move data natively, but never run bind, listen, connect or accept.
// A Stack makes each socket and keeps a descriptor of it, called its handle. It makes those calls
// on the handle, with its own copy of the address, and closes the handle once the socket is
// connected. Sockets are identified by inode, so a guest that swaps descriptors or rewrites memory
// changes only which of its own sockets is meant.
//
// One goroutine, the driver, calls a Stack's methods, unless one says otherwise. None of them waits.
package network

import (
	"context"
	"net"
	"net/netip"

	"github.com/bvisor/bvisor/internal/network/dns"
	"github.com/bvisor/bvisor/internal/network/policy"
)

// A Stack is the network of one sandbox. It passes each call to the part that owns that kind of
// socket. Each part holds its own state, and pointers to the parts that it uses.
type Stack struct {
	bg       background
	handles  handles
	poller   poller
	sockets  socketTable
	sweeper  sweeper
	queues   acceptQueues
	ports    portTable
	attempts attempts
	outbound outbound
	relay    relay
	tcp      tcpConnector
	acceptor acceptor
	inbound  inbound
	unix     unixSockets
	netlink  netlinkSockets
	udp      udpSockets
	carrier  carrier
	resolver *dns.Resolver
}

// New checks the settings and opens the mapped ports. Follow it with Start or Close.
func New(settings Settings) (*Stack, error) {
	s := &Stack{}
	var err error
	if s.resolver, err = dns.New(settings.DNS, s.Policy); err != nil {
		return nil, err
	}
	s.connectParts()
	s.SetPolicy(settings.Policy)
	s.relay.configure(settings.Egress)
	if err := s.inbound.openPorts(settings.Ports); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// connectParts gives each part those that it uses. A part points only to parts above it here, and
// reaches a later one only through a callback.
func (s *Stack) connectParts() {
	bg, handles, poller, sockets, sweeper := &s.bg, &s.handles, &s.poller, &s.sockets, &s.sweeper
	queues, ports, attempts := &s.queues, &s.ports, &s.attempts
	bg.ctx, bg.cancel = context.WithCancel(context.Background())
	handles.share = s.resolver.Descriptors
	poller.bg = bg
	s.sockets = socketTable{handles: handles, poller: poller, onAdd: sweeper.sweepSoon, onRemove: s.detach, byInode: map[uint64]*socket{}}
	sweeper.bg, sweeper.handles, sweeper.poller, sweeper.sockets, sweeper.checkListener = bg, handles, poller, sockets, ports.isListening
	s.queues = acceptQueues{handles: handles, sweeper: sweeper, abort: attempts.abort}
	s.ports = portTable{handles: handles, sweeper: sweeper, queues: queues, realAddr: randomLoopback(), byPort: map[uint16][]*socket{}}
	attempts.bg, attempts.handles, attempts.poller, attempts.sockets, attempts.queues, attempts.ports = bg, handles, poller, sockets, queues, ports
	s.outbound = outbound{bg: bg, handles: handles, poller: poller, sockets: sockets, sweeper: sweeper, attempts: attempts, resolver: s.resolver}
	s.relay = relay{bg: bg, outbound: &s.outbound, resolver: s.resolver}
	s.tcp = tcpConnector{
		bg: bg, handles: handles, queues: queues, ports: ports, attempts: attempts, outbound: &s.outbound, resolver: s.resolver,
		relay: &s.relay, newSocket: s.Socket,
	}
	s.inbound = inbound{bg: bg, handles: handles, poller: poller, sockets: sockets, sweeper: sweeper, queues: queues, ports: ports, attempts: attempts, tcp: &s.tcp}
	s.unix = unixSockets{bg: bg, handles: handles, sockets: sockets, sweeper: sweeper, queues: queues, names: map[any]*socket{}}
	s.acceptor = acceptor{handles: handles, sockets: sockets, queues: queues, attempts: attempts, unix: &s.unix}
	s.netlink = netlinkSockets{handles: handles, poller: poller, sockets: sockets}
	s.udp = udpSockets{bg: bg, handles: handles, resolver: s.resolver, resolverFD: -1}
	s.carrier = carrier{
		bg: bg, handles: handles, poller: poller, sockets: sockets, relay: &s.relay, resolver: s.resolver, policy: s.Policy,
		ports: udpPorts{sweeper: sweeper, byPort: map[uint16][]*UDPSocket{}},
	}
}

// Start connects the Stack to its sandbox.
func (s *Stack) Start(host Host) error {
	s.bg.driver, s.udp.resolverFD, s.carrier.enabled = host.Driver, host.UDP, host.CarryUDP
	s.unix.directory, s.unix.datagrams = host.Directory, host.UnixDatagrams
	if host.Descriptors != nil {
		s.handles.share, s.resolver.Descriptors = host.Descriptors, host.Descriptors
	}
	return s.inbound.start()
}

// Close releases every descriptor and goroutine. It may be called again.
func (s *Stack) Close() {
	if s.bg.ctx.Err() != nil {
		return
	}
	s.bg.cancel()
	s.sweeper.stop()
	for _, k := range s.sockets.byInode {
		s.sockets.remove(k)
	}
	s.inbound.close()
	s.udp.close()
	s.poller.close()
	s.handles.watchdog.stop()
	s.bg.workers.Wait()
	if s.relay.gateway != nil {
		s.relay.gateway.Wait()
	}
}

// detach removes a socket from every part that refers to it.
func (s *Stack) detach(k *socket) {
	if k.attempt != nil {
		s.attempts.abort(k)
	}
	if k.udp != nil {
		s.carrier.detach(k.udp)
	}
	s.queues.dropAll(k)
	s.ports.unbind(k)
	s.unix.removeNames(k)
}

// Policy returns the policy that is in force. Any goroutine may call it.
func (s *Stack) Policy() *policy.Policy { return s.outbound.policy.Load() }

// SetPolicy applies a policy to later connections and queries. Any goroutine may call it.
func (s *Stack) SetPolicy(p *policy.Policy) {
	s.outbound.policy.Store(p.WithSearch(s.resolver.SearchDomains()))
}

// Revoke ends the outbound connections that the policy no longer allows, and returns how many are
// left; call it until none is. Where the kernel will not lend the supervisor a guest's socket, it
// kills the process that holds it.
func (s *Stack) Revoke() (left int) {
	s.carrier.revoke()
	return s.outbound.revoke()
}

// Mappings returns the mapped ports. Any goroutine may call it.
func (s *Stack) Mappings() []Mapping { return s.inbound.mappings() }

// Dial connects to a guest's listener on a port, preferring the one at the given address. Any
// goroutine but the driver may call it.
func (s *Stack) Dial(ctx context.Context, preferred netip.Addr, port uint16) (net.Conn, error) {
	return s.inbound.dial(ctx, preferred, port)
}

// ResolvConf returns the sandbox's /etc/resolv.conf.
func (s *Stack) ResolvConf() []byte { return s.resolver.ResolvConf() }

// Hosts returns the sandbox's /etc/hosts.
func Hosts(hostname string) []byte { return dns.Hosts(hostname) }
