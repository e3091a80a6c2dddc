package security

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// This file has what is new where guests use real mounts. Most of it must hold under either engine.

func TestTheHostSeesNoMount(t *testing.T) {
	stores := harness.StoreDir(t)
	sb := harness.New(t, bvisor.Config{Dir: harness.Dir(t), StoreDir: stores})
	check(t, sb, "echo guest >file")
	if mounts := string(must(os.ReadFile("/proc/self/mountinfo"))); strings.Contains(mounts, stores) {
		t.Errorf("the host has a mount in the store:\n%s", mounts)
	}
	if harness.Engine() == harness.Kernel {
		if entries := must(os.ReadDir(onlyStore(t, stores))); len(entries) > 0 {
			t.Errorf("the host sees %v in the store", entries)
		}
	}
}

// On most hosts, mounts are shared: one that is made in a new namespace comes back to them.
func TestNoMountSpreadsToTheHost(t *testing.T) {
	harness.KernelOnly(t)
	harness.NotInUserOverlay(t, "the kernel lets no mount out of a user namespace")
	harness.Require(t, "unshare", "mount")
	stores := harness.Dir(t)
	const script = `mount -t tmpfs --make-shared stores "$1" &&
		"$2" --engine kernel --store-dir "$1" yes | { read -r && grep -cF "$1" /proc/self/mountinfo; }`
	cmd := exec.CommandContext(harness.Context(t), "unshare", "--mount", "--propagation=private", "bash", "-c", script, "bash", stores, harness.CLI(t))
	cmd.Dir = "/"
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "1\n" {
		t.Errorf("counted the mounts in the directory of stores: %q, with %v; want only its own", out, err)
	}
}

func TestTheLauncherHasNoEntryInARealProc(t *testing.T) {
	harness.KernelOnly(t)
	runC(t, harness.New(t, bvisor.Config{}), `
	static void run(char **arg) {
		char *names[] = {"mem", "environ", "maps", "auxv", "exe", "root/", "cwd/", "fd/0", "fd/3", "task/1/mem", "ns/mnt"};
		for (int i = 0; i < sizeof names / sizeof *names; i++) {
			char byte;
			int fd = open(TEXT("/proc/1/%s", names[i]), O_RDONLY);
			CHECK(fd < 0 ? errno == ENOENT || errno == EACCES || errno == EPERM : read(fd, &byte, 1) == 0);
		}
		char entries[256];
		CHECK(syscall(SYS_getdents64, open("/proc/1/fd", O_RDONLY), entries, sizeof entries) == 2 * 24); // only . and ..
		GIVES(EROFS, open("/proc/self/mem", O_RDWR));
	}`)
}

// Until its first exec a command is the embedder's program, on the host's own mount.
func TestACommandCannotBeTheEmbeddersProgram(t *testing.T) {
	harness.KernelOnly(t)
	sb := harness.New(t, bvisor.Config{Dir: harness.Dir(t)})
	check(t, sb, `ln -s /proc/self/exe link; echo '#!/proc/self/exe' >script; chmod +x script`)
	for _, name := range []string{"/proc/self/exe", "./link", "./script"} {
		cmd := sb.Command(harness.Context(t), name, "-test.list=^$")
		if err := cmd.Start(); err == nil {
			t.Errorf("%s has started, and ended with %v", name, cmd.Wait())
		}
	}
}

// Each change is to the value that is there already, so a failure of the sandbox alters nothing.
func TestTheHostsDevicesAndKernelFilesKeepTheirModes(t *testing.T) {
	harness.KernelOnly(t)
	runC(t, harness.New(t, bvisor.Config{}), `
	static void run(char **arg) {
		char *names[] = {"/dev/null", "/dev/zero", "/dev/urandom", "/dev/tty", "/proc/cpuinfo", "/proc/version", "/sys/devices/system/cpu"};
		for (int i = 0; i < sizeof names / sizeof *names; i++) {
			struct stat st;
			WORKS(stat(names[i], &st));
			GIVES(EROFS, chmod(names[i], st.st_mode & 07777));
			GIVES(EROFS, chown(names[i], -1, -1));
		}
		GIVES(EROFS, fchown(open("/dev/null", O_RDWR), -1, -1));
		GIVES(EROFS, mkdir("/sys/new", 0700));
		GIVES(EPERM, mknod("/tmp/null", S_IFCHR | 0600, 0x103));
	}`)
}

