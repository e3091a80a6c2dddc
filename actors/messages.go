package actors

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
)

// Besides the messages here, an actor can receive a *syscalls.Call, and a job.

// lifecycle marks the messages that keep the tree in step with the real tasks. They are sent with tell.
// The tree cannot be trusted once one has been dropped halfway, so a panic in one ends the sandbox.
type lifecycle struct{}

func (lifecycle) isLifecycle() {}

// A new task. The first of a command starts at spawned, and any other at forked.
type (
	// spawned tells a command of its first process.
	spawned struct {
		lifecycle
		threads.Birth
	}
	// spawnFailed tells a command that it will have none.
	spawnFailed struct {
		lifecycle
		cause error
	}
	// forked goes to the parent's process, which fills in process, and then to the parent's table.
	forked struct {
		lifecycle
		threads.Birth
		parent  *threadActor
		flags   uint64
		process *processActor // of the new thread
	}
	// processBorn has a command start a process's actor.
	processBorn struct {
		lifecycle
		process *processActor
	}
	// joined adds a thread to a table's users.
	joined struct {
		lifecycle
		tid int
	}
	// threadBorn has a process start a thread's actor.
	threadBorn struct {
		lifecycle
		self  threads.ThreadControl
		table *tableActor
	}
)

// A task's exec and exit.
type (
	// execed goes to the caller's table, and then to its process, which tells the leader and the command.
	// The process's other threads have gone, and the leader now stands for the caller.
	execed struct {
		lifecycle
		caller, leader *threadActor
	}
	// tableChanged gives a thread another descriptor table.
	tableChanged struct {
		lifecycle
		table *tableActor
	}
	// left tells a table that a thread has ended, or has got another table.
	left struct {
		lifecycle
		tid int
	}
	// tableEnded tells the VFS actor that a table has lost its last user.
	tableEnded struct {
		lifecycle
		table *fdtable.Ref
	}
	// exited goes to a process that has ended, and then to its command.
	exited struct {
		lifecycle
		event *wire.Event
		cause error // why the process's actor was stopped, if it was
	}
	// jobStopped tells a thread that it has entered or left a job-control stop.
	jobStopped struct {
		lifecycle
		stopped bool
	}
)

// What the limits actor is told.
type (
	// processStarted may come when the process is running already. The first of a command has no parent.
	processStarted struct {
		command      uint64
		pid, parent  int
		sharesMemory bool
	}
	processExeced struct{ pid int }
	processEnded  struct{ event *wire.Event }
	commandEnded  struct{ command uint64 }
	// limitReached says that a process was refused something.
	limitReached struct {
		pid   int
		limit string
	}
)

// What handlers ask of other actors, through mail.
type (
	chdir        struct{ dir vfs.Node }
	planExec     struct{ image threads.Image }
	setCred      struct{ to *cred.Cred }
	setCoreLimit struct{ limit unix.Rlimit }
	denied       struct{ kind, target, rule string }
	staleFile    struct{ path string }
)
