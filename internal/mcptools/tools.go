// Package mcptools offers one sandbox to a model, as Model Context Protocol tools.
package mcptools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/inside"
)

// defaultTimeout keeps a command that waits for input from hanging the model.
const defaultTimeout = 2 * time.Minute

type tools struct {
	sb *bvisor.Sandbox
	// limit is the user's timeout, which the model can shorten but not lengthen.
	limit time.Duration
	// files is held alone by a tool that changes files in several steps, and shared by the other tools for files.
	files       *sync.RWMutex
	state       *state
	jobs        *jobs
	checkpoints checkpoints
	// copyBack gives the sandbox a fork's changes. Tests make it fail.
	copyBack func(ctx context.Context, sb, fork *bvisor.Sandbox) error
}

func newTools(sb *bvisor.Sandbox, timeout time.Duration) tools {
	return tools{sb, timeout, new(sync.RWMutex), newState(), new(jobs), checkpoints{}, inside.Restore}
}

// NewServer returns a server for sb. timeout is the sandbox's own, or zero.
//
// Call finish before keeping the sandbox's changes. It waits for any edit or restore, and allows no more.
func NewServer(sb *bvisor.Sandbox, timeout time.Duration, version string) (server *mcp.Server, finish func()) {
	server = mcp.NewServer(&mcp.Implementation{Name: "bvisor", Version: version}, &mcp.ServerOptions{
		Instructions: "These tools act in a sandbox that shows the host's files. What is written stays in the sandbox, " +
			"and lasts from one call to the next, as do background processes.",
	})
	t := newTools(sb, timeout)
	shared := t.files.RLocker()
	cut := fmt.Sprintf(" Output is cut to %d KiB, and says so when it is.", maxText>>10)
	add(server, "run", false, t.run, "Run a bash script, and return its exit code, standard output and standard error. "+
		"Each call starts a new shell with no input."+cut)
	add(server, "read_file", true, holding(shared, t.readFile), "Read a text file."+cut+" Use offset to read on.")
	add(server, "write_file", false, holding(shared, t.writeFile), "Create or replace a file, and any directories above it.")
	add(server, "list_files", true, holding(shared, t.listFiles), "List a directory. Directories end in /, and odd names are quoted."+cut)
	add(server, "show_changes", true, holding(shared, t.showChanges), "List the files that differ from the host's, or show them as a patch or a summary. "+
		"Set gitignore, or dependencies, caches and build output will bury the real changes. "+
		"Start with summary, then ask for the diff of the files that matter; narrow either with dirs and exclude."+cut)
	t.addStateTools(server, cut)
	t.addEditingTools(server)
	t.addJobTools(server)
	t.addCheckpointTools(server)
	return server, t.finish
}

func add[In any](server *mcp.Server, name string, readOnly bool, run func(context.Context, In) (string, error), description string) {
	addWithImages(server, name, readOnly, func(ctx context.Context, in In) (string, []mcp.Content, error) {
		text, err := run(ctx, in)
		return text, nil, err
	}, description)
}

func addWithImages[In any](server *mcp.Server, name string, readOnly bool, run func(context.Context, In) (string, []mcp.Content, error), description string) {
	tool := &mcp.Tool{Name: name, Description: description, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: readOnly}}
	mcp.AddTool(server, tool, func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		defer reportProgress(ctx, request)()
		text, images, err := run(ctx, in)
		if err != nil {
			return nil, nil, err
		}
		return &mcp.CallToolResult{Content: append([]mcp.Content{&mcp.TextContent{Text: strings.ToValidUTF8(text, "\uFFFD")}}, images...)}, nil, nil
	})
}

// holding makes a tool run with a lock held.
func holding[In any](lock sync.Locker, run func(context.Context, In) (string, error)) func(context.Context, In) (string, error) {
	return func(ctx context.Context, in In) (string, error) {
		lock.Lock()
		defer lock.Unlock()
		if err := ctx.Err(); err != nil {
			return "", err
		}
		return run(ctx, in)
	}
}