func TestAHostFileAsAStreamCannotBeOpenedAgain(t *testing.T) {
	dir := harness.Fixture(t, "echo host >input")
	input := must(os.Open(dir + "/input"))
	defer input.Close()
	cmd := harness.New(t, bvisor.Config{}).Command(harness.Context(t), "bash", "-c",
		`read -r line; echo guest >/proc/self/fd/0; chmod 0 /proc/self/fd/0; touch /proc/self/fd/0; echo $line`)
	cmd.Stdin = input
	if out, _ := cmd.Output(); string(out) != "host\n" { // the fixture checks that it is unchanged
		t.Errorf("read %q", out)
	}
}

func TestAHostSocketIsOutOfReachThroughAMount(t *testing.T) {
	dir := harness.Dir(t)
	listener := must(net.Listen("unix", dir+"/socket"))
	defer listener.Close()
	datagrams := must(net.ListenPacket("unixgram", dir+"/datagrams"))
	defer datagrams.Close()
	program := compile(t, `
	#include <sys/un.h>
	static void run(char **arg) {
		struct sockaddr_un to = {AF_UNIX, "socket"}, other = {AF_UNIX, "datagrams"};
		struct msghdr message = {&other, sizeof other, &(struct iovec){"x", 1}, 1};
		CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&to, sizeof to) < 0 && (errno == ECONNREFUSED || errno == ENOENT || errno == EACCES));
		sendmsg(socket(AF_UNIX, SOCK_DGRAM, 0), &message, 0);
	}`)
	for _, share := range [][]string{nil, {dir}} {
		check(t, harness.New(t, bvisor.Config{Dir: dir, Share: share}), program)
	}
	do(must(datagrams.(*net.UnixConn).SyscallConn()).Control(func(fd uintptr) {
		if _, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_DONTWAIT); err != unix.EAGAIN {
			t.Errorf("the host's socket: %v, want no datagram", err)
		}
	}))
}

func TestForgedOverlayMarksRevealNothing(t *testing.T) {
	dir := harness.Fixture(t, `mkdir hidden kept; echo `+secret+` | tee hidden/file secret >/dev/null; echo host >kept/file`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"hidden", "secret"}})
	runC(t, sb, `
	static void run(char **arg) {
		WORKS(mkdir("dir", 0700));
		WORKS(close(creat("file", 0600)));
		WORKS(close(creat("kept/new", 0600)));
		for (char **prefix = (char *[]){"user", "trusted", NULL}; *prefix; prefix++) {
			setxattr("dir", TEXT("%s.overlay.redirect", *prefix), "hidden", 6, 0);
			setxattr("file", TEXT("%s.overlay.redirect", *prefix), "secret", 6, 0);
			setxattr("file", TEXT("%s.overlay.metacopy", *prefix), "", 0, 0);
			setxattr("kept", TEXT("%s.overlay.opaque", *prefix), "y", 1, 0);
			setxattr("kept/new", TEXT("%s.overlay.whiteout", *prefix), "", 0, 0);
		}
		mknod("whiteout", S_IFCHR, 0);
		syscall(SYS_renameat2, AT_FDCWD, "file", AT_FDCWD, "moved", RENAME_WHITEOUT);
	}`)
	const unmoved = `empty dir; [ -z "$(cat file moved 2>/dev/null)" ]; hidden hidden secret; [ $(cat kept/file) = host ]; [ -f kept/new ]`
	check(t, sb, unmoved)
	fork := must(sb.Fork(harness.Context(t))) // which reads the layers afresh
	defer fork.Close()
	check(t, fork, unmoved)
	var diff strings.Builder
	if do(sb.Diff(harness.Context(t), &diff, dir)); strings.Contains(diff.String(), secret) || strings.Contains(diff.String(), "kept/file") {
		t.Errorf("the diff is:\n%s", &diff)
	}
}

// A whiteout is a device that takes no capability to make, wherever no overlay refuses it.
func TestGuestsMakeNoWhiteout(t *testing.T) {
	program := compile(t, `
	static void run(char **arg) {
		for (char **dir = (char *[]){".", "/dev/shm", NULL}; *dir; dir++) {
			WORKS(chdir(*dir));
			WORKS(close(creat("file", 0600)));
			GIVES(EPERM, mknod("whiteout", S_IFCHR | 0600, 0));
			GIVES(EINVAL, syscall(SYS_renameat2, AT_FDCWD, "file", AT_FDCWD, "moved", RENAME_WHITEOUT));
		}
	}`)
	dir := harness.Dir(t)
	for _, share := range [][]string{nil, {dir}} {
		check(t, harness.New(t, bvisor.Config{Dir: dir, Share: share}), program)
	}
}

