// Package acl reads and edits POSIX access control lists, in the form that they have as extended attributes.
package acl

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
)

// The names of the extended attributes: an object's own list, and the one that a directory gives to what is made in it.
const (
	AccessName  = "system.posix_acl_access"
	DefaultName = "system.posix_acl_default"
)

// IsName reports whether an extended attribute holds an ACL.
func IsName(name string) bool { return name == AccessName || name == DefaultName }

const (
	version               = 2
	headerSize, entrySize = 4, 8
	noID                  = ^uint32(0)
)

// The kinds of entry, in the order in which a list has them.
const (
	owner = 1 << iota
	namedUser
	owningGroup
	namedGroup
	mask
	others
)

type entry struct {
	Tag, Permissions uint16
	ID               uint32
}

// List is a valid ACL. The empty one is no ACL.
type List []entry

// Parse checks the value of an extended attribute as Linux does.
func Parse(value string) (List, unix.Errno) {
	switch {
	case value == "":
		return nil, 0
	case len(value) < headerSize:
		return nil, unix.EINVAL
	case binary.LittleEndian.Uint32([]byte(value[:headerSize])) != version:
		return nil, unix.EOPNOTSUPP
	case (len(value)-headerSize)%entrySize != 0:
		return nil, unix.EINVAL
	}
	list := make(List, (len(value)-headerSize)/entrySize)
	_, _ = binary.Decode([]byte(value[headerSize:]), binary.LittleEndian, list) // the length has been checked
	var seen, last uint16
	for i, e := range list {
		named := e.Tag == namedUser || e.Tag == namedGroup
		if e.Tag == 0 || e.Tag&(e.Tag-1) != 0 || e.Tag > others || e.Tag < last || e.Tag == last && !named ||
			e.Permissions > 7 || named && e.ID == noID {
			return nil, unix.EINVAL
		}
		if seen, last = seen|e.Tag, e.Tag; !named {
			list[i].ID = noID
		}
	}
	const required = owner | owningGroup | others
	if len(list) > 0 && seen&required != required || seen&(namedUser|namedGroup) != 0 && seen&mask == 0 {
		return nil, unix.EINVAL
	}
	return list, 0
}

// In returns the list of that name among an object's extended attributes.
func In(xattrs map[string]string, name string) List {
	list, _ := Parse(xattrs[name]) // it was checked when it was set
	return list
}

// Value returns the list as an extended attribute. That of the empty list removes an ACL.
func (l List) Value() string {
	value, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, l)
	return string(value)
}

// Extended reports whether the list says more than a mode can.
func (l List) Extended() bool { return len(l) > 3 }

// eachModeEntry visits the three entries that are also a mode's permission bits, each with its place in the mode.
func (l List) eachModeEntry(visit func(e *entry, shift int)) {
	if last := len(l) - 1; last > 0 {
		visit(&l[0], 6)
		visit(&l[last-1], 3) // the mask or, without one, the group
		visit(&l[last], 0)
	}
}

// Mode returns the permission bits that go with the list.
func (l List) Mode() (mode uint32) {
	l.eachModeEntry(func(e *entry, shift int) { mode |= uint32(e.Permissions) << shift })
	return mode
}

// WithMode returns the list as a chmod leaves it.
func (l List) WithMode(mode uint32) List {
	changed := append(List(nil), l...)
	changed.eachModeEntry(func(e *entry, shift int) { e.Permissions = uint16(mode >> shift & 7) })
	return changed
}

// May is Cred.May for an object that can have an access list. As on Linux, it asks for the list only if that can matter.
func May(c *cred.Cred, a cred.Attributes, want uint32, access func() List) bool {
	byCapability := c.Capable(unix.CAP_DAC_OVERRIDE) || c.May(cred.Attributes{Mode: a.Mode &^ 0o777}, want)
	if c.UID != a.UID && a.Mode&0o070 != 0 && !byCapability {
		if list := access(); list.Extended() {
			return list.allows(c, a, want)
		}
	}
	return c.May(a, want)
}

// allows is for a thread that is not the owner. The mode stands in for the entries that it mirrors.
func (l List) allows(c *cred.Cred, a cred.Attributes, want uint32) bool {
	masked := func(e entry) bool { return uint32(e.Permissions)&(a.Mode>>3)&want == want }
	inGroup := false
	for _, e := range l {
		switch {
		case e.Tag == namedUser && e.ID == c.UID:
			return masked(e)
		case e.Tag == owningGroup && c.InGroup(a.GID), e.Tag == namedGroup && c.InGroup(e.ID):
			if inGroup = true; masked(e) {
				return true
			}
		}
	}
	return !inGroup && a.Mode&want == want
}
