package serve

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/bvisor/bvisor"
)

// sessionFields are those of the operations on handles.
type sessionFields struct {
	Handle     uint64 `json:"handle"`
	Shell      text   `json:"shell"`
	Python     text   `json:"python"`
	Code       text   `json:"code"`
	KeepRecent int    `json:"keep_recent"`
	Since      int64  `json:"since"`
}

// stateful is what a session and an interpreter have in common.
type stateful interface {
	Restart(context.Context) error
	ActorID() string
}

func startSession(r *request) (any, error) {
	return r.hold(func() (stateful, error) {
		return r.sb.Session(r.ctx, bvisor.SessionOptions{Shell: string(r.Shell), Dir: string(r.Dir), User: string(r.User), Env: asStrings(r.Env)})
	})
}

func startInterpreter(r *request) (any, error) {
	return r.hold(func() (stateful, error) {
		return r.sb.Interpreter(r.ctx, bvisor.InterpreterOptions{Python: string(r.Python), Dir: string(r.Dir), User: string(r.User), Env: asStrings(r.Env)})
	})
}

func (r *request) hold(start func() (stateful, error)) (any, error) {
	if r.Handle == 0 {
		return nil, fmt.Errorf("%s needs a handle", r.Op)
	}
	started, err := start()
	if err != nil {
		return nil, err
	}
	r.handle.made.resolve(started, nil)
	return map[string]any{"actor": started.ActorID()}, nil
}

func restart(r *request) (any, error) {
	if r.Handle == 0 {
		return map[string]any{}, r.sb.RestartInterpreter(r.ctx)
	}
	s, err := held[stateful](r)
	if err == nil {
		err = s.Restart(r.ctx)
	}
	if err != nil {
		return nil, err
	}
	return map[string]any{"actor": s.ActorID()}, nil
}

func runInSession(r *request) (any, error) {
	session, err := held[*bvisor.Session](r)
	switch {
	case err != nil:
		return nil, err
	case r.Script == nil:
		return nil, errors.New("session_run needs a script")
	}
	return r.runScript(func(options bvisor.RunOptions) (*bvisor.Result, error) {
		return session.RunWith(r.ctx, string(*r.Script), options)
	})
}

func runCode(r *request) (any, error) {
	run := r.sb.RunCodeWith
	if r.Handle != 0 {
		interpreter, err := held[*bvisor.Interpreter](r)
		if err != nil {
			return nil, err
		}
		run = interpreter.RunCodeWith
	}
	var code *bvisor.CodeResult
	result, err := r.runScript(func(options bvisor.RunOptions) (_ *bvisor.Result, err error) {
		if code, err = run(r.ctx, string(r.Code), options); code == nil {
			return nil, err
		}
		return &code.Result, err
	})
	if err != nil {
		return nil, err
	}
	result["text"], result["images"], result["truncated"] = code.Text, append([][]byte{}, code.Images...), code.Truncated
	if code.Error != nil {
		result["error"] = map[string]string{"name": code.Error.Name, "message": code.Error.Message, "traceback": code.Error.Traceback}
	}
	return result, nil
}

// runScript gives a script its turn and the request's streams. Once it has begun it has a result, as a command does.
func (r *request) runScript(run func(bvisor.RunOptions) (*bvisor.Result, error)) (map[string]any, error) {
	if err := r.awaitTurn(); err != nil {
		return nil, err
	}
	var stdout, stderr truncatingWriter
	options := bvisor.RunOptions{
		Timeout: r.TimeoutMS.duration(), Stdout: orDiscard(r.writer(r.output, &stdout)), Stderr: orDiscard(r.writer(r.stderr, &stderr)),
	}
	if r.stderr == r.output {
		options.Stderr = options.Stdout
	}
	result, err := run(options)
	if result == nil {
		return nil, err
	}
	r.flush(&stdout, &stderr)
	return describeResult(result, &stdout, &stderr), nil
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}
