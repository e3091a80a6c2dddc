// Package follow moves guests' descriptors and shared mappings from a file to its copy, so that they see what is written there.
//
// It finds the processes that hold the old file, and gives each an errand. The writer waits only until none of them can
// read: each is moved when it can next run. The VFS actor owns the Follower, which is not safe for concurrent use.
package follow

import (
	"iter"
	"slices"
	"time"

	"github.com/bvisor/bvisor/internal/errand"
	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
)

const (
	// stillPause is how often a move looks whether its processes have stopped, and maxSettling how long it goes on looking.
	stillPause  = 200 * time.Microsecond
	maxSettling = 2 * time.Second
)

// Follower carries out one sandbox's moves.
type Follower struct {
	Threads *threads.View
	Errands *errand.Runner
	Tables  iter.Seq[*fdtable.Ref]
	Links   *fdtable.Links
	// Descriptors is charged for those that wait for a process.
	Descriptors *fdbudget.Share
	// Post runs a function as the Follower's owner, after the forks that init has reported so far have been routed.
	Post func(func())
	// Stale is told of a process that could not be moved, and of the file's path in the sandbox.
	Stale func(p *threads.Process, path string)

	moves []*move
}

// move is a vfs.Move in progress.
type move struct {
	*vfs.Move
	follower *Follower
	deadline time.Time
	seen     map[*threads.Process]bool
	pending  map[*threads.Process]*errand.Errand
	begun    bool
	settled  bool
	// copies has the new open file for each old one, by the position that marks the old one.
	copies map[int64]openFile
}

// Start takes a move over.
func (f *Follower) Start(moved *vfs.Move) {
	m := &move{
		Move: moved, follower: f, deadline: time.Now().Add(maxSettling),
		seen: map[*threads.Process]bool{}, pending: map[*threads.Process]*errand.Errand{}, copies: map[int64]openFile{},
	}
	f.Descriptors.Add(1)
	m.search()
	f.moves = append(f.moves, m)
	f.Post(m.settle)
}

// search gives an errand to each holder among the processes that it has not seen, and reports whether there were any of those.
func (m *move) search() (sawNew bool) {
	f := m.follower
	for _, p := range f.Threads.Processes() {
		if m.seen[p] || !p.Execed() {
			continue
		}
		m.seen[p], sawNew = true, true
		willHold := slices.ContainsFunc(f.moves, func(earlier *move) bool { return earlier.New == m.Old && earlier.pending[p] != nil })
		if !willHold && !m.isHeldBy(p, true) {
			continue
		}
		if !m.begun {
			m.begin()
		}
		m.pending[p] = &errand.Errand{Waiting: true, Run: func(t *errand.Thread) { m.run(p, t) }, Done: func() {
			delete(m.pending, p)
			m.endIfDone()
		}}
		f.Errands.Add(p, m.pending[p])
	}
	return sawNew
}

// begin updates every table's records, so that a lock stays with its file whether or not its descriptor has moved yet.
func (m *move) begin() {
	m.begun = true
	m.follower.Links.BeginMove(m.Old, m.New)
	for table := range m.follower.Tables {
		for _, record := range table.Records(m.Old) {
			m.Retarget(record.File)
		}
	}
}

// settle waits until the holders have stopped, and no process has been born that may have inherited the file.
func (m *move) settle() {
	f := m.follower
	if time.Now().Before(m.deadline) {
		for p := range m.pending {
			if !f.Errands.Still(p) {
				time.AfterFunc(stillPause, func() { f.Post(m.settle) })
				return
			}
		}
	}
	if len(m.pending) == 0 {
		m.searchAgain()
	} else {
		f.Post(m.searchAgain) // a holder may have forked just before it stopped
	}
}

func (m *move) searchAgain() {
	if m.search() && time.Now().Before(m.deadline) {
		m.follower.Post(m.settle)
		return
	}
	m.settled = true
	for _, e := range m.pending {
		e.Waiting = false
	}
	m.Safe()
	m.endIfDone()
	m.follower.Errands.Resume()
}

func (m *move) run(p *threads.Process, t *errand.Thread) {
	m.moveDescriptors(t)
	m.moveMappings(t)
	if !t.Lost() && m.isHeldBy(p, false) {
		m.follower.Stale(p, m.Path)
	}
}

func (m *move) endIfDone() {
	if m.settled && len(m.pending) == 0 {
		m.end()
	}
}

func (m *move) end() {
	f := m.follower
	i := slices.Index(f.moves, m)
	if i < 0 {
		return
	}
	f.moves = slices.Delete(f.moves, i, i+1)
	for _, file := range m.copies {
		sys.Close(file.fd)
	}
	sys.Close(m.FD)
	if f.Descriptors.Return(1 + len(m.copies)); m.begun {
		f.Links.EndMove(m.Old)
	}
}

// Close releases what unfinished moves hold. A nil Follower can be closed.
func (f *Follower) Close() {
	for f != nil && len(f.moves) > 0 {
		f.moves[0].end()
	}
}