// timeout returns the one that the model asked for, or else the default, within the user's limit.
func (t tools) timeout(ms uint32, otherwise time.Duration) time.Duration {
	return min(cmp.Or(time.Duration(ms)*time.Millisecond, t.limit, otherwise), cmp.Or(t.limit, bvisor.NoTimeout))
}

type runInput struct {
	Command   string `json:"command" jsonschema:"the bash script"`
	Dir       string `json:"dir,omitempty" jsonschema:"where to run it; by default, the sandbox's working directory"`
	User      string `json:"user,omitempty" jsonschema:"who runs it, such as root to install packages; by default, the sandbox's user"`
	TimeoutMS uint32 `json:"timeout_ms,omitempty" jsonschema:"milliseconds after which it is killed; by default, two minutes"`
}

func (t tools) run(ctx context.Context, in runInput) (string, error) {
	var stdout, stderr excerpt
	cmd := t.sb.Shell(ctx, in.Command)
	cmd.Dir, cmd.User, cmd.Stdout, cmd.Stderr = in.Dir, in.User, &stdout, &stderr
	cmd.Timeout = t.timeout(in.TimeoutMS, defaultTimeout)
	if err := cmd.Run(); cmd.Result == nil || errors.Is(err, bvisor.ErrClosed) {
		return "", err
	}
	return describeEnd(cmd.Result) + stdout.section("stdout") + stderr.section("stderr"), nil
}

func describeEnd(res *bvisor.Result) string {
	text := fmt.Sprintf("exit code: %d\n", res.ExitCode)
	if res.Reason != bvisor.Exited {
		text += fmt.Sprintf("ended by: %s\n", res.Reason)
	}
	if res.Limit != "" {
		text += fmt.Sprintf("limit reached: %s\n", res.Limit)
	}
	const mostDenials = 5
	for _, name := range res.StaleFiles[:min(len(res.StaleFiles), mostDenials)] {
		text += fmt.Sprintf("a process may have read this file's old content after it was written: %.200q\n", name)
	}
	for _, d := range res.Denials[:min(len(res.Denials), mostDenials)] {
		if res.ExitCode != 0 {
			text += fmt.Sprintf("denied by the sandbox: %s %.200q (%s)\n", d.Kind, d.Target, d.Rule)
		}
	}
	return text
}

type readInput struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty" jsonschema:"the byte to start at"`
}

func (t tools) readFile(_ context.Context, in readInput) (string, error) {
	file, err := t.sb.Open(in.Path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data := make([]byte, maxText+1)
	n, err := file.ReadAt(data, in.Offset)
	switch {
	case err != nil && err != io.EOF:
		return "", err
	case n <= maxText:
		return string(data[:n]), nil
	}
	n = wholeRunes(data, maxText)
	return fmt.Sprintf("%s\n[cut; read on with offset %d]", data[:n], in.Offset+int64(n)), nil
}

type writeInput struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

func (t tools) writeFile(_ context.Context, in writeInput) (string, error) {
	if dir, _ := path.Split(in.Path); dir != "" {
		if err := t.sb.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("wrote %d bytes", len(in.Content)), t.sb.WriteFile(in.Path, []byte(in.Content), 0o644)
}

type listInput struct {
	Path string `json:"path,omitempty" jsonschema:"the directory; by default, the working directory"`
}

func (t tools) listFiles(_ context.Context, in listInput) (string, error) {
	entries, err := t.sb.ReadDir(cmp.Or(in.Path, "."))
	var text excerpt
	for _, entry := range entries {
		_, _ = fmt.Fprintln(&text, plainName(entry.Name())+map[fs.FileMode]string{fs.ModeDir: "/"}[entry.Type()])
	}
	return cmp.Or(text.String(), "(empty)"), err
}

// plainName quotes a name that could pass for several lines, or is not text.
func plainName(name string) string {
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
