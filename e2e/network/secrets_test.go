package network_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func placeholder(t *testing.T, sb *bvisor.Sandbox) string {
	return strings.TrimSpace(harness.Bash(t, sb, "echo $KEY"))
}

func TestSecretGoesOnlyWhereItShould(t *testing.T) {
	s := newSite(t)
	s.HandleFunc("/body", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, strings.HasPrefix(string(body), "bvisor_placeholder_KEY_"))
	})
	s.Handle("/away", http.RedirectHandler(s.fill("https://other.test:PORT/auth"), http.StatusFound))
	cfg := s.config("api.test", "impostor.test", "localhost")
	cfg.Secrets = append(cfg.Secrets,
		bvisor.Secret{Name: "NAMED", Value: value, Hosts: []string{"api.test"}, Headers: []string{"x-mine"}, Query: []string{"key"}},
		bvisor.Secret{Name: "OPEN", Value: value, Hosts: []string{s.fill("http://api.test:PLAIN")}})
	sb := harness.New(t, cfg)
	key := placeholder(t, sb)

	t.Run("credential headers", func(t *testing.T) {
		s.expect(t, sb, `get -w '%{http_version} ' $API/auth; get --http1.1 -w '%{http_version} ' $API/auth; curl -su git:$KEY $API/auth`,
			"authorized 2 authorized 1.1 authorized")
	})
	t.Run("localhost falls back to IPv4", func(t *testing.T) {
		s.expect(t, sb, `get --resolve localhost:PORT:[::1] https://localhost:PORT/auth`, "authorized")
	})
	t.Run("nowhere else in a request", func(t *testing.T) {
		s.take()
		s.expect(t, sb, `curl -s -A $KEY -H "X-Api-Key: $KEY" -H "X-Mine: $KEY" -d $KEY "$API/body?key=$KEY;a"`, "true")
		r := s.take()[0]
		same(t, fmt.Sprintln(r.Header.Get("X-Api-Key"), r.UserAgent(), r.Header.Get("X-Mine"), r.URL.RawQuery), fmt.Sprintln(value, key, key, "key="+key+";a"))
	})
	t.Run("named header and parameter", func(t *testing.T) {
		s.expect(t, sb, `curl -s -H "X-Mine: $NAMED" -H "Authorization: $NAMED" "$API/auth?q=$NAMED&key=$NAMED"`, "unauthorized")
		r := s.take()[0]
		same(t, r.Header.Get("X-Mine")+" "+r.URL.Query().Get("key"), value+" "+value)
		has(t, r.URL.Query().Get("q"), "placeholder")
	})
	t.Run("another host is not intercepted", func(t *testing.T) {
		s.expect(t, sb, `get --cacert ca.pem $OTHER/auth`, "unauthorized")
		same(t, s.take()[0].Header.Get("Authorization"), "Bearer "+key)
	})
	t.Run("no redirect is followed", func(t *testing.T) {
		s.expect(t, sb, `status $API/away; get --location-trusted $API/away`, "302 unauthorized")
	})
	t.Run("names must agree", func(t *testing.T) {
		s.take()
		has(t, s.expect(t, sb, `status -H 'Host: other.test' $API/auth; status -H 'Host: api.test:1' $API/auth`, "421 421"), "Host header")
		if n := len(s.take()); n != 0 {
			t.Errorf("%d requests arrived", n)
		}
		s.expect(t, sb, `get -H 'Host: api.test' $OTHER/auth; get -k -H 'Host: api.test' https://127.0.0.1:PORT/auth | head -c 14`, "unauthorized bvisor refused")
	})
	t.Run("the certificate must verify", func(t *testing.T) {
		s.take()
		has(t, s.expect(t, sb, `status https://impostor.test:PORT/auth`, "502"), "not impostor.test")
		untrusting := s.config("api.test")
		untrusting.Environ = untrusting.Environ[:2]
		has(t, s.expect(t, harness.New(t, untrusting), `status $API/auth`, "502"), "unknown authority")
		if n := len(s.take()); n != 0 {
			t.Errorf("%d requests arrived", n)
		}
	})
	t.Run("plain HTTP takes an opt-in", func(t *testing.T) {
		has(t, s.expect(t, sb, `status http://api.test:PLAIN/auth; KEY=$OPEN status http://api.test:PLAIN/auth; KEY=none status http://api.test:PLAIN/auth`, "403 200 401"),
			"secret KEY needs TLS")
	})
	t.Run("no TRACE or CONNECT", func(t *testing.T) {
		s.expect(t, sb, `status -X TRACE $API/; status --http1.1 -X CONNECT $API/`, "403 403")
	})
	t.Run("it opens no destination", func(t *testing.T) {
		closed := s.config("api.test")
		closed.Network.Allow, closed.Network.AllowHTTP = nil, []string{"api.test/*"}
		has(t, s.expect(t, harness.New(t, closed), `status $API/auth`, "000"), "the host's loopback")
	})
}

