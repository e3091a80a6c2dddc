package changes

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/acl"
)

// An object that has no ACL says nothing about one: whatever it replaces keeps its own, as when an editor saves a file, or
// in an archive of version 1. That the guests have removed an ACL is said by an empty list.

var aclNames = [...]string{acl.AccessName, acl.DefaultName}

func (o *Object) setXattr(name, value string) {
	xattrs := map[string]string{} // the engine may share the old map
	maps.Copy(xattrs, o.Xattrs)
	o.Xattrs, xattrs[name] = xattrs, value
}

// settleACLs completes the lists of the sandbox's side of a change.
func (c *Change) settleACLs() {
	is := c.New
	if is == nil {
		return
	}
	if list := acl.In(is.Xattrs, acl.AccessName); len(list) > 0 {
		is.setXattr(acl.AccessName, list.WithMode(is.Mode).Value())
	}
	for _, name := range aclNames {
		if c.Old != nil && c.Old.Xattrs[name] != "" && is.Xattrs[name] == "" && is.Source == c.Path {
			is.setXattr(name, acl.List{}.Value())
		}
	}
}

// keepACLs gives an imported object the lists of the one that it replaces, where it says nothing about them.
func (o *Object) keepACLs(replaced *Object) {
	for _, name := range aclNames {
		if o != nil && o.Kind() == replaced.Kind() && o.Xattrs[name] == "" && replaced.Xattrs[name] != "" {
			o.setXattr(name, replaced.Xattrs[name])
		}
	}
}

// checkACLs refuses lists that an object of an archive cannot have.
func (o *Object) checkACLs() bool {
	for _, name := range aclNames {
		value, found := o.Xattrs[name]
		if _, errno := acl.Parse(value); found && (errno != 0 || o.Kind() == unix.S_IFLNK || name == acl.DefaultName && !o.IsDir()) {
			return false
		}
	}
	return true
}

// setACLs writes the lists that differ from what a host object had. That changes its mode.
func setACLs(self string, was, is map[string]string) error {
	for _, name := range aclNames {
		if value := is[name]; value != "" && value != was[name] {
			if err := unix.Setxattr(self, name, []byte(value), 0); err != nil {
				return err
			}
		}
	}
	return nil
}
