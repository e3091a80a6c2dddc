package actors

import (
	"slices"
	"time"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// maxQueuedEvents is how far a subscriber may fall behind before it misses events.
const maxQueuedEvents = 1024

// Change is what has happened to an actor.
type Change string

// The changes.
const (
	Started  Change = "started"
	Executed Change = "executed" // a process has run a new program
	Failed   Change = "failed"   // it has panicked, and will stop
	Stopped  Change = "stopped"
)

// Event is a change in the tree.
type Event struct {
	Time   time.Time
	Change Change
	Actor  Info  // without its children
	Cause  error // of a failure or a stop; nil for an ordinary end
	Missed int   // events dropped just before this one
}

// Subscription is a stream of events.
type Subscription struct {
	sandbox *Sandbox
	events  chan *Event // pointers keep an idle queue small
	missed  int
}

// Subscribe starts a stream of the changes from now on.
func (s *Sandbox) Subscribe() (*Subscription, error) {
	sub := &Subscription{sandbox: s, events: make(chan *Event, maxQueuedEvents)}
	return sub, s.do(&s.root.node, func() {
		if s.subscribers == nil {
			s.subscribers = map[*Subscription]struct{}{}
		}
		s.subscribers[sub] = struct{}{}
		s.holdExecs()
	})
}

// holdExecs keeps each new program from running until its command line has been read. Under the portable engine
// its first path call does that.
func (s *Sandbox) holdExecs() {
	if s.env.Layers.Mounts {
		s.request(&wire.HoldExecs{})
	}
}

// Events is closed after Cancel, or when the sandbox has ended.
func (sub *Subscription) Events() <-chan *Event { return sub.events }

// Cancel ends the stream.
func (sub *Subscription) Cancel() {
	s := sub.sandbox
	s.post(&s.root.node, func() {
		if _, live := s.subscribers[sub]; live {
			delete(s.subscribers, sub)
			close(sub.events)
		}
	})
}

// publish never waits: a slow subscriber must not slow the guests.
func (s *Sandbox) publish(n *node, change Change, cause error) {
	if s.interceptor != nil {
		s.interceptor.follow(n, change)
	}
	var actor Info
	if change == Stopped && cause == nil {
		cause = s.Err()
	}
	for sub := range s.subscribers {
		if len(sub.events) == cap(sub.events) { // only the driver sends
			sub.missed++
			continue
		}
		if actor.ID == "" {
			actor = s.describe(n)
		}
		event := &Event{Time: time.Now(), Change: change, Actor: actor, Cause: cause, Missed: sub.missed}
		event.Actor.Args, event.Actor.Users = slices.Clone(actor.Args), slices.Clone(actor.Users)
		sub.events <- event
		sub.missed = 0
	}
}
