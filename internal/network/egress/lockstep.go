package egress

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// A lockstepConn is an HTTP/1 connection to a server that gives net/http no byte beyond the responses
// that it has asked for. net/http would quote such bytes in the embedder's log, with any secret that
// they echo, and a guest can provoke them: many servers send a body in answer to HEAD.
//
// A header and a chunked body end with a line, so it gives one line at a time, unless it knows a length.
type lockstepConn struct {
	net.Conn
	in *bufio.Reader
	// These count the requests that have been given the connection, have begun, and have been answered.
	assigned, begun, answered atomic.Int64
	// body is how many bytes are left of a body that is not chunked.
	body atomic.Int64
}

func inLockstep(conn net.Conn) net.Conn {
	return &lockstepConn{Conn: conn, in: bufio.NewReaderSize(conn, bufferSize/2)}
}

func (c *lockstepConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *lockstepConn) Write(p []byte) (int, error) {
	c.begun.Store(c.assigned.Load())
	return c.Conn.Write(p)
}

func (c *lockstepConn) Read(p []byte) (int, error) {
	if left := c.body.Load(); left > 0 {
		n, err := c.in.Read(p[:min(int64(len(p)), left)])
		c.body.Add(-int64(n))
		return n, err
	}
	if _, err := c.in.Peek(1); err != nil {
		return 0, err
	}
	if c.answered.Load() >= c.begun.Load() {
		return 0, io.EOF
	}
	ready, _ := c.in.Peek(min(len(p), c.in.Buffered())) // they are there
	if end := bytes.IndexByte(ready, '\n'); end >= 0 {
		ready = ready[:end+1]
	}
	return c.in.Read(p[:len(ready)])
}

// A lockstepTransport tells its lockstepConns where they are in each exchange.
type lockstepTransport struct{ *http.Transport }

func (t lockstepTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	var conn *lockstepConn // nil for HTTP/2
	response, err := t.Transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) {
			if conn, _ = got.Conn.(*lockstepConn); conn != nil {
				conn.assigned.Add(1)
			}
		},
		PutIdleConn: func(error) {
			if conn != nil {
				conn.answered.Add(1)
			}
		},
	})))
	switch {
	case err != nil || conn == nil || response.Body == http.NoBody || len(response.TransferEncoding) > 0:
	case response.ContentLength > 0:
		conn.body.Store(response.ContentLength)
	default: // a WebSocket, or a body that ends with the connection
		conn.body.Store(math.MaxInt64)
	}
	return response, err
}
