package chaos

import (
	"context"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/inside"
	"github.com/bvisor/bvisor/syscalls"
)

// New is [bvisor.New] for a sandbox that follows a plan.
func New(ctx context.Context, config bvisor.Config, plan Plan) (*bvisor.Sandbox, error) {
	var rules []*rule
	var watched []string
	for i, fault := range plan.Faults {
		r, err := newRule(fault, plan, i)
		if err != nil {
			return nil, err
		}
		rules, watched = append(rules, r), append(watched, r.calls...)
		if r.all {
			watched = append(watched, syscalls.EveryCall)
		}
	}
	sb, err := inside.Start(ctx, config, watched)
	if err != nil {
		return nil, err
	}
	tree, began := inside.Tree(sb), time.Now()
	if err := tree.Intercept(intercept(rules)); err != nil {
		_ = sb.Close() // it has ended, and err says why
		return nil, err
	}
	for _, r := range rules {
		if len(r.Calls) == 0 {
			go r.strikeOnce(tree, began)
		}
	}
	return sb, nil
}

// PanicActor makes the actor with the given ID panic now, in any sandbox. To stop an actor
// without a panic, use [bvisor.Sandbox.KillActor].
func PanicActor(sb *bvisor.Sandbox, id string) error { return inside.Tree(sb).Panic(id) }
