package plan

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/vfs/host"
)

// This file turns a plan into the system calls that the launcher makes. Its working directory is the store.

// The directories of a store. The first three have one inside for each overlay.
const (
	Masks  = "mask"
	Uppers = "upper"
	Works  = "work"
	Covers = "cover"
	Root   = "root"

	// Unopenable is a device that no driver has, and Empty a directory with nothing in it.
	Unopenable = Covers + "/file"
	Empty      = Covers + "/dir"
	// ProcessOne is mounted on /proc/1, and NetLink, which leads into that, on /proc/net.
	ProcessOne = Covers + "/1"
	NetLink    = Covers + "/net"
	// BootID takes the place of the host's, which would identify it.
	BootID = Covers + "/boot_id"

	// bottom is an empty tmpfs below the host's layer. overlayfs puts a filesystem's number in the top bits of its inode
	// numbers. With only two, the host's would have the sign bit, and fit neither an int64 nor SQLite.
	bottom = "bottom"
)

// Of returns an overlay's directory within Masks, Uppers or Works.
func Of(kind string, layer int) string { return kind + "/" + strconv.Itoa(layer) }

// maxTerminals bounds a sandbox's ptys, which come from a pool that the host shares.
const maxTerminals = 64

// Script is a list of calls, with what each is for.
type Script struct {
	Calls    []wire.Call
	purposes []string
	purpose  string
}

// Explain returns the error for a call that has failed.
func (s *Script) Explain(call int, errno unix.Errno) error {
	purpose := "make the guests' root"
	if call < len(s.purposes) {
		purpose = s.purposes[call]
	}
	return Unfit("the kernel refuses to %s: %w", purpose, errno)
}

// add appends a call. Each argument is a number, a string, or the bytes of a struct.
func (s *Script) add(nr uintptr, args ...any) *wire.Call {
	call := wire.Call{Nr: nr, Args: make([]wire.Arg, len(args))}
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			call.Args[i].Text = arg
		case int:
			call.Args[i].Value = uintptr(arg)
		}
	}
	s.Calls, s.purposes = append(s.Calls, call), append(s.purposes, s.purpose)
	return &s.Calls[len(s.Calls)-1]
}

func bytesOf[T any](v *T) string {
	return string(unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)))
}

// harmless are the flags of every mount that holds no device.
const harmless = unix.MS_NOSUID | unix.MS_NODEV

// Begin returns the calls that keep the mounts from the host, and put a tmpfs on the store.
func Begin(store string) *Script {
	s := &Script{purpose: "make a private mount namespace"}
	s.add(unix.SYS_MOUNT, 0, "/", 0, unix.MS_REC|unix.MS_PRIVATE, 0)
	s.purpose = "mount a tmpfs"
	s.add(unix.SYS_MOUNT, "bvisor", store, "tmpfs", harmless, "mode=700,size=1P,nr_inodes=1G")
	s.add(unix.SYS_CHDIR, store)
	return s
}

// Mounting has what the rest of the calls depend on, besides a plan.
type Mounting struct {
	Privileged bool
	// FreeFD is the number that the launcher's next descriptor gets.
	FreeFD int
	// Bytes and Inodes are what the tmpfs may hold.
	Bytes, Inodes int64
	// ProcFiles names the files in Covers that take the place of those in /proc.
	ProcFiles []string
}

// Finish adds the calls that mount the plan and make it the root.
func (s *Script) Finish(p *Plan, how Mounting) {
	s.purpose = "limit the size of a tmpfs"
	s.add(unix.SYS_MOUNT, 0, ".", 0, unix.MS_REMOUNT|harmless, fmt.Sprintf("size=%d,nr_inodes=%d", how.Bytes, how.Inodes))
	s.purpose = "mount a tmpfs"
	s.add(unix.SYS_MKDIRAT, unix.AT_FDCWD, bottom, 0o700)
	s.add(unix.SYS_MOUNT, "bvisor", bottom, "tmpfs", harmless|unix.MS_RDONLY, "mode=755")
	for _, m := range p.Mounts {
		s.purpose = fmt.Sprintf("mount %q", m.Path)
		if s.mount(p, m, how); m.ReadOnly {
			s.restrict(Root+m.Path, unix.MOUNT_ATTR_RDONLY)
		}
	}
	for i, name := range p.FIFOs {
		s.purpose = fmt.Sprintf("cover the FIFO %q", name)
		fifo := "fifo" + strconv.Itoa(i)
		s.add(unix.SYS_MKNODAT, unix.AT_FDCWD, fifo, unix.S_IFIFO|0o666, 0)
		s.add(unix.SYS_FCHMODAT, unix.AT_FDCWD, fifo, 0o666)
		s.add(unix.SYS_MOUNT, fifo, Root+name, 0, unix.MS_BIND, 0).Optional = true // it may have gone
	}
	s.purpose = "reconfigure an overlay"
	for _, m := range p.Mounts {
		if m.Mount == Overlay && !m.Bare {
			s.add(unix.SYS_FSPICK, unix.AT_FDCWD, Root+m.Path, unix.FSPICK_CLOEXEC).Keep = true
		}
	}
	s.purpose = "change the root"
	s.add(unix.SYS_CHDIR, Root)
	s.add(unix.SYS_PIVOT_ROOT, ".", ".")
	s.add(unix.SYS_UMOUNT2, ".", unix.MNT_DETACH)
	s.add(unix.SYS_CHDIR, "/")
}

