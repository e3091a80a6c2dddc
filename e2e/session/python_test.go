package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func pythonSandbox(t *testing.T, setup string) *bvisor.Sandbox {
	harness.Require(t, "python3")
	t.Parallel()
	return harness.New(t, bvisor.Config{Dir: harness.Fixture(t, setup)})
}

// expectCode takes the result as "text|error's name|stdout|stderr".
func expectCode(t *testing.T, run func(context.Context, string) (*bvisor.CodeResult, error), code, want string) *bvisor.CodeResult {
	t.Helper()
	r, err := run(harness.Context(t), code)
	must(t, err)
	var raised bvisor.CodeError
	if r.Error != nil {
		raised = *r.Error
	}
	if got := fmt.Sprintf("%s|%s|%s|%s", r.Text, raised.Name, r.Stdout, r.Stderr); got != want {
		t.Fatalf("%s: got %.300q, want %.300q\n%s", code, got, want, raised.Traceback)
	}
	return r
}

func TestRunCode(t *testing.T) {
	sb := pythonSandbox(t, "echo 'raise SystemExit' | tee json.py token.py >ast.py")
	for _, step := range [][2]string{
		{"", "|||"},
		{"[name for name in dir() if name[0] != '_'], __name__", "([], '__main__')|||"},
		{"import os, sys\nx = 20\ndef f(n: int):\n    return x + n\nf(1); f(22)", "42|||"},
		{"_ + 1, f.__annotations__", "(43, {'n': <class 'int'>})|||"},
		{"print('é', end=''); os.system('echo child; echo err >&2'); sys.stdout.buffer.write(b'\\xff\\0'); None", "||échild\n\xff\x00|err\n"},
		{"def broken(:", "|SyntaxError||"},
		{"print('not run')\nreturn", "|SyntaxError||"},
		{"'\x00'", "|" + map[bool]string{true: "SyntaxError", false: "ValueError"}[nulIsSyntax(t, sb)] + "||"},
		{"input()", "|EOFError||"},
		{"exit(3)", "|SystemExit||"},
		{"sys.stdin.read()", "''|||"},
		{"class Odd(Exception):\n    def __str__(self): 1/0\nraise Odd", "|Odd||"},
		{"class Odd:\n    def __repr__(self): 1/0\nOdd()", "|ZeroDivisionError||"},
		{"os.close(1); os.close(2)", "|||"},
		{"print(open('new.py', 'w').write('y = 5'))", "||5\n|"},
		{"import new; new.y", "5|||"},
		{"pid = os.fork()\nif pid: os.waitpid(pid, 0)\nbool(pid)", "True|||"},
		{"os.chdir('/'); import pickle; pickle.loads(pickle.dumps(f))(1)", "21|||"},
		{"import asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, x)", "20|||"},
		{"import subprocess; p = subprocess.Popen('read x; echo late', shell=True, stdin=-1)", "|||"},
		{"p.communicate(); print('own')", "||own\n|"},
	} {
		expectCode(t, sb.RunCode, step[0], step[1])
	}
	r := expectCode(t, sb.RunCode, "print('before')\nf('text')", "|TypeError|before\n|")
	equal(t, "the status", r.ExitCode, 1)
	contains(t, "the message", r.Error.Message, "unsupported operand")
	contains(t, "the traceback", r.Error.Traceback, "\", line 4, in f\n    return x + n\n")
	equal(t, "the traceback's frames", strings.Count(r.Error.Traceback, "  File "), 2)

	r, err := sb.RunCode(harness.Context(t), "'x' * 2_000_000")
	must(t, err)
	equal(t, "a long value", fmt.Sprint(len(r.Text), r.Truncated), "1048576 true")
	_, err = sb.RunCode(harness.Context(t), "'\xff'")
	contains(t, "code that is not text", fmt.Sprint(err), "UTF-8")
}

// nulIsSyntax asks Python, whose versions differ.
func nulIsSyntax(t *testing.T, sb *bvisor.Sandbox) bool {
	return strings.Contains(harness.Bash(t, sb, `python3 -I -S -c 'compile("\0", "", "exec")' 2>&1 || true`), "SyntaxError")
}

