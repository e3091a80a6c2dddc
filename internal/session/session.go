// Package session keeps a shell or a Python interpreter running in a sandbox, and has it run one script after another.
//
// That program, the driver, reads requests from its standard input, and answers on its standard output with lines of
// the form "ID STATUS [DETAIL]". Scripts can reach neither. They write to two other pipes, so no output has to be
// searched for a mark. When a script leaves a process behind, the next one gets new pipes.
package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/stdio"
)

// ErrEnded means that the driver has gone, with its state.
var ErrEnded = errors.New("the session has ended")

// maxScript is the longest script, in bytes.
const maxScript = 8 << 20

// Sandbox is what a session needs of its sandbox.
type Sandbox struct {
	// Start runs a command with no timeout, on descriptors that stay the caller's. Its env is added to the session's.
	// An empty dir is the session's.
	Start func(ctx context.Context, args, env []string, dir string, stdio [3]*os.File) (*actors.Command, error)
	// Err says why the sandbox has ended, or is nil.
	Err    func() error
	Drains *stdio.Drains
}

// Language is how to start one kind of driver, and how to word each request to it.
type Language interface {
	// command returns the driver's command line, and variables for its environment.
	command() (args, env []string)
	// setUp is the first request. Its detail goes to holder.
	setUp(id uint64) string
	// holder returns a command that waits for its input.
	holder(detail []byte) []string
	// attach has the driver open the standard output and error of another process, for the scripts that follow.
	attach(id uint64, pid int) string
	// run is answered twice: as id once it has been read whole, and as id+1 when the script has ended. The driver is
	// sent rest between the two. last is the status of the script before.
	run(id uint64, script string, merge bool, last int) (request, rest string)
	// ping is answered when the driver is idle. A signal may make it drop the start of one.
	ping(id uint64) string
	// signals make the driver abandon a script. It must be made to insist if it waits for a process, or has not obeyed.
	signals(insist bool) []unix.Signal
	// maxReply is the longest line that the driver sends.
	maxReply() int
}

// Request is a script to run.
type Request struct {
	Script         string
	Stdout, Stderr io.Writer
	Timeout        time.Duration // zero for none
}

// Outcome is how a script ended.
type Outcome struct {
	actors.Outcome
	// Detail is what the driver said besides the status.
	Detail []byte
	// Ended says that the driver ended too.
	Ended bool
}

// Session is a driver, and those that replace it. It is safe for concurrent use.
type Session struct {
	sandbox  Sandbox
	language Language
	// busy holds a value while a script runs or a driver starts. Those who wait for it go in order.
	busy chan struct{}

	mutex  sync.Mutex
	driver *driver
	closed bool
}

// Start starts a session. ctx bounds only the start.
func Start(ctx context.Context, sandbox Sandbox, language Language) (*Session, error) {
	d, err := startDriver(ctx, sandbox, language)
	if err != nil {
		return nil, err
	}
	return &Session{sandbox: sandbox, language: language, busy: make(chan struct{}, 1), driver: d}, nil
}

func (s *Session) current() (d *driver, closed bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.driver, s.closed
}

func (s *Session) acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.busy <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Session) release() { <-s.busy }

var errClosed = fmt.Errorf("%w: it was closed", ErrEnded)

// Err returns nil if a script can be run, and otherwise why not.
func (s *Session) Err() error {
	d, closed := s.current()
	if closed && s.sandbox.Err() == nil {
		return errClosed
	}
	return d.err()
}

// ActorID returns the ID of the driver's command.
func (s *Session) ActorID() string {
	d, _ := s.current()
	return d.command.ID()
}

// Run runs a script once those before it have ended. There is an outcome if the script began. With one, an error is
// about the output.
func (s *Session) Run(ctx context.Context, r Request) (*Outcome, error) {
	if len(r.Script) > maxScript {
		return nil, fmt.Errorf("the script is longer than %d MiB; write it to a file, and run that", maxScript>>20)
	}
	if err := s.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.release()
	if err := s.Err(); err != nil {
		return nil, err
	}
	d, _ := s.current()
	return d.run(ctx, r)
}

// Restart kills the driver and all that it started, and starts another.
func (s *Session) Restart(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d, _ := s.current()
	d.kill(actors.ErrKilled)
	return s.Revive(ctx)
}

// Revive is Restart, but only if the driver has ended.
func (s *Session) Revive(ctx context.Context) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer s.release()
	old, closed := s.current()
	if closed || old.err() == nil {
		return s.Err()
	}
	old.kill(actors.ErrKilled)
	d, err := startDriver(ctx, s.sandbox, s.language)
	if err != nil {
		return err
	}
	s.mutex.Lock()
	s.driver, closed = d, s.closed
	s.mutex.Unlock()
	if closed {
		d.kill(actors.ErrKilled)
		return errClosed
	}
	return nil
}

// Close kills the driver and all that it started.
func (s *Session) Close() {
	s.mutex.Lock()
	s.closed = true
	s.mutex.Unlock()
	d, _ := s.current()
	d.kill(actors.ErrKilled)
}
