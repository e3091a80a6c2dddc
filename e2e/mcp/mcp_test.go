// Package mcp tests "bvisor mcp" through the official client.
package mcp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type arguments = map[string]any

func connect(t *testing.T, dir string, flags ...string) (*mcp.ClientSession, func(string, arguments) string) {
	cmd := harness.Command(t, append([]string{"mcp"}, flags...)...)
	cmd.Dir = dir
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(harness.Context(t), &mcp.CommandTransport{Command: cmd}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() }) // by now the test's context may have killed it
	return session, func(name string, args arguments) string {
		t.Helper()
		res, err := session.CallTool(harness.Context(t), &mcp.CallToolParams{Name: name, Arguments: args})
		if err != nil {
			return "error: " + err.Error()
		}
		return map[bool]string{true: "error: "}[res.IsError] + strings.ReplaceAll(res.Content[0].(*mcp.TextContent).Text, dir, "$DIR")
	}
}

// hidden is what a result says of the file "secret". The kernel engine does not see which paths a guest asks for.
func hidden() string {
	return harness.ByEngine("denied by the sandbox: path \"$DIR/secret\" (hide)\n", "")
}

func TestTools(t *testing.T) {
	dir := harness.Fixture(t, "echo old >edited; : >secret")
	session, call := connect(t, dir, "--hide", "secret")
	listed, err := session.ListTools(harness.Context(t), nil)
	if err != nil || len(listed.Tools) != 15 {
		t.Fatalf("tools: %v, %v", listed, err)
	}
	for _, step := range []struct {
		tool string
		args arguments
		want string
	}{
		{"show_changes", nil, "(no changes)"},
		{"write_file", arguments{"path": "sub/new", "content": "é\n"}, "wrote 3 bytes"},
		{"run", arguments{"command": `cat sub/new >edited; : >$'a\nb'; echo out; echo err >&2`}, "exit code: 0\nstdout:\nout\nstderr:\nerr\n"},
		{"run", arguments{"command": "cat secret 2>/dev/null"}, "exit code: 1\n" + hidden()},
		{"read_file", arguments{"path": "edited"}, "é\n"},
		{"read_file", arguments{"path": "missing"}, "error: open missing: no such file or directory"},
		{"list_files", nil, "\"a\\nb\"\nedited\nsub/\n"},
		{"show_changes", arguments{"path": "."}, "added \"$DIR/a\\nb\"\nmodified $DIR/edited\nadded $DIR/sub\nadded $DIR/sub/new\n"},
	} {
		harness.SameLines(t, step.want, call(step.tool, step.args))
	}
	if patch := call("show_changes", arguments{"diff": true}); !strings.Contains(patch, "-old\n+é\n") {
		t.Errorf("the patch: %s", patch)
	}
	if got := call("run", arguments{"script": "true"}); !strings.HasPrefix(got, "error: ") {
		t.Errorf("a call with the wrong arguments: %s", got)
	}
	if err := session.Close(); err != nil {
		t.Errorf("the server ended with: %v", err)
	}
}

func TestACommandCanHaveAUser(t *testing.T) {
	harness.PortableOnly(t, "only root can be another user")
	_, call := connect(t, "/")
	harness.SameLines(t, "exit code: 0\nstdout:\n4321\n", call("run", arguments{"command": "id -u", "user": "4321"}))
}

func TestAStaleFileIsNamed(t *testing.T) {
	harness.Require(t, "python3")
	_, call := connect(t, harness.Fixture(t, "echo old >file"))
	// With no descriptor to spare, a process cannot be made to map the copy.
	harness.SameLines(t, "exit code: 0\na process may have read this file's old content after it was written: \"$DIR/file\"\n",
		call("run", arguments{"command": `python3 -I -B -c '
import mmap, os, resource
memory = mmap.mmap(os.open("file", os.O_RDONLY), 0, prot=mmap.PROT_READ)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
os.truncate("file", 1)'`}))
}

func TestOutputIsCut(t *testing.T) {
	_, call := connect(t, harness.Dir(t))
	got := call("run", arguments{"command": "seq 1000000; { printf x; yes é | head -20000 | tr -d '\\n'; } >wide"})
	if len(got) > 33<<10 || !strings.Contains(got, "stdout:\n1\n") || !strings.Contains(got, " bytes cut]") || !strings.HasSuffix(got, "\n1000000\n") {
		t.Errorf("%d bytes: %.50q", len(got), got)
	}
	first, note, _ := strings.Cut(call("read_file", arguments{"path": "wide"}), "\n")
	harness.SameLines(t, fmt.Sprintf("[cut; read on with offset %d]", len(first)), note)
	if whole := first + call("read_file", arguments{"path": "wide", "offset": len(first)}); whole != "x"+strings.Repeat("é", 20000) {
		t.Errorf("the parts make %d bytes", len(whole))
	}
}

func TestTheModelCannotLengthenTheTimeout(t *testing.T) {
	_, call := connect(t, harness.Dir(t), "--timeout", "100ms")
	harness.SameLines(t, "exit code: 137\nended by: timeout\n", call("run", arguments{"command": "sleep 20", "timeout_ms": 60000}))
}
