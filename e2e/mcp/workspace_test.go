package mcp

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/png"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor/e2e/harness"
)

type step struct {
	tool string
	args arguments
	want string
}

// play takes a want that ends in "..." for the start of the result.
func play(t *testing.T, call func(string, arguments) string, steps []step) {
	t.Helper()
	for _, s := range steps {
		got := call(s.tool, s.args)
		if start, cut := strings.CutSuffix(s.want, "..."); got != s.want && (!cut || !strings.HasPrefix(got, start)) {
			t.Fatalf("%s %.200v: got %.400q, want %q", s.tool, s.args, got, s.want)
		}
	}
}

const replaced = "[this is a new process: the earlier variables, working directory and jobs are gone]\n"

func TestOnlyToolsThatReadAreMarkedSo(t *testing.T) {
	session, _ := connect(t, harness.Dir(t))
	var marked []string
	for tool, err := range session.Tools(harness.Context(t), nil) {
		if err != nil {
			t.Fatal(err)
		}
		if tool.Annotations.ReadOnlyHint {
			marked = append(marked, tool.Name)
		}
	}
	harness.SameLines(t, "list_files list_jobs read_file read_job show_changes view_file", strings.Join(marked, " "))
}

func TestShell(t *testing.T) {
	_, call := connect(t, harness.Fixture(t, "mkdir app; : >secret"), "--hide", "secret")
	play(t, call, []step{
		{"shell", arguments{"command": "cd app; x=1"}, "exit code: 0\n"},
		{"shell", arguments{"command": "sleep 100", "timeout_ms": 20}, "exit code: 137\nended by: timeout\n..."},
		{"shell", arguments{"command": "echo $PWD $x; cat ../secret 2>/dev/null"}, "exit code: 1\n" + hidden() + "stdout:\n$DIR/app 1\n"},
		{"shell", arguments{"command": "exit 3"}, "exit code: 3\n[the shell has ended; the next call starts a new one]\n"},
		{"shell", arguments{"command": "echo $PWD $x; x=2"}, replaced + "exit code: 0\nstdout:\n$DIR\n"},
		{"shell", arguments{"command": "echo ${x-unset}", "restart": true}, "exit code: 0\nstdout:\nunset\n"},
	})
}

func TestTheModelCannotLengthenOtherTimeouts(t *testing.T) {
	_, call := connect(t, harness.Dir(t), "--timeout", "100ms")
	play(t, call, []step{
		{"shell", arguments{"command": "sleep 20", "timeout_ms": 60000}, "exit code: 137\nended by: timeout\n..."},
		{"start_job", arguments{"command": "sleep 20"}, "started job 1, which is killed after 100ms"},
		{"read_job", arguments{"job": 1, "until_end": true}, "exit code: 137\nended by: timeout\n"},
	})
}

func TestCodeAndImages(t *testing.T) {
	harness.Require(t, "python3")
	var picture bytes.Buffer
	dir := harness.Dir(t)
	if png.Encode(&picture, image.NewGray(image.Rect(0, 0, 3, 2))) != nil || os.WriteFile(dir+"/picture", picture.Bytes(), 0o644) != nil {
		t.Fatal("cannot make the picture")
	}
	session, call := connect(t, dir)
	play(t, call, []step{
		{"run_code", arguments{"code": "class P:\n _repr_png_ = lambda _: open('picture', 'rb').read()"}, "(no output)"},
		{"run_code", arguments{"code": "print('out'); P.__name__", "python": "python3"}, "stdout:\nout\nvalue:\n'P'\n"},
		{"run_code", arguments{"code": "1/0"}, "exit code: 1\nerror:\nTraceback (most recent call last):\n..."},
		{"run_code", arguments{"code": "1", "python": "missing"}, `error: cannot run "missing"...`},
		{"run", arguments{"command": "cp picture large; truncate -s 4M large"}, "exit code: 0\n"},
		{"view_file", arguments{"path": "large"}, "error: the image is larger than 3840 KiB..."},
	})
	for tool, args := range map[string]arguments{"view_file": {"path": "picture"}, "run_code": {"code": "P()"}} {
		res, err := session.CallTool(harness.Context(t), &mcp.CallToolParams{Name: tool, Arguments: args})
		if err != nil || len(res.Content) != 2 {
			t.Fatalf("%s: %v, %v", tool, res, err)
		}
		if got := res.Content[1].(*mcp.ImageContent); got.MIMEType != "image/png" || !bytes.Equal(got.Data, picture.Bytes()) {
			t.Errorf("%s: %s, %q", tool, got.MIMEType, got.Data)
		}
	}
	play(t, call, []step{{"run_code", arguments{"code": "'P' in dir()", "restart": true}, "value:\nFalse\n"}})
}

