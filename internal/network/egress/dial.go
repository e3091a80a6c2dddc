package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/bvisor/bvisor/internal/network/policy"
)

const (
	// fallbackDelay is how long one address of a name gets before the next is tried too.
	fallbackDelay = 300 * time.Millisecond
	// maxFallbacks is how many more addresses are tried.
	maxFallbacks = 4
	// idleTimeout is how long an unused connection to a server is kept.
	idleTimeout = 90 * time.Second
)

var errNoDescriptor = errors.New("the sandbox has used up its share of descriptors")

// An outbound socket counts against the sandbox's descriptors, and is closed with its session.
type outbound struct {
	net.Conn
	close func() error
}

func (c *outbound) Close() error      { return c.close() }
func (c *outbound) CloseWrite() error { return closeWrite(c.Conn) }

func (s *session) open(ctx context.Context, address string) (net.Conn, error) {
	share := s.network.Resolver.Descriptors
	if !share.Take(1) {
		return nil, errNoDescriptor
	}
	if !s.enter() {
		share.Return(1)
		return nil, net.ErrClosed
	}
	release := func() {
		share.Return(1)
		s.busy.Done()
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		release()
		return nil, err
	}
	closeOnce := sync.OnceValue(func() error {
		defer release()
		return conn.Close()
	})
	stop := context.AfterFunc(s.ctx, func() { _ = closeOnce() })
	return &outbound{conn, func() error {
		stop()
		return closeOnce()
	}}, nil
}

// dial connects to the session's destination. name is one of its names, or "".
func (s *session) dial(ctx context.Context, name string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if s.proxy != nil {
		return s.dialTunnel(ctx, s.proxy, s.authorityOf(name))
	}
	return s.dialDirect(ctx, name)
}

func (s *session) authorityOf(name string) string {
	return net.JoinHostPort(s.hostOf(name), strconv.Itoa(int(s.dest.To.Port())))
}

// dialDirect also tries the name's other addresses. The guest would have done that, as from IPv6 to
// IPv4, had its connect not already succeeded.
func (s *session) dialDirect(ctx context.Context, name string) (net.Conn, error) {
	if s.network.Resolver.IsStandIn(s.dest.To.Addr()) {
		return nil, errors.New("the name has no address")
	}
	type outcome struct {
		conn net.Conn
		err  error
	}
	outcomes, finished := make(chan outcome), make(chan struct{})
	defer close(finished)
	try := func(to netip.AddrPort) {
		conn, err := s.open(ctx, to.String())
		select {
		case outcomes <- outcome{conn, err}:
		case <-finished:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	go try(s.dest.To)
	fallbacks := sync.OnceValue(func() []netip.AddrPort { return s.fallbacks(ctx, name) })
	var failure error
	for pending, next := 1, 0; pending > 0; {
		select {
		case o := <-outcomes:
			if pending--; o.err == nil {
				return o.conn, nil
			} else if failure == nil {
				failure = o.err
			}
		case <-time.After(fallbackDelay):
		}
		if others := fallbacks(); next < len(others) {
			go try(others[next])
			pending, next = pending+1, next+1
		}
	}
	return nil, failure
}

// fallbacks returns the name's other addresses that the guest could have connected to, under no further rules.
func (s *session) fallbacks(ctx context.Context, name string) (others []netip.AddrPort) {
	if name == "" {
		return nil
	}
	rules, resolver := s.network.Policy(), s.network.Resolver
	for _, a := range resolver.Lookup(ctx, name) {
		other := policy.Destination{To: netip.AddrPortFrom(a, s.dest.To.Port()), Names: resolver.NamesOf(a)}
		if other.To != s.dest.To && len(others) < maxFallbacks && !resolver.IsStandIn(a) && !rules.AddsHTTPRules(s.dest, other) &&
			rules.CheckConnect(other.To, other.Names, s.network.IsHost).Errno == 0 &&
			len(s.Secrets().forSite(name, other.To)) >= len(s.Secrets().forSite(name, s.dest.To)) {
			others = append(others, other.To)
		}
	}
	return others
}

// newTransport returns the client for a session's requests. It verifies the server against the host
// of each request's URL, and never resolves that itself.
func (s *session) newTransport() *http.Transport {
	t := &http.Transport{
		DialContext: s.dialPlain, DialTLSContext: s.dialSecure, ForceAttemptHTTP2: true, DisableCompression: true,
		IdleConnTimeout: idleTimeout, ExpectContinueTimeout: time.Second,
		MaxResponseHeaderBytes: maxHeaderSize, MaxConnsPerHost: maxStreams, MaxIdleConns: maxStreams, MaxIdleConnsPerHost: maxStreams,
		HTTP2: &http.HTTP2Config{MaxReadFrameSize: bufferSize, MaxReceiveBufferPerStream: maxWindow},
	}
	if s.forwardsToProxy() {
		t.Proxy = http.ProxyURL(&url.URL{Scheme: "http", User: s.proxy.User, Host: s.proxy.Host})
	}
	return t
}

func (s *session) dialPlain(_ context.Context, _, address string) (conn net.Conn, err error) {
	if s.forwardsToProxy() {
		ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
		defer cancel()
		conn, err = s.dialProxy(ctx, s.proxy)
	} else {
		conn, _, err = s.dialAuthority(address)
	}
	if err != nil {
		return nil, err
	}
	return inLockstep(conn), nil
}

// upgradeKey is in the context of a request for a WebSocket, which takes HTTP/1.
type upgradeKey struct{}

func (s *session) dialSecure(request context.Context, _, address string) (net.Conn, error) {
	conn, host, err := s.dialAuthority(address)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{ServerName: host, RootCAs: s.settings.Roots.pool()}
	if request.Value(upgradeKey{}) == nil {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
	defer cancel()
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	if secure.ConnectionState().NegotiatedProtocol == "h2" {
		return secure, nil
	}
	return inLockstep(secure), nil
}

// dialAuthority is dial for an address that comes from authorityOf.
func (s *session) dialAuthority(address string) (conn net.Conn, host string, err error) {
	host, _, _ = net.SplitHostPort(address)
	name, _ := s.nameOf(host)
	conn, err = s.dial(s.ctx, name)
	return conn, host, err
}

// forwardsToProxy reports whether the proxy is given the requests themselves, and not a tunnel.
func (s *session) forwardsToProxy() bool {
	return s.proxy != nil && !s.secure && s.dest.To.Port() == httpPort
}
