package limits

import (
	"strconv"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
)

func TestPidsLimit(t *testing.T) {
	t.Parallel()
	sb := start(t, compileLoad(t), bvisor.Config{Limits: bvisor.Limits{Pids: 20}})
	if got := string(sb.hits("pids", "exec $LOAD tasks 100").Stdout); got != "19" {
		t.Errorf("made %s children beside itself, want 19", got)
	}
	sb.succeeds("exec $LOAD tasks 19")
}

func TestTasksAreCappedByDefault(t *testing.T) {
	t.Parallel()
	res := start(t, compileLoad(t), bvisor.Config{}).hits("pids", "exec $LOAD tasks 4200")
	if made, err := strconv.Atoi(string(res.Stdout)); err != nil || made >= 4096 {
		t.Errorf("made %s tasks", res.Stdout)
	}
}

// bomb is the classic one, with a depth at which it would burn out if nothing stopped it.
const bomb = `b() { if [ $1 -gt 0 ]; then b $(($1 - 1)) | b $(($1 - 1)); else sleep 5; fi; }; b %d`

func TestForkBombEndsAtItsTimeout(t *testing.T) {
	t.Parallel()
	sb := start(t, "", bvisor.Config{Limits: bvisor.Limits{Pids: 32}, Timeout: 2 * time.Second})
	if res := sb.hits("pids", bomb, 7); res.Reason != bvisor.TimedOut {
		t.Errorf("the bomb: %s", describe(res))
	}
	sb.succeeds("echo | cat")
}
