package actors

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// Init enforces deadlines, because the embedder may be stopped when one passes.

const (
	// embedderFirst is how long init leaves the embedder to act on a deadline for which that has a timer too. So by the
	// time that the command has ended, its context or the sandbox says why.
	embedderFirst = 50 * time.Millisecond
	// maxCatchUp bounds the wait for a driver that is busy or stuck.
	maxCatchUp = time.Second
)

func afterEmbedder(wait time.Duration) time.Duration {
	return min(max(wait, 0), math.MaxInt64-embedderFirst) + embedderFirst
}

// timeout returns how long init gives the command, or zero, and the cause of a kill at that time.
func (spec *Spec) timeout() (time.Duration, error) {
	if left := afterEmbedder(time.Until(spec.Deadline)); !spec.Deadline.IsZero() && (spec.Timeout == 0 || left < spec.Timeout) {
		return left, context.DeadlineExceeded
	}
	return spec.Timeout, ErrTimedOut
}

// Lifetime returns the whole of the sandbox's lifetime, or zero.
func (s *Sandbox) Lifetime() time.Duration { return s.options.Lifetime }

// BeginLifetime gives a lifetime, from now, to a sandbox that was started without one. Its forks get the
// same. Nobody else may be using the sandbox yet.
func (s *Sandbox) BeginLifetime(lifetime time.Duration) {
	if lifetime == 0 {
		return
	}
	s.options.Lifetime = lifetime
	timer := s.afterLifetime(lifetime, s.expire)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.expiry = timer; s.Err() != nil {
		timer.Stop()
	}
}

// afterLifetime has init kill the guests at the end of the lifetime, and calls end then. Commands that
// finished in time get their own outcome first, even if the embedder was stopped meanwhile.
func (s *Sandbox) afterLifetime(lifetime time.Duration, end func()) *time.Timer {
	s.request(&wire.Expire{After: int(afterEmbedder(lifetime))})
	return time.AfterFunc(lifetime, func() {
		caughtUp := make(chan struct{})
		s.post(&s.root.node, func() { close(caughtUp) }) // the driver takes init's events before posted work
		select {
		case <-caughtUp:
		case <-s.done:
		case <-time.After(maxCatchUp):
		}
		end()
	})
}

// watchDeadline wakes the driver once init has killed a command at its timeout. If a guest has the driver
// stuck, nothing else may be posted, and it is posted work that the watchdog waits for.
func (s *Sandbox) watchDeadline(c *Command, timeout time.Duration) *time.Timer {
	return time.AfterFunc(afterEmbedder(timeout), func() {
		s.post(&s.root.node, func() {
			if !c.ended {
				c.expectDeath()
			}
		})
	})
}

// overdue stops the actors of a command that init has killed at a deadline.
func (s *Sandbox) overdue(e *wire.Event) {
	c := s.commands[e.Command]
	if e.Expired {
		c.stop(fmt.Errorf("%w: %w", ErrClosed, ErrExpired))
	} else {
		c.stop(c.timeoutCause)
	}
}
