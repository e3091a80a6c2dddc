package mcptools

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/inside"
)

const (
	maxCheckpoints = 16
	maxName        = 100
)

// checkpoints are forks in which nothing runs. A restore copies one's changes into the sandbox itself, because that has
// the user's ports, and is the one whose changes are kept at the end. tools.files guards them.
type checkpoints map[string]*bvisor.Sandbox

func (t tools) addCheckpointTools(server *mcp.Server) {
	add(server, "checkpoint", false, holding(t.files, t.checkpoint), "Save the state of the sandbox's files under a name, for restore. "+
		"It is quick, and replaces any checkpoint of that name. Processes and variables are not saved.")
	add(server, "restore", false, holding(t.files, t.restore), "Put the sandbox's files back as they were at a checkpoint, which stays. "+
		"Later changes are lost, and every process is killed, the shell and the interpreter too.")
}

type checkpointInput struct {
	Name string `json:"name" jsonschema:"the checkpoint's name"`
}

func (c checkpoints) names() string { return fmt.Sprintf("%q", slices.Sorted(maps.Keys(c))) }

func (t tools) checkpoint(ctx context.Context, in checkpointInput) (string, error) {
	old := t.checkpoints[in.Name]
	switch {
	case in.Name == "" || len(in.Name) > maxName:
		return "", fmt.Errorf("a checkpoint's name must have from 1 to %d bytes", maxName)
	case old == nil && len(t.checkpoints) >= maxCheckpoints:
		return "", fmt.Errorf("there are %d checkpoints already; use one of their names again: %s", maxCheckpoints, t.checkpoints.names())
	}
	fork, err := t.sb.Fork(ctx)
	if err != nil {
		return "", err
	}
	if t.checkpoints[in.Name] = fork; old != nil {
		_ = old.Close() // its files are no longer wanted
	}
	return fmt.Sprintf("saved %q; the checkpoints are %s", in.Name, t.checkpoints.names()), nil
}

// rescue keeps the files from before a restore that failed and could not be undone, and returns their name. It
// replaces no checkpoint, since an earlier rescue may hold the only copy of the work.
func (c checkpoints) rescue(files *bvisor.Sandbox) string {
	for n := 1; ; n++ {
		if name := fmt.Sprint("before failed restore ", n); c[name] == nil {
			c[name] = files
			return name
		}
	}
}

func (t tools) restore(ctx context.Context, in checkpointInput) (string, error) {
	saved := t.checkpoints[in.Name]
	if saved == nil {
		return "", fmt.Errorf("there is no checkpoint %.100q; the checkpoints are %s", in.Name, t.checkpoints.names())
	}
	if err := t.checkRoom(ctx, saved); err != nil {
		return "", fmt.Errorf("cannot restore, and nothing was changed: %w", err)
	}
	ctx = context.WithoutCancel(ctx) // half of a restore is of no use
	if err := t.sb.KillAll(ctx); err != nil {
		return "", err
	}
	before, err := t.sb.Fork(ctx)
	if err != nil {
		return "", err
	}
	if err = t.copyBack(ctx, t.sb, saved); err != nil && t.copyBack(ctx, t.sb, before) != nil {
		rescued := t.checkpoints.rescue(before)
		return "", fmt.Errorf("cannot restore: %w; the sandbox now shows the host's files, and its earlier ones are in the checkpoint %q", err, rescued)
	}
	if _ = before.Close(); err != nil {
		return "", fmt.Errorf("cannot restore: %w; the files are as they were, but every process was killed", err)
	}
	return fmt.Sprintf("restored %q; every process was killed", in.Name), nil
}

// checkRoom makes sure that a checkpoint can be exported, and fits beside the files that it is to replace.
// Under the kernel engine it need not, since each fork has a store of its own.
func (t tools) checkRoom(ctx context.Context, saved *bvisor.Sandbox) error {
	const block = 4096 // a file may take this much more than its bytes
	var archive excerpt
	changes, err := saved.Changes(ctx)
	if err == nil {
		err = saved.Export(ctx, &archive)
	}
	beside := len(changes) > 0 && t.sb.Engine().Engine != bvisor.KernelEngine
	if size := archive.total + block*int64(len(changes)); err == nil && beside && !inside.Tree(t.sb).Room(size) {
		return fmt.Errorf("the disk limit has no room for a copy of the checkpoint's %d KiB; remove files that no checkpoint has, or replace a checkpoint", size>>10)
	}
	return err
}

// finish keeps the lock, since a later edit or restore could be seen half done.
func (t tools) finish() {
	t.files.Lock()
	for _, fork := range t.checkpoints {
		_ = fork.Close() // its files are no longer wanted
	}
}
