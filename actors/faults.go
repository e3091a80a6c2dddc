package actors

import (
	"encoding/binary"
	"hash/fnv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/syscalls"
)

// Fault is one thing to do to a sandbox. The zero Fault lets it be.
type Fault struct {
	Errno       unix.Errno    // fail the call
	Delay       time.Duration // or make it wait first
	Stop, Panic string        // or end the actor with this ID
}

// Site is a call at which a fault can be put. It is valid until the interceptor returns.
type Site struct {
	Syscall string
	// Key stands for "the nth such call of the thread with this lineage", so it is the same in each
	// run of a program, in whatever order its tasks are scheduled.
	Key    uint64
	thread *threadActor
}

// Actor describes the caller's own actor of a kind, or the sandbox's if there is only one.
func (site Site) Actor(kind Kind) Info {
	t, s := site.thread, site.thread.sandbox
	return s.describe(map[Kind]*node{
		KindThread: &t.node, KindProcess: &t.process.node, KindFDTable: &t.table.node, KindCommand: &t.process.command.node,
		KindSandbox: &s.root.node, KindReader: &s.reader.node, KindVFS: &s.vfs.node, KindNetwork: &s.network.node,
		KindLimits: &s.limits.node,
	}[kind])
}

// Interceptor puts faults in the way of a sandbox's calls.
type Interceptor = *interceptor

type interceptor struct {
	choose   func(Site) Fault
	lineages map[*node]*lineage
}

// lineage names an actor by its place in the order of births: the second process made by the
// first process of the third command, say. Unlike an ID or a pid, that repeats from run to run.
type lineage struct {
	key    uint64
	counts map[string]uint64
}

// next returns the key of one more birth or call of the given name.
func (l *lineage) next(name string) uint64 {
	if l.counts == nil {
		l.counts = map[string]uint64{}
	}
	l.counts[name]++
	hash := fnv.New64a()
	_, _ = hash.Write(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64([]byte(name), l.counts[name]), l.key))
	return hash.Sum64()
}

// Intercept has choose pick a fault for each call that reaches the supervisor. It runs on the
// driver, so it must not use the sandbox. Call Intercept once, before the first command.
func (s *Sandbox) Intercept(choose func(Site) Fault) error {
	return s.do(&s.root.node, func() {
		s.interceptor = &interceptor{choose, map[*node]*lineage{&s.root.node: {}}}
		s.holdExecs()
	})
}

// follow keeps a lineage for each live command, process and thread.
func (i *interceptor) follow(n *node, change Change) {
	switch {
	case change == Stopped:
		delete(i.lineages, n)
	case change == Started && n.kind != KindFDTable:
		parent := n.parent
		if p, ok := n.behaviour.(*processActor); ok && p.parent() != nil {
			parent = &p.parent().node
		}
		if i.lineages[parent] == nil { // it has been stopped, and n is about to be
			parent = n.parent
		}
		i.lineages[n] = &lineage{key: i.lineages[parent].next(string(n.kind))}
	}
}

func (i *interceptor) keyOf(n *node) uint64 {
	if table, ok := n.behaviour.(*tableActor); ok && len(table.table.Users()) > 0 {
		return ^i.keyOf(&n.sandbox.threads[table.table.Users()[0]].node)
	}
	if l := i.lineages[n]; l != nil {
		return l.key
	}
	return 0
}

// Strike has choose pick an actor of the live tree to stop or to panic. It runs on the driver, so
// the tree cannot change meanwhile.
func (s *Sandbox) Strike(choose func(tree Info) Fault) error {
	return s.do(&s.root.node, func() { s.strike(choose(s.describeAll(&s.root.node))) })
}

// strike reports whether the fault names a live actor.
func (s *Sandbox) strike(fault Fault) bool {
	n := s.root.find(fault.Stop + fault.Panic)
	switch {
	case n == nil:
		return false
	case fault.Stop != "":
		n.stop(stopRequest(n.id))
	default:
		n.send(job(func() { panic("injected by chaos") }))
	}
	return true
}

// disturb reports whether a fault has dealt with the call for now.
func (t *threadActor) disturb(call *syscalls.Call) bool {
	// The calls before a command's first exec are the sandbox's own.
	if call.Waiting() != nil || !t.process.command.running {
		return false
	}
	i := t.sandbox.interceptor
	switch fault := i.choose(Site{call.Name(), i.lineages[&t.node].next(call.Name()), t}); {
	case fault == Fault{}:
		return false
	case fault.Errno != 0:
		call.Answer(syscalls.Errno(fault.Errno))
	case fault.Delay > 0:
		call.Answer(call.Delay(fault.Delay))
	default: // The call is left to the driver, as after a real failure.
		return t.sandbox.strike(fault)
	}
	return true
}
