package portable

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// ACLs are kept with the other extended attributes. A chmod leaves them alone, so the mode is laid over an access list
// whenever that is read. An archive can also leave an empty list there, which records that the host's is to be removed.

// acl returns one of an object's lists.
func (op *Op) acl(n *Node, name string) acl.List {
	switch in := n.in; {
	case in != nil && (in.Xattrs != nil || in.Host == "" || in.Builtin):
		return acl.In(in.Xattrs, name)
	case n.isChanged(): // like its mode, they no longer follow the host
		if in.HostACLs == nil {
			in.HostACLs = &[2]acl.List{op.hostACL(n, acl.AccessName), op.hostACL(n, acl.DefaultName)}
		}
		if name == acl.AccessName {
			return in.HostACLs[0]
		}
		return in.HostACLs[1]
	}
	return op.hostACL(n, name)
}

func (op *Op) hostACL(n *Node, name string) acl.List {
	if n.hostPath() == "" || n.kind != unix.S_IFREG && !n.IsDir() || name == acl.DefaultName && !n.IsDir() {
		return nil
	}
	o, errno := op.finder.FindAgain(n.hostPath(), n.kind)
	if errno != 0 {
		return nil
	}
	return o.ACL(name)
}

// may checks a mask of R_OK, W_OK and X_OK against an object's mode and its ACL, and the capabilities that override them.
func (op *Op) may(n *Node, a cred.Attributes, want uint32) bool {
	return acl.May(op.cred, a, want, func() acl.List { return op.acl(n, acl.AccessName) })
}

// modeIn returns the mode that a new object gets in a directory. A default ACL takes the place of the umask.
func (op *Op) modeIn(dir *Node, mode uint32) uint32 {
	if mode&unix.S_IFMT == unix.S_IFLNK {
		return mode
	}
	if list := op.acl(dir, acl.DefaultName); len(list) > 0 {
		return mode & (list.Mode() | ^uint32(0o777))
	}
	return mode &^ op.umask
}

// newInode returns an object with no name yet, as the caller would create it in a directory that the overlay holds.
func (op *Op) newInode(dir *overlay.Inode, mode uint32) *overlay.Inode {
	parent := inodeNode(dir)
	in := op.overlay.NewInode(dir, op.modeIn(&parent, mode), op.cred)
	list := op.acl(&parent, acl.DefaultName)
	if len(list) == 0 || in.Kind() == unix.S_IFLNK {
		return in
	}
	xattrs := map[string]string{}
	if list.Extended() {
		xattrs[acl.AccessName] = list.WithMode(in.Mode).Value()
	}
	if in.IsDir() {
		xattrs[acl.DefaultName] = list.Value()
	}
	op.overlay.SetXattrs(in, xattrs)
	return in
}

func (op *Op) getACL(n Node, name string) (string, unix.Errno) {
	if n.kind == unix.S_IFLNK || n.IsGenerated() {
		return "", unix.EOPNOTSUPP
	}
	a, errno := op.attributes(&n)
	op.fs.refresh(&n)
	switch list := op.acl(&n, name); {
	case len(list) == 0:
		return "", cmp.Or(errno, unix.ENODATA)
	case name == acl.AccessName:
		return list.WithMode(a.Mode).Value(), errno
	default:
		return list.Value(), errno
	}
}

// setACL sets a list or, given no value, removes it.
func (op *Op) setACL(n Node, name string, value []byte) unix.Errno {
	list, errno := acl.Parse(string(value))
	w := op.writer(&n)
	e, a, refusal := w.editor(n)
	switch errno = cmp.Or(errno, refusal); {
	case errno != 0:
		return errno
	case n.kind == unix.S_IFLNK:
		return unix.EOPNOTSUPP
	case name == acl.DefaultName && !n.IsDir() && len(list) > 0:
		return unix.EACCES
	case name == acl.DefaultName && !n.IsDir():
		return 0
	case !op.cred.Owns(a.UID):
		return unix.EPERM
	}
	if name == acl.AccessName && len(list) > 0 {
		// This comes first: in a shared path it keeps the list from opening a setuid program to others.
		if errno = op.Chmod(n, a.Mode&^0o777|list.Mode()); errno != 0 {
			return errno
		}
		if op.fs.refresh(&n); !list.Extended() {
			list = nil
		}
	}
	switch {
	case len(list) > 0:
		return e.setXattr(n, name, []byte(list.Value()), 0)
	case len(op.acl(&n, name)) > 0:
		return e.removeXattr(n, name)
	}
	return 0
}
