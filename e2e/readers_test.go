package e2e

import (
	_ "embed"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// withReaders has child run a function in a process of its own, which go() lets past one pause() at a time.
const withReaders = withErrno + `
import select, subprocess, sys, threading, time
sys.stdout.reconfigure(line_buffering=True)
def write(data=b"ABCDEFGHIJKL", name="file"):
    with open(name, "r+b") as f: f.write(data)
def child(f):
    (go, going), (done, doing) = os.pipe(), os.pipe()
    def pause():
        os.write(doing, b".")
        os.read(go, 1)
    if (pid := os.fork()) == 0:
        f(pause)
        os.write(doing, b".")
        os._exit(0)
    os.close(doing)
    def step():
        os.write(going, b".")
        assert os.read(done, 1)
    assert os.read(done, 1)
    step.pid = pid
    return step
def mapped(name="file"):
    with open(name, "rb") as f: return mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)
`

const letters = "printf abcdefghijkl >file"

func TestReadersSeeLaterWrites(t *testing.T) {
	t.Parallel()
	tools := []string{"python3"}
	compareAll(t, []comparison{
		{"positions stay shared, or apart", tools, letters, python(withReaders + `
def at(number):
    fd = os.open("file", os.O_RDONLY | os.O_NONBLOCK)
    os.read(fd, 2)
    os.dup2(fd, number, inheritable=number % 2)
    os.close(fd)
at(50); at(51); os.dup2(50, 52)
def reader(pause):
    pause()
    print(os.read(50, 2), os.read(52, 2), os.read(51, 1))
step = child(reader)
write()
print(os.read(50, 1))
step()
print([(os.read(fd, 1), os.get_inheritable(fd), os.get_blocking(fd)) for fd in (50, 51, 52)])`)},
		{"a high number, and one that came over a socket", tools, letters, python(withReaders + `
import socket
resource.setrlimit(resource.RLIMIT_NOFILE, (1100, 1100))
ours, theirs = socket.socketpair()
def reader(pause):
    pause()
    os.dup2(fd := socket.recv_fds(theirs, 1, 1)[1][0], 1050)
    pause()
    print(os.read(fd, 2), os.read(1050, 2), os.fstat(1050).st_size)
step = child(reader)
socket.send_fds(ours, [b"."], [fd := os.open("file", os.O_RDONLY)])
os.close(fd)
step()
os.truncate("file", 3)
step()`)},
		{"whatever the reader is doing", tools, letters + "; mkfifo fifo", python(withReaders + `
flag = mmap.mmap(-1, 1)
def spin():
    while not flag[0]: pass
def in_epoll():
    while not flag[0]: assert libc.epoll_wait(libc.epoll_create1(0), ctypes.create_string_buffer(12), 1, 20) == 0
def reader(wait):
    def run(pause):
        fd = os.open("file", os.O_RDONLY)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        def work():
            wait()
            seen.append(os.read(fd, 3))
        seen, thread = [], threading.Thread(target=work)
        thread.start()
        pause()
        thread.join()
        print(seen, signal.pthread_sigmask(signal.SIG_BLOCK, []))
    return child(run)
steps = [reader(wait) for wait in (spin, in_epoll, lambda: open("fifo").close(), spin)]
os.kill(steps[-1].pid, signal.SIGSTOP)
os.waitpid(steps[-1].pid, os.WUNTRACED)
write()
flag[0] = 1
open("fifo", "w").close()
print(open(f"/proc/{steps[-1].pid}/stat").read().split()[2].upper())
os.kill(steps[-1].pid, signal.SIGCONT)
for step in steps: step()`)},
		{"a reader's only thread goes on waiting", tools, letters, python(withReaders + `
wakes, wake = os.pipe()
def reader(pause):
    fd, poll = os.open("file", os.O_RDONLY), select.epoll()
    poll.register(wakes)
    pause()
    print(libc.epoll_wait(poll.fileno(), ctypes.create_string_buffer(16), 1, -1), os.read(fd, 3))
step = child(reader)
waiting = threading.Thread(target=step)
waiting.start()
time.sleep(0.2)
write()
os.write(wake, b"x")
waiting.join()`)},
		{"the writer is the reader's vfork child", tools, letters, python(withReaders + `
fd = os.open("file", os.O_RDONLY)
os.waitpid(os.posix_spawnp("echo", ["echo", "new"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 1, "file", os.O_WRONLY, 0)]), 0)
print(os.read(fd, 9))`)},
		{"a reader keeps its locks", tools, letters, python(withReaders + `
def reader(pause):
    fcntl.lockf(fd := os.open("file", os.O_RDONLY), fcntl.LOCK_SH)
    fcntl.flock(fd, fcntl.LOCK_SH)
    pause()
    os.close(fd)
    pause()
step = child(reader)
os.kill(step.pid, signal.SIGSTOP)
os.waitpid(step.pid, os.WUNTRACED)
fd = os.open("file", os.O_RDWR)
def show(): print([attempt(lock, fd, fcntl.LOCK_EX | fcntl.LOCK_NB) for lock in (fcntl.lockf, fcntl.flock)])
show()
os.kill(step.pid, signal.SIGCONT)
time.sleep(0.05)
show()
step()
show()
step()`)},
		{"a large file, by another name", tools, "head -c 3000000 /dev/zero >file; ln file other", python(withReaders + `
fd = os.open("file", os.O_RDONLY)
write(name="` + harness.ByEngine("other", "file") + `")
print(os.read(fd, 4))`)},
		{"a read-only SQLite connection", tools, `python3 -c '
import sqlite3
for mode in "wal", "delete":
    sqlite3.connect(mode).executescript(f"pragma journal_mode={mode}; create table t(n)").connection.close()'`, python(withReaders + `
import sqlite3
for mode in "wal", "delete":
    def reader(pause):
        db = sqlite3.connect(f"file:{mode}?mode=ro", uri=True)
        for _ in "123":
            print(mode, db.execute("select total(n) from t").fetchall())
            pause()
    step, db = child(reader), sqlite3.connect(mode)
    for script in "insert into t values (10), (20)", "insert into t values (5); pragma wal_checkpoint(truncate)", "":
        db.executescript(script)
        step()`)},
	})
}

func TestSharedMappingsSeeLaterWrites(t *testing.T) {
	harness.PortableOnly(t, "overlayfs leaves a mapping on the old file, which is reported")
	t.Parallel()
	harness.Require(t, "python3")
	harness.Compare(t, "head -c 200000 /dev/zero >file", python(withReaders+`
def reader(pause):
    libc.mmap.restype = ctypes.c_void_p
    fd = os.open("file", os.O_RDONLY)
    part = libc.mmap(None, ctypes.c_size_t(65536), mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(65536))
    os.close(fd)
    before = os.listdir("/proc/self/fd")
    pause()
    print(ctypes.string_at(part, 3), before == os.listdir("/proc/self/fd"), [l.split()[1:3] for l in open("/proc/self/maps") if l.endswith("/file\n")])
step = child(reader)
own = mapped()
write(b"new" + bytes(65533) + b"far")
print(own[:3])
step()`))
}

//go:embed testdata/readers.c
var busyReaders string

func TestBusyReadersNeverSeeOldContent(t *testing.T) {
	harness.PortableOnly(t, "overlayfs leaves a mapping on the old file, which is reported")
	t.Parallel()
	harness.Compare(t, "echo 0 | tee {1..8} >/dev/null", harness.CompileC(t, busyReaders)+" *")
}

// follower starts a command that has opened and mapped the file, and returns a function that has it read both.
func follower(t *testing.T, sb *bvisor.Sandbox, prepare string) func() (string, *bvisor.Result) {
	cmd := sb.Command(harness.Context(t), "python3", "-c", withReaders+`
fd, memory = os.open("file", os.O_RDONLY), mapped()
`+prepare+`
print()
sys.stdin.read()
print(os.read(fd, 3), memory[:3])`)
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = output.Read(make([]byte, 1))
	must(t, err)
	return func() (string, *bvisor.Result) {
		must(t, input.Close())
		text, err := io.ReadAll(output)
		must(t, err)
		must(t, cmd.Wait())
		return string(text), cmd.Result
	}
}

func TestReadersOnBothSidesOfAFork(t *testing.T) {
	t.Parallel()
	harness.Require(t, "python3")
	parent := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, "")})
	harness.Bash(t, parent, letters)
	inParent := follower(t, parent, "")
	fork, err := parent.Fork(harness.Context(t))
	must(t, err)
	defer fork.Close()
	inFork := follower(t, fork, "")
	must(t, parent.WriteFile("file", []byte("one"), 0o644))
	harness.Bash(t, fork, "printf two 1<>file")
	for want, read := range map[string]func() (string, *bvisor.Result){"b'one' b'one'\n": inParent, "b'two' b'two'\n": inFork} {
		if got, res := read(); got != want || res.StaleFiles != nil {
			t.Errorf("read %q, want %q; the stale files are %q", got, want, res.StaleFiles)
		}
	}
}

