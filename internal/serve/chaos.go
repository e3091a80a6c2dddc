package serve

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/chaos"
)

// maxChaosActions is how many of a sandbox's actions are kept.
const maxChaosActions = 4096

type chaosPlan struct {
	Seed   uint64  `json:"seed"`
	Faults []fault `json:"faults"`
}

type fault struct {
	Effect  chaos.Effect     `json:"effect"`
	Calls   []string         `json:"calls"`
	Rate    float64          `json:"rate"`
	Program text             `json:"program"`
	Errno   syscall.Errno    `json:"errno"`
	DelayMS milliseconds     `json:"delay_ms"`
	Actor   bvisor.ActorKind `json:"actor"`
	AfterMS milliseconds     `json:"after_ms"`
}

func (p *chaosPlan) reportingTo(log *chaosLog) chaos.Plan {
	return chaos.Plan{Seed: p.Seed, Report: log.add, Faults: convert(p.Faults, func(f fault) chaos.Fault {
		return chaos.Fault{
			Effect: f.Effect, Calls: f.Calls, Rate: f.Rate, Program: string(f.Program), Errno: f.Errno,
			Delay: f.DelayMS.duration(), Actor: f.Actor, After: f.AfterMS.duration(),
		}
	})}
}

type chaosAction struct {
	Effect chaos.Effect `json:"effect"`
	Call   string       `json:"call,omitempty"`
	Actor  string       `json:"actor"`
	Text   text         `json:"text"`
}

// chaosLog keeps what a plan has done until the client asks. A report stops the whole sandbox, so it
// cannot wait for the client as a hook does.
type chaosLog struct {
	mutex   sync.Mutex
	actions []chaosAction
	missed  int
}

func (l *chaosLog) add(a chaos.Action) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.actions = append(l.actions, chaosAction{a.Fault.Effect, a.Call, a.Actor.ID, text(a.String())}); len(l.actions) > maxChaosActions {
		l.actions, l.missed = l.actions[1:], l.missed+1
	}
}

func readChaosLog(r *request) (any, error) {
	if r.hosted.chaos == nil {
		return nil, errors.New("the sandbox has no chaos plan, and a fork does not inherit one")
	}
	l := r.hosted.chaos
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return map[string]any{"actions": slices.AppendSeq([]chaosAction{}, slices.Values(l.actions)), "missed": l.missed}, nil
}

func panicActor(r *request) error { return chaos.PanicActor(r.sb, r.Actor) }
