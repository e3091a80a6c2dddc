package serve

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/bvisor/bvisor"
)

// maxOpen bounds the requests, and the streams, that a client has open.
const maxOpen = 65536

type server struct {
	ctx    context.Context
	out    sender
	meters meters

	mutex     sync.Mutex
	requests  map[uint64]*request
	streams   map[uint64]*stream
	sandboxes map[uint64]*promise[*hosted]
	pools     map[uint64]*promise[*bvisor.Pool]
	handles   handles
	questions map[uint64]chan<- text
	asked     uint64
}

// promise is a value that a request is still making.
type promise[T any] struct {
	ready chan struct{}
	once  sync.Once
	value T
	err   error
}

func newPromise[T any]() *promise[T] { return &promise[T]{ready: make(chan struct{})} }

func (p *promise[T]) resolve(value T, err error) {
	p.once.Do(func() {
		p.value, p.err = value, err
		close(p.ready)
	})
}

func (p *promise[T]) await(ctx context.Context) (value T, err error) {
	select {
	case <-p.ready:
		return p.value, p.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// Serve answers a client until its input ends or it breaks the protocol, and then closes every sandbox.
func Serve(ctx context.Context, in io.Reader, out io.Writer, version string) error {
	ctx, cancel := context.WithCancel(ctx)
	s := &server{
		ctx: ctx, out: sender{to: out}, handles: handles{}, requests: map[uint64]*request{}, streams: map[uint64]*stream{},
		sandboxes: map[uint64]*promise[*hosted]{}, questions: map[uint64]chan<- text{},
		pools: map[uint64]*promise[*bvisor.Pool]{},
	}
	s.out.send(outgoing{Protocol: protocolVersion, Version: version}, nil)
	err := s.readAll(bufio.NewReaderSize(in, 64<<10))
	cancel()
	s.closeAll()
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	s.out.send(outgoing{Fatal: err.Error()}, nil)
	return err
}

func (s *server) readAll(in io.Reader) error {
	for {
		frame, err := readFrame(in)
		if err == nil {
			err = s.route(frame)
		}
		if err != nil {
			return err
		}
	}
}

// closeAll does not wait for requests, which may be writing to a client that no longer reads.
func (s *server) closeAll() {
	var closing sync.WaitGroup
	s.mutex.Lock()
	for _, p := range s.pools {
		closing.Go(func() { _ = closeWhenFilled(p) })
	}
	for _, p := range s.sandboxes {
		closing.Go(func() {
			if sb, err := p.await(context.Background()); err == nil {
				_ = sb.Close() // the client has gone, so the error cannot be reported
			}
		})
	}
	s.mutex.Unlock()
	closing.Wait()
}

// route passes a frame to its request or stream. It never blocks.
func (s *server) route(frame *incoming) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch {
	case frame.ID != 0:
		return s.begin(frame)
	case frame.Stream != 0:
		if stream := s.streams[frame.Stream]; stream != nil {
			return stream.accept(frame)
		}
	case frame.Cancel != 0:
		if r := s.requests[frame.Cancel]; r != nil {
			r.cancel()
		}
	case frame.Answer != 0:
		if answer := s.questions[frame.Answer]; answer != nil {
			delete(s.questions, frame.Answer)
			answer <- frame.Refuse
		}
	default:
		return errors.New("a frame has no id, stream, cancel or answer")
	}
	return nil
}

// begin registers all that later frames can refer to, and starts the request. The caller holds the mutex.
func (s *server) begin(frame *incoming) (err error) {
	switch {
	case s.requests[frame.ID] != nil:
		return fmt.Errorf("request %d is already open", frame.ID)
	case len(s.requests) >= maxOpen || len(s.streams) >= maxOpen:
		return fmt.Errorf("more than %d requests or streams are open", maxOpen)
	}
	r := &request{server: s, id: frame.ID, command: newPromise[*bvisor.Cmd]()}
	for _, wanted := range []struct {
		id uint64
		to **stream
	}{{frame.Input, &r.input}, {frame.Output, &r.output}, {frame.Stderr, &r.stderr}} {
		switch {
		case wanted.id == 0:
		case wanted.to == &r.stderr && frame.Stderr == frame.Output:
			r.stderr = r.output
		case s.streams[wanted.id] != nil:
			return fmt.Errorf("stream %d is already open", wanted.id)
		default:
			*wanted.to = newStream(wanted.id, &s.out, wanted.to == &r.input)
			s.streams[wanted.id], r.streams = *wanted.to, append(r.streams, *wanted.to)
		}
	}
	invalid := json.Unmarshal(frame.raw, &r.fields)
	r.parent, r.subject = s.sandboxes[r.Sandbox], s.requests[r.Command]
	if err := r.routePool(); err != nil {
		return err
	}
	if id := r.creates(); id != 0 {
		if s.sandboxes[id] != nil || s.pools[id] != nil {
			return fmt.Errorf("sandbox %d already exists", id)
		}
		r.created = newPromise[*hosted]()
		s.sandboxes[id] = r.created
	}
	if err := s.handles.enter(r); err != nil {
		return err
	}
	r.ctx, r.cancel = context.WithCancel(s.ctx)
	s.requests[r.id] = r
	go r.serve(invalid)
	return nil
}
