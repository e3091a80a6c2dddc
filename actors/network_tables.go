package actors

import (
	"bytes"
	"slices"
	"time"

	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/procfs"
)

// This file gives /proc/net its sockets. The portable engine asks when a guest opens a table. The kernel engine
// does not see that, so its files are written when a socket is bound or listens, at each sweep, and at each exec
// while they list any.

const (
	// fewSockets is how many sockets are written whenever they may have changed.
	fewSockets = 64
	// tablePause is how many times as long as the last writing took must pass before more are written again.
	tablePause = 50
)

// netTables is what the kernel engine has been given.
type netTables struct {
	listed    []network.Socket
	written   map[string][]byte
	notBefore time.Time
	due       *time.Timer
}

// sockets is for the VFS actor.
func (n *networkActor) sockets() (list []network.Socket) {
	n.ask(func() { list = n.stack.Sockets() })
	return list
}

// programStarted has the tables up to date for what may be netstat.
func (n *networkActor) programStarted() {
	if len(n.tables.listed) > 0 {
		n.send(job(n.SocketsChanged))
	}
}

func (n *networkActor) SocketsChanged() {
	s, t := n.sandbox, &n.tables
	if s.vfs.mounts == nil {
		return
	}
	began := time.Now()
	if n.stack.CountSockets() > fewSockets && began.Before(t.notBefore) {
		if t.due == nil {
			t.due = time.AfterFunc(t.notBefore.Sub(began), func() {
				n.Post(func() {
					t.due = nil
					n.SocketsChanged()
				})
			})
		}
		return
	}
	if list := n.stack.Sockets(); !slices.Equal(list, t.listed) {
		n.writeTables(list)
	}
	t.notBefore = time.Now().Add(tablePause * time.Since(began))
}

func (n *networkActor) writeTables(list []network.Socket) {
	s, t := n.sandbox, &n.tables
	tables, complete := procfs.SocketTables(s.env.Threads, list, s.env.Layers.CarriesUDP()), true
	s.vfs.ask(func() {
		for name, content := range tables {
			if !bytes.Equal(content, t.written[name]) && s.vfs.mounts.ReplaceNetFile(name, content) != nil {
				complete = false
			}
		}
	})
	if t.written = nil; complete { // on a full disk the old tables stay, until the next try
		t.listed, t.written = list, tables
	}
}

func (t *netTables) stop() {
	if t.due != nil {
		t.due.Stop()
	}
}
