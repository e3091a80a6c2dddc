package e2e

import (
	"strings"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

const withLocks = withErrno + `
def free(name):
    if os.fork() == 0:
        os._exit(attempt(fcntl.lockf, os.open(name, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB, 1) is None)
    return os.wait()[1] != 0
def reopen(): return os.open("file", os.O_RDWR)
`

const withInotify = withErrno + `
import struct, termios
def watch(path, mask):
    fd = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(fd, path.encode(), mask) > 0
    return fd
def events(fd):
    found = []
    while size := struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0]:
        data = os.read(fd, size)
        assert len(data) == size
        while data:
            _, mask, _, length = struct.unpack_from("4I", data)
            found.append((hex(mask), data[16:16 + length].rstrip(b"\0").decode()))
            data = data[16 + length:]
    return found
`

func TestDescriptorsAreLikeLinux(t *testing.T) {
	t.Parallel()
	tools := []string{"python3"}
	compareAll(t, []comparison{
		{"any close releases an fcntl lock", tools, "touch file other", python(withLocks + `
fd = reopen()
os.close(reopen())
fcntl.lockf(fd, fcntl.LOCK_EX)
print("closed before", free("file"))
os.close(os.open("other", os.O_RDWR))
print("another file", free("file"))
second = reopen()
print("opened after", free("file"))
os.close(second)
print("and closed", free("file"))
second = reopen()
fcntl.lockf(fd, fcntl.LOCK_EX)
os.close(second)
second = reopen()
print("number reused", free("file"))
fcntl.lockf(fd, fcntl.LOCK_EX, 1)
os.close(second)
fcntl.lockf(fd, fcntl.LOCK_EX, 1, 5)
print("only the older lock goes", free("file"))
fcntl.lockf(fd, fcntl.LOCK_EX)
if os.fork() == 0:
    os.close(fd)
    os._exit(0)
os.wait()
print("a child's close", free("file"))`)},
		{"seeking to the end", tools, "echo text >file", python(withErrno + `
fd = os.open("/proc/self", os.O_RDONLY)
print(attempt(os.lseek, fd, 0, os.SEEK_END), attempt(os.lseek, os.open("/proc/meminfo", os.O_RDONLY), 0, os.SEEK_END))
os.lseek(fd, 0, os.SEEK_SET)
print("status" in os.listdir(fd), os.lseek(os.open("file", os.O_RDONLY), 0, os.SEEK_END))`)},
		{"requests on the wrong descriptor", tools, "touch file", python(withErrno + `
import termios
for fd in 999, os.open("file", os.O_PATH), os.open("file", os.O_RDONLY):
    print([attempt(fcntl.ioctl, fd, request, bytes(4)) for request in (0, termios.FIONREAD, 0x8901, 0x5441)],
          [attempt(fcntl.fcntl, fd, command, 0) for command in (fcntl.F_GETOWN, fcntl.F_SETOWN, 15)])`)},
		{"the peer of a pty", tools, "", python(withErrno + `
first, master = (os.open("/dev/ptmx", os.O_RDWR) for _ in "12")
master = os.dup(master)
print(attempt(fcntl.ioctl, master, 0x5441, os.O_RDWR | os.O_NOCTTY))
libc.unlockpt(master)
peer = fcntl.ioctl(master, 0x5441, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)
os.write(master, b"line\n")
libc.ptsname.restype = ctypes.c_char_p
print(os.read(peer, 9), os.get_inheritable(peer), os.ttyname(peer) == libc.ptsname(master).decode())`)},
		{"a listing is an access", tools, "", python(withInotify + `
os.mkdir("new")
os.utime("new", (1, 2))
fd = watch("new", 1)
os.listdir("new")
print(events(fd), os.stat("new").st_atime > 2)`)},
		{"an open has its event when it returns", tools, "touch old", python(withInotify + `
fd = watch(".", 0x20)
for name in ("old", "new") * 20:
    os.open(name, os.O_CREAT)
    print(len(os.read(fd, 99)))`)},
		{"closed inotify instances are freed", tools, "", python(withInotify + `
kept = watch(".", 0x100)
for _ in range(100):
    os.close(watch(".", 0x100))
os.mkdir("new")
print(events(kept))`)},
	})
}

// This test is not parallel: a fork by another test would hold a file that is being handed to the
// guest, and delay its close event. docs/differences.md states that difference.
func TestInotifySaysHowMuchAReadGives(t *testing.T) {
	harness.Require(t, "python3")
	got := harness.Compare(t, "", python(withInotify+`
fd = watch(".", 0xfff)
file = os.open("a", os.O_WRONLY | os.O_CREAT)
for _ in range(5):
    os.write(file, b"x")
    os.stat("a")
print(events(fd))
os.write(file, b"x")
os.close(file)
os.rename("a", "a longer name than the first")
print(events(fd))
for _ in range(200):
    os.close(os.open("brief", os.O_WRONLY | os.O_CREAT))
    os.unlink("brief")
found = events(fd)
print(len(found), set(found[2::4]))`))
	if !strings.Contains(got, "\n800 ") {
		t.Errorf("want four events for each of 200 files, got:\n%s", got)
	}
}
