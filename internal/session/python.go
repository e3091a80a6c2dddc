package session

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

//go:embed driver.py
var pythonDriver string

const (
	// maxText is how many characters are kept of a value, of an error's message and of a traceback.
	maxText = 1 << 20
	// maxImages and maxImageBytes bound one script's images together.
	maxImages     = 64
	maxImageBytes = 16 << 20
)

// Python is the language of a Python interpreter, 3.8 or later.
func Python(program string) Language { return python{program} }

type python struct{ program string }

// The driver's source comes through the pipe, which keeps it out of the command line.
func (p python) command() (args, env []string) {
	return []string{p.program, "-u", "-c", fmt.Sprintf(
		`exec(compile(__import__("sys").stdin.buffer.read(%d), "<bvisor>", "exec"), {"__name__": "bvisor"})`, len(pythonDriver))}, nil
}

func request(fields ...any) string {
	line, _ := json.Marshal(fields) // they are numbers and strings
	return string(line) + "\n"
}

func (p python) setUp(id uint64) string {
	return pythonDriver + request(id, "set_up", maxText, maxImages, maxImageBytes)
}

// The detail is the interpreter's real path, which outlasts a venv and needs no working directory.
func (p python) holder(detail []byte) []string {
	var program string
	if json.Unmarshal(detail, &program) != nil || program == "" {
		program = p.program
	}
	return []string{program, "-I", "-S", "-B", "-c", "import posix; posix.read(0, 1)"}
}

func (python) attach(id uint64, pid int) string { return request(id, "attach", pid) }

func (python) run(id uint64, script string, merge bool, _ int) (string, string) {
	return request(id, "run", script, merge), ""
}

func (python) ping(id uint64) string { return request(id, "ping") }

// Scripts and their libraries take over SIGINT, but hardly ever this.
func (python) signals(bool) []unix.Signal { return []unix.Signal{unix.SIGURG} }

// JSON takes up to 12 bytes for a character, and 4 for 3 bytes of an image.
func (python) maxReply() int { return 3*12*maxText + 2*maxImageBytes }

// Value is what a Python script gave, besides its output.
type Value struct {
	Text      string
	Error     *Exception
	Images    [][]byte
	Truncated bool
}

// Exception is what a Python script raised.
type Exception struct{ Name, Message, Traceback string }

// Value decodes the detail of a Python script's outcome. A script that ended the interpreter has an error too.
func (o *Outcome) Value() (v Value) {
	failed := func(name, message string) Value {
		return Value{Error: &Exception{name, message, name + ": " + message + "\n"}}
	}
	// The list is bounded before it is decoded, since a guest can write any reply.
	var sent struct {
		Value
		Images [maxImages][]byte
	}
	switch {
	case o.Ended:
		return failed("InterpreterEnded", "the interpreter has ended, and its variables are lost: "+describe(o.Outcome))
	case json.Unmarshal(o.Detail, &sent) != nil:
		return failed("InterpreterError", "the interpreter's reply could not be read")
	}
	v = sent.Value
	v.Images = append(v.Images, slices.DeleteFunc(sent.Images[:], notPNG)...)
	return v
}

func notPNG(data []byte) bool { return !bytes.HasPrefix(data, []byte("\x89PNG\r\n\x1a\n")) }
