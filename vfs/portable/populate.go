package portable

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
	"github.com/bvisor/bvisor/vfs/view"
)

// Device numbers of the sandbox's own filesystems, from the top of the anonymous range.
var (
	procDevice = unix.Mkdev(0, 0xffff1)
	devDevice  = unix.Mkdev(0, 0xffff2)
	sysDevice  = unix.Mkdev(0, 0xffff3)
)

// populate makes the overlay, with what every sandbox has in place of the host's /dev, /proc, /run, /sys and /tmp.
func (fs *FS) populate(provided map[string][]byte) error {
	top, errno := fs.view.Places().Lstat("/")
	if errno != 0 {
		return errno
	}
	fs.overlay = overlay.New(top, fs.view, fs.store, fs.descriptors, fs.post)
	tree, root := fs.overlay, fs.overlay.Root
	// The guests own the top directory, so that /input.json is a place for any caller to write.
	root.Builtin, root.Changed, root.UID = true, true, fs.user.UID
	root.Mode |= unix.S_IRWXU

	proc := tree.NewBuiltin(root, "proc", unix.S_IFDIR|0o555)
	proc.ID.Dev, proc.Generated = procDevice, true
	fs.overHost(root, "/tmp", 0o1777)
	tree.NewBuiltin(fs.overHost(root, "/run", 0o755), "lock", unix.S_IFDIR|0o1777)
	sysfs := fs.overHost(root, "/sys", 0o555)
	sysfs.ID.Dev, sysfs.ReadOnly = sysDevice, true

	dev := tree.NewBuiltin(root, "dev", unix.S_IFDIR|0o755)
	dev.ID.Dev = devDevice
	fs.overHost(dev, "/dev/shm", 0o1777)
	for _, l := range [...][2]string{
		{"fd", "/proc/self/fd"}, {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"}, {"stderr", "/proc/self/fd/2"},
	} {
		tree.NewBuiltin(dev, l[0], unix.S_IFLNK|0o777).Target = l[1]
	}
	fs.addDevices(dev)

	op := fs.beginOwn()
	defer op.End()
	for _, dir := range fs.view.StandIns() {
		op.standIn(dir)
	}
	if err := op.addMounts(); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(provided)) {
		if fs.view.Places().MountsFileAt(name) {
			continue
		}
		if err := op.provide(name, provided[name]); err != nil {
			return fmt.Errorf("provide %s: %w", name, err)
		}
	}
	return nil
}

// overHost adds a directory that shows only what the view lets through of the host's.
func (fs *FS) overHost(dir *overlay.Inode, hostPath string, mode uint32) *overlay.Inode {
	in := fs.overlay.NewBuiltin(dir, path.Base(hostPath), unix.S_IFDIR|mode)
	in.Host, in.Shared = hostPath, fs.view.Check(hostPath).Shared
	fs.overlay.ByHost[hostPath] = in
	return in
}

// standIn adds one of the view's stand-ins, and any directory that is missing above it. Where the way
// there is closed, as when $HOME is below a file, the guests go without as they would on the host.
func (op *Op) standIn(wanted view.StandIn) {
	dir, at := op.overlay.Root, "/"
	for part := range strings.SplitSeq(wanted.Path[1:], "/") {
		at = host.Join(at, part)
		next, errno := op.child(inodeNode(dir), part)
		switch {
		case errno == unix.ENOENT, errno == 0 && at == wanted.Path && next.IsDir() && !next.isBuiltin():
			if dir = op.fs.overHost(dir, at, 0o755); wanted.Home {
				dir.UID, dir.GID = op.fs.user.UID, op.fs.user.GID
			} else if like := wanted.Like; like != nil {
				dir.Mode, dir.UID, dir.GID = like.Mode, like.UID, like.GID
			}
		case errno != 0 || !next.IsDir():
			return
		default:
			if dir, errno = (copier{op}).hold(&next); errno != 0 {
				return
			}
		}
	}
}

// isStandIn reports whether a path is one of the view's stand-ins or mounts, or leads to one.
func (fs *FS) isStandIn(name string) bool {
	return fs.view.Places().Pins(name) || slices.ContainsFunc(fs.view.StandIns(), func(dir view.StandIn) bool { return host.Within(dir.Path, name) })
}

func (op *Op) provide(name string, content []byte) error {
	dir := op.overlay.Root
	parts := strings.Split(name[1:], "/")
	for _, part := range parts[:len(parts)-1] {
		next, errno := op.child(inodeNode(dir), part)
		if errno == unix.ENOENT {
			next, errno = inodeNode(op.overlay.NewBuiltin(dir, part, unix.S_IFDIR|0o755)), 0
		}
		if errno == 0 && (!next.IsDir() || next.IsGenerated()) {
			errno = unix.ENOTDIR
		}
		if errno == 0 {
			dir, errno = copier{op}.hold(&next)
		}
		if errno != 0 {
			return errno
		}
	}
	op.overlay.NewBuiltin(dir, parts[len(parts)-1], unix.S_IFREG|0o644).Seed = content
	return nil
}
