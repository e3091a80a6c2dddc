package host

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
)

// IsKeptXattr reports whether an extended attribute of the host's is one that guests see, and that changes carry.
func IsKeptXattr(name string) bool {
	return strings.HasPrefix(name, UserXattrPrefix) || acl.IsName(name)
}

// ACL returns one of the object's access control lists.
func (o Object) ACL(name string) acl.List { return ACLAt(o.Path(), name) }

// Allows checks a mask of R_OK, W_OK and X_OK against the object's mode and its ACL.
func (o Object) Allows(c *cred.Cred, want uint32) bool {
	return acl.May(c, cred.AttributesOf(o.Stat), want, func() acl.List { return o.ACL(acl.AccessName) })
}

// ACLAt is ACL for the object at a path.
func ACLAt(path, name string) acl.List {
	if size, _ := unix.Getxattr(path, name, nil); size <= 0 { // which spares the kernel a buffer
		return nil
	}
	buf := xattrBuffers.Get().(*[MaxXattr]byte)
	defer xattrBuffers.Put(buf)
	size, _ := unix.Getxattr(path, name, buf[:])
	list, _ := acl.Parse(string(buf[:max(size, 0)]))
	return list
}
