package main

import (
	"context"
	"errors"
	"time"

	"github.com/bvisor/bvisor"
)

const (
	poolSize      = 4
	refillTimeout = 10 * time.Second
)

// measurePool adds rows to the table of starts. wrap is bubblewrap's start, or nil.
func measurePool(wrap trial) (err error) {
	pool, err := bvisor.NewPool(context.Background(), bvisor.Config{Env: environment}, bvisor.PoolOptions{Size: poolSize})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pool.Close()) }()
	times, err := medians(startRounds, wrap, fromPool(pool, func(*bvisor.Sandbox) error { return nil }), fromPool(pool, runTrue))
	if err != nil {
		return err
	}
	against := "bubblewrap, " + ms(times[0])
	if wrap == nil {
		against = "bubblewrap cannot run"
	}
	row("a sandbox from a pool: Get", times[1].Round(time.Microsecond).String(), against, ratio(times[1], times[0]))
	row("a sandbox from a pool: Get, run /bin/true", ms(times[2]), against, ratio(times[2], times[0]))
	return nil
}

// fromPool times Get and use, beside the refill that Get begins. It then waits for the pool to be
// full, so that the refill slows no other trial.
func fromPool(pool *bvisor.Pool, use func(*bvisor.Sandbox) error) trial {
	return func() (time.Duration, error) {
		start := time.Now()
		sb, err := pool.Get(context.Background())
		if err != nil {
			return 0, err
		}
		err = use(sb)
		took := time.Since(start)
		for err = errors.Join(err, sb.Close()); err == nil && pool.Ready() < poolSize; time.Sleep(time.Millisecond) {
			if time.Since(start) > refillTimeout {
				err = errors.New("the pool does not refill")
			}
		}
		return took, err
	}
}
