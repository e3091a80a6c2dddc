package portable

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// maxTerminals bounds a sandbox's ptys, which come from a pool that the host shares.
const maxTerminals = 64

// terminals is /dev/pts. Its ptys are the host's, but it lists only those made here.
type terminals struct {
	tree  *overlay.Tree
	host  *host.Tree
	share *fdbudget.Share
	dir   *overlay.Inode
	// slaves has an O_PATH descriptor on each pty. It keeps nothing open, and stops working when the
	// master closes, so the number's next owner is out of reach.
	slaves map[*overlay.Inode]int
}

func newTerminals(tree *overlay.Tree, hostTree *host.Tree, share *fdbudget.Share, dev *overlay.Inode) terminals {
	dir := tree.NewBuiltin(dev, "pts", unix.S_IFDIR|0o755)
	dir.ReadOnly = true
	return terminals{tree, hostTree, share, dir, map[*overlay.Inode]int{}}
}

// create makes a pty that belongs to owner, and opens its master.
func (t *terminals) create(owner *cred.Cred, flags int) (master int, slave *overlay.Inode, errno unix.Errno) {
	if t.forgetClosed(); len(t.slaves) >= maxTerminals || !t.share.HasRoom(1) {
		return -1, nil, unix.ENOSPC
	}
	if master, errno = host.OpenAt(unix.AT_FDCWD, "/dev/ptmx", flags, 0); errno != 0 {
		return -1, nil, errno
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil || errno != 0 {
		sys.Close(master)
		return -1, nil, unix.EIO
	}
	t.forgetClosed() // the number may have been ours a moment ago
	slave = addDevice(t.tree, t.dir, strconv.Itoa(int(number)), overlay.Device{Major: ptyDevices, Minor: number})
	slave.Attributes, slave.ReadOnly = cred.Attributes{Mode: unix.S_IFCHR | 0o620, UID: owner.UID, GID: owner.GID}, false
	t.slaves[slave] = int(peer)
	t.share.Add(1)
	return master, slave, 0
}

// openPair makes a pty, and opens both its ends.
func (t *terminals) openPair(owner *cred.Cred) (master, slave int, errno unix.Errno) {
	master, in, errno := t.create(owner, unix.O_RDWR|unix.O_NONBLOCK)
	if errno != 0 {
		return -1, -1, errno
	}
	if errno = sys.Errno(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); errno == 0 {
		slave, errno = t.openSlave(in, unix.O_RDWR)
	}
	if errno != 0 {
		sys.Close(master)
		return -1, -1, errno
	}
	return master, slave, 0
}

func (t *terminals) openSlave(in *overlay.Inode, flags int) (int, unix.Errno) {
	if !t.alive(in) {
		return -1, unix.EIO
	}
	return t.host.Reopen(t.slaves[in], flags)
}

// slaveOf returns the pty whose master is descriptor fd of the thread tid, or nil.
func (t *terminals) slaveOf(tid, fd int) *overlay.Inode {
	info, _ := hostproc.Of(tid).FDInfo(fd)
	return t.dir.Entries[info.Text("tty-index")]
}

// openControlling opens /dev/tty for the thread tid.
func (t *terminals) openControlling(tid, flags int) (int, unix.Errno) {
	number := uint64(hostproc.Of(tid).Stat().Int(hostproc.StatTerminal))
	for in := range t.slaves {
		if number == unix.Mkdev(in.Device.Major, in.Device.Minor) {
			return t.openSlave(in, flags)
		}
	}
	return -1, unix.ENXIO
}

// alive reports whether a device still exists, and forgets a pty that does not.
func (t *terminals) alive(in *overlay.Inode) bool {
	peer, isPty := t.slaves[in]
	if !isPty {
		return in.Nlink > 0
	}
	if st, errno := host.StatFD(peer); errno == 0 && st.Nlink > 0 {
		return true
	}
	sys.Close(peer)
	t.share.Return(1)
	delete(t.slaves, in)
	t.tree.Detach(in.Links[0], in)
	t.tree.Discard(in)
	return false
}

func (t *terminals) forgetClosed() {
	for in := range t.slaves {
		t.alive(in)
	}
}

// holds reports whether an inode, which may be nil, is /dev/pts or is in it.
func (t *terminals) holds(in *overlay.Inode) bool {
	return in != nil && (in == t.dir || in.Parent() == t.dir)
}

// isDevice reports whether an entry of /dev belongs to this sandbox, and so stays when its files are replaced.
func (t *terminals) isDevice(in *overlay.Inode) bool { return in.Device != nil || in == t.dir }

func (t *terminals) close() {
	for _, peer := range t.slaves {
		sys.Close(peer)
	}
}

// IsTerminal reports whether the file is the slave of a pty, and was not opened as /dev/tty.
func (f *File) IsTerminal() bool {
	in := f.node.in
	return in != nil && in.Device != nil && in.Device.Major == ptyDevices && !f.PathOnly()
}
