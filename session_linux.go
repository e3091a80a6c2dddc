package bvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/session"
	"github.com/bvisor/bvisor/internal/stdio"
)

// ErrSessionEnded is wrapped by the error from using a Session or an Interpreter that has exited, or has been
// killed or closed.
var ErrSessionEnded = session.ErrEnded

// Session is a shell that keeps its directory, variables, functions and jobs from one script to the next.
// It is safe for concurrent use, and runs one script at a time.
type Session struct {
	sandbox *Sandbox
	shell   *session.Session
}

// Session starts a shell, which lasts until it is closed or the sandbox's guests are killed. ctx bounds only the start.
func (s *Sandbox) Session(ctx context.Context, options SessionOptions) (*Session, error) {
	program := cmp.Or(options.Shell, s.Shell(ctx, "").Path)
	if strings.Contains(program, "/") && !strings.HasPrefix(program, "/") {
		program = s.absolute(options.Dir) + "/" + program // it is also run from elsewhere
	}
	shell, err := session.Start(ctx, s.forSession(options.Dir, options.User, options.Env), session.Shell(program))
	if err != nil {
		return nil, err
	}
	return &Session{s, shell}, nil
}

// Run runs a script with no input, and returns what it did, as Sandbox.Bash does.
//
// A timeout, or the end of ctx, ends the script and the processes that it started. The session and its earlier jobs stay.
// A script that ends the shell, as exit does, has the shell's status. Later ones fail with [ErrSessionEnded].
func (s *Session) Run(ctx context.Context, script string) (*Result, error) {
	return s.RunWith(ctx, script, RunOptions{})
}

// RunWith is Run with options.
func (s *Session) RunWith(ctx context.Context, script string, options RunOptions) (*Result, error) {
	if strings.ContainsRune(script, 0) {
		return nil, errors.New("the script has a NUL byte")
	}
	result, _, err := s.sandbox.runIn(ctx, s.shell, script, options)
	return result, err
}

// Restart kills the shell and all that it started, and starts a new one with the same options.
func (s *Session) Restart(ctx context.Context) error { return s.shell.Restart(ctx) }

// Err returns nil while the shell runs, and then the error that Run would give.
func (s *Session) Err() error { return s.shell.Err() }

// ActorID returns the ID of the shell's command actor.
func (s *Session) ActorID() string { return s.shell.ActorID() }

// Close kills the shell and all that it started, for good. It may be called again.
func (s *Session) Close() error {
	s.shell.Close()
	return nil
}

func (s *Sandbox) forSession(sessionDir, user string, sessionEnv []string) session.Sandbox {
	sessionEnv = slices.Clone(sessionEnv)
	start := func(ctx context.Context, args, env []string, dir string, files [3]*os.File) (*actors.Command, error) {
		c := s.Command(context.WithoutCancel(ctx), args[0], args[1:]...) // ctx's deadline is not the command's
		c.Dir, c.Env, c.Timeout = cmp.Or(dir, sessionDir), slices.Concat(sessionEnv, env), NoTimeout
		c.User = user
		spec, err := c.spec()
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return nil, err
		}
		spec.Stdio, spec.Terminal = [3]int{int(files[0].Fd()), int(files[1].Fd()), int(files[2].Fd())}, -1
		command, err := s.tree.Run(ctx, spec)
		return command, c.explain(err)
	}
	return session.Sandbox{Start: start, Err: s.Err, Drains: &s.drains}
}

// runIn has a result and an outcome if the script began.
func (s *Sandbox) runIn(ctx context.Context, in *session.Session, script string, options RunOptions) (*Result, *session.Outcome, error) {
	request := session.Request{Script: script, Stdout: options.Stdout, Stderr: options.Stderr, Timeout: cmp.Or(options.Timeout, s.timeout)}
	if request.Timeout < 0 {
		return nil, nil, fmt.Errorf("the timeout is negative (%v); use 0 for the sandbox's", request.Timeout)
	}
	stdout, stderr := stdio.NewCapture(s.output), stdio.NewCapture(s.output)
	if request.Stdout == nil {
		request.Stdout = stdout
	}
	if request.Stderr == nil {
		request.Stderr = stderr
	}
	outcome, err := in.Run(ctx, request)
	if outcome == nil {
		return nil, nil, err
	}
	result := newResult(outcome.Outcome)
	result.Stdout, result.StdoutTruncated = stdout.Bytes()
	result.Stderr, result.StderrTruncated = stderr.Bytes()
	if cause := outcome.Cause; cause != nil && (errors.Is(cause, ErrClosed) || errors.Is(cause, ctx.Err())) {
		err = cause
	}
	return result, outcome, err
}
