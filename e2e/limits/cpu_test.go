package limits

import (
	"strconv"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
)

// spun is the CPU time that "load spin" measured for itself.
func spun(t *testing.T, res *bvisor.Result) time.Duration {
	t.Helper()
	ms, err := strconv.Atoi(string(res.Stdout))
	if err != nil {
		t.Fatal(err)
	}
	return time.Duration(ms) * time.Millisecond
}

// A busy machine can only lower the share, so the lower bound is left to the soak test.
func TestCPULimit(t *testing.T) {
	t.Parallel()
	load := compileLoad(t)
	eachMechanism(t, "cpus", func(t *testing.T, cfg bvisor.Config) {
		cfg.Limits.CPUs = 0.2
		sb := start(t, load, cfg)
		for _, script := range []string{
			"$LOAD spin 1000",
			"until [ ${EPOCHREALTIME/.} -gt ${end:=$((${EPOCHREALTIME/.} + 1000000))} ]; do $LOAD spin 3; done",
		} {
			res := sb.succeeds("%s", script)
			if res.CPUTime == 0 || res.CPUTime > res.Duration/5+150*time.Millisecond {
				t.Errorf("%s: %v of CPU in %v", script, res.CPUTime, res.Duration)
			}
		}
	})
}

func TestThrottlingIsInvisible(t *testing.T) {
	t.Parallel()
	sb := start(t, compileLoad(t), bvisor.Config{Without: []bvisor.Layer{bvisor.Cgroups}, Limits: bvisor.Limits{CPUs: 0.3}})
	sb.succeeds("$LOAD watch 600")

	// Nor does the end of a pause start what the guest has stopped.
	sb.succeeds(`
		$LOAD spin 20000 & job=$!
		sleep 0.1; kill -STOP $job
		until grep -q '^State:.[Tt]' /proc/$job/status; do sleep 0.01; done
		ticks() { cut -d' ' -f14,15 /proc/$job/stat; }
		$LOAD spin 200; before=$(ticks); $LOAD spin 300
		[ "$(ticks)" = "$before" ]
		kill -CONT $job
		while [ "$(ticks)" = "$before" ]; do sleep 0.01; done
		kill $job; wait $job || [ $? = 143 ]`)
}

func TestCPUTimeCountsEachProcessOnce(t *testing.T) {
	t.Parallel()
	sb := start(t, compileLoad(t), bvisor.Config{})
	for _, script := range []string{
		"$LOAD spin 300",
		"( ( ($LOAD spin 300; true); true); true); true",
		"($LOAD spin 300 &) | cat", // an orphan, which no guest waits for
	} {
		res := sb.succeeds("%s", script)
		if own := spun(t, res); res.CPUTime < own || res.CPUTime > own*3/2+20*time.Millisecond {
			t.Errorf("%s: the result says %v, and the load %v", script, res.CPUTime, own)
		}
	}
}
