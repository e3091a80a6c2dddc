package main

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// echoWait is how long an echo is expected. None comes if the command has
// turned echo off.
const echoWait = time.Second

// An echoFilter drops the private terminal's echo of lines that the caller's
// terminal has already shown. When in doubt it drops nothing.
type echoFilter struct {
	out io.Writer

	state    sync.Mutex
	expected [][]byte
	until    time.Time
}

func (f *echoFilter) expect(line []byte) {
	f.state.Lock()
	defer f.state.Unlock()
	f.expire()
	if len(line) > 0 {
		f.expected = append(f.expected, bytes.ReplaceAll(line, []byte("\n"), []byte("\r\n")))
		f.until = time.Now().Add(echoWait)
	}
}

func (f *echoFilter) expire() {
	if time.Now().After(f.until) {
		f.expected = nil
	}
}

func (f *echoFilter) Write(p []byte) (int, error) {
	rest := p
	f.state.Lock()
	f.expire()
	for len(f.expected) > 0 && bytes.HasPrefix(rest, f.expected[0]) {
		rest, f.expected = rest[len(f.expected[0]):], f.expected[1:]
	}
	f.state.Unlock()
	n, err := f.out.Write(rest)
	return len(p) - len(rest) + n, err
}
