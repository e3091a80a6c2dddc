package bvisor

import (
	"context"
	"errors"

	"github.com/bvisor/bvisor/actors"
)

// ErrNotFound is wrapped by the StartError for a program that does not exist.
var ErrNotFound = actors.ErrNotFound

func newResult(o actors.Outcome) *Result {
	r := &Result{Limit: o.Limit, Duration: o.Duration, CPUTime: o.CPUTime, PeakMemory: o.PeakMemory, Calls: o.Calls}
	r.StaleFiles = o.StaleFiles
	for _, d := range o.Denials {
		r.Denials = append(r.Denials, Denial(d))
	}
	if r.ExitCode = o.Status.ExitStatus(); o.Status.Signaled() {
		r.Signal = o.Status.Signal()
		r.ExitCode = 128 + int(r.Signal)
	}
	switch {
	case errors.Is(o.Cause, actors.ErrLimit):
		r.Reason = LimitHit
	case errors.Is(o.Cause, actors.ErrTimedOut), errors.Is(o.Cause, actors.ErrExpired), errors.Is(o.Cause, context.DeadlineExceeded):
		r.Reason = TimedOut
	case errors.Is(o.Cause, context.Canceled):
		r.Reason = Canceled
	case o.Cause != nil:
		r.Reason = Killed
	case r.Signal != 0:
		r.Reason = Signaled
	default:
		r.Reason = Exited
	}
	return r
}
