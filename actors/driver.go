package actors

import (
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/syscalls"
)

var errInitGone = errors.New("its init or launcher was killed")

// maxEventsPerTurn keeps guests that fork without pause from starving the API.
const maxEventsPerTurn = 4096

// driver holds what the loop reuses from call to call.
type driver struct {
	*Sandbox
	notification notif.Notification
	event        wire.Event
	spare        *syscalls.Call
}

// drive is the one goroutine that runs a sandbox's actors.
func (s *Sandbox) drive() {
	defer s.finish()
	defer func() {
		if reason := recover(); reason != nil {
			s.log.Error().Str("panic", fmt.Sprint(reason)).Bytes("stack", debug.Stack()).Msg("supervisor panicked")
			s.End(fmt.Errorf("the supervisor panicked: %v", reason))
		}
	}()
	d := driver{Sandbox: s}
	for s.Err() == nil {
		ready := s.poller.wait(s.nextRetry())
		// Init reports a fork or an exec before the task runs on, so taking its events first
		// keeps the tree exact for every notification.
		if ready.events {
			d.readEvents()
		}
		if ready.posted {
			s.runPosted()
		}
		if ready.call && s.Err() == nil {
			d.readCall()
		}
		if ready.hungUp {
			s.End(errInitGone)
		}
		s.retryWaits()
	}
}

func (s *Sandbox) runPosted() {
	s.poller.clearWake()
	s.mutex.Lock()
	batch := s.posted
	s.posted = nil
	s.mutex.Unlock()
	s.serving.Store(true)
	defer s.serving.Store(false)
	for _, p := range batch {
		if s.Err() == nil {
			p.to.send(p.work)
		}
	}
	s.wake()
}

func (d *driver) readEvents() {
	for turn := 0; d.Err() == nil && (turn < maxEventsPerTurn || d.init.Buffered()); turn++ {
		arrived, err := d.init.Next(&d.event)
		switch {
		case err != nil:
			d.End(errInitGone)
		case !arrived:
			return
		case d.event.Kind == wire.ExecWanted:
			call := d.newCall()
			call.Traced(&d.env, &d.event)
			d.begin(call)
		case d.event.Kind == wire.Execed && d.event.Ticket != 0:
			d.reader.send(&d.event)
			d.request(&wire.ExecPlan{Tid: int(d.event.Tid), Ticket: d.event.Ticket})
		case d.event.Kind == wire.AffinityKept:
			d.env.Affinity.Kept()
			d.wake()
		case d.event.Kind == wire.Interrupted:
			d.interrupted(int(d.event.Tid))
		default:
			d.reader.send(&d.event)
		}
	}
}

func (d *driver) readCall() {
	n := &d.notification
	if !d.env.Listener.Receive(n) {
		return
	}
	if d.vfs.errands.Expects(n) {
		d.vfs.tell(n)
		return
	}
	if d.env.Threads.Thread(int(n.Tid)) == nil {
		d.readEvents() // it may have been born since the poll
	}
	call := d.newCall()
	call.Notified(&d.env, n)
	d.begin(call)
}

func (d *driver) newCall() *syscalls.Call {
	if d.spare == nil {
		d.spare = new(syscalls.Call)
	}
	return d.spare
}

func (d *driver) begin(call *syscalls.Call) {
	if call.Thread != nil {
		d.commands[call.Thread.Process.Command].tell(call) // which counts it
	}
	if d.dispatch(call); call.Waiting() != nil {
		d.spare = nil
		d.park(call)
	}
}

// dispatch sends a call through the actors. The driver owns it throughout, so that it gets an
// answer even if an actor on its way has stopped or panics.
func (s *Sandbox) dispatch(call *syscalls.Call) {
	s.reader.send(call)
	switch {
	case call.Answered() || call.Waiting() != nil:
	case call.Thread == nil:
		s.abort(call, unix.EIO)
	default:
		// An actor on its way has stopped, so init is about to kill the thread. Answer only then, or it
		// could still act on an error that Linux would never give, and even exit by itself.
		call.Answer(syscalls.Postpone(&syscalls.Wait{}))
	}
}

// serviceFor returns the actor of an owner that the whole sandbox shares.
func (s *Sandbox) serviceFor(owner syscalls.Owner) *node {
	switch owner {
	case syscalls.ByVFS:
		return &s.vfs.node
	case syscalls.ByNetwork:
		return &s.network.node
	default:
		return &s.limits.node
	}
}

// abort ends a call that no handler will answer. Only the shared owners leave calls waiting with something to undo.
func (s *Sandbox) abort(call *syscalls.Call, errno unix.Errno) {
	if abandon := call.Abort(errno); abandon != nil {
		s.serviceFor(call.Owner()).tell(job(abandon))
	}
}
