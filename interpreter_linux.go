package bvisor

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"unicode/utf8"

	"github.com/bvisor/bvisor/internal/session"
)

// Interpreter is a Python interpreter that keeps its variables and modules from one piece of code to the next.
// It is safe for concurrent use, and runs one piece at a time.
type Interpreter struct {
	sandbox *Sandbox
	python  *session.Session
}

// Interpreter starts an interpreter, which lasts until it is closed or the sandbox's guests are killed.
// ctx bounds only the start.
func (s *Sandbox) Interpreter(ctx context.Context, options InterpreterOptions) (*Interpreter, error) {
	python, err := session.Start(ctx, s.forSession(options.Dir, options.User, options.Env), session.Python(cmp.Or(options.Python, "python3")))
	if err != nil {
		return nil, err
	}
	return &Interpreter{s, python}, nil
}

// RunCode runs Python code with no input. An exception or a timeout is in the result, and is no error.
//
// A timeout, or the end of ctx, raises KeyboardInterrupt and kills the processes that the code started. If the code has
// not ended five seconds later, the interpreter is killed. Once that has ended, RunCode fails with [ErrSessionEnded].
func (i *Interpreter) RunCode(ctx context.Context, code string) (*CodeResult, error) {
	return i.RunCodeWith(ctx, code, RunOptions{})
}

// RunCodeWith is RunCode with options.
func (i *Interpreter) RunCodeWith(ctx context.Context, code string, options RunOptions) (*CodeResult, error) {
	if !utf8.ValidString(code) {
		return nil, errors.New("the code is not valid UTF-8")
	}
	result, outcome, err := i.sandbox.runIn(ctx, i.python, code, options)
	if result == nil {
		return nil, err
	}
	value := outcome.Value()
	return &CodeResult{*result, value.Text, (*CodeError)(value.Error), value.Images, value.Truncated}, err
}

// Restart kills the interpreter and all that it started, and starts a new one with the same options.
func (i *Interpreter) Restart(ctx context.Context) error { return i.python.Restart(ctx) }

// Err returns nil while the interpreter runs, and then the error that RunCode would give.
func (i *Interpreter) Err() error { return i.python.Err() }

// ActorID returns the ID of the interpreter's command actor.
func (i *Interpreter) ActorID() string { return i.python.ActorID() }

// Close kills the interpreter and all that it started, for good. It may be called again.
func (i *Interpreter) Close() error {
	i.python.Close()
	return nil
}

// defaultInterpreter is the one that a sandbox starts when it is first needed.
type defaultInterpreter struct {
	mutex   sync.Mutex
	started *Interpreter
}

func (d *defaultInterpreter) get(ctx context.Context, s *Sandbox) (_ *Interpreter, isNew bool, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if isNew = d.started == nil; isNew {
		d.started, err = s.Interpreter(ctx, InterpreterOptions{})
	}
	return d.started, isNew, err
}

// RunCode is Interpreter.RunCode in the sandbox's own interpreter, which is "python3". That starts at the first call,
// and again at the first call after it has ended.
func (s *Sandbox) RunCode(ctx context.Context, code string) (*CodeResult, error) {
	return s.RunCodeWith(ctx, code, RunOptions{})
}

// RunCodeWith is RunCode with options.
func (s *Sandbox) RunCodeWith(ctx context.Context, code string, options RunOptions) (*CodeResult, error) {
	i, _, err := s.interpreter.get(ctx, s)
	if err != nil {
		return nil, err
	}
	result, err := i.RunCodeWith(ctx, code, options)
	if result != nil || !errors.Is(err, ErrSessionEnded) {
		return result, err
	}
	if err := i.python.Revive(ctx); err != nil {
		return nil, err
	}
	return i.RunCodeWith(ctx, code, options)
}

// RestartInterpreter gives RunCode a new interpreter. It kills the old one, and all that that started.
func (s *Sandbox) RestartInterpreter(ctx context.Context) error {
	i, isNew, err := s.interpreter.get(ctx, s)
	if isNew {
		return err
	}
	return i.Restart(ctx)
}
