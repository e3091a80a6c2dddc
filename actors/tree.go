package actors

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs"
)

// ErrNoActor means that the tree has no actor of that name, perhaps not any more.
var ErrNoActor = errors.New("no such actor")

// maxCommandLine is how much of a process's arguments an Info holds.
const maxCommandLine = 4096

// Info describes an actor.
type Info struct {
	ID   string
	Kind Kind
	// PID is the id of a process or thread as guests know it, and HostPID the host's.
	PID, HostPID int
	// Parent is the ID of a process's nearest live ancestor, or of a thread's process.
	Parent string
	// Args is a process's command line.
	Args []string
	// Table is the ID of a thread's descriptor table, and Users those of a table's threads.
	Table string
	Users []string
	// Dir is a thread's working directory. Only Tree and Strike fill it in.
	Dir      string
	Children []Info
	// Key is the actor's lineage, in a sandbox that has an interceptor.
	Key uint64
}

// ID returns the ID of the command's actor.
func (c *Command) ID() string { return c.id }

// Tree returns the live actors.
func (s *Sandbox) Tree() (tree Info, err error) {
	err = s.do(&s.root.node, func() { tree = s.describeAll(&s.root.node) })
	return tree, err
}

func (s *Sandbox) describeAll(n *node) Info {
	info := s.describe(n)
	if t, ok := n.behaviour.(*threadActor); ok {
		_ = s.vfs.do(vfs.Caller{Cred: s.options.Cred, Tid: t.thread.Tid}, func(files vfs.Files) error { // if that fails, the sandbox is ending
			dir := t.thread.Cwd()
			if dir == nil {
				dir, _ = files.Lookup(vfs.Path{})
			}
			info.Dir = files.LinkText(dir)
			return nil
		})
	}
	for _, child := range slices.SortedFunc(maps.Keys(n.children), func(a, b *node) int { return cmp.Compare(a.serial, b.serial) }) {
		info.Children = append(info.Children, s.describeAll(child))
	}
	return info
}

func (s *Sandbox) describe(n *node) Info {
	info := Info{ID: n.id, Kind: n.kind}
	switch b := n.behaviour.(type) {
	case *processActor:
		info.HostPID = b.process.Pid
		if parent := b.parent(); parent != nil {
			info.Parent = parent.id
		}
		if b.process.Execed() && !n.stopped {
			info.Args = commandLine(b.process.Pid, b.process.Image())
		}
	case *threadActor:
		info.HostPID, info.Table, info.Parent = b.thread.Tid, b.table.id, b.process.id
	case *tableActor:
		for _, tid := range b.table.Users() {
			if t := s.threads[tid]; !t.stopped {
				info.Users = append(info.Users, t.id)
			}
		}
	}
	if info.HostPID != 0 {
		info.PID = s.env.Threads.GuestID(info.HostPID)
	}
	if s.interceptor != nil {
		info.Key = s.interceptor.keyOf(n)
	}
	return info
}

func commandLine(pid int, image threads.Image) []string {
	args := hostproc.Of(pid).CommandLine(maxCommandLine)
	if args = args[min(image.Skip, len(args)):]; len(args) > 1 && image.Inserted != "" && args[1] == image.Inserted {
		return slices.Delete(args, 1, 2)
	}
	return args
}

func (n *node) find(id string) *node {
	if n.id == id {
		return n
	}
	for child := range n.children {
		if found := child.find(id); found != nil {
			return found
		}
	}
	return nil
}

// Stop stops an actor, with all that follows for its kind.
func (s *Sandbox) Stop(id string) error { return s.strikeNamed(id, Fault{Stop: id}) }

// Panic makes an actor panic.
func (s *Sandbox) Panic(id string) error { return s.strikeNamed(id, Fault{Panic: id}) }

func (s *Sandbox) strikeNamed(id string, fault Fault) error {
	var found bool
	if err := s.do(&s.root.node, func() { found = s.strike(fault) }); err != nil || found {
		return err
	}
	return fmt.Errorf("%w: %q", ErrNoActor, id)
}

func stopRequest(id string) error { return fmt.Errorf("the %s actor was killed", id) }
