package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/notif"
)

// ExecRequest is a program that a guest is about to run.
type ExecRequest struct {
	PID       int
	Path, Dir string
	Args      []string
}

// ConnectRequest is a connection that a guest is about to make.
type ConnectRequest struct {
	PID              int
	Network, Address string
}

// Vetoes lets the embedder refuse calls. Each function, if set, starts asking and returns at once;
// it has answer called later, on the driver. The result withdraws the question.
type Vetoes struct {
	Exec    func(request ExecRequest, answer func(error)) (withdraw func())
	Connect func(request ConnectRequest, answer func(error)) (withdraw func())
}

// maxAskedArguments bounds the bytes of an argv that a veto is shown. A longer one is refused, since
// a cut one could hide what matters.
const maxAskedArguments = 2 << 20

// ask leaves the call waiting for the embedder, and goes on with allowed if it may.
func (c *Call) ask(start func(answer func(error)) func(), kind, target string, allowed func() Verdict) Verdict {
	var refusal error
	answered := false
	wait := &Wait{}
	wait.Abandon = start(func(err error) { refusal, answered = err, true })
	wait.Poll = func() Verdict {
		if !answered {
			return Postpone(wait)
		}
		if refusal != nil {
			c.deny(kind, target, "hook: "+refusal.Error())
			return Errno(unix.EACCES)
		}
		return allowed()
	}
	return Postpone(wait)
}

// vetExec asks about running program in dir, with prefix in place of the guest's argv[0] if there is one.
func (c *Call) vetExec(program, dir string, prefix []string, run Verdict) Verdict {
	if c.Vetoes.Exec == nil {
		return run
	}
	request := ExecRequest{
		PID: c.Threads.GuestID(c.Thread.Process.Pid), Path: program, Dir: dir, Args: prefix,
	}
	memory, room := notif.Memory(c.Tid), maxAskedArguments
	pointers, errno := memory.Pointers(c.Args[2], maxAskedArguments/16)
	if errno != 0 {
		return Errno(errno)
	}
	for _, pointer := range pointers[min(len(prefix), 1, len(pointers)):] {
		arg, errno := memory.String(pointer, room)
		if errno == unix.ENAMETOOLONG {
			errno = unix.E2BIG
		}
		if errno != 0 {
			return Errno(errno)
		}
		request.Args, room = append(request.Args, arg), room-len(arg)-1
	}
	return c.ask(func(answer func(error)) func() { return c.Vetoes.Exec(request, answer) }, "exec", request.Path, func() Verdict { return run })
}

// vetConnect asks about a connection to the supervisor's own copy of an address.
func (c *Call) vetConnect(address []byte, connect func() Verdict) Verdict {
	if c.Vetoes.Connect == nil {
		return connect()
	}
	request := ConnectRequest{PID: c.Threads.GuestID(c.Thread.Process.Pid)}
	request.Network, request.Address = network.DescribeAddress(address)
	return c.ask(func(answer func(error)) func() { return c.Vetoes.Connect(request, answer) }, "network", request.Address, connect)
}

// refuse answers a call that is blocked, so that the command's result can say so.
func refuse(errno unix.Errno) func(*Call) Verdict {
	return func(c *Call) Verdict {
		c.deny("syscall", c.entry.name, c.entry.family)
		return Errno(errno)
	}
}
