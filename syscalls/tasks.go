package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

const forbiddenCloneFlags = unix.CLONE_UNTRACED | unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET

func taskRows() []row {
	const counted = "stops in the tracer, which refuses it with EAGAIN at the task limit"
	return []row{
		native("fork vfork").otherwise(notif.Trace).noted(counted),
		virtual("clone", refuseNamespaces).otherwise(notif.Trace).except(
			notif.When(notif.Trace, notif.Lacks(0, forbiddenCloneFlags)), notif.When(notif.Notify),
		).noted(counted + "; EPERM for a namespace flag or CLONE_UNTRACED"),
		native(`exit exit_group wait4 waitid set_tid_address arch_prctl set_thread_area get_thread_area
			getpid getppid gettid getpgrp setsid getrusage sched_yield sched_get_priority_max sched_get_priority_min`),
		prctlRow(notif.Notify),
	}
}

// prctlRow is given what happens to the options that are part of a thread's credentials.
func prctlRow(credentials notif.Action) row {
	return virtual("prctl", prctl).otherwise(notif.Fail(unix.EINVAL)).except(
		notif.When(credentials, credentialOptions()),
		notif.When(notif.Allow, notif.Is(0, unix.PR_SET_NAME, unix.PR_GET_NAME, unix.PR_SET_PDEATHSIG, unix.PR_GET_PDEATHSIG,
			unix.PR_SET_VMA, unix.PR_CAPBSET_READ, unix.PR_CAPBSET_DROP,
			unix.PR_GET_SECUREBITS, unix.PR_SET_SECUREBITS, unix.PR_GET_SECCOMP,
			unix.PR_GET_CHILD_SUBREAPER, unix.PR_SET_CHILD_SUBREAPER,
			unix.PR_GET_TIMERSLACK, unix.PR_SET_TIMERSLACK, unix.PR_GET_TIMING, unix.PR_GET_TSC, unix.PR_GET_TID_ADDRESS,
			unix.PR_GET_THP_DISABLE, unix.PR_SET_THP_DISABLE, unix.PR_MCE_KILL, unix.PR_MCE_KILL_GET, unix.PR_GET_AUXV,
			unix.PR_GET_SPECULATION_CTRL, unix.PR_SET_SPECULATION_CTRL, unix.PR_GET_MDWE, unix.PR_SET_MDWE,
			unix.PR_SVE_GET_VL, unix.PR_SVE_SET_VL, unix.PR_SME_GET_VL, unix.PR_SME_SET_VL, unix.PR_PAC_RESET_KEYS,
			unix.PR_PAC_GET_ENABLED_KEYS, unix.PR_PAC_SET_ENABLED_KEYS, unix.PR_GET_TAGGED_ADDR_CTRL, unix.PR_SET_TAGGED_ADDR_CTRL)),
		notif.When(notif.Notify, notif.Is(0, unix.PR_GET_DUMPABLE, unix.PR_SET_DUMPABLE)),
		notif.When(notif.Fail(0), notif.Is(0, unix.PR_SET_PTRACER)),
		notif.When(notif.Fail(unix.EPERM), notif.Is(0, unix.PR_SET_SECCOMP, unix.PR_SET_MM)),
	).noted("names, death signal and their like; PR_SET_DUMPABLE is only recorded; never a seccomp filter")
}

func refuseNamespaces(c *Call) Verdict {
	c.deny("syscall", "clone", "a namespace flag or CLONE_UNTRACED")
	return Errno(unix.EPERM)
}

func prctl(c ProcessCall) Verdict {
	switch {
	case c.int(0) != unix.PR_SET_DUMPABLE && c.int(0) != unix.PR_GET_DUMPABLE:
		return privilegeOption(c.Call)
	case c.int(0) == unix.PR_SET_DUMPABLE && c.Args[1] > 1:
		return Errno(unix.EINVAL)
	case c.int(0) == unix.PR_SET_DUMPABLE:
		c.Self.SetUndumpable(c.Args[1] == 0)
	case !c.Thread.Process.Undumpable():
		return Value(1)
	}
	return Value(0)
}

func uname(c *Call) Verdict {
	var names unix.Utsname
	_ = unix.Uname(&names)
	clear(names.Nodename[:])
	clear(names.Domainname[:])
	copy(names.Nodename[:], c.Hostname)
	copy(names.Domainname[:], "(none)")
	return Errno(c.write(c.Args[0], notif.Bytes(&names)))
}
