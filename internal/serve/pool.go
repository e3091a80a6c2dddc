package serve

import (
	"context"
	"errors"
	"fmt"

	"github.com/bvisor/bvisor"
)

// routePool gives a request the pool that it names, which new_pool and fork_pool make. The caller holds the mutex.
func (r *request) routePool() error {
	s := r.server
	if r.pool = s.pools[r.Pool]; r.Pool == 0 || r.Op != "new_pool" && r.Op != "fork_pool" {
		return nil
	}
	if r.pool != nil || s.sandboxes[r.Pool] != nil {
		return fmt.Errorf("pool %d already exists, or is a sandbox", r.Pool)
	}
	r.createdPool = newPromise[*bvisor.Pool]()
	s.pools[r.Pool] = r.createdPool
	return nil
}

func newPool(r *request) error {
	return r.hostPool(func(options bvisor.PoolOptions) (*bvisor.Pool, error) {
		if r.Config.Chaos != nil {
			return nil, errors.New("the sandboxes of a pool cannot have a chaos plan; start each by itself")
		}
		cfg, err := r.config(r.Pool)
		if err != nil {
			return nil, err
		}
		return bvisor.NewPool(r.ctx, cfg, options)
	})
}

func forkPool(r *request) error {
	return r.hostPool(func(options bvisor.PoolOptions) (*bvisor.Pool, error) { return r.sb.Pool(r.ctx, options) })
}

func (r *request) hostPool(start func(bvisor.PoolOptions) (*bvisor.Pool, error)) error {
	if r.createdPool == nil {
		return errors.New("the new pool has no id")
	}
	pool, err := start(bvisor.PoolOptions{Size: r.Size, MaxIdle: r.MaxIdleMS.duration()})
	if err == nil {
		r.createdPool.resolve(pool, nil)
	}
	return startFailure(err)
}

// toPool adapts an operation on a pool, which may still be filling.
func toPool(act func(*request, *bvisor.Pool) (any, error)) func(*request) (any, error) {
	return func(r *request) (any, error) {
		if r.pool == nil {
			return nil, bvisor.ErrPoolClosed
		}
		pool, err := r.pool.await(r.ctx)
		if err != nil {
			return nil, err
		}
		return act(r, pool)
	}
}

func poolGet(r *request, pool *bvisor.Pool) (any, error) {
	return r.host(nil, func() (*bvisor.Sandbox, error) { return pool.Get(r.ctx) })
}

func poolReady(_ *request, pool *bvisor.Pool) (any, error) {
	return map[string]int{"ready": pool.Ready()}, nil
}

// closePool also forgets a pool that failed to fill, and cannot be cancelled.
func closePool(r *request) error {
	if r.pool == nil {
		return nil
	}
	defer func() {
		r.server.mutex.Lock()
		defer r.server.mutex.Unlock()
		delete(r.server.pools, r.Pool)
	}()
	return closeWhenFilled(r.pool)
}

func closeWhenFilled(p *promise[*bvisor.Pool]) error {
	pool, err := p.await(context.Background())
	if err != nil {
		return nil //nolint:nilerr // it was reported to the request that made it
	}
	return pool.Close()
}