func TestEndingCodeKeepsTheInterpreter(t *testing.T) {
	harness.InOneSetting(t)
	sb := pythonSandbox(t, "")
	expectCode(t, sb.RunCode, "import asyncio, os, subprocess, time; x = 1; job = subprocess.Popen(['sleep', '1000'])", "|||")
	for _, code := range []string{
		"print(); time.sleep(200)", "print()\nwhile True: pass", "os.system('echo; sleep 200'); time.sleep(200)",
		"print(); await asyncio.sleep(200)", "try: print(); time.sleep(200)\nexcept BaseException: time.sleep(200)",
	} {
		ctx, cancel := context.WithCancel(harness.Context(t))
		r, err := sb.RunCodeWith(ctx, code+"\nx = 2", bvisor.RunOptions{Stdout: onWrite(func([]byte) { cancel() })})
		if !errors.Is(err, context.Canceled) || r == nil || r.Reason != bvisor.Canceled || r.Error == nil || r.Error.Name != "KeyboardInterrupt" {
			t.Fatalf("%s: %+v, %v", code, r, err)
		}
		expectCode(t, sb.RunCode, "x", "1|||")
		equal(t, "the processes", running(t, sb, "sleep"), "sleep 1000")
	}
}

func TestInterpretersEndAndRestart(t *testing.T) {
	harness.InOneSetting(t)
	sb, ctx := pythonSandbox(t, "python3 -m venv --without-pip env; echo 'v = 7' >$(echo env/lib/*/site-packages)/only_here.py"), harness.Context(t)
	venv, err := sb.Interpreter(ctx, bvisor.InterpreterOptions{Python: "bin/python", Dir: "env", Env: []string{"A=b"}})
	must(t, err)
	expectCode(t, venv.RunCode, "import only_here, os; only_here.v, os.environ['A']", "(7, 'b')|||")
	expectCode(t, sb.RunCode, "x = 1; import only_here", "|ModuleNotFoundError||")
	contains(t, "the tree", running(t, sb, "bin/python"), "bin/python -u -c")

	r := expectCode(t, venv.RunCode, "print('last'); os._exit(9)", "|InterpreterEnded|last\n|")
	equal(t, "the status", r.ExitCode, 9)
	_, err = venv.RunCode(ctx, "1")
	equal(t, "after its end", errors.Is(err, bvisor.ErrSessionEnded), true)
	must(t, venv.Restart(ctx))
	expectCode(t, venv.RunCode, "import only_here; os", "|NameError||")

	expectCode(t, sb.RunCode, "x", "1|||")
	must(t, sb.RestartInterpreter(ctx))
	expectCode(t, sb.RunCode, "y = 1; x", "|NameError||")
	must(t, sb.Reset(ctx))
	expectCode(t, sb.RunCode, "y", "|NameError||")

	_, err = sb.Interpreter(ctx, bvisor.InterpreterOptions{Python: "python-missing"})
	equal(t, "a missing program", errors.Is(err, bvisor.ErrNotFound), true)
	_, err = sb.Interpreter(ctx, bvisor.InterpreterOptions{Env: []string{"PYTHONHOME=/missing"}})
	contains(t, "one that cannot start", fmt.Sprint(err), "encodings")
}

func TestFigures(t *testing.T) {
	harness.InOneSetting(t)
	sb := pythonSandbox(t, "printf 'a,b\\n1,2\\n3,4\\n5,6\\n' >a.csv")
	r, err := sb.RunCode(harness.Context(t), "import pandas as pd, matplotlib.pyplot as plt; df = pd.read_csv('a.csv')")
	if must(t, err); r.Error != nil && r.Error.Name == "ModuleNotFoundError" {
		harness.Missing(t, "pandas and matplotlib")
	}
	for _, step := range []struct {
		code, text string
		images     int
	}{
		{"df.plot(); df.shape", "(3, 2)", 1},
		{"1", "1", 0},
		{"plt.figure(figsize=(1, 1)).text(0, 0, 'a'); plt.show(); plt.close(); f = plt.figure(figsize=(1, 1)); f.text(0, 0, 'b'); f", "<Figure size 100x100 with 0 Axes>", 2},
		{"f", "<Figure size 100x100 with 0 Axes>", 1},
		{"from PIL import Image\nclass Picture:\n    _repr_png_ = Image.new('L', (2, 2))._repr_png_\n    __repr__ = lambda _: 'p'\nPicture()", "p", 1},
	} {
		r := expectCode(t, sb.RunCode, step.code, step.text+"|||")
		equal(t, "the images of "+step.code, len(r.Images), step.images)
		for _, image := range r.Images {
			_, err := png.Decode(bytes.NewReader(image))
			must(t, err)
		}
	}
}
