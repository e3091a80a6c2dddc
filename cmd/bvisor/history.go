package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/bvisor/bvisor"
)

const (
	// maxRemembered bounds the actors that --tree keeps, and maxIndent how deep it draws them.
	maxRemembered = 100_000
	maxIndent     = 40
)

// history gathers every actor that a sandbox has had while it ran one command.
type history struct {
	mutex   sync.Mutex
	byID    map[string]*pastActor
	root    *pastActor
	command *pastActor
	missed  int
	// ended is closed when the command's first process has.
	ended chan struct{}
}

type pastActor struct {
	bvisor.Actor
	children []*pastActor
}

func recordHistory(ctx context.Context, sb *bvisor.Sandbox) (*history, error) {
	tree, err := sb.Tree()
	if err != nil {
		return nil, err
	}
	h := &history{byID: map[string]*pastActor{}, root: &pastActor{Actor: tree}, ended: make(chan struct{})}
	for _, child := range tree.Children {
		h.root.children = append(h.root.children, &pastActor{Actor: child})
	}
	events := sb.Events(ctx)
	go func() {
		for event := range events {
			h.note(event)
		}
	}()
	return h, nil
}

func (h *history) note(event bvisor.Event) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.missed += event.Missed
	switch known := h.byID[event.Actor.ID]; {
	case event.Change == bvisor.ActorStarted && len(h.byID) < maxRemembered:
		h.add(&pastActor{Actor: event.Actor})
	case event.Change == bvisor.ActorStarted:
		h.missed++
	case known == nil:
	case event.Change == bvisor.ActorExecuted:
		known.Args = event.Actor.Args
	case event.Change == bvisor.ActorStopped && len(h.command.children) > 0 && known == h.command.children[0]:
		close(h.ended)
	}
}

// add puts a process under the one that forked it, since that is what people look for.
func (h *history) add(a *pastActor) {
	parent := h.root
	switch a.Kind {
	case bvisor.CommandActor:
		h.command = a
	case bvisor.ProcessActor:
		if parent = h.byID[a.Parent]; parent == nil {
			parent = h.command
		} else if a.Args == nil {
			a.Args = parent.Args
		}
	case bvisor.ThreadActor:
		parent = h.byID[a.Parent]
	}
	if h.byID[a.ID] = a; parent != nil {
		parent.children = append(parent.children, a)
	}
}

func (h *history) print(w io.Writer) {
	select {
	case <-h.ended:
	case <-time.After(time.Second): // its end is among the events that were missed
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.root.print(w, "", "")
	if h.missed > 0 {
		notef("the tree lacks %d events that came too fast or were too many", h.missed)
	}
}

func (a *pastActor) print(w io.Writer, first, rest string) {
	line := a.String()
	switch a.Kind {
	case bvisor.ProcessActor:
		line += fmt.Sprintf(" pid %d", a.PID)
	case bvisor.ThreadActor:
		line += " uses " + a.FDTable
	}
	_, _ = fmt.Fprintln(w, first+line)
	for i, child := range a.children {
		branch, trunk := "|- ", "|  "
		if i == len(a.children)-1 {
			branch, trunk = "`- ", "   "
		}
		if len(rest) >= 3*maxIndent {
			trunk = ""
		}
		child.print(w, rest+branch, rest+trunk)
	}
}
