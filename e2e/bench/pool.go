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

// measurePool adds rows to the table of starts.
func measurePool(wrap yardstick) (err error) {
	pools := map[string]*bvisor.Pool{}
	for _, engine := range engines {
		if pools[engine], err = bvisor.NewPool(context.Background(), configFor(engine), bvisor.PoolOptions{Size: poolSize}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, pools[engine].Close()) }()
	}
	return errors.Join(
		startRow("a sandbox from a pool: Get", wrap, func(engine string) trial {
			return fromPool(pools[engine], func(*bvisor.Sandbox) error { return nil })
		}),
		startRow("a sandbox from a pool: Get, run /bin/true", wrap, func(engine string) trial { return fromPool(pools[engine], runTrue) }),
	)
}

// fromPool times Get and use on a full pool, which puts off its refill for a moment. It then waits for the pool to be
// full again, so that the refill slows no other trial.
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
