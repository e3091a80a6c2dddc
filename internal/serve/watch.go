package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/bvisor/bvisor"
)

type actor struct {
	ID       string           `json:"id"`
	Kind     bvisor.ActorKind `json:"kind"`
	PID      int              `json:"pid,omitempty"`
	HostPID  int              `json:"host_pid,omitempty"`
	Parent   string           `json:"parent,omitempty"`
	Args     []text           `json:"args,omitempty"`
	FDTable  string           `json:"fd_table,omitempty"`
	Dir      text             `json:"dir,omitempty"`
	Threads  []string         `json:"threads,omitempty"`
	Children []actor          `json:"children,omitempty"`
}

func describeActor(a bvisor.Actor) actor {
	return actor{a.ID, a.Kind, a.PID, a.HostPID, a.Parent, asTexts(a.Args), a.FDTable, text(a.Dir), a.Threads, convert(a.Children, describeActor)}
}

func tree(r *request) (any, error) {
	root, err := r.sb.Tree()
	return describeActor(root), err
}

func events(r *request) error {
	all, lines := r.sb.Events(r.ctx), json.NewEncoder(r.output)
	r.server.out.send(outgoing{ID: r.id, Started: "events"}, nil)
	for e := range all {
		line := map[string]any{"time_ms": milliseconds(e.Time.UnixMicro()) / 1000, "change": e.Change, "actor": describeActor(e.Actor), "missed": e.Missed}
		if e.Cause != nil {
			line["cause"] = text(e.Cause.Error())
		}
		if lines.Encode(line) != nil {
			break // the client has closed the stream
		}
	}
	return r.ctx.Err()
}

// dial ends when the guest has closed its side and the client has ended its own.
func dial(r *request) error {
	conn, err := r.sb.DialContext(r.ctx, "tcp", fmt.Sprint("localhost:", r.Port))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(r.ctx, func() { _ = conn.Close() })()
	r.server.out.send(outgoing{ID: r.id, Started: "dial"}, nil)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(conn, r.input) // a guest need not read it all
		if half, ok := conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}()
	if _, err = io.Copy(r.output, conn); err != nil {
		return cmp.Or(r.ctx.Err(), err)
	}
	r.output.finish()
	select {
	case <-sent:
	case <-r.sb.Done():
	}
	return r.ctx.Err()
}
