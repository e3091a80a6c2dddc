package egress

import (
	"bufio"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
)

func TestBytesBeyondAResponseAreNotLogged(t *testing.T) {
	var logged strings.Builder
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	for _, c := range []struct{ method, response, body string }{
		{"HEAD", "200 OK\r\nContent-Length: 16\r\n\r\n", ""},
		{"GET", "204 No Content\n\n", ""},
		{"GET", "200 OK\r\nContent-Length: 4\r\n\r\na\nbc", "a\nbc"},
		{"GET", "103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\na\nb\r\n0\r\nLast: x\r\n\r\n", "a\nb"},
	} {
		closed, dials := make(chan struct{}), 0
		transport := lockstepTransport{&http.Transport{MaxConnsPerHost: 1, DialContext: func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			if dials++; dials > 1 {
				return nil, net.ErrClosed
			}
			go func() {
				defer close(closed)
				in := bufio.NewReader(server)
				for _, surplus := range []string{"", testValue} {
					_, _ = http.ReadRequest(in)
					_, _ = io.WriteString(server, "HTTP/1.1 "+c.response+surplus)
				}
				_, _ = in.ReadByte()
			}()
			return inLockstep(client), nil
		}}}
		for range 2 {
			request, _ := http.NewRequest(c.method, "http://api.test/", nil)
			response, err := transport.RoundTrip(request)
			if err != nil {
				t.Fatalf("%q: %v", c.response, err)
			}
			if body, err := io.ReadAll(response.Body); string(body) != c.body || err != nil || response.Body.Close() != nil {
				t.Errorf("%q gave %q, %v", c.response, body, err)
			}
		}
		if <-closed; logged.Len() > 0 {
			t.Fatalf("%q: %s", c.response, logged.String())
		}
	}
}