func TestViewAndEdit(t *testing.T) {
	_, call := connect(t, harness.Fixture(t, `printf 'one\ntwo\naaa\ntwo' >text; chmod 750 text; ln -s text link; printf 'a\r\nb\r\n' >dos; : >empty
		printf '\0\1' >binary; seq 10000 >long; { printf 'é%.0s' {1..50000}; printf '\nnext\n'; } >wide`))
	edit := func(path, from, to string) arguments {
		return arguments{"path": path, "old_text": from, "new_text": to}
	}
	play(t, call, []step{
		{"view_file", arguments{"path": "text"}, "1\tone\n2\ttwo\n3\taaa\n4\ttwo\n"},
		{"view_file", arguments{"path": "long", "start_line": 9998, "end_line": 9999}, "9998\t9998\n9999\t9999\n"},
		{"view_file", arguments{"path": "wide"}, "1\t" + strings.Repeat("é", 1000) + "[98000 bytes cut]\n2\tnext\n"},
		{"view_file", arguments{"path": "empty"}, "(empty)"},
		{"view_file", arguments{"path": "text", "start_line": 5}, "error: the file has only 4 lines"},
		{"view_file", arguments{"path": "text", "start_line": 3, "end_line": 2}, "error: end_line, 2, is before start_line, 3"},
		{"view_file", arguments{"path": "binary"}, "error: the file is neither text nor..."},
		{"view_file", arguments{"path": "."}, "error: read .: is a directory"},
		{"edit_file", edit("text", "two", "2"), "error: old_text occurs more than once, first at line 2 and last at line 4..."},
		{"edit_file", edit("text", "aa", "b"), "error: old_text occurs more than once..."},
		{"edit_file", edit("text", "three", "3"), "error: old_text is not in the file;..."},
		{"edit_file", edit("text", "", "3"), "error: old_text is empty..."},
		{"edit_file", edit("dos", "a\nb", ""), `error: old_text is not in the file, whose lines end in "\r\n"...`},
		{"edit_file", edit("missing", "a", "b"), "error: open missing: no such file or directory"},
		{"edit_file", arguments{"path": "wide", "old_text": "é", "new_text": strings.Repeat("x", 400), "replace_all": true}, "error: the file would be larger than 16 MiB"},
		{"show_changes", nil, "(no changes)"},
		{"edit_file", edit("link", "two\naaa\n", ""), "replaced the text at line 2"},
		{"edit_file", arguments{"path": "text", "old_text": "o", "new_text": "oo", "replace_all": true}, "replaced the text 2 times, first at line 1"},
		{"run", arguments{"command": "stat -c %a text; readlink link; cat text"}, "exit code: 0\nstdout:\n750\ntext\noone\ntwoo\n"},
	})
	page := call("view_file", arguments{"path": "long"})
	lines := strings.Count(page, "\n")
	harness.SameLines(t, fmt.Sprintf("%d\n[cut; read on with start_line %d]", lines, lines+1), page[strings.LastIndex(page, "\t")+1:])

	var edits sync.WaitGroup
	for i := range 20 {
		edits.Go(func() { call("edit_file", edit("long", fmt.Sprintf("\n%d\n", 100*(i+1)), "\nedited\n")) })
	}
	edits.Wait()
	play(t, call, []step{{"run", arguments{"command": "grep -c edited long; wc -l <long"}, "exit code: 0\nstdout:\n20\n10000\n"}})
}

func TestAnEditWithNoRoomLosesNothing(t *testing.T) {
	_, call := connect(t, harness.Dir(t), "--disk", "1m")
	play(t, call, []step{
		{"write_file", arguments{"path": "file", "content": "a b"}, "wrote 3 bytes"},
		{"edit_file", arguments{"path": "file", "old_text": "a", "new_text": strings.Repeat("x", 2<<20)}, "error: nothing was changed: no space left on device"},
		{"read_file", arguments{"path": "file"}, "a b"},
		{"run", arguments{"command": "yes | head -c 900000 >other"}, "exit code: 0\n"},
		{"edit_file", arguments{"path": "file", "old_text": "a", "new_text": strings.Repeat("x", 500000)}, "error: nothing was changed: no space left on device"},
	})
}

func TestJobs(t *testing.T) {
	_, call := connect(t, harness.Dir(t))
	play(t, call, []step{
		{"list_jobs", nil, "(no jobs)"},
		{"run", arguments{"command": "mkfifo go"}, "exit code: 0\n"},
		{"start_job", arguments{"command": `trap 'echo bye; exit 5' TERM; setsid sleep 100 & printf 'a\303'; read x <go; printf '\251\n' >&2; wait`}, "started job 1"},
		{"read_job", arguments{"job": 1, "timeout_ms": 60000}, "running\noutput:\na\n"},
		{"read_job", arguments{"job": 1, "timeout_ms": 20}, "running\n"},
		{"run", arguments{"command": "echo >go"}, "exit code: 0\n"},
		{"read_job", arguments{"job": 1, "timeout_ms": 60000}, "running\noutput:\né\n"},
		{"start_job", arguments{"command": "seq 300000"}, "started job 2"},
		{"read_job", arguments{"job": 2, "until_end": true}, "exit code: 0\noutput:\n[940319 bytes are no longer kept]\n..."},
		{"list_jobs", nil, `job 1, running: "trap ...`},
		{"stop_job", arguments{"job": 1}, "exit code: 5\noutput:\nbye\n"},
		{"read_job", arguments{"job": 1, "from_start": true}, "exit code: 5\noutput:\naé\nbye\n"},
		{"run", arguments{"command": "while grep -qsx sleep /proc/[0-9]*/comm; do :; done", "timeout_ms": 20000}, "exit code: 0\n"},
		{"stop_job", arguments{"job": 2}, "exit code: 0\n"},
		{"read_job", arguments{"job": 3}, "error: there is no job 3..."},
		{"start_job", arguments{"command": "true", "dir": "missing"}, "error: chdir $DIR/missing: no such file or directory"},
	})
}

