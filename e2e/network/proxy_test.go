package network_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const proxyPassword = "proxy-pass-4b1d"

// companyProxy lists its requests. Its tunnels lead to loopback, whatever their host, and it answers
// other requests itself, quoting them as an error page does.
func companyProxy(t *testing.T) (url string, requests *lockedBuffer) {
	l, requests := listen(t, "tcp", "127.0.0.1:0"), new(lockedBuffer)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(requests, r.Method, r.RequestURI)
		given := r.Header.Get("Proxy-Authorization")
		if given != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:"+proxyPassword)) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		if r.Method != http.MethodConnect {
			fmt.Fprintln(w, given)
			return
		}
		target, err := net.Dial("tcp", "127.0.0.1:"+r.URL.Port())
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(target, conn)
			_ = target.Close()
		}()
		_, _ = io.Copy(conn, target)
		_ = conn.Close()
	})}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return "http://me:" + proxyPassword + "@" + l.Addr().String(), requests
}

func TestCompanyProxy(t *testing.T) {
	remote := listenRemote(t, 16) // which also shows that the tests have a network of their own
	greet(remote)
	s, tcp := newSite(t), listen(t, "tcp", "127.0.0.1:0")
	greet(tcp)
	url, requests := companyProxy(t)
	cfg := s.config("outside.test")
	cfg.InheritEnv = true
	cfg.Environ = append(cfg.Environ, "HTTPS_PROXY="+url, "http_proxy="+url, "PIP_EXTRA=--proxy "+url, "NO_PROXY=.direct.test,"+otherRemote4)
	cfg.Network = bvisor.Network{Proxy: bvisor.ProxyFromEnvironment, DNS: s.dns, Deny: []string{"denied.test", ":25"}}
	sb := harness.New(t, cfg)
	through := func(script, want, asked string) (denials string) {
		t.Helper()
		before := len(requests.String())
		denials = s.expect(t, sb, script, want)
		same(t, requests.String()[before:], s.fill(asked))
		return denials
	}
	const greeting = `greeting() { head -c 5 </dev/tcp/$1/$2; } 2>/dev/null; `

	// The name server knows far.test, and only the proxy knows outside.test.
	through(`get https://outside.test:PORT/auth; get --cacert ca.pem https://far.test:PORT/auth`, "authorized unauthorized", "CONNECT outside.test:PORT\nCONNECT far.test:PORT")
	through(greeting+fmt.Sprint("greeting mail.test ", portOf(tcp)), "hello", fmt.Sprint("CONNECT mail.test:", portOf(tcp)))
	through(`curl -s http://web.test/a`, "Basic "+strings.Repeat("*", 24), "GET http://web.test/a")
	through(greeting+fmt.Sprintln("greeting", otherRemote4, portOf(remote), "; status https://a.direct.test/"), "hello000", "")
	has(t, through(greeting+`status https://denied.test/; greeting mail.test 25; status https://near.test:PORT/; status -H 'Host: denied.test' http://web.test/`, "000 000 403", ""),
		"deny denied.test", "deny :25", "the host's own address")
	// A name that a proxy would read as an address gets no stand-in.
	through(`getent ahostsv4 127.0.0.0x1.; getent ahostsv4 127.0.0.1.`, "", "")
	out, _ := s.ask(t, sb, "env; cat /proc/[0-9]*/environ")
	lacks(t, "the environment", out, proxyPassword)

	g := start(t, sb, fmt.Sprintf("exec 3<>/dev/tcp/mail.test/%d; head -c 5 <&3; echo; cat <&3 2>/dev/null; echo ended", portOf(tcp)))
	g.expect("hello")
	check(t, sb.SetNetwork(harness.Context(t), offline))
	g.expect("ended")

	cfg.Network.Proxy = strings.Replace(url, "me:", "you:", 1)
	has(t, s.expect(t, harness.New(t, cfg), `status https://far.test:PORT/; status https://outside.test:PORT/; status http://web.test/`, "000 502 502"),
		"(far.test): the proxy answered 407", "web.test/: the proxy answered 407")
}

func TestUnusedProxyIsHinted(t *testing.T) {
	harness.InOneSetting(t)
	closed := listenRemote(t, 1)
	check(t, closed.Close())
	s := newSite(t)
	url, requests := companyProxy(t)
	for _, args := range [][]string{
		{"curl", "-s", "https://outside.test/"},
		{"curl", "-s", fmt.Sprint("https://far.test:", portOf(closed))},
		{"--inherit-env", "curl", "-s", "https://outside.test/"},
	} {
		cmd := harness.Command(t, append([]string{"--dns", s.dns[0]}, args...)...)
		cmd.Dir, cmd.Env = s.dir, append(s.environ(), "HTTPS_PROXY="+url)
		out, _ := cmd.CombinedOutput()
		has(t, string(out), "HTTPS_PROXY is set, and --proxy env would use it")
		lacks(t, "the output", string(out), proxyPassword)
	}
	cmd := harness.Command(t, "--dns", s.dns[0], "--proxy", "env", "curl", "-s", s.fill("https://outside.test:PORT/"))
	cmd.Dir, cmd.Env = s.dir, append(s.environ(), "HTTPS_PROXY="+url)
	out, _ := cmd.CombinedOutput()
	same(t, string(out)+requests.String(), s.fill("ok\nCONNECT outside.test:PORT"))
}
