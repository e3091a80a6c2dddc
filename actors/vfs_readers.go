package actors

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/errand"
	"github.com/bvisor/bvisor/internal/follow"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/threads"
)

// This file is the VFS actor's part in what happens to the readers of a file that is copied up. The portable
// engine moves them to the copy. The kernel engine can only report the mappings that stay behind.

// startErrands is for the portable engine.
func (v *vfsActor) startErrands(post func(func())) {
	s := v.sandbox
	v.errands = errand.NewRunner(s.request, s.env.Listener, s.env.Threads)
	v.follower = &follow.Follower{
		Threads: s.env.Threads, Errands: v.errands, Tables: maps.Keys(s.tables), Links: &s.fdLinks, Descriptors: &s.descriptors,
		Post: post, Stale: v.reportStale,
	}
}

func (v *vfsActor) reportStale(p *threads.Process, path string) {
	v.sandbox.commands[p.Command].tell(staleFile{path})
}

// wantsEvents reports whether init's events must come here, before the tree has them.
func (v *vfsActor) wantsEvents() bool { return !v.errands.Idle() || !v.mappings.Empty() }

func (v *vfsActor) handleEvent(e *wire.Event) {
	if v.errands != nil {
		v.errands.Handle(e)
		return
	}
	thread := v.sandbox.env.Threads.Thread(int(e.Tid))
	if thread != nil && thread == thread.Process.Leader && (e.Kind == wire.Execed || e.Kind == wire.Exited) {
		v.checkMappings(thread.Process)
		v.mappings.Forget(thread.Process)
	}
}

// forked passes mappings on. A child that shares its parent's memory has none of its own.
func (v *vfsActor) forked(m forked) {
	if child := m.Process.Process(); child != nil && m.flags&unix.CLONE_VM == 0 {
		v.mappings.Inherit(child)
	}
}

func (v *vfsActor) checkMappings(p *threads.Process) {
	for _, path := range v.mounts.StaleMappings(&v.mappings, p) {
		v.reportStale(p, path)
	}
}

// Copies returns a number that changes whenever a file that the API has open may have been left behind by a copy-up.
func (s *Sandbox) Copies() uint64 {
	if s.vfs.calls == nil { // overlayfs moves descriptors itself
		return 0
	}
	return s.vfs.calls.Copies()
}
