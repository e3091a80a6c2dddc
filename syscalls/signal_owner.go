package syscalls

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

// These calls choose who gets a descriptor's signals.

// setOwner serves F_SETOWN.
func setOwner(c *Call) Verdict { return c.ifOwnOwner(c.int(2)) }

// ifOwnOwner lets a call continue if id is a task of the sandbox or, negated, a group.
func (c *Call) ifOwnOwner(id int) Verdict {
	switch {
	case id == math.MinInt32:
		return Errno(unix.EINVAL)
	case id < 0:
		return c.ifOwnGroup(-id)
	}
	return c.ifOwnTask(id)
}

// readOwner copies in an owner that is in memory, where it can change after any check. So the
// kernel must itself keep the signals inside. The launcher is inside too, but it blocks them all,
// and F_SETSIG refuses the two that cannot be blocked.
func (c *Call) readOwner(owner []byte) unix.Errno {
	errno := c.read(c.Args[2], owner)
	if errno == 0 && !c.Layers.Namespaces && !c.Layers.ScopedSignals {
		return unix.EPERM
	}
	return errno
}

// setTypedOwner serves F_SETOWN_EX.
func setTypedOwner(c *Call) Verdict {
	const groupType = 2
	var owner struct{ Type, ID int32 }
	switch errno := c.readOwner(notif.Bytes(&owner)); {
	case errno != 0:
		return Errno(errno)
	case owner.Type == groupType && owner.ID > 0:
		return c.ifOwnGroup(int(owner.ID))
	}
	return c.ifOwnTask(int(owner.ID))
}

// setSocketOwner serves FIOSETOWN and SIOCSPGRP.
func setSocketOwner(c *Call) Verdict {
	var id int32
	if errno := c.readOwner(notif.Bytes(&id)); errno != 0 {
		return Errno(errno)
	}
	return c.ifOwnOwner(int(id))
}
