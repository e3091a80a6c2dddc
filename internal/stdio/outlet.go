package stdio

import (
	"context"
	"io"
	"os"
	"sync/atomic"
	"time"
)

// Outlet is a pipe that carries the output of one piece of work after another, each to a writer of its own.
// It is for one goroutine at a time.
type Outlet struct {
	from    *os.File
	current *output
	to      *detachable
}

// NewOutlet also returns the guest's end, which the caller closes. Any user can open that again through /proc.
func NewOutlet() (*Outlet, *os.File, error) {
	host, guest, err := Pipe(false)
	if err != nil {
		return nil, nil, err
	}
	_ = guest.Chmod(0o666) // cannot fail on a new pipe
	return &Outlet{from: host}, guest, nil
}

// Begin starts to copy to a writer.
func (o *Outlet) Begin(to io.Writer) {
	o.to = &detachable{to: to}
	out := &output{from: o.from, to: o.to, delivered: make(chan struct{})}
	o.current = out
	go func() {
		out.copyUntilDeadline()
		close(out.delivered)
	}()
}

// End has the copy stop after what has been written so far. If processes linger, they get a moment more.
func (o *Outlet) End(lingering bool) {
	deadline := time.Now()
	if lingering {
		deadline = deadline.Add(outputGrace)
	}
	_ = o.from.SetReadDeadline(deadline)
}

// Wait waits for the end of the copy, and returns the writer's first error. It gives up soon after ctx has ended.
// After an error the Outlet must be retired.
func (o *Outlet) Wait(ctx context.Context) error {
	select {
	case <-o.current.delivered:
		return o.to.err
	case <-ctx.Done():
	}
	select {
	case <-o.current.delivered:
		return o.to.err
	case <-time.After(writerTimeout):
		o.to.detached.Store(true)
		return errGaveUp
	}
}

// Retire discards what is written from now on, and closes the pipe once no guest has it.
func (o *Outlet) Retire(drains *Drains) {
	go func() {
		if o.current != nil {
			<-o.current.delivered
		}
		drains.discard(o.from)
	}()
}

// detachable drops what comes after its writer's first error. SIGPIPE would kill the shell that holds the pipe.
type detachable struct {
	to       io.Writer
	detached atomic.Bool
	err      error
}

func (d *detachable) Write(p []byte) (int, error) {
	if d.err == nil && !d.detached.Load() {
		if _, err := d.to.Write(p); err != nil {
			d.err = writeError(err)
		}
	}
	return len(p), nil
}
