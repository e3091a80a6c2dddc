package serve

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bvisor/bvisor/internal/inside"
	"github.com/bvisor/bvisor/internal/stdio"
)

// lastOutputTimeout is how long the client of a cancelled command gets to take the end of its output.
const lastOutputTimeout = 5 * time.Second

// truncatingWriter passes on the start of a stream as it comes, or holds its end for flush. It drops the rest.
type truncatingWriter struct {
	to        io.Writer
	room      int
	end       *stdio.Capture
	truncated atomic.Bool
}

func (c *truncatingWriter) Write(p []byte) (int, error) {
	if c.end != nil {
		return c.end.Write(p)
	}
	keep := min(len(p), c.room)
	if c.room -= keep; keep < len(p) {
		c.truncated.Store(true)
	}
	_, err := c.to.Write(p[:keep])
	return len(p), err
}

// writer returns where a command writes one of its streams.
func (r *request) writer(to *stream, w *truncatingWriter) io.Writer {
	switch {
	case to == nil:
		return nil
	case !r.Capture:
		return to
	}
	limit := inside.OutputLimit(r.sb)
	if w.to, w.room = to, limit.Bytes; limit.KeepEnd {
		w.end = stdio.NewCapture(limit)
	}
	return w
}

// flush sends the ends that the writers hold. It sends them together, since the client may read either first.
func (r *request) flush(writers ...*truncatingWriter) {
	var sending sync.WaitGroup
	for _, w := range writers {
		if w.end == nil {
			continue
		}
		sending.Go(func() {
			data, truncated := w.end.Bytes()
			sent := make(chan struct{})
			defer close(sent)
			defer context.AfterFunc(r.ctx, func() { r.abortUnless(sent) })()
			_, err := w.to.Write(data)
			w.truncated.Store(truncated || err != nil)
		})
	}
	sending.Wait()
}

func (r *request) abortUnless(sent <-chan struct{}) {
	select {
	case <-sent:
	case <-time.After(lastOutputTimeout):
		for _, stream := range r.streams {
			stream.abort(context.Canceled)
		}
	}
}
