package actors

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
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
	// Parent is the ID of a process's nearest live ancestor.
	Parent string
	// Args is a process's command line.
	Args []string
	// Table is the ID of a thread's descriptor table, and Users those of a table's threads.
	Table    string
	Users    []string
	Children []Info
}

// Tree returns the live actors.
func (s *Sandbox) Tree() (tree Info, err error) {
	err = s.do(&s.root.node, func() { tree = s.describeAll(&s.root.node) })
	return tree, err
}

func (s *Sandbox) describeAll(n *node) Info {
	info := s.describe(n)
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
		if parent := b.process.Parent; parent != nil && s.reader.threads[parent.Pid] != nil {
			info.Parent = s.reader.threads[parent.Pid].process.id
		}
		// Before its first exec, a command's memory is init's.
		if b.command.running && !n.stopped {
			info.Args = commandLine(b.process.Pid, b.process.Image.Skip)
		}
	case *threadActor:
		info.HostPID, info.Table = b.thread.Tid, b.table.id
	case *tableActor:
		for _, tid := range b.files.Users() {
			info.Users = append(info.Users, s.reader.threads[tid].id)
		}
	}
	if info.HostPID != 0 {
		info.PID = s.world.Threads.GuestID(info.HostPID)
	}
	return info
}

func commandLine(pid, skip int) []string {
	file, err := os.Open("/proc/" + strconv.Itoa(pid) + "/cmdline")
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	line, _ := io.ReadAll(io.LimitReader(file, maxCommandLine))
	if len(line) == 0 {
		return nil
	}
	args := strings.Split(string(bytes.TrimSuffix(line, []byte{0})), "\x00")
	return args[min(skip, len(args)):]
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
func (s *Sandbox) Stop(id string) error {
	return s.with(id, func(n *node) { n.stop(fmt.Errorf("the %s actor was stopped", id)) })
}

// Panic makes an actor panic.
func (s *Sandbox) Panic(id, reason string) error {
	return s.with(id, func(n *node) { n.send(job(func() { panic(reason) })) })
}

func (s *Sandbox) with(id string, act func(*node)) error {
	failure := fmt.Errorf("%w: %q", ErrNoActor, id)
	err := s.do(&s.root.node, func() {
		if n := s.root.find(id); n != nil {
			failure = nil
			act(n)
		}
	})
	return cmp.Or(err, failure)
}
