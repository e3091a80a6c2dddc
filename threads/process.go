package threads

import (
	"iter"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
)

// Image is the program that a process runs.
type Image struct {
	// Exe is nil until a command's first exec, and always under the kernel engine.
	Exe vfs.Node
	// Skip is how many leading arguments belong to a loader that the sandbox put in front.
	Skip int
	// Inserted is the program's path, if that loader takes it after the program's own first argument.
	Inserted string
	// Cred is who the program started as. It is set whenever Exe is.
	Cred *cred.Cred
}

// Process is a thread group. Its exported fields never change.
type Process struct {
	Pid     int
	Command uint64
	Leader  *Thread

	threads  map[int]*Thread
	parent   *Process
	children map[*Process]struct{}
	inherited
}

// inherited is what a fork copies from its parent.
type inherited struct {
	image      Image
	execTime   time.Time
	undumpable bool
	coreLimit  unix.Rlimit
}

// Tids returns the ids of the process's threads, in no order.
func (p *Process) Tids() []int { return slices.Collect(maps.Keys(p.threads)) }

// Parent returns the nearest live ancestor, or nil. The kernel hands an orphan to the launcher, but
// here it stays in its family, so that killing a subtree reaches daemons.
func (p *Process) Parent() *Process { return p.parent }

// Children returns the processes whose Parent it is.
func (p *Process) Children() iter.Seq[*Process] { return maps.Keys(p.children) }

// Image returns the program that the process runs.
func (p *Process) Image() Image { return p.image }

// Execed reports whether the process has memory of its own. Until its first exec, a command has init's.
func (p *Process) Execed() bool { return !p.execTime.IsZero() }

// ExecTime returns when the process, or the ancestor whose program it runs, last ran a new program.
func (p *Process) ExecTime() time.Time { return p.execTime }

// Undumpable reports what the guest has set with PR_SET_DUMPABLE. The real flag never changes, since the
// supervisor could then not read the guest's memory.
func (p *Process) Undumpable() bool { return p.undumpable }

// CoreLimit returns the RLIMIT_CORE that the guest has set. The real limit never changes, since it
// guards against core dumps.
func (p *Process) CoreLimit() unix.Rlimit { return p.coreLimit }

// ProcessControl is the right to change a process. The process's actor has it.
type ProcessControl struct{ p *Process }

// Process returns the process, or nil for the zero ProcessControl.
func (c ProcessControl) Process() *Process { return c.p }

// SetUndumpable changes what Undumpable reports.
func (c ProcessControl) SetUndumpable(undumpable bool) { c.p.undumpable = undumpable }

// SetCoreLimit changes what CoreLimit returns.
func (c ProcessControl) SetCoreLimit(limit unix.Rlimit) { c.p.coreLimit = limit }

// Exec records that one of the process's threads has run a new program.
func (c ProcessControl) Exec(caller *Thread) {
	p := c.p
	if caller.nextImage != nil {
		p.image = *caller.nextImage
	}
	p.undumpable, p.execTime = false, time.Now()
}
