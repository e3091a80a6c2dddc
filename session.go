package bvisor

import (
	"io"
	"time"
)

// SessionOptions configures a [Session]. The zero value works.
type SessionOptions struct {
	// Shell is bash, or a POSIX shell such as dash. By default it is the one that Bash uses.
	Shell string
	// Dir, Env and User are what the shell starts with, as in Cmd.
	Dir  string
	Env  []string
	User string
}

// InterpreterOptions configures an [Interpreter]. The zero value works.
type InterpreterOptions struct {
	// Python is the program, such as ".venv/bin/python". By default it is "python3". It must be 3.8 or later.
	Python string
	// Dir, Env and User are what the interpreter starts with, as in Cmd.
	Dir  string
	Env  []string
	User string
}

// RunOptions configures one script of a Session or an Interpreter. The zero value works.
type RunOptions struct {
	// Timeout, if set, replaces Config.Timeout. NoTimeout lifts it.
	Timeout time.Duration
	// Stdout and Stderr, if set, get the output as it comes, in place of the Result. If they are the same, it keeps its order.
	Stdout, Stderr io.Writer
}

// CodeResult is what some Python code did. Its ExitCode is 1 if it raised an exception.
type CodeResult struct {
	Result
	// Text is the repr of the last statement's value. It is empty if that is no expression, or gives None.
	Text string
	// Error is nil unless the code raised an exception, or the interpreter ended.
	Error *CodeError
	// Images are PNG files: the figures that matplotlib drew, and the last value if that is an image.
	Images [][]byte
	// Truncated says that Text or Error was cut at 1,048,576 characters, or Images at 64 or at 16 MiB.
	Truncated bool
}

// CodeError is an exception. Its fields are the guest's own text.
type CodeError struct {
	// Name is that of its class. It is "InterpreterEnded" if the interpreter ended while it ran the code.
	Name      string
	Message   string
	Traceback string
}

func (e *CodeError) Error() string { return e.Name + ": " + e.Message }