func TestOtherProtocolsPassASecretsHost(t *testing.T) {
	harness.InOneSetting(t)
	s, other := newSite(t), listen(t, "tcp", "127.0.0.1:0")
	greet(other)
	cfg := s.config("api.test")
	cfg.Network.Allow = append(cfg.Network.Allow, other.Addr().String())
	out, _ := run(t, harness.New(t, cfg), python(t, `
print(fetch("api.test", %d))
s = create_connection(("api.test", %[1]d))
s.sendall(b"SSH-2.0-x\r\n"); s.shutdown(SHUT_WR)
print(s.makefile().read())`, portOf(other)))
	same(t, out, "hello\nhelloSSH-2.0-x")
}

type lockedBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text.String()
}

// echo sends a request's credentials back in every way that it can.
func echo(w http.ResponseWriter, r *http.Request) {
	given := r.Header.Get("Authorization")
	w.Header().Set("Link", given)
	w.WriteHeader(http.StatusEarlyHints)
	w.Header().Set("Location", "/?key="+url.QueryEscape(value))
	w.Header().Set("Trailer", "X-Last")
	defer w.Header().Set("X-Last", given)
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		compressed := gzip.NewWriter(w)
		fmt.Fprint(compressed, given)
		_ = compressed.Close()
		return
	}
	for _, c := range []byte("<" + given + ">") {
		_, _ = w.Write([]byte{c})
		w.(http.Flusher).Flush()
	}
}

func TestSecretIsSeenNowhere(t *testing.T) {
	t.Setenv("KEY", value)
	s := newSite(t)
	s.HandleFunc("/echo", echo)
	var ours lockedBuffer
	logger := zerolog.New(&ours).Level(zerolog.TraceLevel)
	cfg := s.config("api.test")
	cfg.InheritEnv, cfg.Logger = true, &logger
	cfg.Environ = append(cfg.Environ, "KEY="+value, "COPY=https://me:"+value+"@api.test")
	cfg.Hooks = bvisor.Hooks{
		Trace:    func(c bvisor.Syscall) { fmt.Fprintln(&ours, c) },
		Response: func(r bvisor.HTTPResponse) { fmt.Fprintln(&ours, r) },
	}
	fmt.Fprintf(&ours, "%v %+v %#v", cfg.Secrets, cfg.Secrets, cfg.Secrets)
	sb := harness.New(t, cfg)
	key := placeholder(t, sb)
	if changes, err := sb.Changes(harness.Context(t)); err != nil || len(changes) != 0 {
		t.Errorf("the CA shows as a change: %v, %v", changes, err)
	}

	out, denials := s.ask(t, sb, `exec > >(tee saved); get $API/auth
get -i --compressed $API/echo; get -i --http1.1 --raw $API/echo; curl -si -u me:$KEY $API/echo; status -X TRACE $API/
env; cat /proc/[0-9]*/{environ,cmdline} ; grep -h KEY /run/bvisor/*.crt`)
	has(t, out, "authorized", "<Bearer "+strings.Repeat("*", len(value))+">", "/?key="+key, "X-Last: Bearer "+key, "COPY=https://me:"+key+"@")
	lacks(t, "a guest's files", out, "PRIVATE KEY")
	var archive bytes.Buffer
	check(t, sb.Export(harness.Context(t), &archive))
	unpacked := archive.Bytes()
	if r, err := gzip.NewReader(bytes.NewReader(unpacked)); err == nil {
		unpacked, err = io.ReadAll(r)
		check(t, err)
	}
	has(t, string(unpacked), "authorized")
	check(t, sb.SetSecrets(harness.Context(t), nil))
	for what, text := range map[string]string{
		"the output": out, "the denials": denials, "the logs and hooks": ours.String(), "the archive": string(unpacked),
		"the environment after revoking": harness.Bash(t, sb, "env"),
	} {
		for _, form := range []string{value, url.QueryEscape(value), base64.RawStdEncoding.EncodeToString([]byte("me:" + value))} {
			lacks(t, what, text, form)
		}
	}
}

