package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// These tests send nothing: the addresses in them are only arguments.

func mustPolicy(t testing.TB, mode, allow, deny string) *Policy {
	t.Helper()
	p, err := New(mode, strings.Fields(allow), strings.Fields(deny))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestRulesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"10.1.2.3":                "[10.1.2.3/32] {0 65535}",
		"10.1.2.3:80":             "[10.1.2.3/32] {80 80}",
		"10.1.2.3/8:8000-8100":    "[10.0.0.0/8] {8000 8100}",
		"::ffff:10.1.2.3":         "[10.1.2.3/32] {0 65535}",
		"::ffff:10.0.0.0/104":     "[10.0.0.0/8] {0 65535}",
		"2001:DB8::1":             "[2001:db8::1/128] {0 65535}",
		"[2001:db8::1]:443":       "[2001:db8::1/128] {443 443}",
		"2001:db8::/32":           "[2001:db8::/32] {0 65535}",
		"2001:db8::/32:443":       "[2001:db8::/32] {443 443}",
		"[2001:db8::]/32:443":     "[2001:db8::/32] {443 443}",
		"[2001:db8::/32]:443":     "[2001:db8::/32] {443 443}",
		"localhost:5432":          "[127.0.0.1/32 ::1/128] {5432 5432}",
		"Example.ORG.":            "example.org.[] {0 65535}",
		"*.example.com:*":         "*example.com.[] {0 65535}",
		".example.com":            "*example.com.[] {0 65535}",
		"https://example.com/":    "example.com.[] {443 443}",
		"http://example.com:8080": "example.com.[] {8080 8080}",
		"*":                       "[] {0 65535}",
		":443":                    "[] {443 443}",
	} {
		r, err := parseRule(text)
		got := fmt.Sprint(r.name, r.prefixes, r.ports)
		if r.below {
			got = "*" + got
		}
		if err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestBadRulesAreNamed(t *testing.T) {
	for _, text := range []string{
		"", "443", "127.1", "0x7f000001", "1.2.3.256", "010.0.0.1", "10.0.0.0/33", "10.0.*", "a.*.com", "*example.com",
		"a..com", "a.com..", ".", "*.", "a.com:0", "a.com:65536", "a.com:http", "a.com:", "a.com:9-1", "[::1", "[::1]80", "[]", "::g",
		"0.0.0.0", "https://a.com/path", "https://", "bücher.de", "a\x1b.com",
		"/udp", "a.com/udp:53", "a.com/udp/tcp", "a.com:53/sctp", "https://a.com/udp", strings.Repeat("a", 64) + ".com",
	} {
		_, err := New("", []string{"fine.example", text}, nil)
		if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", text)) {
			t.Errorf("%q: got %v, want an error that names it", text, err)
		}
	}
	if _, err := New("bridge", nil, nil); err == nil || !strings.Contains(err.Error(), `"bridge"`) {
		t.Errorf("a bad mode: got %v", err)
	}
}

