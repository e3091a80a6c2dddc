package mcptools

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/inside"
)

func TestAFailedRestoreLosesNothing(t *testing.T) {
	ctx := t.Context()
	sb, err := bvisor.New(ctx, bvisor.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer sb.Close()
	tools := newTools(sb, 0)
	defer tools.finish()
	failures := 0
	tools.copyBack = func(ctx context.Context, sb, fork *bvisor.Sandbox) error {
		if failures--; failures >= 0 {
			return errors.Join(errors.New("broken"), sb.Reset(ctx))
		}
		return inside.Restore(ctx, sb, fork)
	}
	restore := func(name string, fail int, says, file string) {
		t.Helper()
		failures = fail
		text, err := tools.restore(ctx, checkpointInput{name})
		if err != nil {
			text = err.Error()
		}
		if data, _ := sb.ReadFile("file"); !strings.Contains(text, says) || string(data) != file {
			t.Fatalf("%s with %d failures: %q, and the file has %q", name, fail, text, data)
		}
	}
	if _, err := tools.checkpoint(ctx, checkpointInput{"clean"}); err != nil {
		t.Fatal(err)
	}
	if err := sb.WriteFile("file", []byte("work"), 0o644); err != nil {
		t.Fatal(err)
	}
	restore("clean", 1, "the files are as they were", "work")
	restore("clean", 2, `in the checkpoint "before failed restore 1"`, "")
	restore("before failed restore 1", 2, `"before failed restore 2"`, "")
	restore("before failed restore 1", 0, "restored", "work")
}
