// Package places tests mounts and another root.
package places

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.InBothEngines) }

// mounted returns a Config that starts in /workspace. Each source is relative to dir.
func mounted(t *testing.T, dir string, mounts ...string) bvisor.Config {
	t.Helper()
	cfg := bvisor.Config{Dir: "/workspace"}
	for _, text := range mounts {
		m, err := bvisor.ParseMount(dir + "/" + text)
		if err != nil {
			t.Fatal(err)
		}
		cfg.Mounts = append(cfg.Mounts, m)
	}
	return cfg
}

// hostDir is harness.Fixture for a directory that may change.
func hostDir(t *testing.T, setup string) string {
	dir := harness.Dir(t)
	harness.Native(t, dir, setup)
	return dir
}

// fails starts a script that can check the error of a command.
const fails = `fails() { local why=$1 out; shift; if out=$("$@" 2>&1) || [[ $out != *"$why"* ]]; then echo "$*: $out" >&2; exit 1; fi; }; `

// contents is a script that prints a tree.
const contents = `find . -mindepth 1 -name .git -prune -o -printf '%P %y %m %l\n' | sort; grep -r --exclude-dir=.git '' . | sort`

func spell(changes []bvisor.Change) string {
	var words []string
	for _, c := range changes {
		words = append(words, fmt.Sprint(c.Kind, " ", c.Path))
	}
	return strings.Join(words, ", ")
}

func listed(t *testing.T, sb *bvisor.Sandbox, dirs ...string) string {
	t.Helper()
	changes, err := sb.Changes(harness.Context(t), dirs...)
	if err != nil {
		t.Fatal(err)
	}
	return spell(changes)
}

func apply(t *testing.T, sb *bvisor.Sandbox, dirs ...string) *bvisor.ApplyResult {
	t.Helper()
	result, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{Dirs: dirs})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func refused(t *testing.T, cfg bvisor.Config, why string) {
	t.Helper()
	sb, err := bvisor.New(harness.Context(t), harness.WithEngine(cfg))
	if err == nil {
		_ = sb.Close()
	}
	if !strings.Contains(fmt.Sprint(err), why) {
		t.Errorf("%+v: %v, want an error with %q", cfg.Mounts, err, why)
	}
}
