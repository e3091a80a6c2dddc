package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const withErrno = `
import ctypes, errno, fcntl, mmap, os, resource, signal
libc = ctypes.CDLL(None, use_errno=True)
def attempt(f, *args):
    try: f(*args)
    except OSError as e: return errno.errorcode[e.errno]
`

// anotherOwner returns a uid to give a file to. A user namespace that an ordinary user makes has only
// one, and there it returns -1, which keeps the owner.
func anotherOwner() string {
	ranges, _ := os.ReadFile("/proc/self/uid_map")
	if fields := strings.Fields(string(ranges)); len(fields) == 3 && fields[2] == "1" || harness.UserOverlay() {
		return "-1"
	}
	return "7"
}

func TestDetailsOfFileCalls(t *testing.T) {
	t.Parallel()
	tools := []string{"python3"}
	compareAll(t, []comparison{
		{"root drops its capabilities", tools, "mkdir -p locked/inner; echo x | tee file locked/inner/file", "chmod 0 file; chmod 600 locked\n" + python(withErrno+`
header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
assert libc.capget(header, sets) == 0
def show(): print(attempt(open, "file"), attempt(os.stat, "locked/inner/file"), attempt(os.chown, "file", `+anotherOwner()+`, -1), flush=True)
full, sets[0] = sets[0], 0
print(libc.capset(header, sets))
show()
if os.fork() == 0:
    show()
    os.execlp("sh", "sh", "-c", "cat file 2>&1")
os.wait()
sets[0] = full
print(libc.capset(header, sets))
show()
sets[0] = sets[1] = 0
print(libc.capset(header, sets))
sets[0] = sets[1] = 2
print(libc.capset(header, sets))`) + "chmod 700 locked"},
		{"status flags", tools, "", python(withErrno + `
open("file", "w").close()
os.mkfifo("fifo")
for name in "file", "fifo": print(oct(fcntl.fcntl(os.open(name, os.O_RDWR), fcntl.F_GETFL)))
print(attempt(os.open, "/proc", os.O_DIRECT), attempt(fcntl.fcntl, 1, fcntl.F_SETOWN, -2**31))`)},
		{"truncate obeys the size limit", tools, "", python(withErrno + `
open("file", "w").write("x" * 5000)
signal.signal(signal.SIGXFSZ, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ])
resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))
print(attempt(os.truncate, "file", 2000), attempt(os.truncate, "file", 2001), signal.sigtimedwait([signal.SIGXFSZ], 60).si_signo)`)},
		{"a script needs a descriptor that stays open", tools, "printf '#!/bin/sh\\necho ran' >script; chmod +x script", python(withErrno + `
fd = os.open("script", os.O_RDONLY)
print(attempt(os.execve, fd, ["script"], {}), flush=True)
os.set_inheritable(fd, True)
os.execve(fd, ["script"], {})`)},
		{"an open with no descriptor left changes nothing", tools, "echo kept >file", python(withErrno + `
resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
while not attempt(os.open, "/dev/null", os.O_RDONLY): pass
print(attempt(os.open, "file", os.O_WRONLY | os.O_TRUNC), os.path.getsize("file"))
print(attempt(os.open, "new", os.O_WRONLY | os.O_CREAT | os.O_EXCL), os.path.exists("new"))
queue = b"/full-%d" % os.getpid()
print(libc.mq_open(queue, os.O_RDWR | os.O_CREAT, 0o600, None), libc.mq_unlink(queue))
os.close(10)
print(os.open("new", os.O_WRONLY | os.O_CREAT | os.O_EXCL))`)},
		{"/dev/shm is a tmpfs", nil, "", "stat -f -c %T /dev/shm"},
		{"getdents up to a bad page", tools, "touch $(seq 100 199)", python(withErrno + `
page, fd = mmap.PAGESIZE, os.open(".", os.O_RDONLY)
memory = mmap.mmap(-1, 2 * page)
edge = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + page
libc.mprotect(ctypes.c_void_p(edge), page, 0)
print(sum(iter(lambda: max(0, libc.getdents64(fd, ctypes.c_void_p(edge - 256), page)), 0)))`)},
	})
}

// This one is not parallel: a process that the test binary forks holds its descriptors for a moment.
func TestFIFOReaderIsGoneOnceClosed(t *testing.T) {
	harness.Require(t, "python3")
	harness.Compare(t, "", python(withErrno+`
os.mkfifo("fifo")
seen = set()
for _ in range(300):
    first = os.open("fifo", os.O_RDONLY | os.O_NONBLOCK)
    writer = os.open("fifo", os.O_WRONLY)
    os.close(first)
    os.close(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK))
    seen.add(attempt(os.write, writer, b"x"))
    os.close(writer)
print(seen)`))
}

func TestTrustedAttributeOnSymlink(t *testing.T) {
	harness.PortableOnly(t, "guests cannot set trusted attributes")
	t.Parallel()
	harness.Require(t, "setfattr")
	if harness.Setting() != harness.Root {
		t.Skip("natively it takes CAP_SYS_ADMIN")
	}
	harness.Compare(t, "ln -s nowhere link", `setfattr -h -n trusted.a -v 1 link; getfattr -h -d -m trusted link
setfattr -h -n user.a -v 1 link 2>&1 || true`)
}

func TestResourceLimitsBindAnotherUser(t *testing.T) {
	t.Parallel()
	harness.Require(t, "python3")
	if harness.Setting() != harness.Root {
		t.Skip("only root can choose the guests' user")
	}
	sb := harness.New(t, bvisor.Config{Dir: "/", User: "4321:4321"})
	equal(t, "the errors and the size", harness.Bash(t, sb, "cd /tmp; echo kept >file\n"+python(withErrno+`
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
while not attempt(os.open, "/dev/null", os.O_RDONLY): pass
print(attempt(os.truncate, "file", 11), attempt(os.open, "file", os.O_WRONLY | os.O_TRUNC), os.path.getsize("file"))`)),
		"EFBIG EMFILE 5\n")
}

func TestTruncatingAGeneratedFile(t *testing.T) {
	harness.PortableOnly(t, "/proc is read-only")
	harness.Require(t, "python3")
	harness.Compare(t, "", `python3 -c 'import os; os.truncate("/proc/self/comm", 0); print(open("/proc/self/comm").read())'`)
}
