// Package wire is the protocol between the supervisor and a sandbox's init.
//
// Both ends are the same executable, so there is no versioning. Init links this package
// before the rest of the program is initialised; it may import only syscall and unsafe.
package wire

import (
	"syscall"
	"unsafe"
)

// EnvVar, in a process's environment, takes the process over before the program's own code runs.
const EnvVar = "BVISOR_IS_INIT"

// The values of EnvVar.
const (
	BeInit = "1"
	// ExitAtOnce makes the program a stand-in for true, on a machine that has no other program.
	ExitAtOnce = "exit"
)

// SocketFD is where init finds its stream socket to the supervisor.
const SocketFD = 3

// EventKind says what an Event reports.
type EventKind uint32

// The events that init sends. Each is written before the task that it concerns runs again.
const (
	// Ready: the sandbox has started, and Tid is its launcher. If it is not Namespaced, Errno may
	// say why. With HostnameUnset, the UTS namespace has the host's name, and uname is notified.
	// The event carries the listener and the store, followed by the UDP socket if
	// HasUDPSocket is set and the segment table if HasSegmentTable is.
	Ready EventKind = iota + 1
	// Failed: the sandbox could not start, because Stage failed with Errno. For StageMounts, Ticket is the
	// index of the call, among those of Setup and then of MakeRoot.
	Failed
	// Mounting: the launcher, Tid, has made the first calls of Setup.Mounts, and waits for a MakeRoot. Caller is
	// the number that its next descriptor will get.
	Mounting
	// Spawned: Tid is the first process of Command, or Errno says why there is none.
	Spawned
	// Forked: the thread Caller made Tid, with CloneFlags.
	Forked
	// ExecWanted: Tid is stopped in Syscall, with Args, until an ExecPlan for Ticket arrives.
	// Errno is ETXTBSY when an earlier try of the same call failed that way.
	ExecWanted
	// Execed: the thread Caller ran a new program, and is now Tid.
	Execed
	// Exited: Tid ended with Status. CPUTime and PeakRSS are set if it was a process's leader.
	// Errno is set if its command never started. For a command's first process, Elapsed is the time
	// from its Spawn, and EndedFirst says that nothing had yet killed the command.
	Exited
	// CloneRefused: Tid was refused a new task by Setup.MaxTasks.
	CloneRefused
	// JobStopped: Tid has entered a job-control stop if Stopped is set, or else has left it.
	JobStopped
	// Interrupted acknowledges an Interrupt for Tid.
	Interrupted
	// AffinityKept acknowledges a KeepAffinity.
	AffinityKept
	// Overdue: init has killed Command at its timeout or, if Expired is set, at the end of the
	// sandbox's lifetime. It comes before the exits that this causes.
	Overdue
	// Detained acknowledges a Detain for the process Tid. Its threads will halt with higher tickets than Ticket.
	Detained
	// Halted: the detained thread Tid has stopped, and can Perform calls under Ticket.
	Halted
	// Performed: the call of the Perform with Tid and Ticket gave Result. It is -ESRCH if the thread has gone.
	Performed
)

// Event is one fixed-size report from init. Each kind says which fields it uses.
type Event struct {
	Kind    EventKind
	Errno   uint32
	Tid     int32
	Caller  int32
	Syscall int32
	Status  syscall.WaitStatus
	Stage   Stage

	Namespaced, HostnameUnset, HasUDPSocket, HasSegmentTable bool
	Stopped, Expired, EndedFirst                             bool

	Command    uint64
	CloneFlags uint64
	Ticket     uint64
	Args       [5]uint64
	CPUTime    int64 // in nanoseconds
	Elapsed    int64 // in nanoseconds
	PeakRSS    int64 // in bytes
	Result     int64
}

// EventSize is the length of an Event on the wire.
const EventSize = int(unsafe.Sizeof(Event{}))

// Bytes is the event's own memory, which is also its wire form.
func (e *Event) Bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(e)), EventSize)
}

// Stage names the step at which a start failed.
type Stage uint32