func (s *Script) mount(p *Plan, m *Node, how Mounting) {
	const (
		safe     = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
		readOnly = unix.MOUNT_ATTR_RDONLY
	)
	target := Root + m.Path
	switch m.Mount {
	case Overlay:
		if m.Bare {
			s.bind(Of(Uppers, m.Layer), target, 0, safe)
			break
		}
		// A metadata-only copy would go on reading a host file that can change under it.
		options := "userxattr,index=off,metacopy=off"
		if how.Privileged {
			options = "redirect_dir=on,index=on,metacopy=off"
		}
		options += ",xino=on,upperdir=" + Of(Uppers, m.Layer) + ",workdir=" + Of(Works, m.Layer) + ",lowerdir=" + Of(Masks, m.Layer)
		if m.Closed {
			s.add(unix.SYS_MOUNT, "overlay", target, "overlay", harmless, options)
			break
		}
		s.withHost(m, how, func(source string) {
			s.add(unix.SYS_MOUNT, "overlay", target, "overlay", harmless, options+":"+source+":"+bottom)
		})
	case Shared:
		s.withHost(m, how, func(source string) { s.bind(source, target, unix.MS_REC, safe) })
	case ReadOnly:
		s.withHost(m, how, func(source string) { s.bind(source, target, 0, safe|readOnly) })
	case Device: // read-only, or root could change the mode of the host's
		s.bind(m.Path, target, 0, unix.MOUNT_ATTR_NOSUID|readOnly)
	case Frozen:
		s.bind(Of(Masks, p.Root.Layer)+m.Path, target, 0, safe|readOnly)
	case Terminals:
		s.add(unix.SYS_MOUNT, "devpts", target, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=666,mode=620,max="+strconv.Itoa(maxTerminals))
	case Proc:
		s.proc(target, how)
	}
}

// withHost has the launcher open a node's host path without following a symlink, since one could have been put
// there after the plan was made. use gets a path to the descriptor.
func (s *Script) withHost(m *Node, how Mounting, use func(source string)) {
	open := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	s.add(unix.SYS_OPENAT2, unix.AT_FDCWD, m.Host, bytesOf(&open), unix.SizeofOpenHow)
	use("/proc/self/fd/" + strconv.Itoa(how.FreeFD))
	s.add(unix.SYS_CLOSE, how.FreeFD)
}

func (s *Script) bind(source, target string, flags int, attributes uint64) {
	s.add(unix.SYS_MOUNT, source, target, 0, unix.MS_BIND|flags, 0)
	s.restrict(target, attributes)
}

func (s *Script) restrict(target string, attributes uint64) {
	s.add(unix.SYS_MOUNT_SETATTR, unix.AT_FDCWD, target, unix.AT_RECURSIVE, bytesOf(&unix.MountAttr{Attr_set: attributes}), unix.MOUNT_ATTR_SIZE_VER0)
}

// proc mounts a procfs. It is read-only, since uid 0 needs no capability to set the host's controls, or to change the
// mode of a file in every /proc.
func (s *Script) proc(target string, how Mounting) {
	// Where guests can have several users, hiding would keep each from the others' processes, and root from its servers.
	// The kernel still gives a task's memory and files only to a reader who could trace it.
	hiding := "hidepid=ptraceable"
	if how.Privileged {
		hiding = "hidepid=off"
	}
	s.add(unix.SYS_MOUNT, "proc", target, "proc", harmless|unix.MS_NOEXEC|unix.MS_RDONLY, hiding)
	s.bind(Covers, Covers, 0, unix.MOUNT_ATTR_RDONLY)
	for _, entry := range coveredInProc() {
		cover := Unopenable
		switch {
		case entry.Kind == unix.S_IFDIR:
			cover = Empty
		case blankInProc[entry.Name]:
			cover = Blank
		}
		s.add(unix.SYS_MOUNT, cover, target+"/"+entry.Name, 0, unix.MS_BIND, 0)
	}
	for _, name := range how.ProcFiles {
		s.add(unix.SYS_MOUNT, Covers+"/"+name, target+"/"+name, 0, unix.MS_BIND, 0)
	}
	s.add(unix.SYS_MOUNT, BootID, target+"/sys/kernel/random/boot_id", 0, unix.MS_BIND, 0)
	// The launcher can find its own directory. Guests then find the mount there, though no listing shows it.
	s.add(unix.SYS_MOUNT, ProcessOne, target+"/1", 0, unix.MS_BIND, 0)
	// Only these calls can mount one symlink on another.
	s.add(unix.SYS_OPEN_TREE, unix.AT_FDCWD, NetLink, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	s.add(unix.SYS_MOVE_MOUNT, how.FreeFD, "\x00", unix.AT_FDCWD, target+"/net", unix.MOVE_MOUNT_F_EMPTY_PATH)
	s.add(unix.SYS_CLOSE, how.FreeFD)
}

// Blank is an empty file.
const Blank = Covers + "/blank"

func set(names string) map[string]bool {
	members := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		members[name] = true
	}
	return members
}

var (
	// shownInProc are the entries that describe the sandbox, the kernel's build, or the machine's load as a whole.
	shownInProc = set(`self thread-self mounts net sys sysvipc cpuinfo meminfo stat loadavg uptime version vmstat filesystems devices
		cgroups pressure buddyinfo zoneinfo softirqs interrupts crypto execdomains misc dma consoles`)
	// blankInProc are those that programs expect to read, but that are not the sandbox's business.
	blankInProc = set("cmdline diskstats locks modules partitions swaps")
)

// coveredInProc lists the rest of /proc.
var coveredInProc = sync.OnceValue(func() (covered []host.Dirent) {
	for _, entry := range host.List("/proc") {
		if _, err := strconv.Atoi(entry.Name); err != nil && !shownInProc[entry.Name] && entry.Kind != unix.S_IFLNK {
			covered = append(covered, entry)
		}
	}
	return covered
})
