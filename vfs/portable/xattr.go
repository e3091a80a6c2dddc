package portable

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// checkXattrName allows ACLs, the user namespace of extended attributes, and the trusted one for root. The
// others hold capabilities and labels, which the overlay would not enforce. refusal is the error
// for a name that Linux keeps for the privileged.
func checkXattrName(c *cred.Cred, name string, refusal unix.Errno) unix.Errno {
	space, rest, _ := strings.Cut(name, ".")
	switch {
	case name == host.UserXattrPrefix:
		return unix.EINVAL
	case acl.IsName(name), rest != "" && (space == "user" || space == "trusted" && c.UID == 0):
		return 0
	case space == "trusted" || space == "security":
		return refusal
	}
	return unix.EOPNOTSUPP
}

func (op *Op) xattrs(n Node) (map[string]string, unix.Errno) {
	r := op.reader(&n)
	return r.xattrs(n)
}

// GetXattr returns the value of an extended attribute.
func (op *Op) GetXattr(n Node, name string) (string, unix.Errno) {
	if acl.IsName(name) {
		return op.getACL(n, name)
	}
	errno := checkXattrName(op.cred, name, unix.ENODATA)
	if errno == 0 {
		errno = op.Access(n, unix.R_OK)
	}
	if errno != 0 {
		return "", errno
	}
	xattrs, errno := op.xattrs(n)
	value, found := xattrs[name]
	if errno == 0 && !found {
		errno = unix.ENODATA
	}
	return value, errno
}

// ListXattrs returns the names of an object's extended attributes.
func (op *Op) ListXattrs(n Node) ([]string, unix.Errno) {
	xattrs, errno := op.xattrs(n)
	removed := func(name string) bool { return acl.IsName(name) && len(acl.In(xattrs, name)) == 0 }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(xattrs)), removed), errno
}

// SetXattr sets an extended attribute, honouring XATTR_CREATE and XATTR_REPLACE.
func (op *Op) SetXattr(n Node, name string, value []byte, flags int) unix.Errno {
	if acl.IsName(name) {
		return op.setACL(n, name, value)
	}
	e, errno := op.xattrEditor(&n, name)
	if errno != 0 {
		return errno
	}
	return e.setXattr(n, name, value, flags)
}

// RemoveXattr removes an extended attribute.
func (op *Op) RemoveXattr(n Node, name string) unix.Errno {
	if acl.IsName(name) {
		return op.setACL(n, name, nil)
	}
	e, errno := op.xattrEditor(&n, name)
	if errno != 0 {
		return errno
	}
	return e.removeXattr(n, name)
}

// xattrEditor checks that the caller may change an extended attribute.
func (op *Op) xattrEditor(n *Node, name string) (editor, unix.Errno) {
	if errno := checkXattrName(op.cred, name, unix.EPERM); errno != 0 {
		return nil, errno
	}
	w := op.writer(n)
	e, a, errno := w.editor(*n)
	if errno == 0 && strings.HasPrefix(name, host.UserXattrPrefix) &&
		(n.kind != unix.S_IFREG && !n.IsDir() || n.IsDir() && a.Mode&unix.S_ISVTX != 0 && !op.cred.Owns(a.UID)) {
		errno = unix.EPERM
	}
	if errno == 0 {
		errno = op.Access(*n, unix.W_OK)
	}
	return e, errno
}
