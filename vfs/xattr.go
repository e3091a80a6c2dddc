package vfs

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Only the user namespace of extended attributes reaches the host; root can also keep trusted ones
// in the overlay. The others hold ACLs, capabilities and labels, which it would not enforce.
const userXattrs = "user."

// MaxXattr is the largest value, and the most that all of an object's attributes may take.
const MaxXattr = 64 << 10

func xattrCost(xattrs map[string]string) (total int) {
	for name, value := range xattrs {
		total += entryCost + len(name) + len(value)
	}
	return total
}

// xattrsOf returns the attributes of n. The caller must not change them.
func (fs *FS) xattrsOf(n *Node) (map[string]string, unix.Errno) {
	fs.refresh(n)
	if n.in != nil && (n.in.xattrs != nil || n.in.host == "" || n.in.fixed) {
		return n.in.xattrs, 0
	}
	if n.mount != nil || n.kind != unix.S_IFREG && !n.IsDir() {
		return nil, 0
	}
	origin := *n
	if n.in != nil {
		origin = Node{kind: n.kind, host: n.in.host}
	}
	path, errno := fs.handlePath(&origin)
	if errno != 0 {
		return nil, 0 // gone from the host since it was held
	}
	if size, _ := unix.Listxattr(path, nil); size <= 0 {
		return nil, 0
	}
	buf := make([]byte, MaxXattr)
	size, err := unix.Listxattr(path, buf)
	if err != nil {
		return nil, errnoOf(err)
	}
	found := map[string]string{}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if !strings.HasPrefix(name, userXattrs) {
			continue
		}
		if size, err := unix.Getxattr(path, name, buf); err == nil {
			found[name] = string(buf[:size])
		}
	}
	return found, 0
}

// checkXattrName gives refusal for a name in one of the kernel's own namespaces.
func (fs *FS) checkXattrName(name string, refusal unix.Errno) unix.Errno {
	space, rest, _ := strings.Cut(name, ".")
	switch {
	case name == userXattrs:
		return unix.EINVAL
	case rest != "" && (space == "user" || space == "trusted" && fs.Cred.UID == 0):
		return 0
	case space == "trusted" || space == "security":
		return refusal
	}
	return unix.EOPNOTSUPP
}

// GetXattr returns the value of an extended attribute.
func (fs *FS) GetXattr(n Node, name string) (string, unix.Errno) {
	errno := fs.checkXattrName(name, unix.ENODATA)
	if errno == 0 {
		errno = fs.Access(n, unix.R_OK)
	}
	if errno != 0 {
		return "", errno
	}
	xattrs, errno := fs.xattrsOf(&n)
	value, found := xattrs[name]
	if errno == 0 && !found {
		errno = unix.ENODATA
	}
	return value, errno
}

// ListXattrs returns the names of an object's extended attributes.
func (fs *FS) ListXattrs(n Node) ([]string, unix.Errno) {
	xattrs, errno := fs.xattrsOf(&n)
	return slices.Sorted(maps.Keys(xattrs)), errno
}

// SetXattr sets an extended attribute, honouring XATTR_CREATE and XATTR_REPLACE.
func (fs *FS) SetXattr(n Node, name string, value []byte, flags int) unix.Errno {
	return fs.editXattrs(&n, name, func(path string) error { return unix.Setxattr(path, name, value, flags) },
		func(xattrs map[string]string) unix.Errno {
			switch _, exists := xattrs[name]; {
			case exists && flags&unix.XATTR_CREATE != 0:
				return unix.EEXIST
			case !exists && flags&unix.XATTR_REPLACE != 0:
				return unix.ENODATA
			}
			if xattrs[name] = string(value); xattrCost(xattrs) > MaxXattr+entryCost+maxName {
				return unix.ENOSPC
			}
			return fs.room()
		})
}

// RemoveXattr removes an extended attribute.
func (fs *FS) RemoveXattr(n Node, name string) unix.Errno {
	return fs.editXattrs(&n, name, func(path string) error { return unix.Removexattr(path, name) },
		func(xattrs map[string]string) unix.Errno {
			if _, exists := xattrs[name]; !exists {
				return unix.ENODATA
			}
			delete(xattrs, name)
			return 0
		})
}

func (fs *FS) editXattrs(n *Node, name string, onReal func(string) error, edit func(map[string]string) unix.Errno) unix.Errno {
	if errno := fs.checkXattrName(name, unix.EPERM); errno != 0 {
		return errno
	}
	a, real, errno := fs.changeable(n)
	if errno == 0 && strings.HasPrefix(name, userXattrs) &&
		(n.kind != unix.S_IFREG && !n.IsDir() || n.IsDir() && a.mode&unix.S_ISVTX != 0 && !fs.Cred.owns(a.uid)) {
		errno = unix.EPERM
	}
	if errno == 0 {
		errno = fs.Access(*n, unix.W_OK)
	}
	if errno != 0 {
		return errno
	}
	if real && !strings.HasPrefix(name, userXattrs) {
		return unix.EPERM
	}
	if real {
		return fs.changeReal(n, onReal)
	}
	current, errno := fs.xattrsOf(n)
	if errno != 0 {
		return errno
	}
	edited := map[string]string{}
	maps.Copy(edited, current)
	if errno := edit(edited); errno != 0 {
		return errno
	}
	return fs.change(n, func(in *inode) unix.Errno {
		fs.charged += xattrCost(edited) - xattrCost(in.xattrs)
		in.xattrs = edited
		return 0
	})
}
