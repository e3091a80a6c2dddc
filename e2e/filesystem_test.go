package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// attempt starts a Python program with a function that prints a call's result
// or its errno.
const attempt = `
import ctypes, errno, os, stat
libc = ctypes.CDLL(None, use_errno=True)
def attempt(call, *args, **options):
    try:
        print(call.__name__, repr(call(*args, **options)))
    except OSError as error:
        print(call.__name__, errno.errorcode[error.errno])
`

var needsPython = []string{"python3"}

func TestDirectories(t *testing.T) {
	t.Parallel()
	const tree = `mkdir -p top/mid/low; echo 1 >top/one; echo 2 >top/mid/two; echo 3 >top/mid/low/three`
	compareAll(t, []comparison{
		{"listings merge", nil, tree, `touch top/new; rm top/one; echo x >>top/mid/two; mkdir top/mid/extra; ls -aRF`},
		{"a long listing survives removal under way", needsPython, `mkdir big; cd big; seq -f 'host-file-with-a-long-name-%g' 1500 | xargs touch`, python(`
import os
for n in range(500): open(f"big/new{n}", "w").close()
print(sum(os.unlink(entry.path) is None for entry in os.scandir("big")), os.listdir("big"))
os.rmdir("big")`)},
		{"a rewound listing is fresh", needsPython, tree, python(`
import os
fd = os.open("top", os.O_RDONLY)
print(sorted(os.listdir(fd)))
os.rename("top/one", "top/uno")
print(sorted(os.listdir(fd)), sorted(os.listdir(os.dup(fd))))`)},
		{"a recreated directory starts empty", needsPython, tree, python(attempt+`attempt(os.rmdir, "top/mid")`) + `
rm -r top; cat top/mid/two 2>&1 || :; mkdir -p top/mid; find top; echo again >>top/mid/two; cat top/mid/two
rm -r top; echo file >top; cat top/one 2>&1 || :`},
		{"a host directory is renamed whole", needsPython, tree, python(attempt+`
open("top/mid/added", "w").close()
os.unlink("top/one")
attempt(os.rename, "top", "top/mid/inside")
attempt(os.rename, "top", "away")
attempt(os.rename, "away/mid/low", "top")
attempt(os.rename, "top", "away")`) + `find . | sort; grep -r . | sort`},
		{"the working directory follows a rename", nil, tree, `
start=$PWD; mkdir n; cd n; /bin/pwd -P; cat ../top/one
mv ../n ../top/mid/m; /bin/pwd -P; readlink /proc/self/cwd; cat ../two; echo here >f; cat "$start/top/mid/m/f"
cd -P ../low; mv "$start/top" "$start/pot"; /bin/pwd -P; cat three`},
		{"the working directory can be removed", needsPython, `mkdir gone`, python(attempt + `
os.chdir("gone"); os.rmdir("../gone")
attempt(os.getcwd); attempt(os.mkdir, "child"); attempt(os.listdir, ".")
os.chdir(".."); attempt(os.getcwd)`)},
		{"threads share a working directory and children do not", needsPython, tree, python(`
import os, threading
thread = threading.Thread(target=os.chdir, args=("top",)); thread.start(); thread.join()
if os.fork() == 0:
    os.chdir("mid"); os._exit(0)
os.wait(); print(os.getcwd())`)},
		{"dot-dot follows the real parent", nil, tree + `; ln -s top/mid/low deep`, `cat deep/../two; ln -s deep deeper; cat deeper/../../one; realpath deeper/..`},
	})
}

