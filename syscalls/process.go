package syscalls

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/threads"
)

const idInRegister = "its target is in a register, and was found to be the sandbox's"

const lastSignal = 64

// The first arguments of ioprio_get and ioprio_set.
const (
	ioprioProcess = 1
	ioprioGroup   = 2
)

func processRows() []row {
	core := func(arg int) notif.Case { return notif.When(notif.Notify, notif.Is(arg, unix.RLIMIT_CORE)) }
	const coreNote = "the core limit is only recorded: no core is ever dumped"
	return []row{
		aimed("kill", 0, kill),
		aimed(`tkill rt_sigqueueinfo pidfd_open getpgid getsid get_robust_list
			sched_getparam sched_setparam sched_getscheduler sched_setscheduler sched_getattr sched_setattr
			sched_rr_get_interval`, 0, atTask(0)),
		getAffinityRow(),
		virtual("sched_setaffinity", setAffinity).mayContinue(idInRegister).noted("only the sandbox's own processes"),
		aimed("tgkill rt_tgsigqueueinfo", 1, atTask(1)),
		priority("getpriority setpriority", unix.PRIO_PROCESS, unix.PRIO_PGRP),
		priority("ioprio_get ioprio_set", ioprioProcess, ioprioGroup),
		native("setpgid").noted("the kernel keeps it within the caller's session, which is the sandbox's"),
		virtual("pidfd_send_signal", signalByDescriptor, 0).
			mayContinue("a guest can get a pidfd only for the sandbox's processes").noted("only the sandbox's own processes"),

		virtual("prlimit64", prlimit).except(core(1), notif.When(notif.Allow, notif.Is(0, 0))).
			inNamespaces(notif.Allow, core(1), notLauncher(0)).mayContinue(idInRegister).noted(coreNote),
		virtual("getrlimit", func(c *Call) Verdict { return c.coreLimit(c.Thread.Process, 0, c.Args[1]) }).
			otherwise(notif.Allow).except(core(0)).noted(coreNote),
		virtual("setrlimit", func(c *Call) Verdict { return c.coreLimit(c.Thread.Process, c.Args[1], 0) }).
			otherwise(notif.Allow).except(core(0)).noted(coreNote),
	}
}

// notLauncher protects the one process in a PID namespace that is no guest.
func notLauncher(arg int) notif.Case { return notif.When(notif.Fail(unix.EPERM), notif.Is(arg, 1)) }

// aimed is a row for calls whose argument arg is a task's id, or zero for the caller.
func aimed(names string, arg int, handler func(*Call) Verdict) row {
	return virtual(names, handler).except(notif.When(notif.Allow, notif.Is(arg, 0))).
		inNamespaces(notif.Allow, notLauncher(arg)).mayContinue(idInRegister).noted("only the sandbox's own processes")
}

// priority is a row for calls that take a kind of target and an id.
func priority(names string, process, group uint32) row {
	return virtual(names, func(c *Call) Verdict {
		switch uint32(c.Args[0]) {
		case process:
			return c.ifOwnTask(c.int(1))
		case group:
			return c.ifOwnGroup(c.int(1))
		case group + 1: // every process of a user
			return Errno(unix.EPERM)
		}
		return Errno(unix.EINVAL)
	}).except(notif.When(notif.Allow, notif.Is(0, process, group), notif.Is(1, 0))).
		mayContinue(idInRegister).noted("only the sandbox's own processes and groups")
}

func atTask(arg int) func(*Call) Verdict {
	return func(c *Call) Verdict { return c.ifOwnTask(c.int(arg)) }
}

// ifOwnTask lets a call continue if id names a task of the sandbox, or cannot name any task.
func (c *Call) ifOwnTask(id int) Verdict {
	switch {
	case id <= 0 || c.Threads.Find(id) != nil || c.Threads.FindZombie(id) != 0:
		return proceeds()
	case id == 1 || id == c.Threads.GuestID(c.Threads.Launcher):
		return Errno(unix.EPERM) // these are every command's ancestors, and so must seem to exist
	}
	return Errno(unix.ESRCH)
}

// ifOwnGroup lets a call continue if a guest is in the process group. Groups do not cross
// sessions, so then all its members are guests.
func (c *Call) ifOwnGroup(id int) Verdict {
	if c.Layers.Namespaces {
		return proceeds()
	}
	// A command is in init's group for the moment before its setsid.
	if initGroup, _ := unix.Getpgid(c.Threads.Launcher); id == initGroup || !c.Threads.HasGroup(id) {
		return Errno(unix.ESRCH)
	}
	return proceeds()
}

func kill(c *Call) Verdict {
	switch id := c.int(0); {
	case id == -1:
		return c.signalAll(c.int(1))
	case id < 0:
		return c.ifOwnGroup(-id)
	default:
		return c.ifOwnTask(id)
	}
}

// signalAll stands in for kill(-1), which must never reach the kernel outside a PID namespace.
func (c *Call) signalAll(signal int) Verdict {
	if signal < 0 || signal > lastSignal {
		return Errno(unix.EINVAL)
	}
	errno := unix.ESRCH
	for _, p := range c.Threads.Processes() {
		if p != c.Thread.Process && c.Init.Send(&wire.Signal{Pid: p.Pid, Signal: unix.Signal(signal)}) == nil {
			errno = 0
		}
	}
	return Errno(errno)
}

// signalByDescriptor lets a directory of the virtual /proc stand for its process, as killall needs.
func signalByDescriptor(c FileCall) Verdict {
	d, errno := c.openFile(0)
	if errno != 0 || !d.Node.IsDir() || c.Args[2] != 0 || c.int(3) != 0 {
		return proceeds()
	}
	name, _ := c.FS.PathOf(d.Node)
	id, err := strconv.Atoi(strings.TrimPrefix(name, "/proc/"))
	if err != nil {
		return Errno(unix.EBADF)
	}
	switch thread, signal := c.Threads.Find(id), c.int(1); {
	case signal < 0 || signal > lastSignal:
		return Errno(unix.EINVAL)
	case thread == nil && c.Threads.FindZombie(id) != 0:
		return Value(0)
	case thread == nil || c.Init.Send(&wire.Signal{Pid: thread.Process.Pid, Signal: unix.Signal(signal)}) != nil:
		return Errno(unix.ESRCH)
	}
	return Value(0)
}

func prlimit(c *Call) Verdict {
	id := c.int(0)
	if c.int(1) != unix.RLIMIT_CORE {
		return c.ifOwnTask(id)
	}
	thread := c.Thread
	if id != 0 {
		if thread = c.Threads.Find(id); thread == nil {
			return Errno(unix.ESRCH)
		}
	}
	return c.coreLimit(thread.Process, c.Args[2], c.Args[3])
}

// coreLimit reads and sets the limit that a process believes in. Lowering the real one to zero
// would let the kernel pipe a core to the host's handler.
func (c *Call) coreLimit(p *threads.Process, newAddr, oldAddr uint64) Verdict {
	old := p.CoreLimit()
	if newAddr != 0 {
		var limit unix.Rlimit
		switch errno := c.read(newAddr, notif.Bytes(&limit)); {
		case errno != 0:
			return Errno(errno)
		case limit.Cur > limit.Max:
			return Errno(unix.EINVAL)
		case limit.Max > old.Max:
			return Errno(unix.EPERM)
		}
		c.Mail.SetCoreLimit(p, limit)
	}
	if oldAddr == 0 {
		return Value(0)
	}
	return Errno(c.write(oldAddr, notif.Bytes(&old)))
}
