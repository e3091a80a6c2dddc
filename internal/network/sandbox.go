package network

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/network/egress"
	"github.com/bvisor/bvisor/internal/network/policy"
)

// This file has the types by which a Stack and its sandbox talk to each other.

// A Driver is the sandbox, as its network sees it.
type Driver interface {
	// Post runs f on the driver, unless the sandbox has ended. It is called
	// from other goroutines, and must not wait.
	Post(f func())
	// Wake makes the driver retry the waiting calls soon.
	Wake()
	// Tables returns, for each descriptor table, the host ids of its threads.
	Tables() [][]int
	// Kill kills the process of such a thread.
	Kill(tid int)
	// SocketsChanged says that Stack.Sockets may have another answer.
	SocketsChanged()
}

// A Guest is the thread that makes a call.
type Guest interface {
	// TID is the thread's id on the host.
	TID() int
	// Credentials are its process id, uid and gid, as guests see them.
	Credentials() unix.Ucred
	// Alive reports whether the thread still waits in this call. If so, TID has not been reused.
	Alive() bool
	// Replace puts the supervisor's descriptor in place of the guest's.
	Replace(fd, with int, closeOnExec bool) unix.Errno
	// Reporter returns what records a denial against the thread's command. It
	// may be kept, and is called on the driver.
	Reporter() func(Denial)
	// CreateNode makes a socket file, and FindNode looks one up. Both return a
	// comparable identity.
	CreateNode(path string, mode uint32) (any, unix.Errno)
	FindNode(path string) (any, unix.Errno)
}

// A Denial is a refusal, as a command's result reports it.
type Denial = policy.Denial

// A Result is the outcome of a call that can wait.
type Result struct {
	Errno unix.Errno
	// Retry, unless nil, means that the call waits, and gives its next Result.
	Retry func() Result
	// Timed is set when the wait has a timeout, so that no signal restarts it.
	Timed bool
	// Accepted is the connection that Accept returns.
	Accepted *Loan
}

// A Loan is a descriptor to install in a guest. Call Done afterwards, whether
// or not that worked.
type Loan struct {
	FD   int
	Peer []byte
	Done func()
}

// Settings are the caller's choices, as typed.
type Settings struct {
	Policy *policy.Policy
	Ports  []string
	DNS    []string
	Egress egress.Settings
}

// Host is what the sandbox's layers and store provide.
type Host struct {
	Driver Driver
	// Directory is open on a private directory for socket files.
	Directory int
	// UDP is a socket made in the guests' own network namespace, or -1 if they
	// have none. The Stack owns it.
	UDP int
	// CarryUDP is set, in place of UDP, if the filter notifies every call that sends or receives with an address.
	CarryUDP bool
	// UnixDatagrams is set when the kernel keeps guests from naming the host's
	// unix sockets, both paths and abstract names.
	UnixDatagrams bool
	// Descriptors is the sandbox's share of the embedder's descriptors. If it is nil, the network has
	// a share of its own.
	Descriptors *fdbudget.Share
}
