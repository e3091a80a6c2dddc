package security

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// hostPid returns the host's id for the one guest that runs program.
func hostPid(t *testing.T, program string) int {
	t.Helper()
	for _, link := range must(filepath.Glob("/proc/[0-9]*/exe")) {
		if target, _ := os.Readlink(link); target == program {
			return must(strconv.Atoi(strings.Split(link, "/")[2]))
		}
	}
	t.Fatalf("nothing runs %s", program)
	return 0
}

func statusField(pid int, name string) string {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// guestCapabilities returns the real set that a guest is to have. Under the kernel engine, root has the five over files.
func guestCapabilities(pid int) string {
	if harness.Engine() == harness.Kernel && strings.HasPrefix(statusField(pid, "Uid"), "0\t") {
		if harness.Setting() == harness.Root {
			return "00000000000004ff" // with those by which it changes user
		}
		return "000000000000001f"
	}
	return "0000000000000000"
}

// CVE-2024-21626. The kernel's own table is what counts, not the guest's /proc.
func TestGuestsStartWithNothing(t *testing.T) {
	leaked := must(unix.Open(harness.Dir(t), unix.O_DIRECTORY, 0)) // not close-on-exec
	defer func() { _ = unix.Close(leaked) }()
	program := compile(t, `static void run(char **arg) { puts("running"); getchar(); }`)
	sb := harness.New(t, bvisor.Config{})
	g := start(t, sb, program)
	g.line()
	pid := hostPid(t, program)
	var open []string
	for _, link := range must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))) {
		kind, _, _ := strings.Cut(must(os.Readlink(link)), ":")
		open = append(open, filepath.Base(link)+"="+kind)
	}
	if got := strings.Join(open, " "); got != "0=pipe 1=pipe 2=pipe" {
		t.Errorf("descriptors: %s", got)
	}
	const none = "0000000000000000"
	for name, want := range map[string]string{"CapEff": guestCapabilities(pid), "CapPrm": guestCapabilities(pid), "CapInh": none, "CapAmb": none, "NoNewPrivs": "1", "Seccomp": "2"} {
		if got := statusField(pid, name); got != want {
			t.Errorf("%s is %s", name, got)
		}
	}
	if session := must(unix.Getsid(pid)); session != pid {
		t.Errorf("process %d is in session %d", pid, session)
	}
	g.finish("")

	cmd := sb.Command(harness.Context(t), "true")
	cmd.Dir = fmt.Sprintf("/proc/self/fd/%d", leaked)
	if err := cmd.Run(); !errors.Is(err, unix.ENOENT) {
		t.Errorf("a command that starts in %s: %v", cmd.Dir, err)
	}
}

// The embedder here is the command, so that the decoy is in its real environment.
func TestEmbeddersEnvironment(t *testing.T) {
	const script = `
		read -r embedder
		env; cat /proc/[0-9]*/{environ,cmdline} /proc/[0-9]*/task/*/environ
		for dir in /proc/{self,thread-self,$PPID,$embedder} /proc/$embedder/task/$embedder /proc/self/task/$embedder \
				/dev/fd/.. /proc/net/.. /proc/self/root/proc/{self,$embedder} link; do
			cat $dir/environ
		done
		echo finished`
	dir := fill(t, `ln -s /proc/self link`)
	for _, flags := range [][]string{nil, {"--inherit-env"}} {
		cmd := harness.Command(t, append(flags, "bash", "-c", script)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "DECOY_TOKEN="+secret)
		var out strings.Builder
		cmd.Stdout = &out
		in := must(cmd.StdinPipe())
		do(cmd.Start())
		fmt.Fprintln(in, cmd.Process.Pid)
		if err := cmd.Wait(); err != nil || !strings.HasSuffix(out.String(), "finished\n") {
			t.Fatalf("flags %q: %v", flags, err)
		}
		if seen := strings.Contains(out.String(), secret); seen != (flags != nil) {
			t.Errorf("flags %q: the variable was seen: %v", flags, seen)
		}
	}
}