func TestDatagramDecisions(t *testing.T) {
	const unmatched = "no allow rule matches"
	d := Destination{To: netip.MustParseAddrPort("203.0.113.1:123"), Names: []string{"a.test."}}
	for _, c := range []struct {
		mode, allow, deny, udp, tcp, query string
		isHost                             bool
	}{
		{udp: ReasonNoUDPRule},
		{allow: "* a.test 203.0.113.1:123 a.test/tcp udp://a.test:123", udp: ReasonNoUDPRule},
		{allow: "a.test:123/UDP", tcp: unmatched},
		{allow: "203.0.113.0/24/udp", tcp: unmatched, query: unmatched},
		{allow: ":123/udp", mode: "outbound"},
		{allow: "a.test:124/udp b.test/udp", mode: "outbound", udp: ReasonNoUDPRule},
		{allow: "* */udp", deny: "a.test", udp: "deny a.test", tcp: "deny a.test", query: "deny a.test"},
		{allow: "* */udp", deny: "a.test/udp", udp: "deny a.test/udp"},
		{allow: "* */udp", deny: "a.test/tcp", tcp: "deny a.test/tcp"},
		{allow: "203.0.113.1 */udp", isHost: true, udp: reasonHost},
		{allow: "203.0.113.1/udp *", isHost: true, tcp: reasonHost},
	} {
		p, isHost := mustPolicy(t, c.mode, c.allow, c.deny), func(netip.Addr) bool { return c.isHost }
		got := [3]string{p.CheckDatagram(d, isHost).Reason, p.CheckConnect(d.To, d.Names, isHost).Reason, p.CheckQuery("a.test.")}
		if got != [3]string{c.udp, c.tcp, c.query} {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestConnectDecisions(t *testing.T) {
	isHost := func(a netip.Addr) bool { return a.String() == "198.51.100.7" || a.String() == "2001:db8::7" }
	const unmatched = "no allow rule matches"
	for _, c := range []struct{ mode, allow, deny, to, name, want string }{
		{to: "203.0.113.1:443"},
		{to: "10.0.0.1:443"},
		{to: "[2001:db8::1]:443"},
		{to: "[64:ff9b::cb00:7101]:443"},
		{to: "127.0.0.1:80", want: ReasonLoopback},
		{to: "127.9.9.9:80", want: ReasonLoopback},
		{to: "0.0.0.0:80", want: ReasonLoopback},
		{to: "0.1.2.3:80", want: ReasonLoopback},
		{to: "[::]:80", want: ReasonLoopback},
		{to: "[::1]:80", want: ReasonLoopback},
		{to: "[::ffff:127.0.0.1]:80", want: ReasonLoopback},
		{to: "[::ffff:0.0.0.0]:80", want: ReasonLoopback},
		{to: "[::127.0.0.1]:80", want: ReasonLoopback},
		{to: "198.51.100.7:80", want: reasonHost},
		{to: "[::ffff:198.51.100.7]:80", want: reasonHost},
		{to: "[64:ff9b::198.51.100.7]:80", want: reasonHost},
		{to: "[2001:db8::7]:80", want: reasonHost},
		{to: "169.254.169.254:80", want: reasonLinkLocal},
		{to: "[::ffff:169.254.169.254]:80", want: reasonLinkLocal},
		{to: "[64:ff9b::a9fe:a9fe]:80", want: reasonLinkLocal},
		{to: "[2002:a9fe:a9fe::1]:80", want: reasonLinkLocal},
		{to: "[fe80::1%eth0]:80", want: reasonLinkLocal},
		{to: "[fd00:ec2::254]:80", want: reasonMetadata},
		{to: "100.100.100.200:80", want: reasonMetadata},
		{to: "168.63.129.16:80", want: reasonMetadata},
		{to: "224.0.0.1:80", want: reasonReserved},

		{mode: "none", to: "203.0.113.1:443", want: "the network is off"},
		{mode: "none", allow: "203.0.113.1", to: "203.0.113.1:443"},
		{allow: "203.0.113.0/24:443", to: "203.0.113.1:443"},
		{allow: "203.0.113.0/24:443", to: "[::ffff:203.0.113.1]:443"},
		{allow: "203.0.113.0/24:443", to: "203.0.113.1:80", want: unmatched},
		{allow: "203.0.113.0/24", to: "[2002:cb00:7101::1]:80", want: unmatched},
		{mode: "outbound", allow: "localhost:5432", to: "203.0.113.1:80"},
		{allow: "*.a.example", to: "203.0.113.1:443", name: "x.y.a.example."},
		{allow: "*.a.example", to: "203.0.113.1:443", name: "a.example.", want: unmatched},
		{allow: "*.a.example", to: "203.0.113.1:443", name: "xa.example.", want: unmatched},
		{allow: "*.a.example", to: "203.0.113.1:443", name: `x\.a.example.`, want: unmatched},
		{allow: "a.example", to: "203.0.113.1:443", want: unmatched},

		{deny: "10.0.0.0/8", to: "[::ffff:10.0.0.1]:80", want: "deny 10.0.0.0/8"},
		{deny: "10.0.0.0/8", to: "[64:ff9b::10.0.0.1]:80", want: "deny 10.0.0.0/8"},
		{deny: "10.0.0.0/8", allow: "a.example", to: "10.0.0.1:80", name: "a.example.", want: "deny 10.0.0.0/8"},
		{deny: "a.example:80", to: "10.0.0.1:80", name: "a.example.", want: "deny a.example:80"},
		{deny: "a.example:80", to: "10.0.0.1:443", name: "a.example."},
		{deny: ":25", to: "203.0.113.1:25", want: "deny :25"},

		// Only a rule that names a guarded address opens it.
		{allow: "localhost:5432", to: "127.0.0.1:5432"},
		{allow: "localhost:5432", to: "[::1]:5432"},
		{mode: "outbound", allow: "localhost:5432", to: "127.0.0.1:5433", want: ReasonLoopback},
		{allow: "198.51.100.7:80", to: "198.51.100.7:80"},
		{allow: "169.254.169.254", to: "169.254.169.254:80"},
		{allow: "198.51.100.0/24", to: "198.51.100.7:80", want: reasonHost},
		{allow: "*", to: "127.0.0.1:80", want: ReasonLoopback},
		{allow: "0.0.0.0/0", to: "169.254.169.254:80", want: reasonLinkLocal},
		{allow: "100.64.0.0/10", to: "100.100.100.200:80", want: reasonMetadata},
		{allow: "a.example:80", to: "169.254.169.254:80", name: "a.example.", want: reasonLinkLocal},
		{allow: "a.example:80", to: "127.0.0.1:80", name: "a.example.", want: ReasonLoopback},
	} {
		got := mustPolicy(t, c.mode, c.allow, c.deny).CheckConnect(netip.MustParseAddrPort(c.to), strings.Fields(c.name), isHost)
		if got.Reason != c.want || (got.Errno == 0) != (c.want == "") {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add("[2001:db8::]/32:1-2")
	f.Add("https://*.example.com:1/")
	f.Fuzz(func(t *testing.T, text string) {
		// A rule that matches every host must say so.
		if r, err := parseRule(text); err == nil && r.anyHost() && !strings.ContainsAny(text, "*:") {
			t.Errorf("%q matches every host", text)
		}
	})
}
