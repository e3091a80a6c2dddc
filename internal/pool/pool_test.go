package pool

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type member struct {
	context.Context
	end    context.CancelFunc
	handed atomic.Int32
}

func (m *member) Close() error {
	m.end()
	return nil
}

// maker starts members, whose starts fail or hang, or which die at once, on request.
type maker struct {
	mutex             sync.Mutex
	made              []*member
	tries             atomic.Int32
	fails, hangs, die atomic.Bool
}

var errBroken = errors.New("broken")

func (k *maker) start(ctx context.Context) (*member, error) {
	if k.tries.Add(1); k.hangs.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if k.fails.Load() {
		return nil, errBroken
	}
	m := new(member)
	if m.Context, m.end = context.WithCancel(context.Background()); k.die.Load() {
		m.end()
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.made = append(k.made, m)
	return m, nil
}

// withPool checks afterwards that each member was either handed out once or closed. Its clock is not real.
func withPool(t *testing.T, size int, test func(*testing.T, *Pool[*member], *maker)) {
	synctest.Test(t, func(t *testing.T) {
		k := new(maker)
		p, err := New(t.Context(), Options[*member]{Size: size, MaxIdle: time.Hour, Start: k.start, HandOut: func(m *member) error {
			m.handed.Add(1)
			return nil
		}})
		if err != nil {
			t.Fatal(err)
		}
		test(t, p, k)
		if err := p.Close(); err != nil {
			t.Error(err)
		}
		for i, m := range k.made {
			if n := m.handed.Load(); n > 1 || (n == 1) == (m.Err() != nil) {
				t.Errorf("member %d was handed out %d times, and its state is %v", i, n, m.Err())
			}
		}
	})
}

func TestBurstsAndOldAge(t *testing.T) {
	withPool(t, 4, func(t *testing.T, p *Pool[*member], k *maker) {
		for range 100 {
			go func() {
				if _, err := p.Get(t.Context()); err != nil {
					t.Error(err)
				}
			}()
		}
		time.Sleep(2 * headStart)
		if p.Ready() != 4 || k.tries.Load() != 104 {
			t.Errorf("%d are ready after %d starts", p.Ready(), k.tries.Load())
		}
		time.Sleep(90 * time.Minute)
		if p.Ready() != 4 || k.tries.Load() != 108 {
			t.Errorf("later, %d are ready after %d starts", p.Ready(), k.tries.Load())
		}
	})
}

func TestRefillWaitsOnlyWhileHalfAreReady(t *testing.T) {
	withPool(t, 4, func(t *testing.T, p *Pool[*member], _ *maker) {
		for _, want := range []int{3, 2, 4, 3} {
			if _, err := p.Get(t.Context()); err != nil {
				t.Fatal(err)
			}
			if synctest.Wait(); p.Ready() != want {
				t.Fatalf("%d are ready, want %d", p.Ready(), want)
			}
		}
		time.Sleep(headStart)
		if synctest.Wait(); p.Ready() != 4 {
			t.Errorf("%d are ready after the head start", p.Ready())
		}
	})
}

func TestFailingStartsSlowDownAndRecover(t *testing.T) {
	withPool(t, 1, func(t *testing.T, p *Pool[*member], k *maker) {
		k.fails.Store(true)
		_, _ = p.Get(t.Context())
		if _, err := p.Get(t.Context()); !errors.Is(err, errBroken) {
			t.Errorf("Get gave %v", err)
		}
		time.Sleep(time.Minute)
		k.die.Store(true)
		k.fails.Store(false)
		time.Sleep(time.Minute)
		if n := k.tries.Load(); n > 50 || p.Ready() != 0 {
			t.Errorf("%d are ready after %d starts", p.Ready(), n)
		}
		k.die.Store(false)
		if time.Sleep(2 * lastPause); p.Ready() != 1 {
			t.Error("the pool has not recovered")
		}
	})
}

func TestCloseEndsEveryStart(t *testing.T) {
	withPool(t, 1, func(t *testing.T, p *Pool[*member], k *maker) {
		k.hangs.Store(true)
		_, _ = p.Get(t.Context())
		time.AfterFunc(time.Second, func() { _ = p.Close() })
		for range 2 {
			if _, err := p.Get(t.Context()); !errors.Is(err, ErrClosed) {
				t.Errorf("Get gave %v", err)
			}
		}
	})
}