func TestAnOpenFileSeesLaterWrites(t *testing.T) {
	t.Parallel()
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, letters+"; touch other")})
	file, err := sb.Open("file")
	must(t, err)
	read := func() string {
		data := make([]byte, 2)
		_, err := io.ReadFull(file, data)
		must(t, err)
		return string(data)
	}
	harness.Bash(t, sb, "echo >>other")
	equal(t, "before any write", read(), "ab")
	harness.Bash(t, sb, "mv file moved; printf ABCD 1<>moved")
	equal(t, "after a copy-up", read(), "CD")
	fork, err := sb.Fork(harness.Context(t))
	must(t, err)
	defer fork.Close()
	harness.Bash(t, sb, "printf 123456 1<>moved")
	equal(t, "after a fork", read(), "56")
	must(t, file.Close())
	if _, err := file.Read(make([]byte, 1)); err == nil {
		t.Error("a closed file can be read")
	}
}

func TestAStaleMappingIsReported(t *testing.T) {
	t.Parallel()
	harness.Require(t, "python3")
	dir := harness.Fixture(t, letters)
	sb := harness.New(t, bvisor.Config{Dir: dir})
	// The portable engine needs a free descriptor to map the copy.
	read := follower(t, sb, `
resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
while not attempt(os.dup, 0): pass`)
	harness.Bash(t, sb, "printf new 1<>file")
	if got, res := read(); got != "b'new' b'abc'\n" || !slices.Equal(res.StaleFiles, []string{dir + "/file"}) {
		t.Errorf("read %q, and the stale files are %q", got, res.StaleFiles)
	}
}

func TestTheCommandLineNamesStaleFiles(t *testing.T) {
	t.Parallel()
	harness.Require(t, "python3")
	dir := harness.Fixture(t, letters+"; for name in late early unwritten; do cp file $name; done")
	cmd := harness.Command(t, "bash", "-c", "printf new 1<>early; "+python(withReaders+`
fd, kept = os.open("late", os.O_RDONLY), [mapped("unwritten"), mapped("early")]
def reader(pause):
    kept = mapped()
    if os.fork(): os._exit(0)
    pause()
    print(kept[:3])
step = child(reader)
for name in "file", "late", "early": write(name=name)
step()
print(mmap.mmap(fd, 0, prot=mmap.PROT_READ)[:3], kept[1][:3])`))
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	must(t, err)
	var named []string
	for _, match := range regexp.MustCompile(`old content of ".*/(\w+)"`).FindAllStringSubmatch(stderr.String(), -1) {
		named = append(named, match[1])
	}
	slices.Sort(named)
	equal(t, "what was read", string(output), harness.ByEngine("b'ABC'\nb'ABC' b'ABC'\n", "b'abc'\nb'abc' b'ABC'\n"))
	equal(t, "the files named", strings.Join(named, " "), harness.ByEngine("", "file late"))
}
