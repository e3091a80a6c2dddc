package syscalls

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/vfs/kernel"
)

// kernelRows take the place of the table's own under the kernel engine. A later one replaces an earlier.
func kernelRows(l Layers) []row {
	const onlyNoted = "the kernel confines it; the supervisor only takes note"
	rows := []row{
		native(`open openat openat2 creat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
			readlink readlinkat getdents getdents64 getcwd chdir fchdir lseek
			inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
			getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
			mkdir mkdirat unlink unlinkat rmdir symlink symlinkat truncate
			chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat
			capget capset pidfd_send_signal`),

		virtual("renameat2", noteRename).mayContinue(onlyNoted),
		spelling("renameat", "renameat2", func(a Args) Args { return Args{a[0], a[1], a[2], a[3]} }),
		spelling("rename", "renameat2", func(a Args) Args { return Args{cwd, a[0], cwd, a[1]} }),
		virtual("linkat", noteLink).mayContinue(onlyNoted),
		spelling("link", "linkat", func(a Args) Args { return Args{cwd, a[0], cwd, a[1]} }),

		virtual("mmap", noteMapping).otherwise(notif.Allow).except(notif.When(notif.Notify, notif.Lacks(2, unix.PROT_WRITE),
			notif.Test{Arg: 3, Mask: unix.MAP_SHARED | unix.MAP_ANONYMOUS, Values: []uint32{unix.MAP_SHARED}})).mayContinue(onlyNoted),
		virtual("fallocate", noteFallocate).mayContinue(onlyNoted),
		virtual("ioctl", mountIoctl, 0).except(slices.Concat(ioctlCases(), []notif.Case{notif.When(notif.Allow, notif.Is(1, unix.TIOCINQ, unix.TIOCGPTPEER))})...).
			mayContinue("only to set an owner that a layer keeps within the sandbox"),
	}
	return slices.Concat(rows, kernelIdentityRows(l), kernelLockRows(l), kernelExecRows(l), kernelMknodRows(l), kernelShareRows(l))
}

// kernelMknodRows see a character device, since the one numbered zero is a whiteout and takes no capability to make. Where a
// path is shared they also see a setuid bit.
func kernelMknodRows(l Layers) []row {
	mknod := func(name string, modeArg int) row {
		device := notif.When(notif.Notify, notif.Test{Arg: modeArg, Mask: unix.S_IFMT, Values: []uint32{unix.S_IFCHR}})
		if l.Shares {
			return virtual(name, mountMknod).except(device, notif.When(notif.Allow, notif.Lacks(modeArg, kernel.PrivilegeBits)))
		}
		return virtual(name, mountMknod).otherwise(notif.Allow).except(device)
	}
	return []row{mknod("mknodat", 2), mknod("mknod", 1).respelt(func(a Args) Args { return Args{cwd, a[0], a[1]} })}
}

// kernelLockRows leave locks to the kernel, unless one could be on a file of the host's own.
func kernelLockRows(l Layers) []row {
	fcntl := virtual("fcntl", mountFcntl, 0).otherwise(notif.Fail(unix.EINVAL)).mayContinue(ownerIsInside)
	if l.HostObjects {
		return []row{fcntl.except(fcntlCases(notif.Notify)...), virtual("flock", mountFlock, 0)}
	}
	return []row{fcntl.except(fcntlCases(notif.Allow)...), native("flock")}
}

func kernelExecRows(l Layers) []row {
	traced := []row{
		virtual("execveat", mountExec).otherwise(notif.Trace),
		spelling("execve", "execveat", func(a Args) Args { return Args{cwd, a[0], a[1], a[2]} }),
	}
	if l.SeesExec {
		return traced
	}
	// The launcher stops in the tracer by an execve with no path.
	noPath := virtual("execve", func(MountCall) Verdict { return Errno(unix.EFAULT) })
	return []row{native("execveat"), noPath.otherwise(notif.Allow).except(notif.When(notif.Trace, notif.Is(0, 0), notif.HighIs(0, 0)))}
}

// kernelShareRows keep guests from leaving a setuid program in a shared path. They could give a file that mode, or write
// to one that has it through a mapping, which takes a descriptor that is open for reading and writing.
func kernelShareRows(l Layers) []row {
	if !l.Shares {
		return nil
	}
	plain := func(modeArg int) notif.Case {
		return notif.When(notif.Allow, notif.Lacks(modeArg, kernel.PrivilegeBits))
	}
	opens := func(name string, flagsArg int) row {
		const onlyNew = unix.O_CREAT | unix.O_EXCL
		return virtual(name, mountOpen).except(
			notif.When(notif.Allow, notif.Test{Arg: flagsArg, Mask: unix.O_PATH, Values: []uint32{unix.O_PATH}}),
			notif.When(notif.Notify, notif.Test{Arg: flagsArg, Mask: unix.O_ACCMODE | onlyNew,
				Values: []uint32{unix.O_RDWR, unix.O_RDWR | unix.O_CREAT, unix.O_RDWR | unix.O_EXCL}}),
			notif.When(notif.Allow, notif.Lacks(flagsArg, unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY)),
			plain(flagsArg+1),
		)
	}
	return append(kernelXattrRows(),
		opens("openat", 2),
		opens("open", 1).respelt(func(a Args) Args { return Args{cwd, a[0], a[1], a[2]} }),
		virtual("creat", mountOpen).except(plain(1)).
			respelt(func(a Args) Args { return Args{cwd, a[0], unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, a[1]} }),
		blocked(unix.ENOSYS, "openat2"), // the filter cannot see its flags
		virtual("fchmodat2", mountChmod).except(plain(2)),
		virtual("fchmodat", mountChmod).except(plain(2)).respelt(func(a Args) Args { return Args{a[0], a[1], a[2]} }),
		virtual("chmod", mountChmod).except(plain(1)).respelt(func(a Args) Args { return Args{cwd, a[0], a[1]} }),
		virtual("fchmod", mountFchmod).except(plain(1)),
	)
}

// noteMapping sees a shared mapping that can only read, since overlayfs will leave it behind at a copy-up.
func noteMapping(c MountCall) Verdict {
	c.FS.NoteMapping(c.Mappings, c.Thread.Process, c.int(4))
	return proceeds()
}
