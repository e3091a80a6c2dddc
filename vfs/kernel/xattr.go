package kernel

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/store"
)

// HasUserXattrs reports whether a tmpfs, and so a changed file, is known to allow user.* attributes.
func HasUserXattrs() bool {
	fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC) // a file on the kernel's own tmpfs
	if err != nil {
		return false
	}
	defer sys.Close(fd)
	return store.AllowsUserXattrs(fd)
}

// SetXattr is setxattr(2) for a guest. An access ACL sets the mode, and so could open a shared setuid program to the
// host's other users. Like Chmod, it therefore drops such a program's privilege.
func (op *Op) SetXattr(p vfs.Path, name string, value []byte, flags int) unix.Errno {
	o, errno := op.find(p)
	if errno != 0 {
		return errno
	}
	defer o.close()
	mode, owns := uint32(o.Stat.Mode), !op.cred.Foreign || op.cred.Owns(o.Stat.Uid)
	isDir := host.KindOf(o.Stat) == unix.S_IFDIR
	switch {
	case strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "trusted."):
		errno = unix.EPERM
	case !host.IsKeptXattr(name):
		errno = unix.EOPNOTSUPP
	case !owns && (acl.IsName(name) || isDir && mode&unix.S_ISVTX != 0):
		errno = unix.EPERM
	case !acl.IsName(name):
		errno = op.checkMode(o, unix.W_OK)
	case mode&PrivilegeBits != 0 && !isDir && op.isShared(o):
		errno = sys.Errno(unix.Chmod(o.Path(), mode&0o7777&^PrivilegeBits))
	}
	if errno != 0 {
		return errno
	}
	return sys.Errno(unix.Setxattr(o.Path(), name, value, flags))
}
