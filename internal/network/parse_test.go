package network

import (
	"fmt"
	"testing"
)

func TestMappings(t *testing.T) {
	for text, want := range map[string]string{
		"8080:80": "{127.0.0.1:8080 80}", "80": "{127.0.0.1:80 80}", "0:80": "{127.0.0.1:0 80}", ":80": "{127.0.0.1:0 80}",
		"0.0.0.0:1:2/tcp": "{0.0.0.0:1 2}", "[::1]:1:2": "{[::1]:1 2}", "localhost::80": "{127.0.0.1:0 80}",
		"": "", "80:0": "", "80:": "", "a:80": "", "70000:80": "", "host:1:2": "", "53:53/udp": "", "127.0.0.1:80": "",
	} {
		m, err := parseMapping(text)
		if (err != nil) != (want == "") || err == nil && fmt.Sprint(m) != want {
			t.Errorf("%q: got %v, %v; want %s", text, m, err, want)
		}
	}
}

func FuzzParsers(f *testing.F) {
	f.Add("[2001:db8::]/32:1-2")
	f.Add("https://*.example.com:1/")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseMapping(text)
		_, _ = decodeUnix([]byte(text))
		netlinkReplies([]byte(text), 1, routeReplies)
	})
}
