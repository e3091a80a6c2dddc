package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func TestRequests(t *testing.T) {
	p, err := new(Policy).WithHTTP(
		[]string{"get, head a.test/docs/*", "POST a.test/*/run", "https://b.test/x", "c.test:8443/x", "*.d.test/@team/*"},
		[]string{"a.test/docs/private/*", "DELETE e.test", "e.test/admin", "192.0.2.1/raw"})
	if err != nil {
		t.Fatal(err)
	}
	for request, allowed := range map[string]bool{
		"GET a.test 443 /docs/a/b": true, "HEAD a.test 80 /docs/": true, "GET a.test 443 /docs": false, "PUT a.test 443 /docs/a": false,
		"get a.test 443 /docs/a": false, "GET a.test 443 /DOCS/a": false, "POST a.test 443 /x/y/run": true, "POST a.test 443 /run": false,
		"POST a.test 443 /delete?/run": false, "GET a.test 443 /docs/100%": true, "GET a.test 443 /docs/..a": true,

		"GET a.test 443 /docs/../x": false, "GET a.test 443 /docs/%2e%2e/x": false, `GET a.test 443 /docs/..\x`: false,
		"GET a.test 443 /docs/..;/x": false, "GET a.test 443 /docs/%2525252e": false,
		"GET a.test 443 /docs//Private/a": false, "GET a.test 443 /docs/private": false, "GET a.test 443 /docs/private;a/b": false,
		"GET a.test 443 /docs/%70rivate/a": false,

		"GET b.test 443 /x": true, "GET b.test 80 /x": false, "GET c.test 8443 /y": false, "GET c.test 443 /y": true,
		"GET x.d.test 443 /@team/a": true, "GET x.d.test 443 /a": false, "GET d.test 443 /a": true,
		"GET e.test 443 /a": true, "delete e.test 443 /a": false, "GET e.test 443 /admin/": false, "GET e.test 443 /admin/a": true,
		"GET f.test 443 /raw": false, "GET f.test 443 /a": true,
	} {
		f := strings.Fields(request)
		d := Destination{To: netip.MustParseAddrPort("192.0.2.1:" + f[2]), Names: []string{f[1] + "."}}
		if why := p.CheckRequest(d, f[0], f[3]); allowed != (why == "") {
			t.Errorf("%s: got %q", request, why)
		}
	}
}

func TestBadHTTPRules(t *testing.T) {
	for rule, want := range map[string]string{
		"": "write [METHOD]", "GET": "write [METHOD]", "GET a.test /x": "write [METHOD]", "GTE a.test/": "not a method", "/x": "no host",
		"a.test/x?y": "query", "a.test/../x": "..", "a.test/%": "%25", "ftp://a.test/": "scheme", "a.test:x/": "port", "a.test/x,b.test/y": "by itself",
	} {
		if _, err := new(Policy).WithHTTP(nil, []string{rule}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", rule, err, want)
		}
	}
}

func TestIsHostName(t *testing.T) {
	for name, want := range map[string]bool{"a-b.test.": true, "127.0.0.1.": false, "127.0x1.": false, `a\013\010b.test.`: false, "a@b.test.": false, "*.test.": false} {
		if IsHostName(name) != want {
			t.Errorf("%q: want %v", name, want)
		}
	}
}
