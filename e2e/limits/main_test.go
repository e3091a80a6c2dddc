// Package limits tests the memory, disk, task and CPU limits from outside.
package limits

import (
	"bytes"
	_ "embed"
	"fmt"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/internal/limits"
)

const mib = 1 << 20

func TestMain(m *testing.M) { harness.Main(m) }

//go:embed testdata/load.c
var loadSource string

// sandbox has the program in testdata/load.c as $LOAD.
type sandbox struct {
	*bvisor.Sandbox
	t *testing.T
}

func compileLoad(t *testing.T) string { return harness.CompileC(t, loadSource) }

func start(t *testing.T, load string, cfg bvisor.Config) sandbox {
	t.Helper()
	cfg.Dir, cfg.Env = harness.Dir(t), append(cfg.Env, "LOAD="+load)
	return sandbox{harness.New(t, cfg), t}
}

func (s sandbox) run(format string, args ...any) *bvisor.Result {
	s.t.Helper()
	res, err := s.Bash(harness.Context(s.t), fmt.Sprintf(format, args...))
	if err != nil {
		s.t.Fatal(err)
	}
	return res
}

// succeeds runs a script that must hit no limit.
func (s sandbox) succeeds(format string, args ...any) *bvisor.Result {
	s.t.Helper()
	res := s.run("set -e; "+format, args...)
	if res.ExitCode != 0 || res.Limit != "" {
		s.t.Fatalf("%s: %s", fmt.Sprintf(format, args...), describe(res))
	}
	return res
}

// hits runs a script that must fail because of a limit.
func (s sandbox) hits(limit, format string, args ...any) *bvisor.Result {
	s.t.Helper()
	res := s.run(format, args...)
	if res.ExitCode == 0 || res.Limit != limit {
		s.t.Fatalf("%s: want the %s limit, got %s", fmt.Sprintf(format, args...), limit, describe(res))
	}
	return res
}

func describe(res *bvisor.Result) string {
	return fmt.Sprintf("status %d (%s), limit %q, peak %d MiB, %d MiB taken, stderr %.300q",
		res.ExitCode, res.Reason, res.Limit, res.PeakMemory/mib, taken(res), res.Stderr)
}

// taken is how many megabytes a load got.
func taken(res *bvisor.Result) int { return bytes.Count(res.Stdout, []byte(".")) }

func hard(limit string) bool {
	for _, e := range limits.Probe() {
		if e.Limit == limit {
			return e.Hard
		}
	}
	return false
}

// eachMechanism runs test with the limit sampled, and also with a cgroup where one can be made.
func eachMechanism(t *testing.T, limit string, test func(t *testing.T, cfg bvisor.Config)) {
	t.Run("sampled", func(t *testing.T) { test(t, bvisor.Config{Without: []bvisor.Layer{bvisor.Cgroups}}) })
	if hard(limit) {
		t.Run("cgroup", func(t *testing.T) { test(t, bvisor.Config{Require: []bvisor.Layer{bvisor.Cgroups}}) })
	}
}
