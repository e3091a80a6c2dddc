package overlay

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/inotify"
	"github.com/bvisor/bvisor/vfs/portable/store"
)

// Link is one name of an inode.
type Link struct {
	Dir  *Inode
	Name string
}

// Event returns the name as inotify knows it.
func (l Link) Event() inotify.Name { return inotify.Name{Dir: l.Dir.ID, Name: l.Name} }

// Device is the number of a character device.
type Device struct{ Major, Minor uint32 }

// Copy is a copy-up that runs in the background, or the failure that one ended with.
type Copy struct{ Failed unix.Errno }

// Inode is an object that the overlay holds: one that is new, changed, or above one that is.
// Change its names, target, xattrs and blob through the Tree, which accounts for them.
type Inode struct {
	cred.Attributes
	ID    host.ID // as guests see it; a host object keeps the host's
	Nlink uint32

	Atime, Mtime, Ctime, Btime host.Time

	// Host is the view's path of the host object that this began as, if any. That object's entries show through.
	// So do its bytes until there is a Blob, and its xattrs until there are any here.
	Host string
	// MovedFrom is the host path that it has its data from, if there is no Host. See Lineage.
	MovedFrom string
	// Origin is how that object was when the overlay took it, and Taken is when, in nanoseconds.
	Origin host.Version
	Taken  int64

	Changed   bool // the fields here, and not the host's, are the truth for stat
	Shared    bool // it is in a shared path, where changes are made on the host
	ReadOnly  bool // it refuses every change
	Builtin   bool // it is part of the sandbox, and like a mount point cannot be removed or moved
	Pinned    bool // it is a mount point, or leads to one, and so cannot be removed or moved either
	Generated bool // a generated tree is mounted on it

	Links []Link
	Last  Link // where it was when it lost its last name

	Entries map[string]*Inode // of a directory; nil is a whiteout
	Target  string            // of a symlink
	Device  *Device
	Xattrs  map[string]string // replaced as a whole, never changed in place
	// HostACLs caches the access and default lists that show through, once it has Changed.
	HostACLs *[2]acl.List

	Blob    *store.Blob // the data of a file or FIFO
	Seed    []byte      // what a provided file holds until it has a Blob
	Copying *Copy

	removedBelow uint8  // the length of the longest chain of removed inodes that leads up to this one
	deleted      uint32 // entries that have left the map, which keeps room for them
	clone        *Inode // its copy, while the tree is being cloned
}

// FromHost returns an inode for the host object at a path. It is in no tree yet.
func FromHost(path string, st *host.Stat) *Inode {
	in := &Inode{ID: host.IDOf(st), Host: path}
	in.TakeStat(st)
	return in
}

// TakeStat makes the inode, and its Origin, what the host object is now.
func (in *Inode) TakeStat(st *host.Stat) {
	in.Attributes, in.Nlink, in.Origin = cred.AttributesOf(st), st.Nlink, host.VersionOf(st)
	in.HostACLs = nil
	in.Taken = time.Now().UnixNano() // not the coarse clock: a host change in the same tick must count as earlier
	in.Atime, in.Mtime, in.Ctime, in.Btime = st.Atime, st.Mtime, st.Ctime, st.Btime
}

// Now is the kernel's clock for file times, but always later than previous, so that a program that
// compares times sees every change.
func Now(previous host.Time) host.Time {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &ts)
	if floor := host.Nanos(previous); ts.Nano() <= floor && floor-ts.Nano() < 1e9 {
		ts = unix.NsecToTimespec(floor + 1)
	}
	return host.TimeOf(ts)
}

// Accessed moves the access time on, as a relatime mount does.
func (in *Inode) Accessed() {
	if atime := host.Nanos(in.Atime); atime <= host.Nanos(in.Mtime) || atime <= host.Nanos(in.Ctime) {
		in.Atime = Now(in.Ctime)
	}
}

// Parent returns the directory that holds, or last held, the inode. The root is its own.
func (in *Inode) Parent() *Inode {
	if len(in.Links) > 0 {
		return in.Links[0].Dir
	}
	if in.Last.Dir != nil {
		return in.Last.Dir
	}
	return in
}

// Contains reports whether other is the inode or lies below it.
func (in *Inode) Contains(other *Inode) bool {
	for ; other != in; other = other.Parent() {
		if other.Parent() == other {
			return false
		}
	}
	return true
}

// Depth returns how many directories are above the inode.
func (in *Inode) Depth() (n int) {
	for ; in.Parent() != in; in = in.Parent() {
		n++
	}
	return n
}

// Identity implements inotify.Object.
func (in *Inode) Identity() host.ID { return in.ID }

// Names implements inotify.Object.
func (in *Inode) Names() []inotify.Name {
	names := make([]inotify.Name, len(in.Links))
	for i, l := range in.Links {
		names[i] = l.Event()
	}
	return names
}