func TestCheckpoints(t *testing.T) {
	dir := harness.Dir(t)
	harness.Native(t, dir, "mkdir -p tree/sub; echo host | tee edited removed tree/sub/moved >untouched")
	session, call := connect(t, dir, "--apply")
	const look = `find . /tmp/private -mindepth 1 \( -type f -printf '%p %m %n %T@ ' -exec cat {} \; \) -o -printf '%p %y %m %l\n' | sort`
	play(t, call, []step{
		{"checkpoint", arguments{"name": "clean"}, `saved "clean"; the checkpoints are ["clean"]`},
		{"shell", arguments{"command": "x=1; echo first >edited; rm removed; mv tree renamed; ln edited hard; ln -s edited soft; mkdir /tmp/private; echo t >/tmp/private/t"}, "exit code: 0\n"},
		{"checkpoint", arguments{"name": "first"}, `saved "first"; the checkpoints are ["clean" "first"]`},
	})
	first := call("run", arguments{"command": look})
	play(t, call, []step{
		{"shell", arguments{"command": "echo second | tee edited added >>untouched; rm -r renamed /tmp/private"}, "exit code: 0\n"},
		{"start_job", arguments{"command": "sleep 100"}, "started job 1"},
		{"restore", arguments{"name": "missing"}, `error: there is no checkpoint "missing"; the checkpoints are ["clean" "first"]`},
		{"restore", arguments{"name": "first"}, `restored "first"; every process was killed`},
		{"run", arguments{"command": look}, first},
		{"read_job", arguments{"job": 1, "until_end": true}, "exit code: 137\nended by: killed\n"},
		{"shell", arguments{"command": "echo ${x-unset}"}, replaced + "exit code: 0\nstdout:\nunset\n"},
		{"restore", arguments{"name": "clean"}, "restored..."},
		{"show_changes", nil, "(no changes)"},
		{"restore", arguments{"name": "first"}, "restored..."},
		{"checkpoint", arguments{"name": ""}, "error: a checkpoint's name must have..."},
	})
	if err := session.Close(); err != nil {
		t.Errorf("the server ended with: %v", err)
	}
	harness.SameLines(t, "edited\nhard\nrenamed\nsoft\nuntouched\nfirst\nhost\nhost\n", harness.Native(t, dir, "ls; cat soft renamed/sub/moved untouched"))
}

func TestARestoreWithNoRoomLosesNothing(t *testing.T) {
	_, call := connect(t, harness.Dir(t), "--disk", "4m")
	play(t, call, []step{
		{"run", arguments{"command": "yes | head -c 3000000 >large"}, "exit code: 0\n"},
		{"checkpoint", arguments{"name": "large"}, "saved..."},
		{"run", arguments{"command": "echo later >small"}, "exit code: 0\n"},
		{"restore", arguments{"name": "large"}, harness.ByEngine("error: cannot restore, and nothing was changed: the disk limit has no room...", "restored...")},
		{"run", arguments{"command": "ls; wc -c <large"}, "exit code: 0\nstdout:\nlarge\n" + harness.ByEngine("small\n", "") + "3000000\n"},
	})
}

// The command ends only once the client has heard that it is running.
func TestProgress(t *testing.T) {
	harness.InOneSetting(t)
	cmd := harness.Command(t, "mcp")
	cmd.Dir = harness.Dir(t)
	heard := make(chan *mcp.ProgressNotificationParams, 100)
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { heard <- r.Params },
	})
	ctx := harness.Context(t)
	session, err := client.Connect(ctx, &mcp.CommandTransport{Command: cmd}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	go func() {
		if p := <-heard; p.ProgressToken == "mine" && p.Progress > 0 {
			_, _ = session.CallTool(ctx, &mcp.CallToolParams{Name: "write_file", Arguments: arguments{"path": "heard", "content": ""}})
		}
	}()
	long := &mcp.CallToolParams{Name: "run", Arguments: arguments{"command": "until [ -e heard ]; do sleep 0.1; done", "timeout_ms": 30000}}
	long.SetProgressToken("mine")
	res, err := session.CallTool(ctx, long)
	if err != nil {
		t.Fatal(err)
	}
	harness.SameLines(t, "exit code: 0\n", res.Content[0].(*mcp.TextContent).Text)
}
