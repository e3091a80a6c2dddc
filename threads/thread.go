// Package threads records a sandbox's threads and processes, their ancestry, and the ids by which
// guests know them. The tracer's events keep it exact.
//
// Anyone may read a Thread, a Process or the View. Changing one takes its ThreadControl, its
// ProcessControl or the Table, and only one actor has each of those.
//
// Nothing here is safe for concurrent use. Ids are the host's unless their name says guest.
package threads

import (
	"cmp"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
)

// position is what CLONE_FS shares.
type position struct {
	cwd   vfs.Node
	umask uint32
}

// Thread is one task of a guest. Its exported fields never change.
type Thread struct {
	Tid     int
	Process *Process

	cred      *cred.Cred
	position  *position
	files     *fdtable.Ref
	nextImage *Image // of an exec that has been allowed, and may yet fail
	stopped   bool
	guestID   int // zero until needed

	followsKernel bool // see FollowKernel
}

// Cred returns who the thread is.
func (t *Thread) Cred() *cred.Cred {
	if t.followsKernel {
		return t.kernelCred()
	}
	return t.cred
}

// Cwd returns the working directory, or nil if the engine leaves that to the kernel.
func (t *Thread) Cwd() vfs.Node { return t.position.cwd }

// Umask returns the bits that new files lack.
func (t *Thread) Umask() uint32 { return t.position.umask }

// Files returns the thread's descriptor table.
func (t *Thread) Files() *fdtable.Ref { return t.files }

// Stopped reports whether the thread is in a job-control stop, which the host's /proc cannot tell from
// a stop for the tracer.
func (t *Thread) Stopped() bool { return t.stopped }

// ThreadControl is the right to change a thread. The thread's actor has it.
type ThreadControl struct{ t *Thread }

// Thread returns the thread.
func (c ThreadControl) Thread() *Thread { return c.t }

// SetCred changes who the thread is.
func (c ThreadControl) SetCred(to *cred.Cred) { c.t.cred = to }

// Chdir changes the working directory, for all the threads that share it.
func (c ThreadControl) Chdir(dir vfs.Node) { c.t.position.cwd = dir }

// SetUmask changes the umask, for all the threads that share it.
func (c ThreadControl) SetUmask(mask uint32) { c.t.position.umask = mask }

// SetFiles gives the thread a descriptor table.
func (c ThreadControl) SetFiles(table *fdtable.Ref) { c.t.files = table }

// SetStopped records the start or the end of a job-control stop.
func (c ThreadControl) SetStopped(stopped bool) { c.t.stopped = stopped }

// PlanExec records the program that the process will run if the thread's exec succeeds.
func (c ThreadControl) PlanExec(image Image) { c.t.nextImage = &image }

// Exec is for a process's leader, after ProcessControl.Exec. As in the kernel, the leader lives on in the
// place of the thread that has run the new program.
func (c ThreadControl) Exec(caller *Thread) {
	c.t.position, c.t.cred, c.t.nextImage = caller.position, cmp.Or(c.t.Process.image.Cred, caller.cred.AfterExec(cred.Attributes{})), nil
	c.t.followsKernel = caller.followsKernel
}
