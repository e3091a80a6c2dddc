package actors

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/init/ctl"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/store"
	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/view"
)

// initTimeout is how long init gets to kill the guests.
const initTimeout = 5 * time.Second

// The ordinary reasons for which a sandbox ends.
var (
	ErrClosed  = errors.New("the sandbox is closed")
	ErrExpired = errors.New("the sandbox has reached the end of its lifetime")
)

// A Warning is about a setting that may not do what was meant.
type Warning = view.Warning

// Sandbox is the root of one actor tree.
type Sandbox struct {
	// Warnings are about rules that may not do what was meant. They do not change after Start.
	Warnings []view.Warning
	// Choice and Places do not change either.
	Choice Choice
	Places *view.Places

	log       zerolog.Logger
	options   Options
	storePath string
	borrowed  []string // the stores of the sandboxes that it descends from
	env       syscalls.Env
	init      initClient
	poller    *poller

	root    vital
	reader  reader
	vfs     vfsActor
	network networkActor
	limits  limitsActor
	directory
	fdLinks     fdtable.Links
	descriptors fdbudget.Share // for all that its actors keep open

	serial      uint64
	waits       []*waiter
	traceHook   *traceHook
	metrics     *metrics
	woken       bool
	interceptor Interceptor
	subscribers map[*Subscription]struct{}

	gate sync.RWMutex // read-locked to start a command

	mutex    sync.Mutex
	posted   []posting
	watchdog *time.Timer
	checks   int
	serving  atomic.Bool           // posted work is running
	cause    atomic.Pointer[error] // why it is ending
	expiry   *time.Timer
	farewell farewell
	done     chan struct{}
	errs     error // of the teardown
}

// initClient is a *ctl.Client, or a test's stand-in.
type initClient interface {
	syscalls.Init
	SetUp(*wire.Setup) error
	AwaitMounting() (launcher, freeFD int, err error)
	AwaitReady() (ctl.Ready, error)
	Borrow(fd int) (int, error)
	HasReaped(pid int) bool
	Next(*wire.Event) (bool, error)
	Buffered() bool
	FD() int
	NewFileLimit() syscall.Rlimit
	HangUp()
	Close(timeout time.Duration, guestsGone func() bool) error
}

type posting struct {
	to   *node
	work job
}

// post has work run as an actor, unless the sandbox ends first. Any goroutine may call it.
func (s *Sandbox) post(to *node, work job) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.Err() != nil {
		return
	}
	if s.posted = append(s.posted, posting{to, work}); len(s.posted) == 1 {
		s.poller.wake()
		s.watchDriver()
	}
}

// do is post for a caller that waits. If it returns an error, work is not running and never will.
func (s *Sandbox) do(to *node, work job) error {
	finished := make(chan struct{})
	s.post(to, func() {
		work()
		close(finished)
	})
	select {
	case <-finished:
	case <-s.done:
	}
	select {
	case <-finished:
		return nil
	default:
		return s.Err()
	}
}

// request sends init something that needs no answer. If that fails, init has gone, and so have the guests.
func (s *Sandbox) request(r wire.Request) { _ = s.init.Send(r) }

// End starts to end the sandbox. Its guests are killed whatever state the actors are in.
func (s *Sandbox) End(cause error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !errors.Is(cause, ErrClosed) {
		cause = fmt.Errorf("%w: %w", ErrClosed, cause)
	}
	if s.cause.CompareAndSwap(nil, &cause) {
		s.init.HangUp()
		s.poller.wake()
	}
}

// Err returns why the sandbox has ended or is ending, or nil. The error is or wraps ErrClosed.
func (s *Sandbox) Err() error {
	if cause := s.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Done is closed once the sandbox has ended and nothing of it is left.
func (s *Sandbox) Done() <-chan struct{} { return s.done }

// ID returns Options.ID.
func (s *Sandbox) ID() string { return s.options.ID }

// Log returns Options.Log.
func (s *Sandbox) Log() zerolog.Logger { return s.options.Log }

// Layers reports what confines the guests besides interception.
func (s *Sandbox) Layers() syscalls.Layers { return s.env.Layers }

// Close ends the sandbox and waits, for a bounded time, until nothing of it is left.
func (s *Sandbox) Close() error {
	s.farewell.running.Lock()
	s.End(ErrClosed)
	s.farewell.running.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 3*initTimeout)
	defer cancel()
	select {
	case <-s.done:
		return s.errs
	case <-ctx.Done():
		return multierror.Append(nil, errors.New("the guests are dead, but their files are still being removed, or a host filesystem hangs"))
	}
}

// release frees whatever start has made so far.
func (s *Sandbox) release() error {
	guestsGone := func() bool { return s.env.Listener != 0 && s.env.Listener.Deserted() }
	errs := multierror.Append(nil, s.init.Close(initTimeout, guestsGone))
	for _, w := range s.waits {
		s.abort(w.call, unix.EIO)
	}
	s.waits = nil
	if s.root.pid != nil {
		s.root.retire()
	}
	errs = multierror.Append(errs, s.network.close(), s.limits.close())
	s.vfs.close()
	s.fdLinks.Close()
	if s.env.Listener != 0 {
		_ = unix.Close(int(s.env.Listener))
	}
	s.poller.close()
	s.traceHook.close()
	for _, path := range append(s.borrowed, s.storePath) {
		errs = multierror.Append(errs, store.Release(path))
	}
	return errs.ErrorOrNil()
}

// finish runs when the driver stops.
func (s *Sandbox) finish() {
	s.mutex.Lock() // no post or End is using the poller after this
	s.posted = nil
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.mutex.Unlock()
	cause := s.Err()
	var errs *multierror.Error
	if cause != ErrClosed && !errors.Is(cause, ErrExpired) { //nolint:errorlint // a failure wraps ErrClosed too
		s.log.Error().Err(cause).Msg("sandbox failed")
		errs = multierror.Append(errs, cause)
	}
	if failure := s.farewell.failure.Load(); failure != nil {
		errs = multierror.Append(errs, *failure)
	}
	s.errs = multierror.Append(errs, s.release()).ErrorOrNil()
	for _, c := range s.commands {
		c.abandon(cause)
	}
	for subscription := range s.subscribers {
		close(subscription.events)
	}
	s.options.family.Leave(s.Changes())
	s.metrics.sandboxes(-1)
	s.log.Debug().Msg("sandbox closed")
	close(s.done)
}
