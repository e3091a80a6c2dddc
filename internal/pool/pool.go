// Package pool keeps a number of unused sandboxes ready, and replaces those that are taken, die or grow old.
package pool

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// After a failure the next start waits, twice as long each time.
const (
	firstPause = 10 * time.Millisecond
	lastPause  = 5 * time.Second
)

// headStart is how long a refill waits while at least half of the pool is ready. A start would slow the first commands
// of the member that has just left.
const headStart = 10 * time.Millisecond

// ErrClosed is what Get gives after Close.
var ErrClosed = errors.New("the pool is closed")

// Member is a sandbox.
type Member interface {
	Done() <-chan struct{}
	Err() error
	Close() error
}

// Options configures a Pool.
type Options[T Member] struct {
	Size    int
	MaxIdle time.Duration
	// Start makes a member. Its context bounds only the start.
	Start func(context.Context) (T, error)
	// HandOut is called for a member that is about to leave by Get.
	HandOut func(T) error
	Log     zerolog.Logger
}

// Pool has a goroutine for each of its places, which fills the place and watches what is in it.
type Pool[T Member] struct {
	options Options[T]
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	// refilling lets one place start a member at a time, which leaves the other cores to those in use.
	refilling sync.Mutex
	active    sync.WaitGroup // the places, and calls of Get

	mutex   sync.Mutex
	waiting []*place[T]   // oldest first
	ranLow  chan struct{} // closed, and replaced, when a Take leaves less than half
	errs    []error
}

type place[T Member] struct {
	member T
	taken  chan struct{}
	ranLow chan struct{} // the pool's, when the member was taken
}

// New returns a pool that is full. ctx bounds only that.
func New[T Member](ctx context.Context, options Options[T]) (*Pool[T], error) {
	p := &Pool[T]{options: options, ranLow: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	for range options.Size {
		member, err := options.Start(ctx)
		if err != nil {
			_ = p.Close() // the first error is the one that helps
			return nil, err
		}
		first := p.offer(member)
		p.active.Go(func() { p.keepFilled(first) })
	}
	return p, nil
}

// Get returns a member that nobody else has had. If none is ready, it starts one.
func (p *Pool[T]) Get(ctx context.Context) (none T, err error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if !p.enter() {
		return none, ErrClosed
	}
	defer p.active.Done()
	member, ready := p.Take()
	if !ready {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(p.ctx, cancel)()
		if member, err = p.options.Start(ctx); err != nil {
			if p.ctx.Err() != nil {
				err = ErrClosed
			}
			return none, err
		}
	}
	if err := p.options.HandOut(member); err != nil {
		_ = member.Close() // the first error is the one that helps
		return none, err
	}
	return member, nil
}

// enter has Close wait for the caller, unless it is too late for that.
func (p *Pool[T]) enter() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.active.Add(1)
	return true
}

// Take returns the oldest member that is ready, as it is.
func (p *Pool[T]) Take() (member T, ready bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	i := slices.IndexFunc(p.waiting, (*place[T]).alive)
	if i < 0 {
		return member, false
	}
	member, p.waiting[i].ranLow = p.waiting[i].member, p.ranLow
	close(p.waiting[i].taken)
	if p.waiting = slices.Delete(p.waiting, i, i+1); 2*len(p.waiting) < p.options.Size {
		close(p.ranLow)
		p.ranLow = make(chan struct{})
	}
	return member, true
}

// Ready returns how many members are waiting.
func (p *Pool[T]) Ready() (n int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, w := range p.waiting {
		if w.alive() {
			n++
		}
	}
	return n
}

// Close closes the members that are waiting, and ends every start. It may be called again.
func (p *Pool[T]) Close() error {
	p.mutex.Lock()
	p.cancel()
	p.mutex.Unlock()
	p.active.Wait()
	return errors.Join(p.errs...)
}

func (w *place[T]) alive() bool { return w.member.Err() == nil }

func (p *Pool[T]) offer(member T) *place[T] {
	w := &place[T]{member: member, taken: make(chan struct{})}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.waiting = append(p.waiting, w)
	return w
}

// withdraw reports false if the member has been taken first.
func (p *Pool[T]) withdraw(w *place[T]) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	before := len(p.waiting)
	p.waiting = slices.DeleteFunc(p.waiting, func(other *place[T]) bool { return other == w })
	return len(p.waiting) < before
}

func (p *Pool[T]) keepFilled(w *place[T]) {
	for pause := firstPause; w != nil; w = p.refill() {
		if died := p.watch(w); died {
			pause = p.wait(pause)
		} else {
			pause = firstPause
		}
	}
}

// watch returns once the place is empty, and is to be refilled.
func (p *Pool[T]) watch(w *place[T]) (died bool) {
	idle := time.NewTimer(p.options.MaxIdle)
	defer idle.Stop()
	select {
	case <-w.taken:
	case <-w.member.Done():
	case <-idle.C:
	case <-p.ctx.Done():
	}
	if !p.withdraw(w) {
		select {
		case <-time.After(headStart):
		case <-w.ranLow:
		case <-p.ctx.Done():
		}
		return false
	}
	cause := w.member.Err()
	err := w.member.Close()
	switch {
	case cause != nil:
		p.options.Log.Warn().Err(cause).Msg("a sandbox has ended while it waited in a pool")
	case err != nil && p.ctx.Err() == nil:
		p.options.Log.Warn().Err(err).Msg("a pool cannot close a sandbox")
	case err != nil:
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.errs = append(p.errs, err)
	}
	return cause != nil
}

// refill tries until it has offered a member. It returns nil if the pool is closed first.
func (p *Pool[T]) refill() *place[T] {
	p.refilling.Lock()
	defer p.refilling.Unlock()
	for pause := firstPause; p.ctx.Err() == nil; pause = p.wait(pause) {
		member, err := p.options.Start(p.ctx)
		if err == nil {
			return p.offer(member)
		}
		if p.ctx.Err() == nil {
			p.options.Log.Warn().Err(err).Msg("a pool cannot start a sandbox")
		}
	}
	return nil
}

// wait returns the pause for the next failure.
func (p *Pool[T]) wait(pause time.Duration) time.Duration {
	select {
	case <-time.After(pause):
	case <-p.ctx.Done():
	}
	return min(2*pause, lastPause)
}
