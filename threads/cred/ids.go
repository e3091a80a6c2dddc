package cred

import (
	"slices"

	"golang.org/x/sys/unix"
)

// IDs are a thread's three user ids, or its three group ids.
type IDs struct{ Real, Effective, Saved uint32 }

func same(id uint32) IDs { return IDs{id, id, id} }

func (ids IDs) has(id uint32) bool { return id == ids.Real || id == ids.Effective || id == ids.Saved }

// Users returns the thread's user ids.
func (c *Cred) Users() IDs { return c.details().users }

// GroupIDs returns the thread's group ids.
func (c *Cred) GroupIDs() IDs { return c.details().groups }

// A Change is what one of the calls like setuid does to the ids of either kind. privileged says that the thread may take any id.
type Change func(old IDs, privileged bool) (IDs, unix.Errno)

// Set is setuid or setgid.
func Set(id uint32) Change {
	return func(old IDs, privileged bool) (IDs, unix.Errno) {
		switch {
		case id == Unchanged:
			return old, unix.EINVAL
		case privileged:
			return same(id), 0
		case id != old.Real && id != old.Saved:
			return old, unix.EPERM
		}
		return IDs{old.Real, id, old.Saved}, 0
	}
}

// SetTwo is setreuid or setregid.
func SetTwo(real, effective uint32) Change {
	return func(old IDs, privileged bool) (IDs, unix.Errno) {
		ids, errno := SetThree(real, effective, Unchanged)(old, privileged)
		if !privileged && ids.Real != old.Real && ids.Real != old.Effective {
			errno = unix.EPERM
		}
		if real != Unchanged || effective != Unchanged && effective != old.Real {
			ids.Saved = ids.Effective
		}
		return ids, errno
	}
}

// SetThree is setresuid or setresgid.
func SetThree(real, effective, saved uint32) Change {
	return func(old IDs, privileged bool) (ids IDs, errno unix.Errno) {
		pick := func(wanted, present uint32) uint32 {
			if wanted == Unchanged {
				return present
			}
			if !privileged && !old.has(wanted) {
				errno = unix.EPERM
			}
			return wanted
		}
		ids = IDs{pick(real, old.Real), pick(effective, old.Effective), pick(saved, old.Saved)}
		return ids, errno
	}
}

// WithUsers returns the credentials after a change of user ids.
func (c *Cred) WithUsers(change Change) (*Cred, unix.Errno) {
	old := c.Users()
	ids, errno := change(old, c.Capable(unix.CAP_SETUID))
	if errno != 0 {
		return nil, errno
	}
	return c.edit(func(c *Cred, d *details) {
		c.UID, d.users = ids.Effective, ids
		if old.has(0) && !ids.has(0) {
			if d.sets.Ambient = 0; !d.keepCapabilities {
				d.sets.Permitted, d.sets.Effective = 0, 0
			}
		}
		switch {
		case old.Effective == 0 && ids.Effective != 0:
			d.sets.Effective = 0
		case old.Effective != 0 && ids.Effective == 0:
			d.sets.Effective = d.sets.Permitted
		}
	}), 0
}

// WithGroupIDs returns the credentials after a change of group ids.
func (c *Cred) WithGroupIDs(change Change) (*Cred, unix.Errno) {
	ids, errno := change(c.GroupIDs(), c.Capable(unix.CAP_SETGID))
	if errno != 0 {
		return nil, errno
	}
	return c.edit(func(c *Cred, d *details) { c.GID, d.groups = ids.Effective, ids }), 0
}

// WithFileUser returns the credentials after setfsuid, which refuses by changing nothing.
func (c *Cred) WithFileUser(uid uint32) *Cred {
	if uid == Unchanged || uid == c.UID || !c.Users().has(uid) && !c.Capable(unix.CAP_SETUID) {
		return c
	}
	return c.edit(func(c *Cred, d *details) {
		if c.UID == 0 {
			d.sets.Effective &^= FileCapabilities
		} else if uid == 0 {
			d.sets.Effective |= FileCapabilities & d.sets.Permitted
		}
		c.UID = uid
	})
}

