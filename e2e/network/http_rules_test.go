package network_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestHTTPRules(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	cfg := s.config()
	cfg.Network.AllowHTTP, cfg.Network.DenyHTTP = []string{"GET api.test/team/*", "api.test/socket"}, []string{"api.test/team/private/*"}
	sb := harness.New(t, cfg)
	refused := func(name, script, want string, denials ...string) {
		t.Run(name, func(t *testing.T) {
			s.take()
			has(t, s.expect(t, sb, script, want), denials...)
			for _, r := range s.take() {
				t.Errorf("%s %s arrived", r.Method, r.RequestURI)
			}
		})
	}
	// This comes first, since no guest has looked the name up yet.
	refused("by address", `status -k --resolve api.test:PORT:127.0.0.1 $API/x; status -k https://127.0.0.1:PORT/x`, "403 403")
	refused("with a reason", `get -X POST $API/team/a; status $API/team/private/a; status http://api.test:PLAIN/x`,
		"bvisor refused this request: no allow rule matches 403 403",
		s.fill("http POST api.test:PORT/team/a: no allow rule matches"), "deny api.test/team/private/*")
	refused("by another spelling", `status --path-as-is $API/team/../x; status $API/team/%2e%2e/x; status $API/team//PRIVATE%2fa; status https://API.test.:PORT/x`, "403 403 403 403")
	refused("by an override", `status -H 'X-HTTP-Method-Override: DELETE' $API/team/a; status -H 'X-Original-URL: /x' $API/team/a`, "403 403")
	refused("behind another name", `status -H 'Host: api.test' $OTHER/x; status -k --resolve unknown.test:PORT:127.0.0.1 https://unknown.test:PORT/x; status -H 'Host: unknown.test' http://api.test:PLAIN/x`,
		"421 000 403", "has not resolved to this address")
	refused("as another protocol", `exec 3<>/dev/tcp/api.test/PLAIN; printf '\r\nGET /x HTTP/1.0\r\n\r\n' >&3 2>/dev/null; cat <&3 2>/dev/null`, "", "this is not HTTP")

	t.Run("the original path is forwarded", func(t *testing.T) {
		s.expect(t, sb, `get "$API/team/@a%2Fb//c?x=%zz"; get -g "$API/team/a%2Fb|c"; get $OTHER/x`, "ok ok ok")
		got := s.take()
		same(t, got[0].RequestURI+" "+got[1].RequestURI, "/team/@a%2Fb//c?x=%zz /team/a%2Fb%7Cc")
	})
	t.Run("an upgrade is no tunnel", func(t *testing.T) {
		s.expect(t, sb, `get --http2 http://api.test:PLAIN/team/a`, "ok")
		same(t, s.take()[0].Header.Get("Upgrade"), "")
		// The server ignores this upgrade, so what follows is still a request.
		out, _ := run(t, sb, webPython(t, s, `
s = secure(PORT)
status, body = request(s, "/team/a", "Connection: Upgrade", "Upgrade: websocket")
print(status, body.readline().decode(), request(s, "/x")[0])`))
		same(t, out, "200 ok\n 403")
	})
}

func TestManyNamesDoNotHideAHost(t *testing.T) {
	harness.InOneSetting(t)
	s, zone := newSite(t), map[string]string{"api.test": "127.0.0.1"}
	for i := range 20 {
		zone[fmt.Sprint("n", i, ".test")] = "127.0.0.1"
	}
	cfg := s.config()
	cfg.Network.DNS, _ = nameServer(t, zone)
	cfg.Network.DenyHTTP = []string{"api.test"}
	s.expect(t, harness.New(t, cfg), `status $API/; getent ahostsv4 n{0..19}.test >/dev/null; status -k --resolve api.test:PORT:127.0.0.1 $API/`, "403 403")
}

func TestAnAliasDoesNotAvoidTheRules(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	cfg := s.config()
	cfg.Network.Mode, cfg.Network.Allow, cfg.Network.DenyHTTP = "outbound", s.allow(), []string{"api.test/x"}
	const script = `status http://impostor.test:PLAIN/x; status https://impostor.test:PORT/x; status $OTHER/x; status http://other.test:PLAIN/x`
	s.expect(t, harness.New(t, cfg), script, "403 502 200 403")
	cfg.Network.AllowHTTP = []string{"other.test"}
	s.expect(t, harness.New(t, cfg), script, "403 502 200 200")
}

