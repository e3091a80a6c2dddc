package bvisor

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// poolTemplate is the sandbox that a pool forks. Only the pool has it, so it never changes. Nil is none.
type poolTemplate struct {
	current  atomic.Pointer[Sandbox]
	closing  context.Context
	stop     context.CancelFunc
	watching sync.WaitGroup
}

func newPoolTemplate(sb *Sandbox) *poolTemplate {
	t := new(poolTemplate)
	t.current.Store(sb)
	t.closing, t.stop = context.WithCancel(context.Background())
	return t
}

func (t *poolTemplate) fork(ctx context.Context) (*Sandbox, error) {
	template := t.current.Load()
	sb, err := template.forkToWait(ctx)
	if cause := template.Err(); err != nil && cause != nil {
		return nil, fmt.Errorf("the sandbox that the pool forks has ended, so make a new pool: %w", cause)
	}
	return sb, err
}

// replaceFrom has a waiting sandbox take the template's place if that dies. Being unused, it has the same files.
func (t *poolTemplate) replaceFrom(take func() (*Sandbox, bool)) {
	t.watching.Go(func() {
		for {
			select {
			case <-t.closing.Done():
				return
			case <-t.current.Load().Done():
			}
			spare, found := take()
			if !found {
				return
			}
			_ = t.current.Swap(spare).Close() // its failure has been logged
		}
	})
}

func (t *poolTemplate) close() error {
	if t == nil {
		return nil
	}
	t.stop()
	t.watching.Wait()
	return t.current.Load().Close()
}