// WithFileGroup is WithFileUser for setfsgid.
func (c *Cred) WithFileGroup(gid uint32) *Cred {
	if gid == Unchanged || !c.GroupIDs().has(gid) && !c.Capable(unix.CAP_SETGID) {
		return c
	}
	return c.edit(func(c *Cred, _ *details) { c.GID = gid })
}

// WithGroups returns the credentials after setgroups. Unlike Linux, it lets anyone ask for the groups that they have.
func (c *Cred) WithGroups(groups []uint32) (*Cred, unix.Errno) {
	// The primary group counts whether or not it is listed.
	normal := func(list []uint32) []uint32 {
		return slices.Compact(slices.Sorted(slices.Values(append([]uint32{c.GID}, list...))))
	}
	switch {
	case !c.Capable(unix.CAP_SETGID) && !slices.Equal(normal(groups), normal(c.Groups)):
		return nil, unix.EPERM
	case slices.Contains(groups, Unchanged):
		return nil, unix.EINVAL
	}
	changed := c.edit(func(c *Cred, _ *details) { c.Groups = slices.Sorted(slices.Values(groups)) })
	changed.Foreign = c.Foreign || !slices.Equal(normal(groups), normal(c.Groups))
	return changed, 0
}

// ForAccess returns the credentials by which access(2) judges, which has the real ids in place of the others.
func (c *Cred) ForAccess() *Cred {
	if c.changed == nil {
		return c
	}
	return c.edit(func(c *Cred, d *details) {
		if c.UID, c.GID, d.sets.Effective = d.users.Real, d.groups.Real, 0; c.UID == 0 {
			d.sets.Effective = d.sets.Permitted
		}
	})
}

// AfterExec returns the credentials of a thread that has run a program with these attributes.
func (c *Cred) AfterExec(program Attributes) *Cred {
	const setsGroup = unix.S_ISGID | unix.S_IXGRP
	setUser, setGroup := program.Mode&unix.S_ISUID != 0, program.Mode&setsGroup == setsGroup
	if c.changed == nil && !setUser && !setGroup {
		return c
	}
	return c.edit(func(c *Cred, d *details) {
		d.keepCapabilities, d.setuidProgram = false, (setUser || setGroup) && !d.noNewPrivileges
		before := [2]uint32{d.users.Effective, d.groups.Effective}
		if d.setuidProgram && setUser {
			d.users.Effective = program.UID
		}
		if d.setuidProgram && setGroup {
			d.groups.Effective = program.GID
		}
		c.UID, c.GID = d.users.Effective, d.groups.Effective
		if d.users.Saved, d.groups.Saved = c.UID, c.GID; before != [2]uint32{c.UID, c.GID} {
			d.sets.Ambient = 0
		}
		permitted := d.sets.Ambient
		if d.users.has(0) {
			permitted = RootCapabilities
		}
		if d.noNewPrivileges {
			permitted &= d.sets.Permitted
		}
		if d.sets.Permitted, d.sets.Effective = permitted, d.sets.Ambient; c.UID == 0 {
			d.sets.Effective = permitted
		}
	})
}

// RunsSetuidProgram reports whether the thread's program has a setuid or setgid bit that has been honoured.
func (c *Cred) RunsSetuidProgram() bool { return c.changed != nil && c.changed.setuidProgram }

// Auxiliary returns what a new program finds as AT_UID, AT_EUID, AT_GID, AT_EGID and AT_SECURE, in pairs of a type and a value.
func (c *Cred) Auxiliary() [10]uint64 {
	const atUID, atEUID, atGID, atEGID, atSecure = 11, 12, 13, 14, 23
	users, groups, secure := c.Users(), c.GroupIDs(), uint64(0)
	if users.Real != users.Effective || groups.Real != groups.Effective {
		secure = 1
	}
	return [...]uint64{
		atUID, uint64(users.Real), atEUID, uint64(users.Effective), atGID, uint64(groups.Real), atEGID, uint64(groups.Effective), atSecure, secure,
	}
}