func TestHTTPRulesChangeLive(t *testing.T) {
	s, ctx := newSite(t), harness.Context(t)
	cfg := s.config()
	cfg.Network.InstallCA = true
	sb := harness.New(t, cfg)
	set := func(deny string) {
		check(t, sb.SetNetwork(ctx, bvisor.Network{Allow: cfg.Network.Allow, DenyHTTP: []string{deny}}))
	}
	native := start(t, sb, s.fill(`exec 3<>/dev/tcp/127.0.0.1/PLAIN; echo open; read; exec 2>/dev/null; printf 'GET /x HTTP/1.0\r\n\r\n' >&3; head -1 <&3`))
	native.expect("open")
	set("api.test/x")
	if harness.Setting() != harness.Container { // where it has been killed
		native.proceed()
	}
	native.expect("")

	g := start(t, sb, webPython(t, s, `
socket = WebSocket(PORT)
print(socket.receive().strip()); input()
print(socket.echo("kept")); input()
print(socket.echo("cut"))
s = secure(PORT)
print("open"); input()
print(outcome(request, s, "/") != "" and s.recv(1))`))
	g.expect("Bearer")
	set("api.test/y")
	g.proceed()
	g.expect("kept")
	set("api.test/socket")
	g.proceed()
	g.expect("closed")
	g.expect("open")
	s.take()
	check(t, sb.SetNetwork(ctx, offline))
	g.proceed()
	for g.line() != "" { // it fails
	}
	if n := len(s.take()); n != 0 {
		t.Errorf("%d requests arrived from a sandbox with no network", n)
	}
	if err := harness.New(t, s.config()).SetNetwork(ctx, bvisor.Network{DenyHTTP: []string{"api.test"}}); err == nil || !strings.Contains(err.Error(), "InstallCA") {
		t.Errorf("with no CA: got %v", err)
	}
}

func TestRequestHook(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	var seen lockedBuffer
	cfg := s.config("api.test")
	cfg.Network.DenyHTTP = []string{"api.test/denied"}
	cfg.Hooks.Request = func(_ context.Context, r bvisor.HTTPRequest) error {
		switch fmt.Fprint(&seen, "asked "); r.Path {
		case "/no":
			return errors.New("not today")
		case "/panic":
			panic("broken")
		}
		return nil
	}
	cfg.Hooks.Response = func(r bvisor.HTTPResponse) { fmt.Fprintln(&seen, r.Method, r.Scheme, r.Host, r.Port, r.Path, r.Status) }
	denials := s.expect(t, harness.New(t, cfg), `get -d x "$API/auth?a=b"; get $API/no; status $API/panic; status $API/denied; get $OTHER/no`,
		"authorized bvisor refused this request: request hook: not today 403 403 ok")
	has(t, denials, "/no: request hook: not today", "panic: broken")
	same(t, seen.String(), s.fill(`asked POST https api.test PORT /auth 200
asked GET https api.test PORT /no 403
asked GET https api.test PORT /panic 403
GET https api.test PORT /denied 403`))
}

func TestHTTPFlags(t *testing.T) {
	harness.InOneSetting(t)
	s := newSite(t)
	bvisor := func(args ...string) string {
		cmd := harness.Command(t, append([]string{"--dns", s.dns[0], "--allow-net", s.fill("localhost:PORT,api.test")}, args...)...)
		cmd.Dir, cmd.Env = s.dir, append(s.environ(), "KEY="+value, "WORD=ghp_abcdefgh", s.fill("API=https://api.test:PORT"))
		out, _ := cmd.CombinedOutput()
		lacks(t, "the output", string(out), value)
		return string(out)
	}
	has(t, bvisor("--inherit-env", "--trace", "--log-level", "trace", "--secret", "KEY@api.test,header=Authorization,query=k", "--allow-http", "GET,HEAD api.test/auth", "--deny-http", "api.test/no",
		"bash", "-c", shellHelpers+"env; get -w '[%{http_code}]' $API/auth; status $API/x; status $API/no"),
		"authorized\n", "[200]", s.fill("allow it with --allow-http 'GET api.test:PORT/x'"), "allow it by dropping --deny-http api.test/no")
	for given, want := range map[string]string{
		"UNSET@api.test": "UNSET is not set", "KEY": "KEY@api.example.com", "KEY=" + value + "@api.test": "never given on the command line",
		"ghp_abcdefgh@api.test": "no $", "KEY@api.test,heder=X": "header=NAME",
	} {
		has(t, bvisor("--secret", given, "true"), want)
	}
}
