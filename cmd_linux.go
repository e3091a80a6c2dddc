package bvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/stdio"
)

// Cmd is a command in a sandbox. It is used as an [os/exec.Cmd] is, and cannot be used twice.
type Cmd struct {
	// Path is the program. Without a slash it is looked for in the command's PATH, in the sandbox.
	Path string
	// Args is the whole command line, starting with the program's name.
	Args []string
	// Env holds "NAME=value" entries that are added to the sandbox's.
	Env []string
	// Dir is the working directory; by default, or if relative, it goes by the sandbox's.
	Dir string
	// User, if set, is who the command runs as in place of the sandbox's user: a name, a uid or "uid:gid". It may be
	// one that was added in the sandbox. HOME, USER and LOGNAME follow it. It gains no rights on the host.
	User string

	// Stdin, Stdout and Stderr are copied through pipes, so that a guest never holds the caller's
	// own file or terminal. A nil Stdin is empty, and output to a nil writer is discarded. If Stdout
	// and Stderr are the same, they share a pipe and keep their order.
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// KeepRecent, if set, is the size of a buffer that takes the place of a nil Stdout and Stderr. It
	// holds the last bytes written, for RecentOutput, and never holds the command up. The most is 64 MiB.
	KeepRecent int

	// Timeout, if set, replaces Config.Timeout. NoTimeout lifts it.
	Timeout time.Duration

	// Terminal gives the command a pty of this size as its controlling terminal and its streams.
	// Stdin is typed into it, and what it shows goes to Stdout.
	Terminal *TerminalSize
	// TerminalStreams, if any is set, limits the pty to those of descriptors 0, 1 and 2. When 1 is
	// not among them, what the pty shows goes to Stderr.
	TerminalStreams [3]bool

	// Result is set by Wait.
	Result *Result

	sandbox *Sandbox
	ctx     context.Context
	streams stdio.Streams
	recent  *stdio.Recent
	command *actors.Command
	// unwatch stops ctx from killing the command.
	unwatch func() bool
	// interruption is the error of the context or the sandbox, if one of them ended the command.
	interruption    error
	started, waited bool
}

var errNotStarted = errors.New("the command has not been started")

// Command prepares a command. If ctx ends before the command does, all that it started is killed.
func (s *Sandbox) Command(ctx context.Context, name string, arg ...string) *Cmd {
	return &Cmd{Path: name, Args: append([]string{name}, arg...), sandbox: s, ctx: ctx}
}

// Run starts the command and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Start returns once the program is running. One that cannot be run gives a [*StartError], and a
// Dir that cannot be entered an [*fs.PathError] whose Op is "chdir".
func (c *Cmd) Start() error {
	switch {
	case c.sandbox == nil:
		return errors.New("a Cmd must come from Sandbox.Command")
	case c.started:
		return errors.New("the command has already been started")
	}
	c.started = true
	spec, err := c.spec()
	if err == nil {
		err = c.keepRecent()
	}
	if err == nil {
		spec.Stdio, spec.Terminal, err = c.streams.Open(stdio.Config{Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Terminal: c.terminal(spec.User)})
	}
	var command *actors.Command
	if err == nil {
		command, err = c.sandbox.tree.Run(c.ctx, spec)
		err = c.explain(err)
	}
	if err != nil {
		c.streams.Abandon()
		return err
	}
	c.command = command
	c.unwatch = context.AfterFunc(c.ctx, func() { command.Kill(c.ctx.Err()) })
	c.streams.Start(command, &c.sandbox.drains)
	return nil
}

func (c *Cmd) spec() (*actors.Spec, error) {
	s := c.sandbox
	spec := &actors.Spec{Program: c.Path, Args: c.Args, Dir: s.absolute(c.Dir), Timeout: s.timeout}
	spec.Deadline, _ = c.ctx.Deadline()
	if len(spec.Args) == 0 {
		spec.Args = []string{c.Path}
	}
	hasNUL := func(text string) bool { return strings.ContainsRune(text, 0) }
	switch {
	case c.ctx.Err() != nil:
		return nil, c.ctx.Err()
	case c.Path == "":
		return nil, &StartError{c.Path, ErrNotFound}
	case hasNUL(c.Path) || hasNUL(c.Dir) || slices.ContainsFunc(c.Args, hasNUL):
		return nil, &StartError{c.Path, fmt.Errorf("its path, directory or an argument has a NUL byte: %w", syscall.EINVAL)}
	case c.Timeout < 0:
		return nil, fmt.Errorf("the timeout is negative (%v); use 0 for the sandbox's", c.Timeout)
	case c.Timeout == NoTimeout:
		spec.Timeout = 0
	case c.Timeout > 0:
		spec.Timeout = c.Timeout
	}
	id, err := s.commandIdentity(c.User)
	if err != nil {
		return nil, err
	}
	spec.User = id.cred
	secrets := s.tree.Secrets()
	spec.Env, err = mergeEnvironment([]string{"PWD=" + spec.Dir}, s.env, id.environment(s.tree.User()), secrets.Variables(s.env), c.Env)
	secrets.Conceal(spec.Env)
	spec.SearchPath = lookUpVariable(spec.Env, "PATH")
	if size := totalLength(spec.Args) + totalLength(spec.Env); size > maxCommandSize {
		return nil, &StartError{c.Path, syscall.E2BIG}
	}
	return spec, err
}

