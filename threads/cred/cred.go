// Package cred says who a thread is, and what that lets it do to a file.
//
// A Cred never changes once it is made, so threads share one until either asks for another. The ways of
// changing one follow Linux's.
package cred

import "slices"

// Unchanged, as a uid or gid in a chown or a setresuid, leaves that id as it is. It is nobody's id.
const Unchanged = ^uint32(0)

// Cred is a thread's ids and capabilities. A literal describes a user who has just logged in.
type Cred struct {
	// UID and GID are those that files are checked against, and given to.
	UID, GID uint32
	Groups   []uint32
	// Foreign is set when these may not be the supervisor's ids. The kernel's checks on the supervisor
	// then say nothing about the thread, and the filesystem makes its own.
	Foreign bool

	changed *details // nil if they follow from the above
}

type details struct {
	users, groups IDs
	sets          Sets

	keepCapabilities, noNewPrivileges, setuidProgram bool
}

func (c *Cred) details() details {
	if c.changed != nil {
		return *c.changed
	}
	all := initialCapabilities(c.UID)
	return details{users: same(c.UID), groups: same(c.GID), sets: Sets{Effective: all, Permitted: all}}
}

// edit returns a changed copy.
func (c *Cred) edit(change func(*Cred, *details)) *Cred {
	next, d := *c, c.details()
	change(&next, &d)
	next.Foreign = c.Foreign || next.UID != c.UID || next.GID != c.GID
	if next.changed = nil; next.details() != d {
		next.changed = &d
	}
	return &next
}

// Described returns the credentials that /proc describes: the real, effective, saved and filesystem ids of either kind.
func Described(users, groupIDs [4]uint32, groups []uint32, sets Sets) *Cred {
	return &Cred{UID: users[3], GID: groupIDs[3], Groups: groups, Foreign: true, changed: &details{
		users: IDs{users[0], users[1], users[2]}, groups: IDs{groupIDs[0], groupIDs[1], groupIDs[2]}, sets: sets,
	}}
}

// LikeSupervisor reports whether the kernel's checks on the supervisor hold for the thread too.
func (c *Cred) LikeSupervisor() bool {
	return !c.Foreign && (c.changed == nil || (c.effective()^initialCapabilities(c.UID))&FileCapabilities == 0)
}

// InGroup reports whether gid is the primary group or a supplementary one.
func (c *Cred) InGroup(gid uint32) bool { return gid == c.GID || slices.Contains(c.Groups, gid) }
