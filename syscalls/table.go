package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

// families is the table. A number that it lacks gets ENOSYS, on which libc falls back.
func families() []family {
	return []family{
		{"open", openRows()},
		{"look", lookRows()},
		{"change", changeRows()},
		{"metadata", metadataRows()},
		{"position", positionRows()},
		{"descriptors", descriptorRows()},
		{"tasks", taskRows()},
		{"identity", identityRows()},
		{"aimed at a process", processRows()},
		{"sockets", socketRows()},
		{"IPC", ipcRows()},
		{"resources", resourceRows()},
		{"I/O", []row{
			native(`read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 close close_range
				dup dup2 dup3 ftruncate fsync fdatasync sync_file_range fadvise64 readahead cachestat
				sendfile splice vmsplice tee copy_file_range
				io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents`),
			native(`pipe pipe2 eventfd eventfd2 signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime
				epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 poll ppoll select pselect6`),
			native("sync syncfs").otherwise(notif.Fail(0)).noted("succeeds without flushing the host"),
		}},
		{"memory", []row{
			native(`mmap munmap mprotect mremap brk madvise mincore msync remap_file_pages mseal memfd_create
				mlock mlock2 munlock mlockall munlockall membarrier pkey_alloc pkey_free pkey_mprotect map_shadow_stack
				mbind get_mempolicy set_mempolicy set_mempolicy_home_node`),
			native("futex futex_waitv futex_wake futex_wait futex_requeue set_robust_list rseq rseq_slice_yield"),
		}},
		{"signals and time", []row{
			native(`rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack
				pause restart_syscall`),
			native(`time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep alarm getitimer setitimer
				timer_create timer_settime timer_gettime timer_getoverrun timer_delete times`),
		}},
		{"system", []row{
			virtual("uname", uname).nativeWithHostname().noted("the sandbox's own host name"),
			native("getrandom getcpu"),
			blocked(unix.EPERM, "personality").except(notif.When(notif.Allow, notif.Is(0, 0xffffffff))).noted("only the query"),
		}},
		{"leaves the view", []row{
			denied(unix.EPERM, `mount umount2 pivot_root chroot setns unshare open_by_handle_at
				open_tree open_tree_attr move_mount fsopen fsconfig fsmount fspick mount_setattr`),
			blocked(unix.ENOSYS, "name_to_handle_at statmount listmount listns"),
		}},
		{"reaches other processes", []row{
			denied(unix.EPERM, `ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp perf_event_open
				process_madvise process_mrelease move_pages migrate_pages`),
		}},
		{"hides calls from the filter", []row{
			denied(unix.ENOSYS, "seccomp"),
			blocked(unix.ENOSYS, "io_uring_setup io_uring_enter io_uring_register uretprobe uprobe"),
			blocked(unix.ENOSYS, "clone3").noted("the filter cannot see its flags; libc falls back on clone"),
			denied(unix.ENOSYS, "landlock_create_ruleset landlock_add_rule landlock_restrict_self").
				noted("it could not bind what the supervisor opens"),
			denied(unix.EPERM, "userfaultfd bpf"),
		}},
		{"changes the machine", []row{
			denied(unix.EPERM, `init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff
				acct quotactl quotactl_fd sethostname setdomainname clock_settime settimeofday adjtimex clock_adjtime
				iopl ioperm vhangup syslog`),
		}},
		{"shared or obsolete", []row{
			denied(unix.EPERM, "fanotify_init fanotify_mark"),
			denied(unix.ENOSYS, `add_key request_key keyctl memfd_secret modify_ldt uselib ustat sysfs _sysctl lookup_dcookie
				nfsservctl lsm_get_self_attr lsm_set_self_attr lsm_list_modules create_module get_kernel_syms query_module
				getpmsg putpmsg afs_syscall tuxcall security vserver epoll_ctl_old epoll_wait_old`),
		}},
	}
}
