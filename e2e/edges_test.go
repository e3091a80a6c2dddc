package e2e

import (
	"runtime"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestRarerCallsAreLikeLinux(t *testing.T) {
	t.Parallel()
	tools := []string{"python3"}
	compareAll(t, []comparison{
		{"opening a terminal makes it the controlling one", tools, "", python(withErrno + `
def gains(flags, leader=True, busy=False, peer=False):
    master, slave = os.openpty()
    if os.fork() == 0:
        if leader: os.setsid()
        if busy: os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)
        fd = fcntl.ioctl(master, 0x5441, flags) if peer else os.open(os.ttyname(slave), flags)
        os._exit(attempt(os.tcgetpgrp, slave) is None and os.tcgetpgrp(slave) == os.getpid() and attempt(open, "/dev/tty") is None)
    return os.wait()[1] >> 8
print([gains(flags) for flags in (os.O_RDWR, os.O_RDONLY, os.O_WRONLY, os.O_RDWR | os.O_NOCTTY, os.O_PATH)])
print(gains(os.O_RDWR, leader=False), gains(os.O_RDWR, busy=True), gains(os.O_RDWR, peer=True))`)},
		{"F_GETLK finds the lock that Linux would", tools, "touch file", python(withErrno + `
import random, struct
random.seed(1)
fds, layout = [os.open("file", os.O_RDWR) for _ in range(4)], "hhqqi"
def request(fd, command, kinds):
    wish = struct.pack(layout, random.choice(kinds), 0, random.randrange(40), random.choice([0, 1, 2, 3, 5, 9]), 0)
    try: *found, pid = struct.unpack(layout, fcntl.fcntl(fd, command, wish))
    except OSError as e: return e.errno
    return found, pid == os.getpid() or pid
for _ in range(400):
    fd = random.choice(fds)
    request(fd, fcntl.F_SETLK if fd == fds[0] else fcntl.F_OFD_SETLK, [fcntl.F_RDLCK, fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK])
    print(request(random.choice(fds), random.choice([fcntl.F_GETLK, fcntl.F_OFD_GETLK]), [fcntl.F_RDLCK, fcntl.F_WRLCK]))`)},
		{"one read of inotify gives every event that fits", tools, "", python(withInotify + `
fd = watch(".", 0x3c0)
for name in "abcde": os.mkdir(name)
os.rename("a", "z")
print(attempt(os.read, fd, 31), len(os.read(fd, 70)), attempt(os.write, fd, b"x"), os.readlink(f"/proc/self/fd/{fd}"))
data = os.read(fd, 4096)
(_, left, cookie, _), (_, came, same, _) = (struct.unpack_from("4I", data, at) for at in (96, 128))
print(len(data), hex(left), hex(came), cookie == same != 0, attempt(os.read, fd, 4096))
print(attempt(os.splice, libc.inotify_init(), os.pipe()[1], 64))`)},
		{"inotify instances are told apart", tools, "mkdir a", "mkdir b\n" + python(withInotify+`
first, second, third = (os.dup(libc.inotify_init1(os.O_NONBLOCK)) for _ in "123")
for fd, name in (second, b"a"), (first, b"b"), (second, b"b"), (third, b"a"):
    os.dup2(fd, 70)
    print(libc.inotify_add_watch(70, name, 0xfc0))
os.mkdir("a/new")
os.rename("a/new", "b/moved")
os.rename("b", "c")
os.rmdir("c/moved")
os.rmdir("c")
print(libc.inotify_rm_watch(third, 1), libc.inotify_rm_watch(os.eventfd(0), 1), *map(events, (first, second, third)), sep="\n")`)},
	})
}

func TestBirthTimeIsTheFirstCtime(t *testing.T) {
	t.Parallel()
	// Natively the clock can tick within a creation, so a rare difference is allowed.
	got := harness.Bash(t, harness.New(t, bvisor.Config{Dir: harness.Dir(t)}), `
for i in $(seq 10); do : >file$i; done; mkdir dir{1..10}; mkfifo fifo{1..10}; ln -s /nowhere/link{1..10} .
for kind in file dir fifo link; do stat -c '%.9W %.9Z' $kind* | awk '$1"" == $2"" { n++ } END { print (n >= 8) }'; done`)
	equal(t, "whether the times of files, directories, FIFOs and symlinks agree", got, "1\n1\n1\n1\n")
}

func TestAddressSanitizer(t *testing.T) {
	t.Parallel()
	program := harness.CompileC(t, `#include <stdlib.h>
int main(int argc, char **argv) { char *volatile p = malloc(8); p[6 + argc] = 1; free(p); }`, "-O0", "-fsanitize=address")
	run := func(script string) string { return harness.Compare(t, "", script) }
	if runtime.GOARCH == "arm64" { // where the native run's search for leaks takes minutes under emulation
		run = func(script string) string {
			return harness.Bash(t, harness.New(t, bvisor.Config{Dir: harness.Dir(t)}), "set -e; "+script)
		}
	}
	got := run(program + "; ASAN_OPTIONS=verbosity=0 " + program + "; LSAN_OPTIONS=verbosity=0 " + program + "\n" +
		harness.ByEngine("env -i "+program+"; env -i A=1 LSAN_OPTIONS=verbosity=0 "+program+"; env -i cat /proc/self/environ\n", "") +
		"! " + program + " overflow 2>report; grep -om1 heap-buffer-overflow report")
	if !strings.Contains(got, "overflow") {
		t.Errorf("the overflow was not reported: %q", got)
	}
}