func TestASurplusBodyIsNotLogged(t *testing.T) {
	harness.InOneSetting(t)
	s, closed := newSite(t), make(chan struct{})
	s.HandleFunc("/surplus", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\n\r\n", r.Header.Get("Authorization"))
		_, _ = conn.Read(make([]byte, 1))
		closed <- struct{}{}
	})
	var logged lockedBuffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	sb := harness.New(t, s.config("api.test", s.fill("http://api.test:PLAIN")))
	// Asking for a WebSocket has the gateway speak HTTP/1 over TLS.
	for _, request := range []string{"http://api.test:PLAIN/surplus", "--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket' $API/surplus"} {
		s.expect(t, sb, "status "+request, "204")
		<-closed
	}
	same(t, logged.String(), "")
}

func TestStreams(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	proceed := make(chan struct{})
	s.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 2 {
			fmt.Fprintf(w, "data: %d\n", i)
			w.(http.Flusher).Flush()
			select {
			case <-proceed:
			case <-r.Context().Done():
			}
		}
	})
	s.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		n, _ := r.Body.Read(make([]byte, 100))
		proceed <- struct{}{}
		rest, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, int64(n)+rest)
	})
	sb := harness.New(t, s.config("api.test"))
	for _, version := range []string{"--http1.1", "--http2"} {
		g := start(t, sb, shellHelpers+"get -N "+version+" -d x $API/events; { echo first; read; head -c 3000000 /dev/zero; } | get -T - "+version+" $API/upload")
		for _, want := range []string{"data: 0", "data: 1"} {
			g.expect(want)
			proceed <- struct{}{}
		}
		<-proceed // the server has the start of a body whose end has not been written
		g.proceed()
		g.expect("3000006")
	}
}

