package egress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// bufferSize is the size of the pieces in which a body is copied.
const bufferSize = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferSize]byte)(b)) }

// A response is the one way to the guest, so that no header, trailer, body or WebSocket frame gets
// there without being searched for echoes. It sends each piece of a body at once.
type response struct {
	to     http.ResponseWriter
	echoes echoes
	body   io.Writer
	masker *masker
	// upload is the request's body, if HTTP/1 must read all of it before the next request.
	upload *upload
}

func newResponse(w http.ResponseWriter, r *http.Request) *response {
	out := &response{to: w, body: flushing{w}}
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		// Otherwise the server would discard the rest of the request when the response starts.
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 has it
		out.upload = &upload{ReadCloser: r.Body}
	}
	return out
}

// An upload is a request's body that knows whether it has been read.
type upload struct {
	io.ReadCloser
	ended atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err == io.EOF {
		u.ended.Store(true)
	}
	return n, err
}

func (r *response) Header() http.Header { return r.to.Header() }

func (r *response) WriteHeader(status int) {
	header := r.Header()
	r.echoes.replaceInHeader(header)
	if status < http.StatusOK {
		r.to.WriteHeader(status)
		return
	}
	if _, ok := header["Content-Type"]; !ok {
		header["Content-Type"] = nil // or net/http would guess one
	}
	if r.upload != nil && !r.upload.ended.Load() {
		header.Set("Connection", "close")
	}
	if len(r.echoes) > 0 {
		r.masker = &masker{echoes: r.echoes, out: r.body, holds: !strings.HasPrefix(header.Get("Content-Type"), "application/grpc")}
		r.body = r.masker
	}
	r.to.WriteHeader(status)
}

func (r *response) Write(p []byte) (int, error) { return r.body.Write(p) }

// Flush is for a header whose body is slow to start.
func (r *response) Flush() {
	if r.masker != nil {
		r.masker.mu.Lock() // its timer writes too
		defer r.masker.mu.Unlock()
	}
	_ = http.NewResponseController(r.to).Flush() // a write will fail too
}

// finish must be called before the handler returns.
func (r *response) finish() {
	if r.masker != nil {
		r.masker.release()
		r.echoes.replaceInHeader(r.Header()) // which now has the trailers
	}
}

// Hijack is for a WebSocket. A server's frames are not scrambled, so echoes can be found in them.
func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.to).Hijack()
	if err != nil {
		return nil, nil, err
	}
	socket := &webSocket{Conn: conn, in: buffered.Reader, out: conn}
	if len(r.echoes) > 0 {
		socket.out = &masker{echoes: r.echoes, out: conn}
	}
	return socket, buffered, nil
}

type webSocket struct {
	net.Conn
	in  io.Reader
	out io.Writer
}

func (c *webSocket) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *webSocket) Write(p []byte) (int, error) { return c.out.Write(p) }

type flushing struct{ to http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.to.Write(p)
	if err == nil {
		err = http.NewResponseController(f.to).Flush()
	}
	return n, err
}
