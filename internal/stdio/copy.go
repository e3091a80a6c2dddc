package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// Command is the running command whose streams are copied.
type Command interface {
	// Done is closed when the command has ended.
	Done() <-chan struct{}
	// Kill kills everything that the command has started.
	Kill(cause error)
}

// Start begins to copy. Output that background processes write after the command's end goes to drains.
func (s *Streams) Start(command Command, drains *Drains) {
	c := &s.config
	s.command = command
	closeFiles(s.guest[:]...)
	switch {
	case s.onTerminal(0) && c.Stdin != nil:
		go s.copyInput(s.pty, func() { _, _ = s.pty.WriteString("\x04") }) // end of file, as typed
	case c.Stdin != nil:
		go s.copyInput(s.host[0], func() { closeFiles(s.host[0]) })
	case !s.piped[0]:
		closeFiles(s.host[0])
	}
	screen := c.Stderr
	if s.onTerminal(1) {
		screen = c.Stdout
	}
	var writing sync.Mutex // the pty and a pipe can lead to one writer
	for i, from := range [...]*os.File{s.pty, s.host[1], s.host[2]} {
		if to := [...]io.Writer{screen, c.Stdout, c.Stderr}[i]; from != nil {
			out := &output{from: from, to: to, delivered: make(chan struct{})}
			if s.pty != nil {
				out.writing = &writing
			}
			s.outputs = append(s.outputs, out)
			go out.run(drains)
		}
	}
	go s.endOutputs()
}

// copyInput copies Stdin to the command, and then calls end.
func (s *Streams) copyInput(to io.Writer, end func()) {
	defer end()
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	for {
		n, err := s.config.Stdin.Read(buf[:])
		if _, refused := to.Write(buf[:n]); refused != nil || err == io.EOF {
			return // a command need not read its input
		}
		if err != nil {
			if !errors.Is(err, os.ErrClosed) {
				s.inputErr.Store(&err)
			}
			return
		}
	}
}

// outputGrace is how long output is still awaited after a command's end. A process substitution,
// for one, writes a moment after its shell has exited.
const outputGrace = 50 * time.Millisecond

// endOutputs ends the outputs when the command has ended, whether or not anyone calls Wait.
func (s *Streams) endOutputs() {
	<-s.command.Done()
	for _, out := range s.outputs {
		_ = out.from.SetReadDeadline(time.Now().Add(outputGrace))
	}
	for _, writer := range [...]io.Writer{s.config.Stdout, s.config.Stderr} {
		if pipe, ok := writer.(endedWriter); ok {
			go func() {
				for _, out := range s.outputs {
					if out.to == writer {
						<-out.delivered
					}
				}
				pipe.end()
			}()
		}
	}
}

// writerTimeout is how long Wait waits for a writer that blocks, once the command has been killed
// or the context has ended.
const writerTimeout = time.Second

var errGaveUp = errors.New("gave up waiting for the command's output to be written")

// Wait waits for the output of a command that has ended, and returns the first error in copying.
// It calls endSandbox if nothing else will free a pipe that a guest keeps locked.
func (s *Streams) Wait(ctx context.Context, killed bool, endSandbox func(cause error)) (err error) {
	defer s.watchForLockedPipe(endSandbox)()
	s.closeCallerPipes()
	giveUp, cancel := context.WithCancel(context.Background())
	defer cancel()
	giveUpSoon := func() { time.AfterFunc(writerTimeout, cancel) }
	if killed {
		giveUpSoon()
	}
	defer context.AfterFunc(ctx, giveUpSoon)()
	for _, out := range s.outputs {
		select {
		case <-out.delivered:
			if _, piped := out.to.(pipeWriter); err == nil && !piped {
				err = out.err
			}
		case <-giveUp.Done():
			closeFiles(out.from)
			err = errGaveUp
		}
	}
	// endOutputs does this too, but perhaps only after the caller has looked.
	for _, out := range s.outputs {
		if recent, ok := out.to.(*Recent); ok {
			recent.end()
		}
	}
	if failed := s.inputErr.Load(); err == nil && failed != nil {
		return fmt.Errorf("read the command's input: %w", *failed)
	}
	return err
}

var errPipeLocked = errors.New("a guest keeps a finished command's pipe locked")

// watchForLockedPipe watches a finished command's streams until stop is called. A splice that waits
// for a socket keeps its pipe locked, even against a close or a non-blocking read. So if no output
// moves, and the caller's writers are not the reason, it kills the command's remaining processes.
// If that does not help, it ends the sandbox.
func (s *Streams) watchForLockedPipe(endSandbox func(cause error)) (stop func()) {
	const interval = time.Second
	const killAfter, endAfter = 3, 6 // intervals without progress
	done := make(chan struct{})
	timer := time.AfterFunc(interval, func() {
		for last, idle := uint64(0), 0; idle < endAfter; {
			select {
			case <-done:
				return
			case <-time.After(interval):
			}
			sum, writing := uint64(0), false
			for _, out := range s.outputs {
				n := out.writes.Load()
				sum, writing = sum+n, writing || n%2 == 1
			}
			if idle++; writing || sum != last {
				last, idle = sum, 0
			}
			if idle == killAfter {
				s.command.Kill(errPipeLocked)
			}
		}
		endSandbox(errPipeLocked)
	})
	return func() {
		timer.Stop()
		close(done)
	}
}
