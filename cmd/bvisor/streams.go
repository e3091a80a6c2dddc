package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/term"

	"github.com/bvisor/bvisor"
)

// streams joins a command to this process's standard streams. The command
// never holds them itself: it gets pipes, or a terminal of its own.
type streams struct {
	terminal       *terminal // Set if standard input is one,
	input          *input    // and this if it is not.
	stdout, stderr *output
}

func connect(cmd *bvisor.Cmd) (s *streams, err error) {
	s = &streams{stdout: &output{file: os.Stdout}, stderr: &output{file: os.Stderr}}
	if sameFile(os.Stdout, os.Stderr) {
		s.stderr = s.stdout // One writer makes one pipe, which keeps the order.
	}
	cmd.Stdout, cmd.Stderr = s.stdout, s.stderr
	if term.IsTerminal(0) {
		s.terminal, err = newTerminal(cmd)
	} else {
		s.input, err = newInput(cmd)
	}
	return s, err
}

// start begins to pass input on, now that there is a command to take it.
func (s *streams) start() {
	if s.terminal != nil {
		s.terminal.start()
	} else {
		s.input.start()
	}
}

// release leaves standard input as the next program should find it.
func (s *streams) release() {
	if s.terminal != nil {
		s.terminal.release()
	} else {
		s.input.release()
	}
}

// lost returns an error if some of the command's output could not be written.
func (s *streams) lost() error {
	for _, out := range []*output{s.stdout, s.stderr} {
		if err := out.err.Load(); err != nil {
			return fmt.Errorf("the command's output was lost: %w; send it somewhere else", *err)
		}
	}
	return nil
}

// An output remembers a failed write, of which the command only learns that its
// pipe was closed.
type output struct {
	file io.Writer
	err  atomic.Pointer[error]
}

func (o *output) Write(p []byte) (int, error) {
	n, err := o.file.Write(p)
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		o.err.CompareAndSwap(nil, &err)
	}
	return n, err
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// fileType returns the type bits of f's mode, or ModeIrregular if unknown.
func fileType(f *os.File) os.FileMode {
	info, err := f.Stat()
	if err != nil {
		return os.ModeIrregular
	}
	return info.Mode().Type()
}