func TestFiles(t *testing.T) {
	t.Parallel()
	compareAll(t, []comparison{
		{"read-only files", needsPython, `echo text | tee w x y z >/dev/null; chmod a=r w x y z`, `
cp -p w w2; stat -c '%a %s' w2
chmod +w x; echo more >>x; cat x
rm -f y; mv z z2; touch z2; ln z2 z3; stat -c '%n %a %h' *
` + python(`
import os
fd = os.open("made", os.O_CREAT | os.O_WRONLY, 0o400)
print(os.write(fd, b"still writable"), open("made").read())`)},
		{"an open reader sees later writes", needsPython, `echo before >log; echo before >cut`, python(`
import os
reader, cut = os.open("log", os.O_RDONLY), os.open("cut", os.O_RDONLY)
twin = os.dup(reader)
print(os.read(reader, 3))
with open("log", "a") as writer: writer.write("after\n")
print(os.read(twin, 5), os.read(reader, 99), os.fstat(reader).st_size)
os.truncate("cut", 2)
print(os.read(cut, 99))`)},
		{"inode numbers are stable", needsPython, `mkdir dir; echo x >dir/file; ln -s file dir/link`, python(`
import os
def identity(path): info = os.lstat(path); return info.st_dev, info.st_ino
names = "", "/file", "/link"
was = [identity("dir" + name) for name in names]
held = os.open("dir/file", os.O_RDONLY)
os.truncate("dir/file", 0); os.mkdir("dir/sub"); os.utime("dir/link", follow_symlinks=False); os.rename("dir", "moved")
print([identity("moved" + name) for name in names] == was)
print([os.path.samestat(os.fstat(fd), os.stat("moved/file")) for fd in (held, os.open("moved/file", os.O_RDWR))])
print(sorted((e.name, e.inode() == identity(e.path)[1]) for e in os.scandir("moved")))
print("they fit an int64:", identity("/bin/sh")[1] < 2**63)
print(len({identity("moved" + name) for name in names + ("/sub",)}), identity("moved/sub")[0] == was[0][0])`)},
		{"hard links", nil, `echo a >single; echo b >left; ln left right`, `
ln single double; echo more >>double; cat single; [ single -ef double ]; stat -c %h single; rm single; stat -c %h double
echo more >>left; cat right; chmod 600 right; stat -c '%a %h' left; rm right; stat -c %h left`},
		{"symbolic links", nil, `echo a >file; ln -s file host; ln -s absent dangling; ln -s loop loop`, `
echo b >>host; cat file; echo made >dangling; cat absent; ln -s "$PWD/host" absolute; cat absolute
cat loop 2>&1 || :; ln -sfn absent host; readlink host absolute; cat absolute`},
		{"named pipes", nil, `mkfifo host`, `
mkfifo made
for pipe in host made; do
	tr a-z A-Z <$pipe >$pipe.got & sleep 0.05; ls >/dev/null; echo "reader first" >$pipe; wait $!
	echo "writer first" >$pipe & sleep 0.05; timeout 20 cat $pipe.got $pipe; wait $!
	timeout 0.1 cat $pipe || echo "gave up with $?"; stat -c %F $pipe
done`},
		{"umask", nil, "", `for mask in 000 027 077; do umask $mask; : >f$mask; mkdir d$mask; (mkfifo p$mask); done; stat -c '%n %a' *`},
		{"odd names", nil, `echo host >$'\xff\xfe'; mkdir $'new\nline'; : >.wh.file; : >file`, `
echo more >>$'\xff\xfe'; mv $'\xff\xfe' $'new\nline/\x80'; rm .wh.file; : >.wh..wh..opq; long=$(printf 'n%.0s' {1..255}); : >$long
touch ${long}x 2>&1 || echo too long; find . -print0 | sort -z | od -c; cat new*/*`},
		{"extended attributes", []string{"setfattr"}, `echo x >f; setfattr -n user.old -v 1 f; mkdir d; touch -d '2001-02-03 04:05:06.789Z' f d`, `
chmod 600 f; setfattr -n user.new -v 2 f d; getfattr -d f d; setfattr -x user.old f; getfattr -d f; stat -c %y f d`},
		{"times", nil, `echo x >f; mkdir d; touch -d '2001-02-03 04:05:06.789Z' f d`, `
export TZ=UTC; chmod 600 f; chmod 700 d
stat -c %y f d; touch -d '1999-01-01 00:00:00.5' f; stat -c '%x %y' f; : >d/new; [ d -nt f ]; find d -maxdepth 0 -newermt 2020-01-01`},
		{"changes through a read-only descriptor", needsPython, `echo x >f`, python(`
import os
fd = os.open("f", os.O_RDONLY)
os.fchmod(fd, 0o604); os.utime(fd, (1, 2))
for info in os.stat("f"), os.fstat(fd): print(oct(info.st_mode), info.st_mtime)`)},
		{"an attribute through a read-only descriptor", needsPython, `echo x >f`, python(`
import os
fd = os.open("f", os.O_RDONLY)
os.fchmod(fd, 0o604); os.utime(fd, (1, 2)); os.setxattr(fd, "user.k", b"v")
for info in os.stat("f"), os.fstat(fd): print(oct(info.st_mode), info.st_mtime)
print(os.getxattr("f", "user.k"))`)},
		{"unusual opens", needsPython, `echo content >f; echo content >g; ln -s f link; mkdir d`, python(attempt + `
os.open("g", os.O_RDONLY | os.O_TRUNC); print(os.path.getsize("g"))
link = os.open("link", os.O_PATH | os.O_NOFOLLOW)
print(stat.S_ISLNK(os.fstat(link).st_mode), os.readlink("", dir_fd=link))
d = os.open("d", os.O_PATH); os.mkdir("inside", dir_fd=d); print(os.listdir("d"))
os.posix_fallocate(os.open("f", os.O_WRONLY), 0, 8192); print(os.path.getsize("f"))`)},
		{"O_TMPFILE", needsPython, `mkdir d`, python(`
import os
d = os.open("d", os.O_PATH)
unnamed = os.open("d", os.O_TMPFILE | os.O_RDWR, 0o640); os.write(unnamed, b"late")
print(os.listdir("d"), os.fstat(unnamed).st_nlink)
os.link(f"/proc/self/fd/{unnamed}", "named", dst_dir_fd=d, follow_symlinks=True); print(open("d/named").read())`)},
		{"newer calls agree with older ones", needsPython, `: >kept; : >removed`, `rm removed; : >added
stat -c '%n %F' kept added removed 2>&1 || :
` + python(attempt+`
import struct
def call(number, *args):
    done = libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in (number, -100) + args)) >= 0
    return "ok" if done else errno.errorcode[ctypes.get_errno()]
OPENAT2, FACCESSAT2, FCHMODAT2 = 437, 439, 452
for name in b"kept", b"removed", b"added":
    print(name, call(OPENAT2, name, struct.pack("3Q", os.O_RDWR, 0, 0), 24), call(FACCESSAT2, name, os.W_OK, 0x200))
    if call(FCHMODAT2, name, 0o640, 0x100) == "ENOSYS" and os.path.exists(name): os.chmod(name, 0o640)`) + `stat -c %a kept added`},
		{"descriptors by name", nil, `echo host >f`, `
echo piped | cat /dev/stdin; paste <(echo a) <(echo b); (echo named >/dev/stdout) | cat; (echo err >/dev/stderr) 2>&1 | cat
exec 5<f; echo more >>/dev/fd/5; cat f; readlink /dev/fd/5
echo new >g; exec 6<g; rm f g; cat /dev/fd/5 /proc/self/fd/6; readlink /proc/self/fd/6`},
		{"devices", nil, "", `
echo x >/dev/null; wc -c </dev/null; head -c 4 /dev/zero | od -An -tx1; head -qc 9 /dev/random /dev/urandom | wc -c
/bin/echo x 2>&1 >/dev/full || :; stat -c '%n %F %t:%T' /dev/{null,zero,full,random,urandom}`},
	})
}

