package bvisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bvisor/bvisor/internal/stdio"
)

// maxKeepRecent is the largest Cmd.KeepRecent.
const maxKeepRecent = 64 << 20

// keepRecent leads the streams that have no writer into the buffer.
func (c *Cmd) keepRecent() error {
	switch {
	case c.KeepRecent == 0:
		return nil
	case c.KeepRecent < 0 || c.KeepRecent > maxKeepRecent:
		return fmt.Errorf("cannot keep %d bytes of recent output; the most is %d MiB", c.KeepRecent, maxKeepRecent>>20)
	case c.Stdout != nil && c.Stderr != nil:
		return errors.New("cannot keep the recent output, since both streams lead elsewhere")
	}
	c.recent = stdio.NewRecent(c.KeepRecent)
	if c.Stdout == nil {
		c.Stdout = c.recent
	}
	if c.Stderr == nil {
		c.Stderr = c.recent
	}
	return nil
}

// RecentOutput returns what KeepRecent's buffer holds from an offset on: 0 for all of it, or an earlier call's Next.
// If there is nothing, it waits up to timeout for more output or the command's end. Running out of time is no error.
//
// Any goroutine may call it once Start has returned, also during and after Wait.
func (c *Cmd) RecentOutput(ctx context.Context, since int64, timeout time.Duration) (*RecentOutput, error) {
	switch {
	case c.command == nil:
		return nil, errNotStarted
	case c.recent == nil:
		return nil, errors.New("the command was not started to keep its recent output")
	case timeout < 0:
		return nil, fmt.Errorf("the timeout is negative (%v); use 0 not to wait", timeout)
	}
	data, length, ended := c.recent.Since(since)
	if since < 0 || since > length {
		return nil, fmt.Errorf("the offset %d is outside the %d bytes that the command has written", since, length)
	}
	if len(data) == 0 {
		waiting, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if c.recent.Await(waiting, since); ctx.Err() != nil {
			return nil, ctx.Err()
		}
		data, length, ended = c.recent.Since(since)
	}
	return &RecentOutput{Data: data, Dropped: length - since - int64(len(data)), Next: length, Ended: ended}, nil
}
