// Package egress carries the outbound connections that the supervisor must take part in: those to
// hosts that a secret or an HTTP rule names, and those that go through the caller's proxy.
//
// The network stack connects the guest's socket to one of its own, and hands that to a Gateway. The
// gateway reads the first bytes. If they are HTTP, or TLS for a named host, it serves them with
// net/http, checks each request, puts secrets in place of their placeholders, and forwards it. Other
// traffic is passed on as it is, unless an HTTP rule applies at that address.
//
// It opens no destination: the stack has applied the network's rules before the gateway sees a connection.
package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bvisor/bvisor/internal/network/dns"
	"github.com/bvisor/bvisor/internal/network/policy"
)

const (
	// maxConnections is how many of the guests' connections a gateway carries at once.
	maxConnections = 512
	// maxRequests is how many requests it serves at once, and maxStreams how many on one connection.
	maxRequests = 256
	maxStreams  = 100
	// maxHeaderSize bounds the header of a request, and of a response.
	maxHeaderSize = 64 << 10
	// maxWindow is how much of a body HTTP/2 may send ahead of its reader.
	maxWindow = 1 << 20
	// dialTimeout bounds a connection to a server or through a proxy, and then its TLS handshake.
	dialTimeout = 30 * time.Second
)

// ErrNoAuthority is the error for adding a secret or an HTTP rule to a sandbox that has no CA.
var ErrNoAuthority = errors.New("the sandbox started with no secret or HTTP rule, so it has no CA; " +
	"to add them later, start it with the network's InstallCA setting")

// Settings are the caller's choices. The zero value needs no Gateway.
type Settings struct {
	// Authority is nil if nothing can be intercepted.
	Authority *Authority
	Roots     *Roots
	Secrets   Secrets
	// Proxy is the proxy to use. UnusedProxy is one that the caller has, but did not ask for.
	Proxy, UnusedProxy *Proxy
	// OnRequest can refuse a request that the rules allow. OnResponse is told the status of each.
	OnRequest  func(context.Context, Request) error
	OnResponse func(Request, int)
}

// A Request is what the hooks are told of a request.
type Request struct {
	Method, Scheme, Host string
	Port                 uint16
	Path                 string
}

// Network is the rest of the sandbox's network. All of it is safe for concurrent use.
type Network struct {
	Policy   func() *policy.Policy
	IsHost   func(netip.Addr) bool
	Resolver *dns.Resolver
}

// A Gateway carries connections for one sandbox. It is safe for concurrent use.
type Gateway struct {
	ctx      context.Context
	settings Settings
	network  Network
	secrets  atomic.Pointer[Secrets]

	connections, requests atomic.Int32
	repositories          repositories
	// server starts the HTTP server, and returns the way to it.
	server func() *listener

	mu      sync.Mutex
	watches map[*watch]struct{}
	// busy counts the server and the outbound sockets. It grows only under mu, before ctx ends.
	busy sync.WaitGroup
}

// silent is net/http's log. The library prints nothing.
var silent = log.New(io.Discard, "", 0)

// New returns a gateway that lasts until ctx ends. It starts nothing before its first connection.
func New(ctx context.Context, settings Settings, network Network) *Gateway {
	g := &Gateway{ctx: ctx, settings: settings, network: network, watches: map[*watch]struct{}{}}
	g.secrets.Store(&settings.Secrets)
	g.server = sync.OnceValue(g.startServer)
	return g
}

// enter adds to busy, unless the gateway has ended.
func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.busy.Add(1)
	return true
}

// Wait returns once the gateway's context has ended and its sockets are closed. It does not wait for hooks.
func (g *Gateway) Wait() {
	<-g.ctx.Done()
	g.enter() // which fails, but only after any that will succeed
	g.busy.Wait()
}

// Secrets returns the present secrets. g may be nil.
func (g *Gateway) Secrets() Secrets {
	if g == nil {
		return nil
	}
	return *g.secrets.Load()
}

// SetSecrets replaces the secrets, and ends the requests that depend on one that has gone.
func (g *Gateway) SetSecrets(secrets Secrets) {
	g.secrets.Store(&secrets)
	g.Review()
}

// HasName reports whether a secret or an HTTP rule is about a name.
func (g *Gateway) HasName(name string) bool {
	return g.network.Policy().HasHTTPName(name) || g.Secrets().hasHost(func(h *policy.Host) bool { return h.HasName(name) })
}

// Takes reports whether a connection must go through the gateway.
func (g *Gateway) Takes(d policy.Destination) bool {
	return g.mayIntercept(d) || g.settings.Proxy.Carries(d)
}

func (g *Gateway) mayIntercept(d policy.Destination) bool {
	return g.network.Policy().ControlsHTTP(d) || g.Secrets().hasHost(func(h *policy.Host) bool { return h.MayBe(d) })
}

// Serve carries a guest's connection to its end, and closes it. report must not return before the
// denial has been recorded.
func (g *Gateway) Serve(conn net.Conn, d policy.Destination, report func(policy.Denial)) {
	s := newSession(g, conn, d, report)
	defer s.end()
	defer g.connections.Add(-1)
	if g.connections.Add(1) > maxConnections {
		s.refuse(policy.KindHTTP, fmt.Sprintf("%d connections are being intercepted or proxied already", maxConnections))
		return
	}
	defer func() {
		if recover() != nil { // the bytes are the guest's, and a parser's bug must not end the embedder
			s.reset()
		}
	}()
	s.run()
}

// A watch ends a connection or a request if the rules or the secrets change against it.
type watch struct {
	// objection returns why it can no longer go on, or nil.
	objection func() *policy.Denial
	report    func(policy.Denial)
	stop      func()
}

// watch registers w until the returned function is called. The caller must check w afterwards, so that
// no change falls between the two.
func (g *Gateway) watch(w *watch) (forget func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches[w] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.watches, w)
	}
}

// holds reports whether what w watches may go on, and stops it if not.
func (w *watch) holds() bool {
	denial := w.objection()
	if denial != nil {
		w.report(*denial)
		w.stop()
	}
	return denial == nil
}

// Review ends what the present rules and secrets no longer allow. It waits for the driver.
func (g *Gateway) Review() {
	g.mu.Lock()
	watches := slices.Collect(maps.Keys(g.watches))
	g.mu.Unlock()
	for _, w := range watches {
		w.holds()
	}
}

type sessionKey struct{}

func (g *Gateway) startServer() *listener {
	l := &listener{ctx: g.ctx, conns: make(chan net.Conn)}
	server := &http.Server{
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { r.Context().Value(sessionKey{}).(*session).serve(w, r) }),
		MaxHeaderBytes: maxHeaderSize, ErrorLog: silent, DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: bufferSize,
			MaxReceiveBufferPerConnection: maxWindow, MaxReceiveBufferPerStream: maxWindow,
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, sessionKey{}, sessionOf(conn))
		},
	}
	if g.enter() {
		go func() {
			defer g.busy.Done()
			_ = server.Serve(l) // it ends with the gateway
		}()
	}
	return l
}

// A listener gives the HTTP server the connections that sessions hand to it.
type listener struct {
	ctx   context.Context
	conns chan net.Conn
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { return nil }
func (l *listener) Addr() net.Addr { return &net.TCPAddr{} }