func TestTemporaryDirectoriesArePrivate(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, "")
	for _, parent := range []string{"/tmp", "/dev/shm"} {
		decoy, err := os.MkdirTemp(parent, "bvisor-decoy-")
		must(t, err)
		t.Cleanup(func() { must(t, os.RemoveAll(decoy)) })
		harness.Unchanged(t, decoy)

		one, other := harness.New(t, bvisor.Config{Dir: dir}), harness.New(t, bvisor.Config{Dir: dir})
		equal(t, parent+" at first", harness.Bash(t, one, "ls -A "+parent+"; stat -c %a "+parent), "1777\n")
		equal(t, "a file in "+parent, harness.Bash(t, one, "mkdir "+decoy+"; cd "+decoy+"; echo mine >f; cat f"), "mine\n")
		equal(t, "another sandbox's "+parent, harness.Bash(t, other, "ls -A "+parent), "")
	}
}

func TestWorkingDirectoryUnderTmpIsVisible(t *testing.T) {
	t.Parallel()
	parent, err := os.MkdirTemp("/tmp", "bvisor-decoy-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(parent)) })
	harness.Native(t, parent, "mkdir work beside; echo host >work/f")
	harness.Unchanged(t, parent)

	sb := harness.New(t, bvisor.Config{Dir: filepath.Join(parent, "work")})
	equal(t, "output", harness.Bash(t, sb, "echo guest >>f; cat f; ls .."), "host\nguest\nwork\n")
}

// CONTRIBUTING.md shows this test.
func TestGetcwd(t *testing.T) {
	harness.Compare(t, "mkdir top", "mkdir top/old; cd top/old; mv ../old ../new; /bin/pwd -P; rmdir ../new; /bin/pwd -P 2>&1 || true")
}
