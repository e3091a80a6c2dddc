package actors

import (
	"testing"
	"time"

	"github.com/bvisor/bvisor/internal/init/wire"
)

func TestAnOutcomeWaitsForTheUsageOfAProcessThatHasEnded(t *testing.T) {
	r := newRig(t)
	c, shell := r.run()
	orphan, daemon := r.clone(shell, asProcess), r.clone(shell, asProcess)
	r.fake.reaped = []int{orphan}
	r.exit(0, shell)
	if isDone(c) {
		t.Fatal("the outcome came before the orphan's usage")
	}
	r.report(wire.Event{Kind: wire.Exited, Tid: int32(orphan), CPUTime: int64(time.Second)})
	if !isDone(c) || c.Outcome().CPUTime != time.Second {
		t.Errorf("the outcome is %+v, want one with a second of CPU", c.final)
	}
	r.exit(0, daemon)
	r.wantEmpty()
}
