package network_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// value is the secret of the tests.
const value = "sk-7f3a9c/real+value"

// A site is a web server for every name below .test, with TLS on one port and without on another.
type site struct {
	*http.ServeMux
	port, plainPort int
	dir             string // has ca.pem
	dns             []string

	mu   sync.Mutex
	seen []*http.Request
}

func siteCertificate(t testing.TB, caFile string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "site CA"}, NotBefore: from, NotAfter: until, IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, &key.PublicKey, key)
	check(t, err)
	check(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	der, err = x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "site"}, NotBefore: from, NotAfter: until, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		DNSNames: []string{"api.test", "other.test", "far.test", "outside.test", "localhost"},
	}, ca, &key.PublicKey, key)
	check(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func newSite(t testing.TB) *site {
	harness.Require(t, "curl")
	return newSiteOn(t, listen(t, "tcp", "127.0.0.1:0"), listen(t, "tcp", "127.0.0.1:0"))
}

func newSiteOn(t testing.TB, secure, plain net.Listener) *site {
	s := &site{ServeMux: http.NewServeMux(), port: portOf(secure), plainPort: portOf(plain), dir: harness.Dir(t)}
	s.dns, _ = nameServer(t, map[string]string{"api.test": "127.0.0.1", "other.test": "127.0.0.1", "impostor.test": "127.0.0.1", "far.test": remote4, "near.test": host4})
	s.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		if hasValue(r) {
			fmt.Fprintln(w, "authorized")
		} else {
			http.Error(w, "unauthorized", http.StatusUnauthorized)
		}
	})
	s.Handle("/socket", websocket.Server{Handler: func(conn *websocket.Conn) {
		for text := conn.Request().Header.Get("Authorization"); websocket.Message.Send(conn, text) == nil && websocket.Message.Receive(conn, &text) == nil; {
		}
	}})
	server := &http.Server{
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{siteCertificate(t, filepath.Join(s.dir, "ca.pem"))}, NextProtos: []string{"h2", "http/1.1"}},
		ErrorLog:  log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			s.seen = append(s.seen, r.Clone(r.Context()))
			s.mu.Unlock()
			if _, pattern := s.Handler(r); pattern != "" {
				s.ServeHTTP(w, r)
			} else {
				fmt.Fprintln(w, "ok")
			}
		}),
	}
	secure = tls.NewListener(secure, server.TLSConfig.Clone())
	go func() { _ = server.Serve(secure) }()
	go func() { _ = server.Serve(plain) }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

func hasValue(r *http.Request) bool {
	_, password, _ := r.BasicAuth()
	return password == value || strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") == value
}

// take returns the requests that have arrived since the last call.
func (s *site) take() (requests []*http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests, s.seen = s.seen, nil
	return requests
}

// fill replaces PORT and PLAIN with the site's ports.
func (s *site) fill(text string) string {
	return strings.NewReplacer("PORT", strconv.Itoa(s.port), "PLAIN", strconv.Itoa(s.plainPort)).Replace(text)
}

func (s *site) environ() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "SSL_CERT_FILE=" + filepath.Join(s.dir, "ca.pem")}
}

func (s *site) allow() []string { return strings.Fields(s.fill("localhost:PORT localhost:PLAIN")) }

// config reaches the site, and has the secret KEY if it is given hosts. Guests have its URL in $API.
func (s *site) config(hosts ...string) bvisor.Config {
	cfg := bvisor.Config{
		Dir: s.dir, Environ: s.environ(),
		Env:     []string{s.fill("API=https://api.test:PORT"), s.fill("OTHER=https://other.test:PORT"), "NODE_EXTRA_CA_CERTS=" + filepath.Join(s.dir, "ca.pem")},
		Network: bvisor.Network{Allow: append(s.allow(), "*.test"), DNS: s.dns},
	}
	if hosts != nil {
		cfg.Secrets = []bvisor.Secret{{Name: "KEY", Value: value, Hosts: hosts}}
	}
	return cfg
}

// shellHelpers has get, which is curl with the secret, and status, which prints only a request's status.
// They trust only the sandbox's CA and the site's, since reading a whole bundle is most of curl's work.
const shellHelpers = `get() { curl -sS --cacert "$NODE_EXTRA_CA_CERTS" -H "Authorization: Bearer $KEY" "$@"; }; status() { get -o /dev/null -w '%{http_code}\n' "$@" 2>/dev/null; }; `

// ask runs a script, and returns its output and its denials, one a line.
func (s *site) ask(t testing.TB, sb *bvisor.Sandbox, script string) (out, denials string) {
	t.Helper()
	res, err := sb.Bash(harness.Context(t), shellHelpers+s.fill(script))
	check(t, err)
	for _, d := range res.Denials {
		if d.Kind != "path" && d.Kind != "syscall" {
			denials += fmt.Sprintf("%s %s: %s\n", d.Kind, d.Target, d.Rule)
		}
	}
	return string(res.Stdout) + string(res.Stderr), denials
}

func (s *site) expect(t testing.TB, sb *bvisor.Sandbox, script, want string) (denials string) {
	t.Helper()
	out, denials := s.ask(t, sb, script)
	if strings.Join(strings.Fields(out), " ") != s.fill(want) {
		t.Errorf("%s\ngot:  %s\nwant: %s\n%s", script, out, want, denials)
	}
	return denials
}

func has(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func lacks(t testing.TB, what, text, part string) {
	t.Helper()
	if i := strings.Index(text, part); i >= 0 {
		t.Errorf("%s has %q: %q", what, part, text[max(0, i-80):min(len(text), i+80)])
	}
}

// webPython is python, with testdata/web.py too.
func webPython(t testing.TB, s *site, program string) string {
	return python(t, "%s", source("web.py")+s.fill(program))
}
