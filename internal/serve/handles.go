package serve

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/bvisor/bvisor"
)

// maxHandles bounds the sessions, interpreters and buffers that one sandbox has.
const maxHandles = 65536

// handle is a session, an interpreter or a command's buffer. It outlasts the request that makes it.
type handle struct {
	made *promise[any] // nil for the sandbox's own interpreter
	// last is closed when the latest script that was sent to it has ended.
	last chan struct{}
}

// handles are by sandbox, and then by id. The server's mutex guards them.
type handles map[uint64]map[uint64]*handle

func (f *fields) makesHandle() bool {
	return f.Handle != 0 && (f.Op == "session" || f.Op == "interpreter" || f.Op == "run" && f.KeepRecent != 0)
}

// enter gives a request the handle that it makes or names. Scripts get their place in its queue here, in the order of
// their frames.
func (all handles) enter(r *request) error {
	queues := r.Op == "session_run" || r.Op == "run_code"
	if r.parent == nil || r.Handle == 0 && !queues {
		return nil
	}
	if all[r.Sandbox] == nil {
		all[r.Sandbox] = map[uint64]*handle{0: {}}
	}
	held := all[r.Sandbox]
	switch {
	case !r.makesHandle():
	case held[r.Handle] != nil:
		return fmt.Errorf("handle %d already exists", r.Handle)
	case len(held) > maxHandles:
		return fmt.Errorf("a sandbox has more than %d handles", maxHandles)
	default:
		held[r.Handle] = &handle{made: newPromise[any]()}
	}
	r.handle = held[r.Handle]
	switch {
	case r.Op == "release" && r.Handle != 0:
		delete(held, r.Handle)
	case r.handle != nil && queues:
		r.after, r.finished = r.handle.last, make(chan struct{})
		r.handle.last = r.finished
	}
	return nil
}

// leaveHandle lets the requests go on that wait for this one, which has ended with err.
func (r *request) leaveHandle(err error) {
	if r.handle != nil && r.makesHandle() {
		r.handle.made.resolve(nil, cmp.Or(err, errNoHandle))
	}
	if r.finished != nil {
		go func() {
			if r.after != nil { // it may have been cancelled before its turn
				<-r.after
			}
			close(r.finished)
		}()
	}
}

// awaitTurn waits for the scripts that were sent before this one.
func (r *request) awaitTurn() error {
	if r.after == nil {
		return nil
	}
	select {
	case <-r.after:
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

var errNoHandle = errors.New("the handle is not of the kind that the operation takes")

// held returns what the request's handle stands for.
func held[T any](r *request) (value T, err error) {
	switch {
	case r.Handle == 0:
		return value, fmt.Errorf("%s needs a handle", r.Op)
	case r.handle == nil && r.Op == "recent_output":
		return value, errors.New("the buffer has been released")
	case r.handle == nil:
		return value, fmt.Errorf("%w: it was closed", bvisor.ErrSessionEnded)
	}
	made, err := r.handle.made.await(r.ctx)
	value, ok := made.(T)
	if err == nil && !ok {
		err = errNoHandle
	}
	return value, err
}

// release cannot be cancelled, since its handle can no longer be named.
func release(r *request) error {
	if r.handle == nil {
		return nil
	}
	made, _ := r.handle.made.await(r.server.ctx) // a failure was reported to the request that made it
	if session, ok := made.(io.Closer); ok {
		return session.Close()
	}
	return nil
}

func recentOutput(r *request) (any, error) {
	cmd, err := held[*bvisor.Cmd](r)
	if err != nil {
		return nil, err
	}
	recent, err := cmd.RecentOutput(r.ctx, r.Since, r.TimeoutMS.duration())
	if err != nil {
		return nil, err
	}
	_, err = r.output.Write(recent.Data)
	return map[string]any{"dropped": recent.Dropped, "next": recent.Next, "ended": recent.Ended}, err
}
