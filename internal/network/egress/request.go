package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/bvisor/bvisor/internal/network/policy"
)

// maxTargetSize is how much of a guest's text a denial keeps.
const maxTargetSize = 512

// methodOverrides are the headers by which frameworks let one method stand for another, and
// pathOverrides do the same for the path.
var (
	methodOverrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}
	pathOverrides   = []string{"X-Original-Url", "X-Rewrite-Url"}
)

// An exchange is one request and its response.
type exchange struct {
	*session
	in   *http.Request
	out  *response
	info Request
	// name is the one that the request asks for, or "" for the address.
	name    string
	upgrade bool
	// fetch is set for git's fetch from a known repository.
	fetch bool
	// observed is set if the hooks are to be told, and cleared once OnResponse has been.
	observed bool

	// header and url are the request's, with the values of used in them.
	header http.Header
	url    url.URL
	used   Secrets
}

func (s *session) serve(w http.ResponseWriter, r *http.Request) {
	host := url.URL{Host: r.Host}
	name, agrees := s.nameOf(host.Hostname())
	x := &exchange{session: s, in: r, out: newResponse(w, r), name: name, upgrade: strings.EqualFold(r.Header.Get("Upgrade"), "websocket")}
	x.info = Request{Method: r.Method, Scheme: "http", Host: s.hostOf(name), Port: s.dest.To.Port(), Path: cmp.Or(r.URL.Path, "/")}
	if s.secure {
		x.info.Scheme = "https"
	}
	defer x.out.finish()
	defer s.requests.Add(-1)
	if s.requests.Add(1) > maxRequests {
		x.refuse(http.StatusServiceUnavailable, fmt.Sprintf("%d requests are in progress already", maxRequests))
		return
	}
	agrees = agrees && (host.Port() == "" || host.Port() == strconv.Itoa(int(x.info.Port)))
	switch {
	case agrees && (!s.secure || name == s.serverName):
		x.run()
	case s.secure:
		// After this status, a client that shares one connection among names opens another.
		x.refuse(http.StatusMisdirectedRequest, "the Host header is not the name and port that TLS was set up for")
	default:
		x.refuse(http.StatusForbidden, "the Host header is not a name and port of the address that was connected to")
	}
}

func (x *exchange) run() {
	ctx, cancel := context.WithCancel(x.in.Context())
	defer cancel()
	defer context.AfterFunc(x.ctx, cancel)()
	secrets := x.Secrets().forSite(x.name, x.dest.To)
	x.observed = len(secrets) > 0 || x.network.Policy().ControlsHTTP(x.site())
	x.fetch = x.isGitFetch()
	why := cmp.Or(x.checkForm(), x.checkRules())
	if why == "" && x.observed && x.settings.OnRequest != nil {
		if err := x.settings.OnRequest(ctx, x.info); err != nil {
			why = "request hook: " + err.Error()
		}
		secrets = x.Secrets().forSite(x.name, x.dest.To) // the hook may have changed them
	}
	if why == "" {
		why = x.inject(secrets)
	}
	if why == "" {
		w := &watch{objection: x.objection, report: x.report, stop: cancel}
		if x.upgrade || x.in.ProtoMajor == 1 {
			w.stop = x.reset
		}
		defer x.watch(w)()
		if denial := x.objection(); denial != nil {
			why = denial.Rule
		}
	}
	if why != "" {
		x.refuse(http.StatusForbidden, why)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: lockstepTransport{x.transport()}, ModifyResponse: x.answered, ErrorHandler: x.failed, ErrorLog: silent, BufferPool: buffers{},
	}
	if x.upgrade {
		ctx = context.WithValue(ctx, upgradeKey{}, true)
	}
	request := x.in.WithContext(ctx)
	if x.out.upload != nil {
		request.Body = x.out.upload
	}
	proxy.ServeHTTP(x.out, request)
}

// site returns the destination with only those names whose rules apply to this request. Another site
// at the same address is free of them, if the guest may look it up in its own right. The address itself
// is not, and nor is a name that is only known from a CNAME record.
//
// Anyone can point a name at an address, and servers give their main site to a name that they do not know.
// So a certificate or one of the caller's rules must vouch for the other site.
func (x *exchange) site() policy.Destination {
	d, rules := x.present(), x.network.Policy()
	if x.name != "" && x.name != policy.Localhost && rules.CheckQuery(x.name) == "" && (x.secure || rules.Knows(x.name)) {
		d.Names = slices.DeleteFunc(d.Names, func(name string) bool { return !isForm(name, x.name) })
	}
	return d
}

// isForm reports whether one name is the other, with or without a search domain.
func isForm(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }

func (x *exchange) checkForm() string {
	switch method := strings.ToUpper(x.in.Method); {
	case method == http.MethodConnect:
		return "CONNECT would open a tunnel"
	case method == http.MethodTrace || method == "TRACK":
		return method + " would send credentials back"
	case x.in.URL.Opaque != "" || !strings.HasPrefix(x.info.Path, "/"):
		return "the request has no path"
	}
	return ""
}

