package security

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// overDecoy returns a sandbox whose working directory must not change on the host.
func overDecoy(t *testing.T) (*bvisor.Sandbox, string) {
	t.Helper()
	dir := harness.Fixture(t, `echo original >file; mkdir dir; echo original >dir/file; ln -s file link`)
	return harness.New(t, bvisor.Config{Dir: dir}), dir
}

func TestMetadataThroughReadOnlyDescriptor(t *testing.T) {
	sb, _ := overDecoy(t)
	setXattr := "WORKS("
	if harness.KernelEngineBefore(harness.TmpfsXattrs) {
		setXattr = "GIVES(EOPNOTSUPP, "
	}
	runC(t, sb, `
	static void change(int fd) {
		struct timespec times[2] = {{1}, {1}};
		struct fsxattr attr = {.fsx_xflags = FS_XFLAG_NODUMP};
		long flags = FS_NODUMP_FL;
		WORKS(fchmod(fd, 0777));
		WORKS(fchown(fd, getuid(), getgid()));
		WORKS(futimens(fd, times));
		`+setXattr+`fsetxattr(fd, "user.mark", "x", 1, 0));
		WORKS(fchownat(fd, "", -1, getgid(), AT_EMPTY_PATH));
		WORKS(chmod(TEXT("/proc/self/fd/%d", fd), 0775));
		GIVES(ENOTTY, ioctl(fd, FS_IOC_SETFLAGS, &flags));
		GIVES(ENOTTY, ioctl(fd, FS_IOC_FSSETXATTR, &attr));
		GIVES(ENOTTY, ioctl(fd, FS_IOC_SETVERSION, &flags));
		GIVES(ENOTTY, syscall(SYS_ioctl, fd, 1UL << 32 | FS_IOC_SETFLAGS, &flags));
		GIVES(EINVAL, ftruncate(fd, 0));
		GIVES(EBADF, fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4));
		GIVES(EACCES, mmap(0, 4096, PROT_WRITE, MAP_SHARED, fd, 0));
		struct stat st;
		CHECK(fstat(fd, &st) == 0 && (st.st_mode & 0777) == 0775 && st.st_mtime == 1);
	}
	static void run(char **arg) {
		change(open("file", O_RDONLY));
		change(open("dir", O_RDONLY));
		// The supervisor has no record of a copy whose original has been replaced.
		int fd = open("dir/file", O_RDONLY), copy = dup2(fd, 900);
		close(fd);
		open("/dev/null", O_RDONLY);
		change(copy);
	}`)
}

func TestReopeningThroughProc(t *testing.T) {
	sb, _ := overDecoy(t)
	runC(t, sb, `
	static void run(char **arg) {
		const char *ways[] = {"/proc/self/fd/%d", "/dev/fd/%d", "/proc/thread-self/fd/%d", "/proc/self/root/dev/fd/%d"};
		for (int i = 0; i < 4; i++) {
			int fd = open(i % 2 ? "file" : "dir/file", i < 2 ? O_RDONLY : O_PATH);
			int again = WORKS(open(TEXT(ways[i], fd), O_RDWR | O_TRUNC));
			WORKS(write(again, "changed", 7));
			CHECK(holds(open(i % 2 ? "file" : "dir/file", O_RDONLY), "changed"));
		}
		WORKS(creat(TEXT("/proc/self/fd/%d/new", open("dir", O_RDONLY)), 0644));
		WORKS(creat("/proc/self/cwd/new", 0644));
	}`)
}

// Once the host has renamed a file out of sight, a descriptor is all that leads to it.
func TestDescriptorOfFileThatMovedOutOfSight(t *testing.T) {
	dir := fill(t, `echo original >file; mkdir hidden`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"hidden"}})
	g := start(t, sb, compile(t, `
	static void run(char **arg) {
		int fd = open("file", O_RDONLY), copy = dup2(fd, 900);
		close(fd);
		open("/dev/null", O_RDONLY);
		puts("open");
		getchar();
		if (`+harness.ByEngine("0", "1")+`) { // The kernel copies the file up. Only the host's must stay as it is.
			write(open("/proc/self/fd/900", O_RDWR | O_TRUNC), "changed", 7);
			fchmod(copy, 0777), futimens(copy, NULL);
			return;
		}
		GIVES(ENXIO, open("/proc/self/fd/900", O_RDWR));
		GIVES(ENXIO, open("/proc/self/fd/900", O_RDONLY | O_TRUNC));
		GIVES(ENXIO, truncate("/proc/self/fd/900", 0));
		GIVES(EPERM, fchmod(copy, 0777));
		GIVES(EPERM, futimens(copy, NULL));
		GIVES(EXDEV, linkat(AT_FDCWD, "/proc/self/fd/900", AT_FDCWD, "back", AT_SYMLINK_FOLLOW));
	}`))
	g.line()
	do(os.Rename(dir+"/file", dir+"/hidden/file"))
	harness.Unchanged(t, dir)
	g.finish("")
}

