package session

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/stdio"
)

const (
	// startTimeout bounds the start of a program that turns out to be no shell or interpreter.
	startTimeout = 30 * time.Second
	// maxNoise is how much is kept of what a driver says that is no reply.
	maxNoise = 1000
)

// driver is one run of a shell or an interpreter.
type driver struct {
	sandbox  Sandbox
	language Language
	command  *actors.Command
	holder   []string

	requests chan string
	replies  chan reply
	// silent is closed when no more replies can come. noise may be read from then on.
	silent chan struct{}
	noise  []byte

	// working is held while a script runs, and guards the rest.
	working sync.Mutex
	lastID  uint64
	status  int
	outlets []*stdio.Outlet // none if the next script needs new ones
	// signalled says that a signal may still be on its way to the driver.
	signalled bool
}

type reply struct {
	id     uint64
	status int
	detail []byte
}

func startDriver(ctx context.Context, sandbox Sandbox, language Language) (*driver, error) {
	args, env := language.command()
	requests, input, err := stdio.Pipe(true)
	if err != nil {
		return nil, err
	}
	replies, output, err := stdio.Pipe(false)
	var command *actors.Command
	if err == nil {
		command, err = sandbox.Start(ctx, args, env, "", [3]*os.File{input, output, output})
	}
	if closeFiles(input, output); err != nil {
		closeFiles(requests, replies)
		return nil, err
	}
	d := &driver{
		sandbox: sandbox, language: language, command: command,
		requests: make(chan string, 2), replies: make(chan reply), silent: make(chan struct{}),
	}
	go d.write(requests)
	go d.read(replies)
	go d.cleanUp(requests, replies)

	starting, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("it did not answer in %v", startTimeout))
	defer cancel()
	ready, err := d.ask(starting, language.setUp)
	if err == nil {
		d.holder = language.holder(ready.detail)
		return d, nil
	}
	if d.kill(err); errors.Is(err, ErrEnded) {
		err = errors.New(describe(command.Outcome()))
	}
	if stopped := cmp.Or(ctx.Err(), sandbox.Err()); stopped != nil {
		return nil, stopped
	}
	<-d.silent
	return nil, fmt.Errorf("cannot start a session with %q: %w; it wrote %q", args[0], err, bytes.TrimSpace(d.noise))
}

// A guest can keep a pipe locked, so whoever runs a script leaves all use of pipes to other goroutines.

func (d *driver) write(to io.Writer) {
	for {
		select {
		case request := <-d.requests:
			_, _ = io.WriteString(to, request) // it fails only if the driver will never answer
		case <-d.command.Done():
			return
		}
	}
}

func (d *driver) read(from io.Reader) {
	defer close(d.silent)
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, d.language.maxReply())
	for lines.Scan() {
		r, ok := parseReply(lines.Bytes())
		if !ok {
			d.noise = append(append(d.noise, lines.Bytes()...), '\n')
			d.noise = bytes.Clone(d.noise[max(0, len(d.noise)-maxNoise):])
			continue
		}
		select {
		case d.replies <- r:
		case <-d.command.Done():
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		d.command.Kill(errors.New("it sent a reply that was too long"))
	}
}

func parseReply(line []byte) (r reply, ok bool) {
	id, rest, _ := bytes.Cut(line, []byte(" "))
	status, detail, _ := bytes.Cut(rest, []byte(" "))
	number, badID := strconv.ParseUint(string(id), 10, 64)
	code, badStatus := strconv.ParseUint(string(status), 10, 8)
	if badID != nil || badStatus != nil {
		return r, false
	}
	return reply{number, int(code), bytes.Clone(detail)}, true
}

// cleanUp closes the pipes once the driver has ended.
func (d *driver) cleanUp(requests, replies *os.File) {
	const lastWords = 100 * time.Millisecond // a background job may hold the pipe open
	<-d.command.Done()
	select {
	case <-d.silent:
	case <-time.After(lastWords):
	}
	closeFiles(requests, replies)
	d.working.Lock()
	defer d.working.Unlock()
	d.retireOutlets()
}

func (d *driver) retireOutlets() {
	d.retire(d.outlets)
	d.outlets = nil
}

func (d *driver) retire(outlets []*stdio.Outlet) {
	for _, outlet := range outlets {
		outlet.Retire(d.sandbox.Drains)
	}
}

func (d *driver) kill(cause error) {
	d.command.Kill(cause)
	<-d.command.Done()
}

// err returns nil while the driver runs, and then why it no longer does.
func (d *driver) err() error {
	if err := d.sandbox.Err(); err != nil {
		return err
	}
	select {
	case <-d.command.Done():
		return fmt.Errorf("%w: %s; restart it", ErrEnded, describe(d.command.Outcome()))
	default:
		return nil
	}
}

func describe(o actors.Outcome) string {
	switch {
	case errors.Is(o.Cause, actors.ErrLimit):
		return "it reached the " + o.Limit + " limit"
	case o.Cause != nil:
		return o.Cause.Error()
	case o.Status.Signaled():
		return fmt.Sprintf("it got the signal %q", o.Status.Signal())
	}
	return fmt.Sprintf("it exited with status %d", o.Status.ExitStatus())
}

func (d *driver) newID() uint64 {
	d.lastID++
	return d.lastID
}

// ask sends a request, and waits for its reply.
func (d *driver) ask(ctx context.Context, request func(id uint64) string) (reply, error) {
	id := d.newID()
	return d.exchange(ctx, request(id), id)
}

// exchange sends text, if there is any, and waits for a reply with the given id or a later one.
func (d *driver) exchange(ctx context.Context, text string, id uint64) (reply, error) {
	unsent := d.requests
	if text == "" {
		unsent = nil
	}
	for {
		select {
		case unsent <- text:
			unsent = nil
		case r := <-d.replies:
			if id <= r.id && r.id <= d.lastID {
				return r, nil
			}
		case <-d.command.Done():
			return reply{}, d.err()
		case <-ctx.Done():
			return reply{}, context.Cause(ctx)
		}
	}
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nil is fine
	}
}
