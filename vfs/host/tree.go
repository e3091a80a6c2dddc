package host

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
)

// Object is an O_PATH descriptor, and the status of what it is open on.
type Object struct {
	FD   int
	Stat *Stat
}

// Path leads just to the object, for the calls that take no descriptor.
func (o Object) Path() string { return sys.FDPath(o.FD) }

// Tree is the host's files, without the kernel's own filesystems. Through procfs, for one, the
// supervisor would be showing itself. A Tree is not safe for concurrent use.
type Tree struct {
	// Locate, if set, says where on the host each path is that Open is given.
	Locate func(path string) string

	selfFDs  int             // the supervisor's /proc/self/fd
	ordinary map[uint64]bool // for each device seen so far, whether it holds an ordinary filesystem
}

// NewTree returns a Tree, which must be closed.
func NewTree() (*Tree, error) {
	fd, errno := OpenAt(unix.AT_FDCWD, "/proc/self/fd", unix.O_PATH, 0)
	if errno != 0 {
		return nil, fmt.Errorf("open /proc/self/fd (is /proc mounted?): %w", errno)
	}
	return &Tree{selfFDs: fd, ordinary: map[uint64]bool{}}, nil
}

// Close releases the tree's descriptor.
func (t *Tree) Close() { sys.Close(t.selfFDs) }

// Open is the package's Open, but gives ENOENT for what is on one of the kernel's filesystems.
// The caller closes the descriptor.
func (t *Tree) Open(path string) (Object, unix.Errno) {
	if t.Locate != nil {
		path = t.Locate(path)
	}
	fd, errno := Open(path)
	if errno != 0 {
		return Object{}, errno
	}
	st, errno := StatFD(fd)
	if errno == 0 && !t.includes(Object{fd, st}, path) {
		errno = unix.ENOENT
	}
	if errno != 0 {
		sys.Close(fd)
		return Object{}, errno
	}
	return Object{fd, st}, 0
}

func (t *Tree) includes(o Object, path string) bool {
	dev := IDOf(o.Stat).Dev
	ordinary, known := t.ordinary[dev]
	if !known {
		var info unix.Statfs_t
		if unix.Fstatfs(o.FD, &info) != nil {
			return false
		}
		if info.Type == unix.SYSFS_MAGIC {
			return Within(path, "/sys") // where the view picks the files
		}
		ordinary = !kernelFilesystems[uint32(info.Type)]
		t.ordinary[dev] = ordinary
	}
	return ordinary
}

var kernelFilesystems = map[uint32]bool{
	unix.PROC_SUPER_MAGIC: true, unix.CGROUP_SUPER_MAGIC: true, unix.CGROUP2_SUPER_MAGIC: true,
	unix.DEBUGFS_MAGIC: true, unix.TRACEFS_MAGIC: true, unix.SECURITYFS_MAGIC: true, unix.BPF_FS_MAGIC: true,
	unix.DEVPTS_SUPER_MAGIC: true, unix.NSFS_MAGIC: true, unix.BINFMTFS_MAGIC: true, unix.EFIVARFS_MAGIC: true,
	unix.PSTOREFS_MAGIC: true, unix.SELINUX_MAGIC: true, unix.SMACK_MAGIC: true, unix.AAFS_MAGIC: true,
	unix.RDTGROUP_SUPER_MAGIC: true, unix.XENFS_SUPER_MAGIC: true, unix.PID_FS_MAGIC: true,
	0x19800202: true, // mqueue
	0x62656570: true, // configfs
	0x65735543: true, // fusectl
	0x6e667364: true, // nfsd
	0x67596969: true, // rpc_pipefs
}

// OpenFile opens a file or directory for reading or writing, in such a way that closing it leaves the
// embedder's locks alone. table is as for hostfile.Source.Open.
func (t *Tree) OpenFile(o Object, flags int, table *hostfile.Table) (*hostfile.File, unix.Errno) {
	return hostfile.Source{FD: o.FD, Stat: o.Stat, SelfFDs: t.selfFDs}.Open(flags, table)
}

// Reopen opens the very object that fd refers to, with other flags. The object must be the sandbox's own.
func (t *Tree) Reopen(fd, flags int) (int, unix.Errno) {
	return OpenAt(t.selfFDs, strconv.Itoa(fd), flags, 0)
}
