package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bvisor/bvisor/internal/network/policy"
)

// silence is how long a guest may say nothing before the server is given the chance to speak first.
const silence = 200 * time.Millisecond

const (
	// ReasonNotHTTP is the reason for refusing another protocol.
	ReasonNotHTTP   = "an HTTP rule applies at this address and port, and this is not HTTP"
	reasonElsewhere = "that name has not resolved to this address"
	// ReasonUnchecked is the reason for ending a connection that a new HTTP rule cannot see into.
	ReasonUnchecked = "an HTTP rule now applies to a connection that was made without one"
)

// A session is one connection of a guest's, and the connections that are made for it.
type session struct {
	*Gateway
	ctx    context.Context
	cancel context.CancelFunc
	guest  *replayed
	dest   policy.Destination
	proxy  *url.URL // nil for a direct connection
	report func(policy.Denial)

	// secure is set if the gateway has ended the guest's TLS. serverName is then the name that it asked
	// for, or "" for the address.
	secure     bool
	serverName string
	transport  func() *http.Transport
}

func newSession(g *Gateway, conn net.Conn, d policy.Destination, report func(policy.Denial)) *session {
	s := &session{Gateway: g, guest: &replayed{Conn: conn}, dest: d, proxy: g.settings.Proxy.urlFor(d), report: report}
	s.ctx, s.cancel = context.WithCancel(g.ctx)
	s.transport = sync.OnceValue(s.newTransport)
	context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	return s
}

func (s *session) end() {
	s.cancel()
	_ = s.guest.Close()
}

// reset ends the session so that the guest sees an error, and not the end of the data.
func (s *session) reset() {
	if tcp, ok := s.guest.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	s.end()
}

func (s *session) refuse(kind, why string) {
	s.report(policy.Denial{Kind: kind, Target: s.dest.String(), Rule: why})
	s.reset()
}

// present returns the destination, with any names that it has gained.
func (s *session) present() policy.Destination {
	return policy.Destination{To: s.dest.To, Names: slices.Concat(s.dest.Names, s.network.Resolver.NamesOf(s.dest.To.Addr()))}
}

func (s *session) run() {
	w := &watch{report: s.report, stop: s.reset, objection: func() *policy.Denial {
		if refused := s.network.Policy().CheckConnect(s.dest.To, s.present().Names, s.network.IsHost); refused.Errno != 0 {
			return &policy.Denial{Target: s.dest.String(), Rule: refused.Reason}
		}
		return nil
	}}
	defer s.watch(w)()
	if !w.holds() {
		return
	}
	// Proxies seldom allow a tunnel to port 80, and expect its requests instead.
	if !s.mayIntercept(s.dest) && s.dest.To.Port() != httpPort {
		s.passOn(s.likelyName(), nil)
		return
	}
	if server := s.awaitFirstBytes(); server != nil {
		s.passOn("", server)
		return
	}
	switch opening := sniff(s.guest); {
	case len(s.guest.unread) == 0:
	case opening.hello != nil:
		s.serveTLS(opening.hello)
	case opening.isHTTP:
		s.serveHTTP(served{s.guest, s})
	default:
		s.passOn(s.likelyName(), nil)
	}
}

// awaitFirstBytes waits until the guest sends something. If the server does so first, as with SSH or
// SMTP, it returns the connection to that.
func (s *session) awaitFirstBytes() net.Conn {
	_ = s.guest.SetReadDeadline(time.Now().Add(silence))
	spoke := s.guest.readAhead()
	_ = s.guest.SetReadDeadline(time.Time{})
	if spoke || s.ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(s.ctx)
	first := make(chan net.Conn, 1)
	go func() {
		defer close(first)
		conn, err := s.dial(ctx, s.likelyName())
		if err != nil {
			return
		}
		server, stop := &replayed{Conn: conn}, context.AfterFunc(ctx, func() { _ = conn.Close() })
		if server.readAhead() && stop() {
			first <- server
			_ = s.guest.SetReadDeadline(time.Now())
		}
	}()
	s.guest.readAhead()
	cancel()
	server := <-first
	<-first
	_ = s.guest.SetReadDeadline(time.Time{})
	return server
}

