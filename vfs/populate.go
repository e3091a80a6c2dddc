package vfs

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Device numbers of the sandbox's own filesystems, from the top of the anonymous range.
var (
	procDevice = unix.Mkdev(0, 0xffff1)
	devDevice  = unix.Mkdev(0, 0xffff2)
	sysDevice  = unix.Mkdev(0, 0xffff3)
)

// populate builds what every sandbox has in place of the host's /dev, /proc, /run, /sys and /tmp.
func (fs *FS) populate() error {
	if errno := fs.findHost("/"); errno != 0 {
		return errno
	}
	fs.root = fromHost("/", fs.lookedUp.st)
	// The guests own the top directory, so that /input.json is a place for any caller to write.
	fs.root.fixed, fs.root.changed, fs.root.uid = true, true, fs.Cred.UID
	fs.root.mode |= unix.S_IRWXU
	fs.byHost["/"] = fs.root

	fs.builtin(fs.root, "proc", unix.S_IFDIR|0o555).id.Dev = procDevice
	fs.overHost(fs.root, "/tmp", 0o1777)
	fs.builtin(fs.overHost(fs.root, "/run", 0o755), "lock", unix.S_IFDIR|0o1777)
	sys := fs.overHost(fs.root, "/sys", 0o555)
	sys.id.Dev, sys.sealed = sysDevice, true

	dev := fs.builtin(fs.root, "dev", unix.S_IFDIR|0o755)
	dev.id.Dev = devDevice
	fs.overHost(dev, "/dev/shm", 0o1777)
	for _, l := range [...][2]string{
		{"fd", "/proc/self/fd"}, {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"}, {"stderr", "/proc/self/fd/2"},
	} {
		fs.builtin(dev, l[0], unix.S_IFLNK|0o777).target = l[1]
	}
	fs.addDevices(dev)
	return nil
}

// builtin adds an object that root owns and nobody can remove.
func (fs *FS) builtin(dir *inode, name string, mode uint32) *inode {
	in := fs.newInode(dir, mode)
	in.uid, in.gid, in.fixed, in.sealed = 0, 0, true, dir.sealed
	in.nlink++
	if fs.setEntry(dir, name, in); in.isDir() && dir.changed {
		dir.nlink++
	}
	return in
}

// overHost adds a directory that shows only what the view lets through of the host's.
func (fs *FS) overHost(dir *inode, host string, mode uint32) *inode {
	in := fs.builtin(dir, path.Base(host), unix.S_IFDIR|mode)
	in.host, in.shared = host, fs.View.check(host).shared
	fs.byHost[host] = in
	return in
}

// Provide puts a file of the sandbox's own at a clean absolute path with no symlinks in it, in
// place of whatever the host has there. Call it before any guest runs.
func (fs *FS) Provide(name string, content []byte) error {
	defer fs.Settle()
	dir := fs.root
	parts := strings.Split(name[1:], "/")
	for _, part := range parts[:len(parts)-1] {
		at := nodeOf(dir)
		next, errno := fs.child(&at, part, 0)
		if errno == unix.ENOENT {
			next, errno = nodeOf(fs.builtin(dir, part, unix.S_IFDIR|0o755)), 0
		}
		if errno == 0 && (!next.IsDir() || next.mount != nil) {
			errno = unix.ENOTDIR
		}
		if errno == 0 {
			dir, errno = fs.hold(&next)
		}
		if errno != 0 {
			return fmt.Errorf("provide %s: %w", name, errno)
		}
	}
	fs.builtin(dir, parts[len(parts)-1], unix.S_IFREG|0o644).seed = content
	return nil
}