func TestSecretsChangeLive(t *testing.T) {
	s, ctx := newSite(t), harness.Context(t)
	cfg := s.config()
	if err := harness.New(t, cfg).SetSecrets(ctx, s.config("api.test").Secrets); err == nil || !strings.Contains(err.Error(), "InstallCA") {
		t.Errorf("with no CA: got %v", err)
	}
	cfg.Network.InstallCA = true
	sb := harness.New(t, cfg)
	set := func(value string) {
		check(t, sb.SetSecrets(ctx, []bvisor.Secret{{Name: "KEY", Value: value, Hosts: []string{"api.test"}}}))
	}
	set("an older value")
	g := start(t, sb, webPython(t, s, `
kept = secure(PORT)
def again():
    status, body = request(kept, "/auth")
    body.readline()
    return status
for _ in range(2):
    socket = WebSocket(PORT)
    print(again(), socket.status, socket.receive(), socket.echo("yes")); input()
    print(socket.echo("still"))
print(again())`))
	g.expect("401 101 Bearer ************** yes")
	set(value)
	g.proceed()
	g.expect("closed")
	g.expect("200 101 Bearer " + strings.Repeat("*", len(value)) + " yes")

	fork, err := sb.Fork(ctx)
	check(t, err)
	defer func() { check(t, fork.Close()) }()
	if err := sb.SetSecrets(ctx, []bvisor.Secret{{Name: "KEY"}}); err == nil {
		t.Error("a secret with no value was accepted")
	}
	s.expect(t, sb, "get $API/auth", "authorized")
	check(t, sb.SetSecrets(ctx, nil))
	g.proceed()
	g.expect("closed")
	g.expect("401")
	s.expect(t, fork, "get $API/auth", "authorized")
	check(t, fork.Reset(ctx))
	s.expect(t, fork, "get $API/auth", "authorized")
}

func TestNoCAWithoutSecrets(t *testing.T) {
	same(t, harness.Bash(t, sandbox(t, bvisor.Network{}), `ls /run/bvisor 2>/dev/null || echo none ${JAVA_TOOL_OPTIONS-}`), "none")
}

func TestBadSecretsAreNamed(t *testing.T) {
	hosts := []string{"api.test"}
	for want, cfg := range map[string]bvisor.Config{
		"KEY: its value is empty":  {Secrets: []bvisor.Secret{{Name: "KEY", Hosts: hosts}}},
		"KEY: it has no host":      {Secrets: []bvisor.Secret{{Name: "KEY", Value: value}}},
		"line break":               {Secrets: []bvisor.Secret{{Name: "KEY", Value: value + "\nX: y", Hosts: hosts}}},
		`host "*"`:                 {Secrets: []bvisor.Secret{{Name: "KEY", Value: value, Hosts: []string{"*"}}}},
		`host "(the value)"`:       {Secrets: []bvisor.Secret{{Name: "KEY", Value: value, Hosts: []string{value}}}},
		"secret 1: its name":       {Secrets: []bvisor.Secret{{Name: value, Value: "KEY", Hosts: hosts}}},
		"name alone":               {Secrets: []bvisor.Secret{{Name: "KEY", Value: value, Hosts: hosts, Headers: []string{"X: " + value}}}},
		"given twice":              {Secrets: []bvisor.Secret{{Name: "KEY", Value: value, Hosts: hosts}, {Name: "KEY", Value: value, Hosts: hosts}}},
		`"GTE api.test/"`:          {Network: bvisor.Network{DenyHTTP: []string{"GTE api.test/"}}},
		"the proxy: write":         {Network: bvisor.Network{Proxy: "http://me:" + value + "@proxy.test:1"}},
		"the proxy in HTTPS_PROXY": {Network: bvisor.Network{Proxy: "env"}, Environ: []string{"HTTPS_PROXY=socks5://proxy.test:1"}},
	} {
		sb, err := bvisor.New(harness.Context(t), harness.WithEngine(cfg))
		if err == nil {
			_ = sb.Close()
		}
		has(t, fmt.Sprint(err), want)
		lacks(t, "the error", fmt.Sprint(err), value)
	}
}