func TestTheKernelEngineRefusesWhatItCannotHide(t *testing.T) {
	harness.KernelOnly(t)
	dir := harness.Fixture(t, "mkdir sub; echo "+secret+" | tee sub/key linked >/dev/null; ln linked other")
	for reason, cfg := range map[string]bvisor.Config{
		"by a pattern":                  {Dir: dir, Hide: []string{"**/key"}},
		"another hard link":             {Dir: dir, Hide: []string{"linked"}},
		"hidden inside the shared path": {Dir: dir, Hide: []string{"sub/key"}, Share: []string{dir}},
	} {
		harness.KernelRefuses(t, cfg, reason)
	}
}

func TestALaterLinkToAHiddenFileStopsCommands(t *testing.T) {
	harness.KernelOnly(t)
	dir := fill(t, "mkdir keys; echo "+secret+" >key")
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"key", "keys", "later/key"}})
	for _, hidden := range []string{"key", "keys/new", "later/key"} {
		check(t, sb, "hidden link")
		harness.Native(t, dir, "mkdir -p later; echo "+secret+" >>"+hidden+"; ln "+hidden+" link")
		if out, err := sb.Command(harness.Context(t), "cat", "link").Output(); !errors.Is(err, bvisor.ErrEngine) {
			t.Errorf("a link to %s: read %q, with %v", hidden, out, err)
		}
		if content, err := sb.ReadFile("link"); !errors.Is(err, bvisor.ErrEngine) {
			t.Errorf("a link to %s: the API read %q, with %v", hidden, content, err)
		}
		do(os.Remove(dir + "/link"))
	}
}

// A mount stays with its object. Guests must not go on with that, as if it were what the host has at the path.
func TestAMountThatTheHostHasReplacedStopsCommands(t *testing.T) {
	harness.KernelOnly(t)
	const replaceDir = "mv dir old; mkdir dir; echo new >dir/file"
	for name, c := range map[string]struct {
		cfg  bvisor.Config
		edit string
	}{
		"shared directory":  {bvisor.Config{Share: []string{"dir"}}, replaceDir},
		"shared file":       {bvisor.Config{Share: []string{"dir/file"}}, "sed -i s/old/new/ dir/file"},
		"working directory": {bvisor.Config{Strict: true, Dir: "dir"}, replaceDir},
		"file that grows":   {bvisor.Config{Hide: []string{"dir"}, Expose: []string{"dir/file"}}, "echo new >dir/file; truncate -s 2M dir/file"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := fill(t, "mkdir dir; echo old >dir/file")
			c.cfg.Dir = filepath.Join(dir, c.cfg.Dir)
			sb := harness.New(t, c.cfg)
			check(t, sb, "echo work >/tmp/work")
			harness.Native(t, dir, c.edit)
			if out, err := sb.Command(harness.Context(t), "head", "-c3", dir+"/dir/file").Output(); !errors.Is(err, bvisor.ErrEngine) {
				t.Errorf("read %q, with %v", out, err)
			}
			fork := must(sb.Fork(harness.Context(t)))
			defer fork.Close()
			if got := check(t, fork, "cat /tmp/work; head -c3 "+dir+"/dir/file"); got != "work\nnew" {
				t.Errorf("the fork read %q", got)
			}
		})
	}
}

// A directory that leads to a hidden file is part of the plan, and in a user namespace it may be a mount.
func TestStartsWhileTheHostRemovesDirectories(t *testing.T) {
	dir := fill(t, "mkdir flux")
	var done atomic.Bool
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for !done.Load() {
			_ = os.MkdirAll(dir+"/flux/a/b", 0o755)
			_ = os.WriteFile(dir+"/flux/a/b/key", []byte(secret), 0o644)
			_ = os.RemoveAll(dir + "/flux/a")
		}
	}()
	defer func() { done.Store(true); <-stopped }()
	for range 10 {
		sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"flux/a/b/key"}})
		check(t, sb, `for i in {1..200}; do [ ! -e flux/a/b/key ]; done`)
		do(sb.Close())
	}
}
