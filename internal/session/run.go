package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/internal/stdio"
)

const (
	// patience is how long a driver has to come back from a script that is to end, before it is killed.
	patience = 5 * time.Second
	// It is pinged meanwhile, and signalled less often, since each signal can make it drop a ping or two.
	retryInterval  = 10 * time.Millisecond
	pingsPerSignal = 5
)

var errStuck = errors.New("it did not answer, and was killed")

// ended is a context that has ended.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (d *driver) run(ctx context.Context, r Request) (*Outcome, error) {
	d.working.Lock()
	defer d.working.Unlock()
	if err := cmp.Or(d.connect(ctx), d.err(), ctx.Err()); err != nil {
		return nil, err
	}
	if err := d.command.BeginTurn(); err != nil {
		return nil, err
	}
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.Timeout, actors.ErrTimedOut)
		defer cancel()
	}
	merge := stdio.SameWriter(r.Stdout, r.Stderr)
	used := d.outlets[:1]
	used[0].Begin(r.Stdout)
	if !merge {
		used = d.outlets
		used[1].Begin(r.Stderr)
	}

	outcome, lingering := d.execute(ctx, r.Script, merge)
	for _, outlet := range used {
		outlet.End(lingering)
	}
	var old []*stdio.Outlet
	if lingering || d.signalled {
		// Once the driver has let go of the old pipes, they end at once unless a job writes to them.
		old, d.outlets = d.outlets, nil
		_ = d.connect(ctx) // if this fails, the next script tries again
	}
	if outcome.Cause != nil { // a writer that blocks must not hold up a script that was killed
		ctx = ended
	}
	var err error
	for _, outlet := range used {
		err = cmp.Or(err, outlet.Wait(ctx))
	}
	if d.retire(old); err != nil {
		d.retireOutlets()
	}
	return outcome, err
}

// execute runs a script to its end, and reports whether it has left a process that may still write.
func (d *driver) execute(ctx context.Context, script string, merge bool) (outcome *Outcome, lingering bool) {
	began, accepted, finished := time.Now(), d.newID(), d.newID()
	request, rest := d.language.run(accepted, script, merge, d.status)

	// A signal in the middle of a request would have a shell take the rest of the quoted script for commands.
	reading, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(patience, func() { giveUp(errStuck) }) })()
	answer, err := d.exchange(reading, request, accepted)
	if err == nil {
		answer, err = d.exchange(ctx, rest, finished)
	}
	var cause error
	if err != nil && d.err() == nil {
		if cause = ctx.Err(); errors.Is(context.Cause(ctx), actors.ErrTimedOut) {
			cause = actors.ErrTimedOut
		}
		if !errors.Is(err, errStuck) {
			answer, err = d.interrupt(cause, finished)
		}
	}
	outcome = &Outcome{Detail: answer.detail}
	if err == nil {
		if answer.status != 0 && cause == nil {
			d.command.FailTurn()
		}
		outcome.Outcome, lingering, err = d.command.Turn()
		outcome.Status = unix.WaitStatus(answer.status << 8)
		if limits.Explains(outcome.Limit, syscall.WaitStatus(outcome.Status)) {
			outcome.Cause = actors.ErrLimit
		}
	}
	if err != nil {
		if errors.Is(err, errStuck) {
			d.command.Kill(errStuck)
		}
		<-d.command.Done()
		outcome.Outcome, outcome.Ended, lingering = d.command.Outcome(), true, true
	}
	if cause != nil {
		outcome.Status, outcome.Cause = unix.WaitStatus(unix.SIGKILL), cause
	}
	if d.status = outcome.Status.ExitStatus(); outcome.Status.Signaled() {
		d.status = 128 + int(outcome.Status.Signal())
	}
	if outcome.Duration = time.Since(began); !outcome.Ended {
		d.command.CountTurn(&outcome.Outcome)
	}
	return outcome, lingering
}

// interrupt ends the present script and its processes, and returns the driver's first reply from then on.
func (d *driver) interrupt(cause error, finished uint64) (reply, error) {
	d.signalled = true
	tries := 0
	answer, err := d.pingUntilIdle(finished, func() {
		_, alive, _ := d.command.Turn()
		for _, signal := range d.language.signals(alive || tries > 0) {
			_ = d.command.Signal(signal, false) // it fails only if the driver has ended
		}
		if tries++; alive {
			d.command.StopTurn(cause)
		}
	})
	for deadline := time.Now().Add(patience); err == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		d.command.StopTurn(cause)
		if _, alive, _ := d.command.Turn(); !alive {
			break
		}
	}
	return answer, err
}

// pingUntilIdle sends pings, and calls prod between them, until a reply comes with the given id or a later one.
func (d *driver) pingUntilIdle(id uint64, prod func()) (reply, error) {
	// Counting tries, and not time, spares the driver if the embedder is stopped meanwhile.
	for n := range patience / retryInterval {
		if n%pingsPerSignal == 0 {
			prod()
		}
		try, cancel := context.WithTimeout(context.Background(), retryInterval)
		answer, err := d.exchange(try, d.language.ping(d.newID()), id)
		if cancel(); err == nil || d.err() != nil {
			return answer, err
		}
	}
	return reply{}, errStuck
}

// connect gives the driver new pipes for output, if it needs them. A running guest cannot be handed a descriptor.
// So a holder is started with the pipes, and the driver opens them through /proc.
func (d *driver) connect(ctx context.Context) error {
	if d.outlets != nil {
		return nil
	}
	if err := cmp.Or(d.err(), ctx.Err()); err != nil {
		return err
	}
	keepOpen, input, err := stdio.Pipe(true)
	files := [3]*os.File{input}
	defer func() { closeFiles(keepOpen, files[0], files[1], files[2]) }()
	for i := 1; i < len(files) && err == nil; i++ {
		var outlet *stdio.Outlet
		if outlet, files[i], err = stdio.NewOutlet(); err == nil {
			d.outlets = append(d.outlets, outlet)
		}
	}
	if err == nil {
		err = d.attach(ctx, files)
	}
	for _, outlet := range d.outlets { // the holder may have warned of a bad locale, for one
		outlet.Begin(io.Discard)
		outlet.End(false)
		err = cmp.Or(err, outlet.Wait(ended))
	}
	if err != nil {
		d.retireOutlets()
		return cmp.Or(d.err(), ctx.Err(), fmt.Errorf("cannot give the session pipes for its output: %w", err))
	}
	return nil
}

func (d *driver) attach(ctx context.Context, files [3]*os.File) error {
	holder, err := d.sandbox.Start(ctx, d.holder, nil, "/", files)
	if err != nil {
		return err
	}
	defer func() {
		holder.Kill(actors.ErrKilled)
		<-holder.Done()
	}()
	pid, err := holder.GuestPID()
	if err == nil && d.signalled {
		// Init has started the holder, so it has sent every earlier signal. A driver that answers has dealt with them.
		_, err = d.pingUntilIdle(d.lastID+1, func() {})
		d.signalled = false
	}
	var answer reply
	if err == nil {
		// The holder's pid must stay its own until the driver has answered, even if ctx ends.
		asking, cancel := context.WithTimeoutCause(context.Background(), startTimeout, errStuck)
		defer cancel()
		answer, err = d.ask(asking, func(id uint64) string { return d.language.attach(id, pid) })
	}
	switch {
	case errors.Is(err, errStuck):
		d.kill(err)
	case err == nil && answer.status != 0:
		return errors.New("it could not open them; restart it")
	}
	return err
}