// maxCommandSize is the most that Linux ever accepts as arguments and environment.
const maxCommandSize = 6 << 20

func totalLength(list []string) (n int) {
	for _, text := range list {
		n += len(text) + 1
	}
	return n
}

// explain wraps an error that is about the program, not the directory or the sandbox.
func (c *Cmd) explain(err error) error {
	var badDir *fs.PathError
	switch {
	case err == nil || errors.Is(err, ErrClosed) || errors.Is(err, ErrEngine) || errors.As(err, &badDir):
		return err
	case errors.Is(err, syscall.ENOENT):
		return &StartError{c.Path, fmt.Errorf("%w, or its interpreter is missing: %w", ErrNotFound, err)}
	}
	return &StartError{c.Path, err}
}

// Wait waits for the command's first process to end and for its output, and sets Result. It returns
// an [*ExitError] unless the exit status is 0.
//
// It does not wait for a Stdin that blocks, or for background processes. Those live on, and what
// they write afterwards is discarded.
func (c *Cmd) Wait() error {
	switch {
	case c.command == nil:
		return errNotStarted
	case c.waited:
		return errors.New("the command has already been waited for")
	}
	c.waited = true
	<-c.command.Done()
	c.unwatch()
	outcome := c.command.Outcome()
	c.Result = newResult(outcome)
	if cause := outcome.Cause; cause != nil && (errors.Is(cause, ErrClosed) || errors.Is(cause, c.ctx.Err()) || errors.Is(cause, context.DeadlineExceeded)) {
		c.interruption = cause
	}
	err := c.streams.Wait(c.ctx, outcome.Cause != nil, c.sandbox.tree.End)
	if c.Result.ExitCode != 0 {
		return &ExitError{c.Result, outcome.Cause}
	}
	return err
}

// Signal sends a signal to the command's first process.
func (c *Cmd) Signal(signal os.Signal) error { return c.signal(signal, false) }

// SignalGroup sends a signal to the first process's group, as a terminal does for Ctrl-C.
func (c *Cmd) SignalGroup(signal os.Signal) error { return c.signal(signal, true) }

func (c *Cmd) signal(signal os.Signal, group bool) error {
	const lastSignal = 64
	number, known := signal.(syscall.Signal)
	switch {
	case c.command == nil:
		return errNotStarted
	case !known || number < 0 || number > lastSignal:
		return fmt.Errorf("%v is not a Linux signal", signal)
	}
	return c.command.Signal(number, group)
}

// Kill kills everything that the command has started, daemons too. It also works after Wait.
func (c *Cmd) Kill() error {
	if c.command == nil {
		return errNotStarted
	}
	c.command.Kill(actors.ErrKilled)
	return nil
}

// Output runs the command and returns its standard output, up to Config.MaxOutput bytes. Result
// tells if there was more, and holds the standard error unless Stderr was set.
func (c *Cmd) Output() ([]byte, error) {
	if c.Stderr != nil {
		return c.collect(c.newCapture(), nil)
	}
	return c.collect(c.newCapture(), c.newCapture())
}

// CombinedOutput is Output for both streams together.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	if c.Stderr != nil {
		return nil, errors.New("the command's Stderr is already set")
	}
	both := c.newCapture()
	return c.collect(both, both)
}

func (c *Cmd) newCapture() *stdio.Capture {
	if c.sandbox == nil {
		return stdio.NewCapture(stdio.OutputLimit{})
	}
	return stdio.NewCapture(c.sandbox.output)
}

func (c *Cmd) collect(stdout, stderr *stdio.Capture) ([]byte, error) {
	if c.Stdout != nil {
		return nil, errors.New("the command's Stdout is already set")
	}
	if c.Stdout = stdout; stderr != nil {
		c.Stderr = stderr
	}
	err := c.Run()
	r := c.Result
	if r == nil {
		return nil, err
	}
	if r.Stdout, r.StdoutTruncated = stdout.Bytes(); stderr != nil && stderr != stdout {
		r.Stderr, r.StderrTruncated = stderr.Bytes()
	}
	return r.Stdout, err
}