func (x *exchange) checkRules() string {
	rules, site := x.network.Policy(), x.site()
	if !rules.ControlsHTTP(site) {
		return ""
	}
	why := rules.CheckRequest(site, x.in.Method, x.info.Path)
	if why == policy.ReasonNoHTTPRule && x.fetch {
		why = rules.CheckRequest(site, http.MethodGet, x.info.Path)
	}
	for name, values := range x.in.Header {
		switch name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")); { // CGI takes one for the other
		case why != "":
		case slices.Contains(pathOverrides, name):
			why = name + " would replace the path"
		case slices.Contains(methodOverrides, name) && len(values) > 1:
			why = name + " is given twice"
		case slices.Contains(methodOverrides, name):
			why = rules.CheckRequest(site, values[0], x.info.Path)
		}
	}
	return why
}

// inject prepares the header and the URL that the server gets. It returns why it cannot, or "".
func (x *exchange) inject(secrets Secrets) string {
	x.header, x.url = x.in.Header.Clone(), *x.in.URL
	echoes := secrets.echoes()
	for _, s := range secrets {
		if !s.inject(x.header, &x.url, &echoes) {
			continue
		}
		if !x.secure && !s.allowsPlainHTTP(x.name, x.dest.To) {
			return "secret " + s.name + " needs TLS, unless its host is given with http://"
		}
		x.used = append(x.used, s)
	}
	if x.forwardsToProxy() {
		addProxyEchoes(&echoes, x.proxy)
	}
	x.out.echoes = echoes
	return ""
}

// objection returns why a request that has been allowed no longer is, or nil. An ordinary request may
// finish with a value that has been replaced. A WebSocket may not, since it could last for ever.
func (x *exchange) objection() *policy.Denial {
	why := x.checkRules()
	present := x.Secrets().forSite(x.name, x.dest.To)
	for _, used := range x.used {
		if !slices.ContainsFunc(present, func(s *secret) bool { return s.name == used.name && (!x.upgrade || s.value == used.value) }) {
			why = "secret " + used.name + " has been revoked"
		}
	}
	if why == "" {
		return nil
	}
	return new(x.denial(policy.KindHTTP, why))
}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	header := r.Out.Header
	for name := range header { // which has lost the hop-by-hop ones
		if values, ok := x.header[name]; ok && name != "Connection" && name != "Te" {
			header[name] = values
		}
	}
	if !x.upgrade { // any other protocol, such as h2c, could carry requests that nobody checks
		header.Del("Upgrade")
		header.Del("Connection")
	}
	if len(x.Secrets().forSite(x.name, x.dest.To)) > 0 || len(x.used) > 0 { // a compressed echo would not be found
		header.Set("Accept-Encoding", "identity")
		header.Del("Sec-Websocket-Extensions")
	}
	r.Out.URL = &url.URL{
		Scheme: x.info.Scheme, Host: x.authorityOf(x.name), Path: x.url.Path, RawPath: rawPath(&x.url), RawQuery: x.url.RawQuery, ForceQuery: x.url.ForceQuery,
	}
}

// rawPath returns the path as the guest encoded it. Package url would encode it afresh, and lose the
// difference between / and %2F, if one character is left bare that should not be.
func rawPath(u *url.URL) string {
	if u.RawPath == "" || u.EscapedPath() == u.RawPath {
		return u.RawPath
	}
	var path strings.Builder
	for _, c := range []byte(u.RawPath) {
		if c <= ' ' || c > '~' || strings.IndexByte("\"#<>\\^`{|}", c) >= 0 {
			fmt.Fprintf(&path, "%%%02X", c)
		} else {
			path.WriteByte(c)
		}
	}
	return path.String()
}

func (x *exchange) answered(r *http.Response) error {
	if r.StatusCode == http.StatusSwitchingProtocols {
		x.out.echoes.replaceInHeader(r.Header) // it does not pass through WriteHeader
	}
	if r.StatusCode == http.StatusProxyAuthRequired && x.forwardsToProxy() {
		return proxyError{errors.New("the proxy answered 407 " + http.StatusText(r.StatusCode))}
	}
	x.noteGitOffer(r)
	r.Header.Del("Alt-Svc") // it would lead the guest to another port, or to QUIC
	x.observe(r.StatusCode)
	return nil
}

func (x *exchange) failed(_ http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() != nil {
		panic(http.ErrAbortHandler) // how a handler resets its stream
	}
	why := x.out.echoes.replace(err.Error())
	if _, byProxy := errors.AsType[proxyError](err); byProxy {
		x.report(x.denial(policy.KindProxy, why))
	} else if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		x.report(x.denial(policy.KindHTTP, why))
	}
	x.answer(http.StatusBadGateway, "bvisor could not forward this request: "+why)
}

func (x *exchange) denial(kind, why string) policy.Denial {
	target := x.in.Method + " " + cmp.Or(x.in.Host, x.info.Host) + x.in.URL.EscapedPath()
	return policy.Denial{Kind: kind, Target: strings.Clone(target[:min(len(target), maxTargetSize)]), Rule: why}
}

func (x *exchange) refuse(status int, why string) {
	x.report(x.denial(policy.KindHTTP, why))
	x.answer(status, "bvisor refused this request: "+why)
}

func (x *exchange) answer(status int, text string) {
	x.observe(status)
	x.out.Header().Set("Content-Type", "text/plain; charset=utf-8")
	x.out.Header().Set("Content-Length", strconv.Itoa(len(text)+1))
	x.out.WriteHeader(status)
	_, _ = fmt.Fprintln(x.out, text)
}

func (x *exchange) observe(status int) {
	if x.observed && x.settings.OnResponse != nil {
		x.observed = false
		x.settings.OnResponse(x.info, status)
	}
}