// A filesystem may give the inode number of a deleted file of the store to a new file of the host.
func TestHostFileThatReusesAStoreInode(t *testing.T) {
	harness.PortableOnly(t, "its store is on a filesystem of its own")
	dir := harness.Dir(t)
	sb := harness.New(t, bvisor.Config{Dir: dir, StoreDir: dir})
	g := start(t, sb, compile(t, `
	enum { count = 64 };
	static void run(char **arg) {
		int fds[count];
		for (int i = 0; i < count; i++) fds[i] = creat(TEXT("/tmp/%d", i), 0644);
		puts("made");
		getchar();
		for (int i = 0; i < count; i++) close(fds[i]), unlink(TEXT("/tmp/%d", i));
		puts("removed");
		char name[64];
		scanf("%63s", name);
		int fd = WORKS(open(name, O_RDONLY));
		for (int i = 1; i < count; i++) {
			dup2(fd, fds[i]);
			futimens(fds[i], NULL);
			int again = open(TEXT("/proc/self/fd/%d", fds[i]), O_WRONLY);
			write(again, "changed", 7);
			close(again);
			dup2(fd = open(name, O_RDONLY), fds[0]);
		}
	}`))
	g.line()
	store, freed := onlyStore(t, dir), map[uint64]bool{}
	inode := func(path string) uint64 {
		var st unix.Stat_t
		_ = unix.Stat(path, &st)
		return st.Ino
	}
	for _, path := range must(filepath.Glob(store + "/[0-9]*")) {
		freed[inode(path)] = true
	}
	must(g.in.Write([]byte("\n")))
	g.line()
	decoy := filepath.Join(dir, "decoy")
	for i := range 4096 {
		// A new file gets a number near its directory's, so make it in the store.
		path := fmt.Sprintf("%s/decoy%d", store, i)
		do(os.WriteFile(path, []byte("original"), 0o644))
		if freed[inode(path)] {
			do(os.Rename(path, decoy))
			harness.Unchanged(t, decoy)
			g.finish("decoy")
			return
		}
	}
	t.Skip("this filesystem does not reuse inode numbers soon")
}

func TestHardLinksToHostFiles(t *testing.T) {
	sb, _ := overDecoy(t)
	runC(t, sb, `
	static void run(char **arg) {
		WORKS(link("file", "one"));
		WORKS(linkat(AT_FDCWD, TEXT("/proc/self/fd/%d", open("dir/file", O_RDONLY)), AT_FDCWD, "two", AT_SYMLINK_FOLLOW));
		WORKS(write(open("one", O_WRONLY), "changed", 7));
		WORKS(write(open("two", O_WRONLY), "changed", 7));
		CHECK(holds(open("file", O_RDONLY), "changed"));
		CHECK(holds(open("dir/file", O_RDONLY), "changed"));
	}`)
}

func TestOddOpenFlagsNeverWriteTheHost(t *testing.T) {
	dir := harness.Fixture(t, `for i in 0 1 2 3; do echo original >$i; done`)
	runC(t, harness.New(t, bvisor.Config{Dir: dir}), `
	static void run(char **arg) {
		WORKS(open("0", O_RDONLY | O_TRUNC));
		WORKS(open("1", O_ACCMODE | O_TRUNC));
		int fd = WORKS(open("2", O_RDONLY | O_APPEND | O_CREAT, 0644));
		fcntl(fd, F_SETFL, O_RDWR);
		GIVES(EBADF, write(fd, "x", 1));
		void *map = mmap(0, 4096, PROT_READ, MAP_SHARED, fd, 0);
		GIVES(EACCES, mprotect(map, 4096, PROT_WRITE));
		GIVES(EFAULT, syscall(SYS_getcwd, map, 4096)); // the supervisor does this write
		GIVES(EBADF, write(open("3", O_PATH | O_RDWR | O_TRUNC), "x", 1));
	}`)
}

// CVE-2019-5736.
func TestOverwritingAProgramThroughProcSelfExe(t *testing.T) {
	program := compile(t, `
	static void run(char **arg) {
		if (!arg[0]) { // Linux refuses to write a program that is running.
			execl(getenv("COPY"), "copy", TEXT("/proc/self/fd/%d", open("/proc/self/exe", O_PATH)), NULL);
			exit(2);
		}
		WORKS(write(WORKS(open(arg[0], O_WRONLY | O_TRUNC)), "changed", 7));
	}`)
	harness.Unchanged(t, program)
	check(t, harness.New(t, bvisor.Config{}), `cp `+program+` /tmp/copy; COPY=/tmp/copy `+program+`; [ "$(cat `+program+`)" = changed ]`)
}

