package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/threads"
)

// The kernel gives guests no capabilities. These calls show and change those that the sandbox
// emulates for root, so that a program which drops them is refused as it expects to be.

// capHeader reads the header of either call. It returns the thread meant, and how many bytes of
// data the caller's version has.
func (c *Call) capHeader() (*threads.Thread, int, unix.Errno) {
	const setsSize = 12
	var header unix.CapUserHeader
	if errno := c.read(c.Args[0], notif.Bytes(&header)); errno != 0 {
		return nil, 0, errno
	}
	size := 2 * setsSize
	switch header.Version {
	case unix.LINUX_CAPABILITY_VERSION_1:
		size = setsSize
	case unix.LINUX_CAPABILITY_VERSION_2, unix.LINUX_CAPABILITY_VERSION_3:
	default:
		header.Version = unix.LINUX_CAPABILITY_VERSION_3
		if errno := c.write(c.Args[0], notif.Bytes(&header.Version)); errno != 0 {
			return nil, 0, errno
		}
		return nil, 0, unix.EINVAL
	}
	switch {
	case header.Pid < 0:
		return nil, 0, unix.EINVAL
	case header.Pid == 0:
		return c.Thread, size, 0
	}
	return c.Threads.Find(int(header.Pid)), size, 0
}

func capget(c *Call) Verdict {
	thread, size, errno := c.capHeader()
	switch {
	case c.Args[1] == 0 && errno != unix.EFAULT: // It only asks for the version.
		return Value(0)
	case errno != 0:
		return Errno(errno)
	case thread == nil:
		return Errno(unix.ESRCH)
	}
	var sets [2]unix.CapUserData
	has := thread.Cred().Sets()
	sets[0] = unix.CapUserData{Effective: has.Effective, Permitted: has.Permitted, Inheritable: has.Inheritable}
	return Errno(c.write(c.Args[1], notif.Bytes(&sets)[:size]))
}

func capset(c ThreadCall) Verdict {
	var sets [2]unix.CapUserData
	thread, size, errno := c.capHeader()
	if errno == 0 && thread != c.Thread {
		errno = unix.EPERM
	}
	if errno == 0 {
		errno = c.read(c.Args[1], notif.Bytes(&sets)[:size])
	}
	if errno != 0 {
		return Errno(errno)
	}
	changed, allowed := thread.Cred().WithCapabilities(sets[0].Effective, sets[0].Permitted, sets[0].Inheritable)
	if !allowed || sets[1] != (unix.CapUserData{}) {
		return Errno(unix.EPERM)
	}
	c.Self.SetCred(changed)
	return Value(0)
}
