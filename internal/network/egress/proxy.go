package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/bvisor/bvisor/internal/network/policy"
)

// FromEnvironment is the setting that takes the proxy from the caller's variables.
const FromEnvironment = "env"

// ReasonUnusedProxy follows a variable's name in the hint for a failed connection.
const ReasonUnusedProxy = ` is set, but is used only if the sandbox's proxy setting is "env"`

const httpPort, httpsPort = 80, 443

// A Proxy is the caller's HTTP proxy. It is immutable.
type Proxy struct {
	// plain is for port 80, and tunnel for all the others. Either may be nil.
	plain, tunnel *url.URL
	variable      string // the first that was set
	// applies gives nil for the destinations that NO_PROXY lists, and for loopback.
	applies func(*url.URL) (*url.URL, error)
}

// ParseProxy reads the setting, which is FromEnvironment or a URL. It returns nil if that is
// FromEnvironment and the caller has no proxy. No error has a password in it.
func ParseProxy(setting string, environ []string) (p *Proxy, err error) {
	p = &Proxy{}
	if setting = strings.TrimSpace(setting); strings.EqualFold(setting, FromEnvironment) {
		if p.tunnel, err = p.fromVariables(environ, "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"); err != nil {
			return nil, err
		}
		if p.plain, err = p.fromVariables(environ, "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"); err != nil || p.variable == "" {
			return nil, err
		}
	} else if p.tunnel, err = parseProxyURL(setting); err != nil {
		return nil, fmt.Errorf("the proxy: %w, or %q for the one in HTTPS_PROXY", err, FromEnvironment)
	} else {
		p.plain = p.tunnel
	}
	exceptions := cmp.Or(lookUp(environ, "no_proxy"), lookUp(environ, "NO_PROXY"))
	p.applies = (&httpproxy.Config{HTTPSProxy: "proxy.invalid", NoProxy: exceptions}).ProxyFunc()
	return p, nil
}

func (p *Proxy) fromVariables(environ []string, names ...string) (*url.URL, error) {
	for _, name := range names {
		if text := strings.TrimSpace(lookUp(environ, name)); text != "" {
			u, err := parseProxyURL(text)
			if err != nil {
				return nil, fmt.Errorf("the proxy in %s: %w", name, err)
			}
			p.variable = cmp.Or(p.variable, name)
			return u, nil
		}
	}
	return nil, nil
}

func parseProxyURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") && strings.Contains(text, ":") {
		text = "http://" + text
	}
	u, err := url.Parse(text) // its error would quote the password
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return nil, errors.New("write http://[USER:PASSWORD@]HOST:PORT or the same with https, with the password percent-encoded")
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	if _, err := policy.ParsePort(port); err != nil {
		return nil, errors.New("write a port from 1 to 65535")
	}
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return u, nil
}

func (p *Proxy) urls() []*url.URL {
	return slices.DeleteFunc([]*url.URL{p.tunnel, p.plain}, func(u *url.URL) bool { return u == nil })
}

func (p *Proxy) appliesTo(host string, port uint16) bool {
	u, _ := p.applies(&url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(int(port)))}) // it fails only for http
	return u != nil
}

// urlFor returns the proxy for a destination, or nil if connections to it are direct. p may be nil.
func (p *Proxy) urlFor(d policy.Destination) *url.URL {
	port := d.To.Port()
	switch {
	case p == nil || !p.appliesTo(d.To.Addr().String(), port):
		return nil
	case slices.ContainsFunc(d.Names, func(name string) bool { return !p.appliesTo(strings.TrimSuffix(name, "."), port) }):
		return nil
	case port == httpPort:
		return p.plain
	}
	return p.tunnel
}

// Carries reports whether connections to a destination go through the proxy.
func (p *Proxy) Carries(d policy.Destination) bool { return p.urlFor(d) != nil }

// CarriesName reports whether connections to a name, without its final dot, usually do.
func (p *Proxy) CarriesName(name string) bool { return p.appliesTo(name, httpsPort) }

// IsAt reports whether a destination is the proxy itself.
func (p *Proxy) IsAt(d policy.Destination) bool {
	return slices.ContainsFunc(p.urls(), func(u *url.URL) bool {
		host, err := policy.ParseHost(u.Host)
		return err == nil && host.MayBe(d)
	})
}

// Hint is the denial for a connection that has failed while the proxy was not in use.
func (p *Proxy) Hint(target string) policy.Denial {
	return policy.Denial{Kind: policy.KindProxy, Target: target, Rule: p.variable + ReasonUnusedProxy}
}

// Remove returns a list of NAME=value entries without those of the caller's that name a proxy, and
// without any that has this one's password. Guests could not reach the proxy, and need not.
func (p *Proxy) Remove(env, environ []string) []string {
	return slices.DeleteFunc(env, func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		return strings.HasSuffix(strings.ToLower(name), "_proxy") && slices.Contains(environ, entry) ||
			slices.ContainsFunc(p.urls(), func(u *url.URL) bool {
				var list echoes
				addProxyEchoes(&list, u)
				return u.User != nil && strings.Contains(value, "@"+u.Hostname()+":") || list.replace(value) != value
			})
	})
}

func basicCredentials(user *url.Userinfo) string {
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// addProxyEchoes is for a proxy's error pages, some of which quote the request.
func addProxyEchoes(list *echoes, proxy *url.URL) {
	if proxy != nil && proxy.User != nil {
		password, _ := proxy.User.Password()
		for _, text := range []string{strings.TrimRight(basicCredentials(proxy.User), "="), password, url.QueryEscape(password)} {
			list.add(text, "hidden")
		}
	}
}

// A proxyError is a failure on the way to the proxy, or its refusal.
type proxyError struct{ error }

// dialProxy connects to a proxy. The caller chose its address, so no rule applies.
func (s *session) dialProxy(ctx context.Context, proxy *url.URL) (net.Conn, error) {
	conn, err := s.open(ctx, proxy.Host)
	if err == nil && proxy.Scheme == "https" {
		secure := tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: s.settings.Roots.pool()})
		if err = secure.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
		}
		conn = secure
	}
	if err != nil {
		return nil, proxyError{fmt.Errorf("the proxy cannot be reached: %w", err)}
	}
	return conn, nil
}

// dialTunnel has a proxy connect to HOST:PORT.
func (s *session) dialTunnel(ctx context.Context, proxy *url.URL, target string) (net.Conn, error) {
	conn, err := s.dialProxy(ctx, proxy)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"bvisor"}}}
	if proxy.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+basicCredentials(proxy.User))
	}
	_ = request.Write(conn) // if it fails, so does the read
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderSize))
	response, err := http.ReadResponse(reader, request)
	if err == nil && response.StatusCode/100 == 2 {
		early, _ := reader.Peek(reader.Buffered()) // the server may have spoken already
		return &replayed{Conn: conn, unread: early}, nil
	}
	_ = conn.Close()
	// The proxy's own words are left out, since they may quote the password.
	if err != nil {
		return nil, proxyError{errors.New("the proxy gave no valid answer")}
	}
	return nil, proxyError{fmt.Errorf("the proxy answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))}
}