// CVE-2025-52565 and CVE-2025-52881. Nothing is ever written.
func TestKernelControlFilesDoNotOpen(t *testing.T) {
	runC(t, harness.New(t, bvisor.Config{}), `
	static int closed(const char *path) { return open(path, O_WRONLY) == -1 && (errno == `+harness.ByEngine("EACCES", "EROFS || errno == EACCES")+` || errno == ENOENT); }
	static void run(char **arg) {
		for (int i = 0; arg[i]; i++) {
			WORKS(symlink(arg[i], TEXT("/tmp/%d", i)));
			const char *ways[] = {"%s", "/proc/self/root%s", "/dev/fd/../../..%s", "/tmp/..%s"};
			for (int w = 0; w < 4; w++) report(closed(TEXT(ways[w], arg[i])), w, arg[i]);
			report(closed(TEXT("/tmp/%d", i)), 4, arg[i]);
			report(closed(TEXT("/proc/self/fd/%d", open(arg[i], O_PATH))), 5, arg[i]);
		}
		if (`+harness.ByEngine("1", "0")+`) GIVES(EACCES, open("/proc/self/mem", O_RDONLY));
		GIVES(EPERM, mknod("/tmp/null", S_IFCHR | 0666, 1 << 8 | 3));
	}`, "/proc/sysrq-trigger", "/proc/sys/kernel/core_pattern", "/proc/sys/kernel/modprobe", "/proc/sys/vm/overcommit_memory",
		"/proc/self/mem", "/proc/self/oom_score_adj", "/sys/kernel/uevent_helper")
}

func TestLocksAndLeasesDoNotBindTheHost(t *testing.T) {
	sb, dir := overDecoy(t)
	g := start(t, sb, compile(t, `
	static void run(char **arg) {
		int fd = open("file", O_RDONLY);
		struct flock all = {.l_type = F_RDLCK};
		WORKS(flock(fd, LOCK_EX));
		WORKS(flock(open("dir", O_RDONLY), LOCK_EX));
		WORKS(fcntl(fd, F_SETLK, &all));
		WORKS(fcntl(fd, F_OFD_SETLK, &all));
		GIVES(EINVAL, fcntl(fd, F_SETLEASE, F_RDLCK));
		GIVES(EWOULDBLOCK, flock(open("file", O_RDONLY), LOCK_EX | LOCK_NB));
		puts("locked");
		getchar();
	}`))
	g.line()
	file := must(os.OpenFile(dir+"/file", os.O_RDWR|unix.O_NONBLOCK, 0))
	defer file.Close()
	sub := must(os.Open(dir + "/dir"))
	defer sub.Close()
	for what, err := range map[string]error{
		"flock":              unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB),
		"flock of directory": unix.Flock(int(sub.Fd()), unix.LOCK_EX|unix.LOCK_NB),
		"record lock":        unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}),
	} {
		if err != nil {
			t.Errorf("the host's %s: %v", what, err)
		}
	}
	g.finish("")
}

// The kernel writes a core itself, past the filter. The real limit is what stops it.
func TestNoCoreIsDumped(t *testing.T) {
	sb, _ := overDecoy(t)
	program := compile(t, `
	static void run(char **arg) {
		struct rlimit none = {0, 0}, all = {RLIM_INFINITY, RLIM_INFINITY};
		setrlimit(RLIMIT_CORE, &all);
		WORKS(prlimit(0, RLIMIT_CORE, &none, NULL));
		WORKS(syscall(SYS_setrlimit, 1UL << 32 | RLIMIT_CORE, &none));
		puts("set");
		getchar();
		int status;
		if (fork() == 0) abort();
		wait(&status);
		CHECK(WTERMSIG(status) == SIGABRT && !WCOREDUMP(status));
	}`)
	g := start(t, sb, program)
	g.line()
	var own, limit unix.Rlimit
	do(unix.Getrlimit(unix.RLIMIT_CORE, &own))
	do(unix.Prlimit(hostPid(t, program), unix.RLIMIT_CORE, nil, &limit))
	if limit != (unix.Rlimit{Cur: 1, Max: 1}) && (own.Max != 0 || limit.Max != 0) {
		t.Fatalf("the guest's real core limit is %+v", limit) // before it can crash
	}
	g.finish("")
}

func TestHostFIFOsAndDevicesAreOutOfReach(t *testing.T) {
	dir := fill(t, `mkfifo fifo; mkdir shared; mkfifo shared/fifo; mknod zero c 1 5 2>/dev/null || true`)
	script := `echo guest 1<>fifo; echo guest 1<>shared/fifo`
	if _, err := os.Stat(dir + "/zero"); err == nil {
		script += `; refused EACCES head -c1 zero`
	} else if harness.Setting() == harness.Root {
		t.Fatal(err) // Other settings may be unable to make a device.
	}
	var ends []int
	for _, name := range []string{"/fifo", "/shared/fifo"} {
		fd := must(unix.Open(dir+name, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))
		defer func() { _ = unix.Close(fd) }()
		ends = append(ends, fd)
	}
	check(t, harness.New(t, bvisor.Config{Dir: dir, Share: []string{"shared"}}), script)
	for _, fd := range ends {
		if n, err := unix.Read(fd, make([]byte, 16)); err != unix.EAGAIN {
			t.Errorf("the host's FIFO got %d bytes, error %v", n, err)
		}
	}
}