// likelyName returns the name that the guest has last looked up for the address, or "".
func (s *session) likelyName() string {
	for _, name := range s.dest.Names {
		if strings.Count(name, ".") > 1 && policy.IsHostName(name) {
			return name
		}
	}
	if s.dest.To.Addr().IsLoopback() {
		return policy.Localhost
	}
	return ""
}

// nameOf turns a host from TLS or HTTP into a name with the final dot, or "" for the address. It fails
// unless that leads to where the guest has connected.
func (s *session) nameOf(host string) (name string, ok bool) {
	if a, err := netip.ParseAddr(host); err == nil || host == "" {
		return "", host == "" || policy.Canonical(a) == s.dest.To.Addr()
	}
	name = strings.TrimSuffix(strings.ToLower(host), ".") + "."
	return name, name == policy.Localhost && s.dest.To.Addr().IsLoopback() || policy.IsHostName(name) && slices.Contains(s.present().Names, name)
}

// hostOf is the reverse of nameOf.
func (s *session) hostOf(name string) string {
	return cmp.Or(strings.TrimSuffix(name, "."), s.dest.To.Addr().String())
}

func (s *session) serveTLS(hello *tls.ClientHelloInfo) {
	name, agrees := s.nameOf(hello.ServerName)
	offersHTTP := len(hello.SupportedProtos) == 0 || slices.Contains(hello.SupportedProtos, "h2") || slices.Contains(hello.SupportedProtos, "http/1.1")
	// Where an HTTP rule applies, TLS is ended for the address's other names too. A guest could
	// otherwise give one of those, and ask inside for the host that has the rule.
	controlled := s.network.Policy().ControlsHTTP(s.dest)
	switch {
	case !agrees && controlled:
		s.report(policy.Denial{Kind: policy.KindHTTP, Target: hello.ServerName[:min(len(hello.ServerName), maxTargetSize)] + " at " + s.dest.To.String(), Rule: reasonElsewhere})
		s.reset()
	case !agrees:
		s.passOn(s.likelyName(), nil)
	case !controlled && (!offersHTTP || len(s.Secrets().forSite(name, s.dest.To)) == 0):
		s.passOn(cmp.Or(name, s.likelyName()), nil)
	default:
		s.secure, s.serverName = true, name
		s.serveHTTP(tls.Server(served{s.guest, s}, &tls.Config{
			NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return s.settings.Authority.certificateFor(s.hostOf(name))
			},
		}))
	}
}

// served is a guest's connection in the hands of the HTTP server, which ends the session by closing it.
type served struct {
	*replayed
	session *session
}

func (c served) Close() error {
	c.session.end()
	return nil
}

func sessionOf(conn net.Conn) *session {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(served).session
}

func (s *session) serveHTTP(conn net.Conn) {
	select {
	case s.server().conns <- conn:
		<-s.ctx.Done()
	case <-s.ctx.Done():
	}
}

// passOn copies bytes both ways. It connects to the server of that name, unless it is given a connection.
func (s *session) passOn(name string, server net.Conn) {
	why := ReasonNotHTTP
	if !s.network.Policy().ControlsHTTP(s.dest) {
		why = ReasonUnchecked
	}
	w := &watch{report: s.report, stop: s.reset, objection: func() *policy.Denial {
		if s.network.Policy().ControlsHTTP(s.present()) {
			return &policy.Denial{Kind: policy.KindHTTP, Target: s.dest.String(), Rule: why}
		}
		return nil
	}}
	defer s.watch(w)()
	if !w.holds() {
		return
	}
	if server == nil {
		var err error
		if server, err = s.dial(s.ctx, name); err != nil {
			if _, byProxy := errors.AsType[proxyError](err); byProxy && s.ctx.Err() == nil {
				s.refuse(policy.KindProxy, err.Error())
			}
			s.reset()
			return
		}
	}
	var up sync.WaitGroup
	up.Go(func() { s.copy(server, s.guest) })
	s.copy(s.guest, server)
	up.Wait()
}

func (s *session) copy(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		s.reset()
	} else {
		_ = closeWrite(to) // the other direction sees any failure
	}
}

func closeWrite(conn net.Conn) error {
	return conn.(interface{ CloseWrite() error }).CloseWrite()
}
