package bvisor

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/hooks"
)

func init() {
	hooks.Start = func(ctx context.Context, config any, watched []string) (any, error) {
		return start(ctx, config.(Config), watched)
	}
	hooks.Tree = func(sandbox any) *actors.Sandbox { return sandbox.(*Sandbox).tree }
	hooks.MaxOutput = func(sandbox any) int { return sandbox.(*Sandbox).maxOutput }
	hooks.Actor = func(info actors.Info) any { return newActor(info) }
}

// ErrNoActor is wrapped by the error for an ID that is not in the tree, or is no longer.
var ErrNoActor = actors.ErrNoActor

// ErrExpired is wrapped, along with [ErrClosed], by the errors of a sandbox that has reached the
// end of Config.Lifetime.
var ErrExpired = actors.ErrExpired

// ActorKind is a kind of actor. It decides what ends when the actor is killed or fails.
type ActorKind string

// The kinds of which a sandbox has one each. It ends with any of them.
const (
	SandboxActor ActorKind = "sandbox" // the root
	ReaderActor  ActorKind = "reader"  // routes the guests' calls
	VFSActor     ActorKind = "vfs"     // owns the filesystem
	NetworkActor ActorKind = "network"
	LimitsActor  ActorKind = "limits"
)

// The kinds that stand for guests, and what ends with each. The sandbox stays usable.
const (
	CommandActor ActorKind = "command" // everything that the command started
	ProcessActor ActorKind = "process" // the process and its descendants, daemons too
	ThreadActor  ActorKind = "thread"  // the same as for its process
	FDTableActor ActorKind = "fdtable" // the processes that share it, and their descendants
)

// Actor describes one node of a sandbox's tree, at one moment.
type Actor struct {
	// ID is never used twice in a sandbox. Where there is one actor of a kind, it is the kind.
	ID   string
	Kind ActorKind

	// PID is the id of a process or thread as guests know it, and HostPID as the caller does.
	PID, HostPID int
	// Parent is the ID of a process's nearest live ancestor, if it has one, or of a thread's process.
	Parent string
	// Args is the first 4 KiB of a process's command line. It is the guest's own text.
	Args []string

	// FDTable is the ID of a thread's descriptor table, and Dir its working directory.
	FDTable, Dir string
	// Threads holds the IDs of the threads that share a descriptor table.
	Threads []string

	// Children is in order of birth. A command's processes are all its children, whatever their ancestry.
	Children []Actor
}

func newActor(info actors.Info) Actor {
	a := Actor{
		ID: info.ID, Kind: ActorKind(info.Kind), PID: info.PID, HostPID: info.HostPID, Parent: info.Parent,
		Args: info.Args, FDTable: info.Table, Dir: info.Dir, Threads: info.Users,
	}
	for _, child := range info.Children {
		a.Children = append(a.Children, newActor(child))
	}
	return a
}

// All yields the actor and everything beneath it, parents first.
func (a Actor) All() iter.Seq[Actor] {
	return func(yield func(Actor) bool) { a.visit(yield) }
}

func (a Actor) visit(yield func(Actor) bool) bool {
	if !yield(a) {
		return false
	}
	for _, child := range a.Children {
		if !child.visit(yield) {
			return false
		}
	}
	return true
}

// String returns the ID and any command line, quoted so that it is safe to print.
func (a Actor) String() string {
	if len(a.Args) == 0 {
		return a.ID
	}
	return fmt.Sprintf("%s %q", a.ID, a.Args)
}

// Tree returns the live actors.
func (s *Sandbox) Tree() (Actor, error) {
	info, err := s.tree.Tree()
	if err != nil {
		return Actor{}, err
	}
	return newActor(info), nil
}

// ActorID returns the ID of the command's actor, or "" before Start. That actor lasts as long as
// any process that the command started.
func (c *Cmd) ActorID() string {
	if c.command == nil {
		return ""
	}
	return c.command.ID()
}

// Kill stops the actor with the given ID, and all that its [ActorKind] says goes with it. On return
// those actors have left the tree; their processes die a moment later.
func (s *Sandbox) Kill(id string) error { return s.tree.Stop(id) }

// Transition is what has happened to an actor.
type Transition string

// The transitions.
const (
	ActorStarted  Transition = "started"
	ActorExecuted Transition = "executed" // a process has run a new program
	ActorFailed   Transition = "failed"   // it has panicked, and stops next
	ActorStopped  Transition = "stopped"
)

// Event is one change in a sandbox's tree.
type Event struct {
	Time   time.Time
	Change Transition
	// Actor has no Children or Dir, and once stopped no Args.
	Actor Actor
	// Cause is why the actor failed or was stopped. It is nil if the actor ended by itself.
	Cause error
	// Missed counts the events that were dropped just before this one.
	Missed int
}

// Events returns the changes from the moment of the call, in order. The sequence can be used once.
// It ends when ctx does, when the loop is left, or after the sandbox's last event.
//
// Guests never wait for the loop. If it falls 1,024 events behind, further ones are dropped.
func (s *Sandbox) Events(ctx context.Context) iter.Seq[Event] {
	subscription, err := s.tree.Subscribe()
	if err != nil {
		return func(func(Event) bool) {}
	}
	unwatch := context.AfterFunc(ctx, subscription.Cancel)
	return func(yield func(Event) bool) {
		defer subscription.Cancel()
		defer unwatch()
		for e := range subscription.Events() {
			if ctx.Err() != nil || !yield(Event{e.Time, Transition(e.Change), newActor(e.Actor), e.Cause, e.Missed}) {
				return
			}
		}
	}
}

// Done is closed once the sandbox has ended, for whatever reason, and nothing of it is left.
func (s *Sandbox) Done() <-chan struct{} { return s.tree.Done() }

// Err returns nil while the sandbox is usable. After Close it returns [ErrClosed], and if the sandbox
// has ended in another way, an error that wraps ErrClosed and names the cause.
func (s *Sandbox) Err() error { return s.tree.Err() }