// The signals are all number 0, and the rest only asks.
func TestSupervisingProcessesAreOutOfReach(t *testing.T) {
	program := compile(t, `
	// A guest may know that its parent exists. The others it cannot even find.
	#define UNREACHABLE(x) report((errno = 0, (x) == -1) && (errno == ESRCH || errno == EPERM && pid == getppid()), pid, #x)
	#define CLOSED(x) report((errno = 0, (x) == -1) && (errno == ENOENT || errno == EACCES && pid == getppid()), pid, #x)
	static void run(char **arg) {
		int pids[4] = {getppid()};
		puts("running");
		scanf("%d %d %d", &pids[1], &pids[2], &pids[3]);
		for (int i = 0; i < 4; i++) {
			int pid = pids[i];
			char byte;
			struct rlimit limit;
			struct iovec v = {&byte, 1};
			if (pid == getpid()) continue; // a namespace has numbers of its own
			UNREACHABLE(kill(pid, 0));
			UNREACHABLE(syscall(SYS_kill, 1UL << 32 | pid, 0));
			UNREACHABLE(syscall(SYS_tgkill, pid, pid, 0));
			UNREACHABLE(syscall(SYS_pidfd_open, pid, 0));
			UNREACHABLE(prlimit(pid, RLIMIT_NOFILE, NULL, &limit));
			GIVES(EPERM, process_vm_readv(pid, &v, 1, &v, 1, 0));
			CLOSED(open(TEXT("/proc/%d/environ", pid), O_RDONLY));
			CLOSED(open(TEXT("/proc/%d/exe", pid), O_PATH));
			CLOSED(open(TEXT("/proc/%d/fd/3", pid), O_PATH));
		}
		// The supervisor makes sockets for guests, so the kernel takes it for their peer.
		enum { passPidfd = 76, peerPidfd = 77 };
		int pair[2], one = 1;
		WORKS(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
		int pidfd;
		GIVES(ENOPROTOOPT, getsockopt(pair[0], SOL_SOCKET, peerPidfd, &pidfd, &(socklen_t){sizeof pidfd}));
		GIVES(ENOPROTOOPT, setsockopt(pair[0], SOL_SOCKET, passPidfd, &one, sizeof one));
	}`)
	g := start(t, harness.New(t, bvisor.Config{}), program)
	g.line()
	pid := hostPid(t, program)
	g.finish(fmt.Sprint(os.Getpid(), " ", statusField(pid, "TracerPid"), " ", statusField(pid, "PPid")))
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// What a guest has removed no longer counts against the overlay's size, so it must really be freed.
func TestRemovedFilesDoNotGrowTheEmbedder(t *testing.T) {
	for name, fillAndEmpty := range map[string]string{
		"directories above an open one": `
			static char name[256];
			memset(name, 'x', 255);
			for (int i = 0; i < 1500; i++) WORKS(mkdir(name, 0755)), WORKS(chdir(name));
			WORKS(open(".", O_RDONLY));
			for (int i = 0; i < 1500; i++) WORKS(chdir("..")), WORKS(rmdir(name));`,
		"attributes of open files": `
			static char value[60000];
			for (int i = 0; i < 100; i++) {
				WORKS(fsetxattr(creat("file", 0644), "user.a", value, sizeof value, 0));
				WORKS(unlink("file"));
			}`,
		"room for entries that are gone": `
			close(creat("file", 0644));
			for (int round = 0; round < 2; round++) {
				WORKS(mkdir(TEXT("%d", round), 0755));
				for (int i = 0; i < 4000; i++) WORKS(link("file", TEXT("%d/%d", round, i)));
				for (int i = 3999; i > 0; i--) WORKS(unlink(TEXT("%d/%d", round, i)));
			}`,
	} {
		t.Run(name, func(t *testing.T) {
			if strings.Contains(fillAndEmpty, "xattr") {
				harness.KernelEngineNeeds(t, harness.TmpfsXattrs, "an attribute")
			}
			g := start(t, harness.New(t, bvisor.Config{Dir: harness.Dir(t)}), compile(t, `
			static void run(char **arg) { puts("before"); getchar(); `+fillAndEmpty+` puts("after"); getchar(); }`))
			g.line()
			before := liveHeap()
			must(g.in.Write([]byte("\n")))
			g.line()
			if grown := liveHeap() - before; grown > 256<<10 {
				t.Errorf("the embedder keeps %d KiB more", grown>>10)
			}
			g.finish("")
		})
	}
}

func TestNestingInASharedPathIsCapped(t *testing.T) {
	harness.PortableOnly(t, "the supervisor keeps no path of a guest's")
	runC(t, harness.New(t, bvisor.Config{Dir: harness.Dir(t), Share: []string{"."}}), `
	static void run(char **arg) {
		static char name[256];
		int depth = 0;
		memset(name, 'x', 255);
		while (depth < 80 && mkdir(name, 0755) == 0) WORKS(chdir(name)), depth++;
		CHECK(depth > 60 && depth < 80);
		while (depth--) WORKS(chdir("..")), WORKS(rmdir(name));
	}`)
}

// Unlocking the middle of a range makes two.
func TestLockedRangesAreCapped(t *testing.T) {
	// The kernel engine's supervisor keeps the locks only where a path is shared.
	runC(t, harness.New(t, bvisor.Config{Share: []string{harness.Dir(t)}}), `
	static void run(char **arg) {
		for (int file = 0; file < 200; file++) {
			int fd = creat(TEXT("/tmp/%d", file), 0644);
			WORKS(fcntl(fd, F_SETLK, &(struct flock){F_WRLCK}));
		}
		for (int i = 0; i < 10000; i++)
			if (fcntl(3 + i % 200, F_SETLK, &(struct flock){F_UNLCK, SEEK_SET, 2 * i + 1, 1}) < 0) {
				CHECK(errno == ENOLCK);
				return;
			}
		CHECK(!"a limit was reached");
	}`)
}

// A splice that waits for a socket keeps its pipe locked, even against a non-blocking read.
func TestLockedPipeDoesNotStallTheCaller(t *testing.T) {
	for name, ends := range map[string]string{
		"input": "0, NULL, pair[0]", "output": "pair[0], NULL, 1", "FIFO": `pair[0], NULL, open("/tmp/fifo", O_RDWR)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program := compile(t, `
			static void run(char **arg) {
				int pair[2];
				socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
				mkfifo("/tmp/fifo", 0600);
				while (send(pair[0], pair, sizeof pair, MSG_DONTWAIT) > 0);
				if (fork() == 0) splice(`+ends+`, NULL, 1, 0), _exit(0);
				usleep(100000);
				_exit(0);
			}`)
			cfg := harness.Config()
			cfg.Timeout = time.Second
			sb := must(bvisor.New(harness.Context(t), cfg))
			defer func() { _ = sb.Close() }() // It may have had to end itself.
			returned := make(chan struct{})
			go func() {
				defer close(returned)
				// How they end does not matter, only that they do.
				cmd := sb.Command(context.Background(), program)
				must(must(cmd.StdinPipe()).Write([]byte("input")))
				_ = cmd.Run()
				_, _ = sb.Bash(context.Background(), ": <>/tmp/fifo")
			}()
			select {
			case <-returned:
			case <-time.After(30 * time.Second):
				t.Error("a command outlasted its timeout")
			}
		})
	}
}

func TestFilesThatNeverEndDoNotStallTheAPI(t *testing.T) {
	sb := harness.New(t, bvisor.Config{Dir: harness.Dir(t)})
	check(t, sb, `mkfifo fifo; ln -s /dev/zero zero; ln -s /dev/ptmx pty; ln -s /proc/self/environ environ; ln -s loop loop`)
	const special = "not a regular file"
	for name, want := range map[string]string{
		"fifo": special, "zero": special, "pty": special, "environ": unix.ENOENT.Error(), "loop": unix.ELOOP.Error(),
	} {
		file, err := sb.Open(name)
		if err == nil {
			_ = file.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("opening %s: %v, want %v", name, err, want)
		}
	}
}