func TestGatewayLimitsAndEnd(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	s.HandleFunc("/wait", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	s.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Large", strings.Repeat("x", 80<<10)) })
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	check(t, harness.New(t, s.config()).Close())
	before := descriptors()
	cfg := s.config(s.fill("http://api.test:PLAIN"))
	cfg.Hooks.Request = func(ctx context.Context, r bvisor.HTTPRequest) error {
		if r.Path == "/held" {
			<-ctx.Done()
		}
		return nil
	}
	sb := harness.New(t, cfg)
	s.expect(t, sb, `status -H "X-Large: $(head -c 80000 /dev/zero | tr '\0' x)" http://api.test:PLAIN/; status http://api.test:PLAIN/large`, "431 502")
	g := start(t, sb, python(t, `
to = gethostbyname("api.test"), %d
def hold(path):
    s = create_connection(to)
    s.sendall(b"GET %%s HTTP/1.1\r\nHost: api.test\r\n\r\n" %% path)
    return s
def answers(sockets, count):
    got = []
    while len(got) < count:
        for s in select.select(sockets, [], [])[0]:
            sockets.remove(s); kept.append(s)
            got.append(outcome(s.recv, 12))
    return set(got)
kept = []
first = [hold(b"/wait")] + [hold(b"/held") for _ in range(499)]
print(answers(first, 500 - 256))
print("ECONNRESET" in answers([hold(b"/held") if i < 9 else create_connection(to) for i in range(20)], 9 + 8)); input()`, s.plainPort))
	g.expect("{b'HTTP/1.1 503'}")
	g.expect("True")
	check(t, sb.Close())
	harness.Eventually(t, "the gateway's goroutines and sockets to go", func() bool {
		stacks := make([]byte, 4<<20)
		const pipes = 4 // the guest's, until the test ends
		return !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("network/egress")) && descriptors() <= before+pipes
	})
}

func TestResponsesArriveAsSent(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	data := strings.Repeat("sk-7f3a9c/real+valu", 20000)
	check(t, os.WriteFile(s.dir+"/data", []byte(data), 0o644))
	s.Handle("/data", http.FileServer(http.Dir(s.dir)))
	s.HandleFunc("/cut", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "part")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	sb := harness.New(t, s.config("api.test"))
	for _, version := range []string{"--http1.1", "--http2"} {
		// The server answers the POSTs without reading them.
		s.expect(t, sb, strings.ReplaceAll(`get V $API/data | cmp - data; get V -r 3-8 $API/data; echo
get V -I $API/data | grep -ic 'length: 380000'; get V -d x "$API/[1-50]" | grep -c ok; get V -d @data $API/a $API/b
get V $API/cut >/dev/null 2>&1 || echo failed`, "V", version), "7f3a9c 1 50 ok ok failed")
	}
}

func TestSecretIsInNoGuestsMemory(t *testing.T) {
	if harness.Setting() != harness.Root {
		t.Skip("reading a guest's memory takes root")
	}
	s := newSite(t)
	s.HandleFunc("/echo", echo)
	cfg := s.config("api.test")
	cfg.InheritEnv, cfg.Environ = true, append(cfg.Environ, "KEY="+value)
	sb := harness.New(t, cfg)
	start(t, sb, webPython(t, s, `
status, body = request(secure(PORT), "/echo", "Connection: close")
kept = body.read()
print(b"200 OK" in kept); input()`)).expect("True")
	tree, err := sb.Tree()
	check(t, err)
	var memory []byte
	for queue := []bvisor.Actor{tree}; len(queue) > 0; queue = append(queue[1:], queue[0].Children...) {
		if queue[0].Kind == bvisor.ProcessActor {
			memory = append(memory, writableMemory(t, queue[0].HostPID)...)
		}
	}
	if !bytes.Contains(memory, []byte("Bearer bvisor_placeholder_KEY_")) {
		t.Error("the search does not find the placeholder")
	}
	lacks(t, "the memory", string(memory), value)
}

func writableMemory(t *testing.T, pid int) (all []byte) {
	maps, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/maps"))
	check(t, err)
	file, err := os.Open(fmt.Sprint("/proc/", pid, "/mem"))
	check(t, err)
	defer file.Close()
	for line := range strings.Lines(string(maps)) {
		var from, to int64
		if _, err := fmt.Sscanf(line, "%x-%x rw", &from, &to); err == nil {
			region, err := io.ReadAll(io.NewSectionReader(file, from, to-from))
			check(t, err)
			all = append(all, region...)
		}
	}
	return all
}
