package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"slices"
)

const (
	// maxOpening is how much is read to find out what a connection carries.
	maxOpening = 2 * maxHeaderSize
	// maxMethodSize is the length of the longest method that is taken for HTTP's.
	maxMethodSize = 16
	// tlsHandshake is the first byte of a TLS connection.
	tlsHandshake = 0x16
)

// A replayed connection gives what has been read ahead before it reads on.
type replayed struct {
	net.Conn
	unread []byte
}

func (c *replayed) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *replayed) CloseWrite() error { return closeWrite(c.Conn) }

// readAhead waits for more bytes, and reports whether there were any.
func (c *replayed) readAhead() bool {
	const step = 4 << 10
	if len(c.unread) >= maxOpening {
		return false
	}
	c.unread = slices.Grow(c.unread, step)
	n, _ := c.Conn.Read(c.unread[len(c.unread):cap(c.unread)]) // the next read gives the error again
	c.unread = c.unread[:len(c.unread)+n]
	return n > 0
}

// An opening is what a connection starts with.
type opening struct {
	hello  *tls.ClientHelloInfo
	isHTTP bool
}

// sniff looks at a connection's first bytes, and leaves them unread. It only chooses who gets the
// connection: requests are parsed by net/http alone.
func sniff(c *replayed) (o opening) {
	if len(c.unread) > 0 && c.unread[0] == tlsHandshake {
		_ = tls.Server(&peeker{replayed: c}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			o.hello = hello
			return nil, io.EOF
		}}).Handshake() // it always fails
		return o
	}
	for {
		line, _, whole := bytes.Cut(c.unread, []byte("\n"))
		method, _, _ := bytes.Cut(line, []byte(" "))
		if len(method) == 0 || len(method) > maxMethodSize || bytes.ContainsFunc(method, func(r rune) bool { return r < 'A' || r > 'z' }) {
			return o
		}
		if whole || !c.readAhead() {
			return opening{isHTTP: bytes.Contains(line, []byte(" HTTP/1.")) || len(c.unread) >= maxOpening}
		}
	}
}

// A peeker reads a connection without using up its bytes, and writes nothing.
type peeker struct {
	*replayed
	offset int
}

func (c *peeker) Read(p []byte) (int, error) {
	if c.offset == len(c.unread) && !c.readAhead() {
		return 0, io.EOF
	}
	n := copy(p, c.unread[c.offset:])
	c.offset += n
	return n, nil
}

func (c *peeker) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
