// Package stdio connects a command's standard streams to its caller's readers and writers, through
// pipes and a pty. A guest never holds a file of the caller's.
//
// The order of calls is Open, then Abandon if the command could not start, or else Start and Wait.
package stdio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Config says where a command's streams lead.
type Config struct {
	// A nil Stdin is empty, and output to a nil writer is discarded.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Terminal       *Terminal // nil for none
}

// Streams are the pipes and the pty between one command and its caller. The zero value is ready to use.
type Streams struct {
	config Config

	guest [3]*os.File // closed once the command has its copies
	host  [3]*os.File // the other ends of those that are pipes
	pty   *os.File    // the master

	piped   [3]bool     // the caller has asked for the stream as a pipe
	typed   *os.File    // the reading end of InputPipe, if that leads to the pty
	readers []io.Closer // from OutputPipe

	command  Command
	outputs  []*output
	inputErr atomic.Pointer[error]
}

// Piped reports whether InputPipe or OutputPipe has been called for a stream.
func (s *Streams) Piped(stream int) bool { return s.piped[stream] }

// InputPipe returns a pipe to the standard input. Wait closes it.
func (s *Streams) InputPipe() (io.WriteCloser, error) {
	s.piped[0] = true
	if err := s.makePipe(0); err != nil {
		return nil, err
	}
	return s.host[0], nil
}

// OutputPipe returns a pipe for stream 1 or 2. Its writer goes in Config, and is closed when the
// command has ended and its output has been read.
func (s *Streams) OutputPipe(stream int) (io.ReadCloser, io.Writer) {
	reader, writer := io.Pipe()
	s.piped[stream], s.readers = true, append(s.readers, reader)
	return reader, pipeWriter{writer}
}

// pipeWriter marks a writer as OutputPipe's.
type pipeWriter struct{ *io.PipeWriter }

func (p pipeWriter) end() { _ = p.Close() }

// endedWriter is a writer that is told when the command has ended and all its output has been written.
type endedWriter interface{ end() }

// Open makes the command's descriptors 0, 1 and 2, which stay open until Start or Abandon.
// terminal is the one that is to be the controlling terminal, or -1.
func (s *Streams) Open(config Config) (fds [3]int, terminal int, err error) {
	s.config, terminal = config, -1
	if s.piped[0] && s.onTerminal(0) {
		s.typed, s.guest[0] = s.guest[0], nil
		s.config.Stdin = s.typed
	}
	var slave *os.File
	if config.Terminal != nil {
		if slave, err = s.openTerminal(); err != nil {
			return fds, terminal, err
		}
	}
	for i := range s.guest {
		switch {
		case s.onTerminal(i):
			s.guest[i], terminal = slave, i
		case i == 2 && !s.onTerminal(1) && SameWriter(config.Stdout, config.Stderr):
			s.guest[i] = s.guest[1]
		case s.guest[i] == nil:
			if err := s.makePipe(i); err != nil {
				closeFiles(slave)
				return fds, terminal, err
			}
		}
		fds[i] = int(s.guest[i].Fd())
	}
	return fds, terminal, nil
}

func (s *Streams) makePipe(stream int) (err error) {
	s.host[stream], s.guest[stream], err = Pipe(stream == 0)
	return err
}

// Pipe makes a pipe to a guest, or from one. Only the host's end is non-blocking.
func Pipe(toGuest bool) (host, guest *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	if toGuest {
		fds[0], fds[1] = fds[1], fds[0]
	}
	_ = unix.SetNonblock(fds[0], true)
	return os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "guest"), nil
}

// Abandon cleans up after a failed start, whether or not Open was called.
func (s *Streams) Abandon() {
	closeFiles(s.guest[:]...)
	closeFiles(s.host[:]...)
	closeFiles(s.pty)
	s.closeCallerPipes()
}

// closeCallerPipes closes the command's input, and the readers from OutputPipe.
func (s *Streams) closeCallerPipes() {
	closeFiles(s.host[0], s.typed)
	for _, reader := range s.readers {
		_ = reader.Close()
	}
}

// SameWriter reports whether two writers are one.
func SameWriter(a, b io.Writer) (same bool) {
	defer func() { _ = recover() }() // their type may not be comparable
	return a == b
}

// withFD calls act with a file's descriptor. Unlike Fd, it leaves the file non-blocking.
func withFD(file *os.File, act func(fd int) error) (failure error) {
	raw, err := file.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { failure = act(int(fd)) })
	}
	return errors.Join(err, failure)
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nil or closed already is fine
	}
}
