package security

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/syscalls"
)

// dangerous is written out here so that a change to the table cannot pass unseen.
const dangerous = `mount umount2 pivot_root chroot setns unshare name_to_handle_at open_by_handle_at open_tree move_mount
	fsopen fsconfig fsmount fspick mount_setattr ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp perf_event_open
	process_madvise seccomp io_uring_setup io_uring_enter io_uring_register clone3 userfaultfd bpf landlock_create_ruleset
	landlock_add_rule landlock_restrict_self init_module finit_module delete_module kexec_load kexec_file_load reboot swapon
	swapoff acct quotactl quotactl_fd sethostname setdomainname clock_settime settimeofday adjtimex clock_adjtime vhangup
	syslog add_key request_key keyctl fanotify_init fanotify_mark memfd_secret setxattrat removexattrat file_setattr`

// Every argument is -2: no valid pointer, descriptor, id, command or set of flags. The guest has no
// terminal for vhangup to take. So a call that did reach the kernel would do nothing.
func TestBlockedSyscalls(t *testing.T) {
	var args []string
	blocked := map[string]bool{}
	for _, call := range syscalls.Describe() {
		// The kernel lets the two probe calls past every filter, and they signal their caller.
		if call.Disposition == "blocked" && call.Name != "uretprobe" && call.Name != "uprobe" {
			blocked[call.Name] = true
			args = append(args, call.Name, fmt.Sprint(call.Number))
		}
	}
	for name := range strings.FieldsSeq(dangerous) {
		if !blocked[name] {
			t.Errorf("%s is not blocked", name)
		}
	}
	runC(t, harness.New(t, bvisor.Config{}), `
	static void run(char **arg) {
		for (; *arg; arg += 2) {
			long result = syscall(atoi(arg[1]), -2L, -2L, -2L, -2L, -2L, -2L);
			report(result == -1 && (errno == EPERM || errno == ENOSYS), result, arg[0]);
		}
		GIVES(ENOSYS, syscall(1000));
		GIVES(ENOSYS, syscall(-5));
	}`, args...)
}

func TestCallsRefusedByArgument(t *testing.T) {
	runC(t, harness.New(t, bvisor.Config{}), `
	static void run(char **arg) {
		long flags[] = {CLONE_UNTRACED, CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP};
		// The kernel would refuse CLONE_SIGHAND without CLONE_VM, but with EINVAL.
		for (int i = 0; i < 8; i++) GIVES(EPERM, syscall(SYS_clone, flags[i] | CLONE_SIGHAND, 0, 0, 0, 0));
		GIVES(EPERM, prctl(PR_SET_SECCOMP, 99));
		GIVES(EPERM, syscall(SYS_personality, 0));
		// In a user namespace, the kernel knows no other id.
		if (getuid() != 0) CHECK(setuid(getuid() + 1) == -1 && (errno == EPERM || errno == EINVAL));
		GIVES(EINVAL, fcntl(0, F_NOTIFY, 0));
	}`)
}

func TestForeignABIsNeverReachTheKernel(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only x86-64 lets a program switch ABI")
	}
	runC(t, harness.New(t, bvisor.Config{}), `
	static void run(char **arg) {
		for (int abi = 0; abi < 2; abi++) {
			int status;
			if (fork() == 0) {
				long pid = 20; // getpid on i386
				if (abi) pid = syscall(0x40000000 | SYS_getpid);
				else __asm__ volatile("int $0x80" : "+a"(pid) : : "r8", "r9", "r10", "r11");
				_exit((int)pid > 0);
			}
			wait(&status);
			CHECK(WIFSIGNALED(status) || status == 0);
		}
	}`)
}

// Every call that the supervisor answers gets arguments that make no sense. None of them can name
// another process, and the only path among them is in the sandbox's /tmp.
func TestNonsenseNeverHarmsTheSupervisor(t *testing.T) {
	// One call of each family, which must be among those that are tried.
	families := map[string]string{
		"open": "openat", "look": "statx", "change": "renameat2", "metadata": "fchmodat", "descriptors": "fcntl", "system": "uname",
	}
	var numbers []string
	tried := map[string]string{}
	for _, call := range syscalls.Describe() {
		if families[call.Family] != "" && call.Disposition != "native" && call.Disposition != "blocked" {
			numbers, tried[call.Name] = append(numbers, fmt.Sprint(call.Number)), call.Family
		}
	}
	for family, name := range families {
		if tried[name] != family {
			t.Fatalf("the family %s has no answered call %s; those to be tried are %v", family, name, tried)
		}
	}
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, "")})
	made := runC(t, sb, `
	static void run(char **arg) {
		static char buffer[1 << 20];
		int dir = WORKS(dup2(open(".", O_RDONLY), 100)), file = WORKS(dup2(open("/tmp/file", O_RDWR | O_CREAT, 0644), 101)), made = 0;
		long values[] = {0, -1, -2, AT_FDCWD, AT_EMPTY_PATH, INT_MIN, INT_MAX, LONG_MIN, LONG_MAX, 1L << 32, dir, file,
			(long)"", (long)"/tmp/x", (long)"user.a", (long)buffer};
		for (srand(1); *arg; arg++)
			for (int i = 0; i < 60; i++, made++) {
				long a[6];
				for (int j = 0; j < 6; j++) a[j] = values[rand() % 16];
				memset(buffer, 0, 256);
				unlink("/tmp/x");
				if (syscall(atoi(*arg), a[0], a[1], a[2], a[3], a[4], a[5]) == -1) report(errno != EIO, -1, *arg);
				syscall(SYS_close_range, 3, 99, 0);
			}
		printf("%d", made);
	}`, numbers...)
	if want := fmt.Sprint(60 * len(numbers)); made != want {
		t.Errorf("the guest made %q calls, want %s", made, want)
	}
	check(t, sb, "true")
}
