package limits

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// logSpread reports how far a load got in each of twenty runs, and fails if it ever got halfway.
func logSpread(t *testing.T, what string, run func(t *testing.T) int) {
	var got []int
	for range 20 {
		t.Run(what, func(t *testing.T) { got = append(got, run(t)) })
	}
	if slices.Sort(got); len(got) > 0 {
		t.Logf("%s: stopped at a median of %d MiB, and at most %d", what, got[len(got)/2], slices.Max(got))
		if slices.Max(got) > 512 {
			t.Error("that is too late")
		}
	}
}

func TestSoakMemoryOvershoot(t *testing.T) {
	harness.Soak(t)
	load := compileLoad(t)
	eachMechanism(t, "memory", func(t *testing.T, cfg bvisor.Config) {
		cfg.Limits.Memory = 256 * mib
		for _, mode := range []string{"heap", "after-sleep", "memfd", "detached-segments"} {
			logSpread(t, mode, func(t *testing.T) int {
				res := start(t, load, cfg).run("$LOAD %s 1024", mode)
				if res.ExitCode == 0 || res.Limit != "memory" && mode != "detached-segments" { // shmget may refuse
					t.Error(describe(res))
				}
				return taken(res)
			})
		}
	})
}

func TestSoakDiskOvershoot(t *testing.T) {
	harness.Soak(t)
	load := compileLoad(t)
	start(t, load, withDisk(100)).hits("disk", "head -c 1G /dev/zero >big")
	for _, mode := range []string{"files", "opened-first", "through-mappings"} {
		logSpread(t, mode, func(t *testing.T) int {
			return taken(start(t, load, withDisk(100)).hits("disk", "$LOAD %s 1024", mode))
		})
	}
}

func TestSoakHalfACore(t *testing.T) {
	harness.Soak(t)
	load := compileLoad(t)
	eachMechanism(t, "cpus", func(t *testing.T, cfg bvisor.Config) {
		cores := func(limit float64) float64 {
			cfg.Limits.CPUs = limit
			res := start(t, load, cfg).succeeds("$LOAD spin 5000")
			return float64(spun(t, res)) / float64(res.Duration)
		}
		free, half := cores(0), cores(0.5)
		t.Logf("%.3f cores, and %.3f with no limit", half, free)
		switch {
		case half > 0.6 || half < 0.4 && free >= 1:
			t.Error("want about half of one")
		case half < 0.4:
			t.Skip("the machine is too busy to have half a core to give")
		}
	})
}

func TestSoakForkBomb(t *testing.T) {
	harness.Soak(t)
	sb, neighbour := start(t, "", bvisor.Config{Timeout: 20 * time.Second}), start(t, "", bvisor.Config{})
	done := make(chan struct{})
	defer func() { <-done }()
	go func() {
		defer close(done)
		var slowest time.Duration
		for range 30 {
			time.Sleep(500 * time.Millisecond)
			res, err := neighbour.Bash(harness.Context(t), "echo | cat")
			if err != nil || res.ExitCode != 0 {
				t.Errorf("the neighbour: %+v, %v", res, err)
				return
			}
			slowest = max(slowest, res.Duration)
		}
		t.Logf("the neighbour's slowest answer took %v", slowest)
	}()
	sb.hits("pids", bomb, 12)
	sb.succeeds("echo | cat")
}

func TestSoakIdleCost(t *testing.T) {
	harness.Soak(t)
	ownCPU := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	cfg := bvisor.Config{Without: []bvisor.Layer{bvisor.Cgroups}, Limits: bvisor.Limits{Memory: 64 * mib, CPUs: 1}}
	live := 0
	for _, count := range []int{1, 1000} {
		for ; live < count; live++ {
			start(t, "", cfg).succeeds("sleep 300 >/dev/null 2>&1 &")
		}
		time.Sleep(2 * time.Second)
		const span = 10 * time.Second
		before := ownCPU()
		time.Sleep(span)
		percent := 100 * float64(ownCPU()-before) / float64(span)
		if t.Logf("%d sandboxes with a sleeping process: %.2f%% of a core", count, percent); percent > 2 {
			t.Error("that is not idle")
		}
	}
}
