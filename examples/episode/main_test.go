//go:build linux

package main

import (
	_ "embed"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

//go:embed sample.sh
var sampleScript string

// sample returns a directory with the repository and its patches.
func sample(t *testing.T) string {
	harness.InOneSetting(t)
	harness.Require(t, "git", "python3")
	dir := harness.Dir(t)
	harness.Native(t, dir, sampleScript)
	return dir
}

// checkMended makes sure that the repository has the second patch, and nothing else.
func checkMended(t *testing.T, dir string) {
	harness.SameLines(t, " M src/shop/__init__.py\n", harness.Native(t, dir, "cd repo; git diff | cmp - ../2.patch; git status --short --ignored"))
}

func TestEpisode(t *testing.T) {
	dir := sample(t)
	var out strings.Builder
	patches := []string{dir + "/1.patch", dir + "/2.patch", dir + "/3.patch"}
	if err := episode(harness.Context(t), &out, dir+"/repo", "sh setup.sh", "sh test.sh", patches); err != nil {
		t.Fatal(err)
	}
	harness.SameLines(t, "1.patch fails\n2.patch passes\n3.patch fails\nmodified \"/workspace/src/shop/__init__.py\"\n", out.String())
	checkMended(t, dir)
}

// An MCP client has checkpoints in place of forks.
func TestEpisodeThroughMCP(t *testing.T) {
	dir := sample(t)
	cmd := harness.Command(t, "mcp", "--mount", "repo:/workspace", "--cwd", "/workspace", "--apply", "--gitignore")
	cmd.Dir = dir
	transport := &mcp.CommandTransport{Command: cmd, TerminateDuration: harness.Patience}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "episode"}, nil).Connect(harness.Context(t), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	call := func(tool string, arguments map[string]any) string {
		t.Helper()
		result, err := session.CallTool(harness.Context(t), &mcp.CallToolParams{Name: tool, Arguments: arguments})
		if err != nil || result.IsError {
			t.Fatalf("%s: %v, %+v", tool, err, result)
		}
		return result.Content[0].(*mcp.TextContent).Text
	}
	harness.SameLines(t, "exit code: 0\nstdout:\n/workspace\n", call("shell", map[string]any{"command": "sh setup.sh && pwd -P"}))
	call("checkpoint", map[string]any{"name": "set up"})
	var passed []string
	for n := 1; n <= 3; n++ {
		patch := fmt.Sprint(n, ".patch")
		call("restore", map[string]any{"name": "set up"})
		call("write_file", map[string]any{"path": "/tmp/attempt.patch", "content": harness.Native(t, dir, "cat "+patch)})
		if strings.HasPrefix(call("run", map[string]any{"command": "git apply /tmp/attempt.patch && sh test.sh"}), "exit code: 0\n") {
			call("checkpoint", map[string]any{"name": patch})
			passed = append(passed, patch)
		}
	}
	harness.SameLines(t, "2.patch", strings.Join(passed, " "))
	call("restore", map[string]any{"name": "2.patch"})
	harness.SameLines(t, "modified /workspace/src/shop/__init__.py\n", call("show_changes", map[string]any{"path": ".", "gitignore": true}))
	if err := session.Close(); err != nil {
		t.Errorf("the server ended with: %v", err)
	}
	checkMended(t, dir)
}
