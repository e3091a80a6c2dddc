package security

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestDoctorAndStatsAgreeWithTheChoiceOfEngine(t *testing.T) {
	harness.PortableOnly(t, "it asks for each engine itself")
	features := must(bvisor.Doctor(harness.Context(t), ""))
	sb, err := bvisor.New(harness.Context(t), bvisor.Config{Dir: "/", Engine: bvisor.KernelEngine})
	if err == nil {
		do(sb.Close())
	}
	if f := feature(t, features, "kernel-engine"); f.Present != (err == nil) || err != nil && (!errors.Is(err, bvisor.ErrEngine) || !strings.Contains(err.Error(), f.Detail)) {
		t.Errorf("%+v, but New gives %v", f, err)
	}
	if f := feature(t, features, "hard-disk-limit"); !f.Present && strings.Contains(f.Detail, "kernel engine") != (err == nil) {
		t.Errorf("%+v, but New gives %v", f, err)
	}
	out := string(must(exec.CommandContext(harness.Context(t), harness.CLI(t), "--engine", "auto", "--cwd", "/", "--stats", "true").CombinedOutput()))
	line, _, _ := strings.Cut(out, "\n")
	engine, why, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "engine")), ": ")
	if f := feature(t, features, "auto-takes-kernel"); f.Present != (engine == harness.Kernel) || why == "" || !strings.HasSuffix(f.Detail, engine+" engine: "+why) {
		t.Errorf("%+v, but --stats gives %q", f, out)
	}
}
