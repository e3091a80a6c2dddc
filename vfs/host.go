package vfs

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// openHost returns an O_PATH descriptor for an absolute host path. The kernel follows no
// symlink: a last one is returned itself, and any other gives ELOOP.
func openHost(host string) (int, unix.Errno) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	for dir := unix.AT_FDCWD; ; {
		part, rest := host, ""
		if len(host) >= unix.PathMax {
			cut := strings.LastIndexByte(host[:unix.PathMax-1], '/')
			if cut <= 0 {
				closeFD(dir)
				return -1, unix.ENAMETOOLONG
			}
			part, rest = host[:cut], host[cut+1:]
		}
		fd, err := unix.Openat2(dir, part, &how)
		for err == unix.EINTR {
			fd, err = unix.Openat2(dir, part, &how)
		}
		closeFD(dir)
		if err != nil {
			return -1, errnoOf(err)
		}
		if rest == "" {
			return fd, 0
		}
		dir, host = fd, rest
	}
}

const statFields = unix.STATX_BASIC_STATS | unix.STATX_BTIME

func statAt(dir int, name string, flags int) (*Stat, unix.Errno) {
	st := new(Stat)
	err := unix.Statx(dir, name, flags, statFields, st)
	for err == unix.EINTR {
		err = unix.Statx(dir, name, flags, statFields, st)
	}
	if err != nil {
		return nil, errnoOf(err)
	}
	st.Mask &= statFields
	st.Mnt_id = 0
	return st, 0
}

func statFD(fd int) (*Stat, unix.Errno) { return statAt(fd, "", unix.AT_EMPTY_PATH) }

// hostHandle is an O_PATH descriptor that has been vetted, with what it was opened by.
type hostHandle struct {
	key string
	fd  int
	st  *Stat
}

func (h *hostHandle) release() {
	closeFD(h.fd)
	*h = hostHandle{fd: -1}
}

// findHost opens a host path that the view allows, and leaves it in fs.lookedUp.
func (fs *FS) findHost(host string) unix.Errno {
	if fs.lookedUp.key == host {
		return 0
	}
	fs.lookedUp.release()
	fd, errno := openHost(host)
	if errno != 0 {
		return errno
	}
	st, errno := statFD(fd)
	if errno == 0 && (!fs.showsMount(fd, st, host) || fs.View.hidesLink(st)) {
		errno = unix.ENOENT
	}
	if errno != 0 {
		closeFD(fd)
		return errno
	}
	fs.lookedUp = hostHandle{host, fd, st}
	return 0
}

// showsMount keeps out the kernel's own filesystems, wherever the host has mounted them.
// Through procfs, for one, the supervisor would be showing itself.
func (fs *FS) showsMount(fd int, st *Stat, host string) bool {
	dev := idOf(st).Dev
	shown, known := fs.mounts[dev]
	if !known {
		var info unix.Statfs_t
		if unix.Fstatfs(fd, &info) != nil {
			return false
		}
		shown = !kernelFilesystems[uint32(info.Type)]
		if info.Type == unix.SYSFS_MAGIC {
			return within(host, "/sys") // where the view picks the files
		}
		fs.mounts[dev] = shown
	}
	return shown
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

// handle returns an O_PATH descriptor for the host or nameless object behind n. It belongs to
// the FS, and lasts until the next lookup.
func (fs *FS) handle(n *Node) (int, unix.Errno) {
	if n.via == "" {
		errno := fs.findHost(n.hostPath())
		if errno == unix.ELOOP || errno == 0 && attributesOf(fs.lookedUp.st).kind() != n.kind {
			errno = unix.ENOENT // the path has since been given to something else
		}
		return fs.lookedUp.fd, errno
	}
	fs.lookedUp.release()
	fd, err := unix.Open(n.via, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, errnoOf(err)
	}
	// The guest may have put something else at that number since it was classified.
	st, errno := statFD(fd)
	if errno != 0 || idOf(st) != n.real || n.onUnlinkedBlob(n.real) && !leadsToStore(selfPath(fd)) {
		closeFD(fd)
		return -1, unix.ENOENT
	}
	fs.lookedUp = hostHandle{n.via, fd, st}
	return fd, 0
}

// onUnlinkedBlob reports whether id is that of n's file in the store, which has been unlinked. The
// identity then proves nothing: once the file is closed, a new host file can get its number.
func (n *Node) onUnlinkedBlob(id ID) bool {
	return n.in != nil && n.in.blob != nil && n.in.blob.unlinked && n.in.blob.id == id
}

// leadsToStore reports whether a descriptor's link in /proc is to a file of a store.
func leadsToStore(link string) bool {
	text, _ := readlinkAt(unix.AT_FDCWD, link)
	return strings.Contains(text, "/"+StorePrefix)
}

// handlePath is handle for the calls that take only a path.
func (fs *FS) handlePath(n *Node) (string, unix.Errno) {
	fd, errno := fs.handle(n)
	return selfPath(fd), errno
}

func selfPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// hostStat returns the status of the host or nameless object behind n.
func (fs *FS) hostStat(n *Node) (*Stat, unix.Errno) {
	if n.st == nil {
		if _, errno := fs.handle(n); errno != 0 {
			return nil, errno
		}
		n.st = fs.lookedUp.st
	}
	return n.st, 0
}

// reopen opens the very object that fd refers to.
func (fs *FS) reopen(fd, flags int) (int, unix.Errno) {
	return openAt(fs.selfFDs, strconv.Itoa(fd), flags, 0)
}

// openReal opens the host or nameless object behind n.
func (fs *FS) openReal(n *Node, flags int) (int, unix.Errno) {
	fd, errno := fs.handle(n)
	if errno != 0 {
		return -1, errno
	}
	return fs.reopen(fd, flags)
}

func openAt(dir int, name string, flags int, mode uint32) (int, unix.Errno) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC|unix.O_NOCTTY, mode)
		if err != unix.EINTR {
			return fd, errnoOf(err)
		}
	}
}

func readlinkAt(dir int, name string) (string, unix.Errno) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	if err != nil {
		return "", errnoOf(err)
	}
	return string(buf[:n]), 0
}