// The stages of a start, in order.
const (
	StageStore Stage = iota + 1
	StageLauncher
	StageTrace
	StageNamespaces
	StageHostname
	StageMounts
	StageCredentials
	StageLandlock
	StageFilter
	// The supervisor checks these itself.
	StageOpenat2
	StageGuestMemory
)

// Request is a message to init.
type Request interface {
	kind() byte
	// visitFields visits every field, so that one method both encodes and decodes.
	visitFields(c *codec)
}

// Setup is the first request.
type Setup struct {
	Store      string // directory to create, lock and finally remove
	Namespaces bool   // try to create them
	Hostname   string
	Filter     []byte // BPF without namespaces
	NSFilter   []byte // BPF with them
	// Landlock holds the handled filesystem rights, network rights and scopes; zero for none.
	Landlock [3]uint64
	// SwitchUser makes guests run as UID and GID with Groups.
	SwitchUser bool
	UID, GID   uint32
	Groups     []uint32
	MaxTasks   int
	// MaxFileSize is the guests' RLIMIT_FSIZE; zero leaves it alone.
	MaxFileSize uint64
	// UDPSocket asks for an IPv4 UDP socket, made inside the network namespace.
	UDPSocket bool
	// SegmentTable asks for /proc/sysvipc/shm, opened inside the IPC namespace.
	SegmentTable bool
	Mounts       Mounts
}

// Spawn starts a command. It carries three descriptors: the command's 0, 1 and 2.
type Spawn struct {
	Command   uint64
	Path      string
	Args, Env []string
	// Dir, if set, is the real working directory.
	Dir string
	// SwitchUser gives the command the real ids UID and GID, and Groups.
	SwitchUser bool
	UID, GID   uint32
	Groups     []uint32
	// Terminal is the descriptor that becomes the controlling terminal, or -1.
	Terminal int
	// FileLimit, unless it is zero, replaces the RLIMIT_NOFILE with which init was started.
	FileLimit syscall.Rlimit
	// Timeout, unless it is zero, is how many nanoseconds the first process has before the command is killed.
	Timeout int
}

// ExecPlan answers ExecWanted.
type ExecPlan struct {
	Tid    int
	Ticket uint64
	Errno  syscall.Errno // if set, the call fails
	// Dev and Ino identify the file that must be running afterwards.
	Dev, Ino uint64
	// Path, if set, replaces the guest's path.
	Path string
	// Prefix, if set, makes a new argv: these strings, then the guest's pointers in Rest.
	Prefix []string
	Rest   []uint64
	// CheckLoader asks that nothing but the program and the host file Loader be mapped.
	// A guest can rewrite the PT_INTERP of its own file after the supervisor has read it.
	CheckLoader bool
	Loader      string
	// Auxiliary has the types and values of entries to change in the new program's auxiliary vector.
	Auxiliary []uint64
}

// Signal sends a signal to a traced process, or to its group. Init holds every guest
// unreaped, so the id cannot have passed to another process.
type Signal struct {
	Pid    int
	Signal syscall.Signal
	Group  bool
}

// KillCommand kills everything that a command started, including tasks being born.
type KillCommand struct{ Command uint64 }

// Interrupt prepares a thread waiting in syscall Nr to be answered with ERESTARTSYS.
// The kernel acts on that code only if the thread is about to handle a signal.
type Interrupt struct{ Tid, Nr int }

// LeftoverKind is a kind of host object that would outlive the supervisor.
type LeftoverKind uint32

// The kinds of leftover.
const (
	LeftoverDir LeftoverKind = iota + 1 // an empty directory, such as a cgroup
	LeftoverShm
	LeftoverSem
	LeftoverMsg
	// LeftoverStore is another sandbox's store, which the last of its users removes. The request
	// carries a descriptor that holds a shared flock on it.
	LeftoverStore
)

// Leftover names an object for init to remove once the guests are dead, or withdraws it.
type Leftover struct {
	Kind     LeftoverKind
	Path     string
	ID       int
	Withdraw bool
}

// RuntimeSlack is the timer slack, in nanoseconds, that init starts with on top of the embedder's. Its main thread gives that
// up, so that guests do not inherit it. The Go runtime's other threads keep it. Their monitor would otherwise wake some sixty
// times whenever init has woken once.
const RuntimeSlack = 10_000_000
