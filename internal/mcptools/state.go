package mcptools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor"
)

// state is the model's shell and its interpreter.
type state struct {
	shell  slot[*bvisor.Session]
	python slot[*bvisor.Interpreter]
}

// slot holds a shell or an interpreter, which starts when it is first needed.
type slot[T interface {
	Err() error
	Close() error
}] struct {
	mutex   sync.Mutex
	current T
	started bool
	program string
}

// get returns one that runs the program, or the last program if that is empty. If it had to replace one unasked, the
// note says so.
func (s *slot[T]) get(program string, restart bool, start func(program string) (T, error)) (_ T, note string, _ error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	program = cmp.Or(program, s.program)
	if s.started && !restart && program == s.program && s.current.Err() == nil {
		return s.current, "", nil
	}
	next, err := start(program)
	if err != nil {
		return next, "", err
	}
	if s.started {
		_ = s.current.Close() // it cannot fail
		if !restart {
			note = "[this is a new process: the earlier variables, working directory and jobs are gone]\n"
		}
	}
	s.current, s.started, s.program = next, true, program
	return next, note, nil
}

func newState() *state {
	s := new(state)
	s.python.program = "python3"
	return s
}

func (t tools) addStateTools(server *mcp.Server, cut string) {
	add(server, "shell", false, t.shell, "Run a bash script in a shell that keeps its directory, variables, functions and jobs "+
		"from one call to the next. It has no input. A timeout ends the script and keeps the shell. For a server, use start_job."+cut)
	addWithImages(server, "run_code", false, t.runCode, "Run Python code in an interpreter that keeps its variables from one call to the next. "+
		"It returns the output, the value of the last expression, any traceback, and matplotlib's figures as images."+cut)
}

type shellInput struct {
	Command   string `json:"command" jsonschema:"the bash script"`
	TimeoutMS uint32 `json:"timeout_ms,omitempty" jsonschema:"milliseconds after which it is ended; by default, two minutes"`
	Restart   bool   `json:"restart,omitempty" jsonschema:"first replace the shell with a new one, and kill its jobs"`
}

func (t tools) shell(ctx context.Context, in shellInput) (string, error) {
	session, note, err := t.state.shell.get("", in.Restart, func(string) (*bvisor.Session, error) {
		return t.sb.Session(ctx, bvisor.SessionOptions{})
	})
	if err != nil {
		return "", err
	}
	var stdout, stderr excerpt
	res, err := session.RunWith(ctx, in.Command, bvisor.RunOptions{Timeout: t.timeout(in.TimeoutMS, defaultTimeout), Stdout: &stdout, Stderr: &stderr})
	if res == nil || errors.Is(err, bvisor.ErrClosed) {
		return "", err
	}
	text := note + describeEnd(res) + stdout.section("stdout") + stderr.section("stderr")
	if session.Err() != nil {
		text += "[the shell has ended; the next call starts a new one]\n"
	}
	return text, nil
}

type codeInput struct {
	Code      string `json:"code" jsonschema:"the Python code"`
	Python    string `json:"python,omitempty" jsonschema:"the interpreter, such as .venv/bin/python; by default the last one, or python3; a different one starts afresh"`
	TimeoutMS uint32 `json:"timeout_ms,omitempty" jsonschema:"milliseconds after which it is interrupted; by default, two minutes"`
	Restart   bool   `json:"restart,omitempty" jsonschema:"first replace the interpreter with a new one"`
}

func (t tools) runCode(ctx context.Context, in codeInput) (string, []mcp.Content, error) {
	python, note, err := t.state.python.get(in.Python, in.Restart, func(program string) (*bvisor.Interpreter, error) {
		return t.sb.Interpreter(ctx, bvisor.InterpreterOptions{Python: program})
	})
	if err != nil {
		return "", nil, err
	}
	var stdout, stderr, value, traceback excerpt
	res, err := python.RunCodeWith(ctx, in.Code, bvisor.RunOptions{Timeout: t.timeout(in.TimeoutMS, defaultTimeout), Stdout: &stdout, Stderr: &stderr})
	if res == nil || errors.Is(err, bvisor.ErrClosed) {
		return "", nil, err
	}
	text := note
	if _, _ = fmt.Fprint(&value, res.Text); res.Error != nil {
		_, _ = fmt.Fprint(&traceback, res.Error.Traceback)
	}
	if res.ExitCode != 0 || res.Limit != "" {
		text += describeEnd(&res.Result)
	}
	text += stdout.section("stdout") + stderr.section("stderr") + value.section("value") + traceback.section("error")
	var images []mcp.Content
	room := maxImage
	for _, png := range res.Images {
		if len(png) <= room {
			images, room = append(images, &mcp.ImageContent{Data: png, MIMEType: "image/png"}), room-len(png)
		}
	}
	if res.Truncated || len(images) < len(res.Images) {
		text += "[some of the value, the error or the images was too large, and is left out]\n"
	}
	if len(images) > 0 {
		text += fmt.Sprintf("images: %d\n", len(images))
	}
	return cmp.Or(text, "(no output)"), images, nil
}
