// Package fork tests Sandbox.Fork and Sandbox.Reset.
package fork

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	hostFiles = `mkdir -p dir/sub; echo host >dir/sub/f; echo host >edited; echo host >deleted; echo host >moded`
	changes   = `echo more >>edited; rm deleted; chmod 600 moded; mv dir moved; echo new >new; ln new hard; ln -s new soft
		mkfifo pipe; cp /bin/echo program; echo private >/tmp/t; head -c 3000000 /dev/zero >large; touch -d 2001-02-03 new`
)

// The kernel engine copies a fork's files, so they have inode numbers of their own.
var describe = `find . /tmp/t -printf '%p %y %m %n ` + harness.ByEngine("%i", "") + ` %l %T@\n' | sort; find . /tmp/t -type f | sort | xargs cksum`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, sb *bvisor.Sandbox, script, want string) {
	t.Helper()
	harness.SameLines(t, want, harness.Bash(t, sb, script))
}

func fork(t testing.TB, sb *bvisor.Sandbox) *bvisor.Sandbox {
	t.Helper()
	child, err := sb.Fork(harness.Context(t))
	must(t, err)
	t.Cleanup(func() { must(t, child.Close()) })
	return child
}

// prepared returns a sandbox with changes of every kind, and the directory of its store.
func prepared(t *testing.T) (*bvisor.Sandbox, string) {
	stores := harness.StoreDir(t)
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, hostFiles), StoreDir: stores})
	harness.Bash(t, sb, changes)
	return sb, stores
}

// stored returns the bytes in the files below dir.
func stored(t *testing.T, dir string) (total int64) {
	must(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}

func TestForkHasTheSameFilesAndCopiesNone(t *testing.T) {
	parent, stores := prepared(t)
	want, before := harness.Bash(t, parent, describe), stored(t, stores)
	harness.Bash(t, parent, "sleep 60 >/dev/null 2>&1 &")
	child := fork(t, parent)
	expect(t, child, describe, want)
	expect(t, child, `./program runs; pgrep sleep || { [ $? = 1 ] && echo no processes; }; cat pipe & echo piped >pipe; wait; ls /dev/null /proc/self/exe`,
		"runs\nno processes\npiped\n/dev/null\n/proc/self/exe\n")
	if after := stored(t, stores); after != before {
		t.Errorf("the stores grew from %d to %d bytes", before, after)
	}
}

func TestForkAndParentAreIndependent(t *testing.T) {
	const vandalism = `echo x >>new; cmp new hard; : >edited; truncate -s 5 /tmp/t; touch program; echo y >>large; chmod 0 moded
		rm -r moved soft; exec 3<program; rm program; echo z >>/dev/fd/3; echo again >deleted`
	for _, vandal := range []int{0, 1, 2} {
		t.Run(fmt.Sprint("generation ", vandal), func(t *testing.T) {
			parent, _ := prepared(t)
			want := harness.Bash(t, parent, describe)
			child := fork(t, parent)
			family := []*bvisor.Sandbox{parent, child, fork(t, child)}
			expect(t, family[vandal], vandalism+"; cat hard; wc -c <large", "new\nx\n3000002\n")
			for i, sb := range family {
				if i != vandal {
					expect(t, sb, describe, want)
				}
			}
		})
	}
}

func TestWritersFromBeforeTheForkDoNotReachIt(t *testing.T) {
	parent, _ := prepared(t)
	harness.Require(t, "python3")
	harness.Bash(t, parent, `mkfifo ready go done; echo old | tee open mapped >sent
		python3 -c '
import mmap, os, socket
kept = os.open("open", os.O_RDWR)
with open("mapped", "r+b") as f: mapped = mmap.mmap(f.fileno(), 0)
a, b = socket.socketpair()
with open("sent", "r+b") as f: socket.send_fds(a, [b"x"], [f.fileno()])
open("ready", "w").close(); open("go").close()
os.write(kept, b"NEW"); mapped[:3] = b"NEW"; os.write(socket.recv_fds(b, 1, 1)[1][0], b"NEW")
open("done", "w").close()' >/dev/null 2>&1 & cat ready`)
	child := fork(t, parent)
	expect(t, parent, ": >go; cat done open mapped sent", "NEW\nNEW\nNEW\n")
	expect(t, child, "cat open mapped sent", "old\nold\nold\n")

	file, err := child.Create("api")
	must(t, err)
	grandchild := fork(t, child)
	_, err = file.Write([]byte("late"))
	must(t, errors.Join(err, file.Close()))
	expect(t, grandchild, "wc -c <api", "0\n")
}

func TestForksOutliveTheirParentAndLeaveNothing(t *testing.T) {
	parent, stores := prepared(t)
	want := harness.Bash(t, parent, describe)
	var forks []*bvisor.Sandbox
	for range 8 {
		forks = append(forks, fork(t, parent))
	}
	before := stored(t, stores)
	harness.Bash(t, parent, "rm large; head -c 1000000 /dev/zero >later")
	must(t, parent.Close())
	if after := stored(t, stores); after != before {
		t.Errorf("%d bytes are kept, but the forks need %d", after, before)
	}
	if _, err := parent.Fork(harness.Context(t)); !errors.Is(err, bvisor.ErrClosed) {
		t.Errorf("a fork of a closed sandbox: %v", err)
	}
	var group sync.WaitGroup
	for _, child := range forks {
		expect(t, child, describe, want)
	}
	for _, child := range forks {
		group.Go(func() { _ = child.Close() }) // its error is checked at the end of the test
	}
	group.Wait()
	if left, _ := os.ReadDir(stores); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestForkKeepsThePolicyThatItsParentStartedWith(t *testing.T) {
	shared, decoy := harness.Dir(t), harness.Fixture(t, "echo host >f")
	harness.Native(t, shared, "mkdir inner")
	cfg := bvisor.Config{Dir: shared, Share: []string{shared, shared + "/inner"}, Network: bvisor.Network{Ports: []string{"0:8080"}}}
	if harness.KernelRefuses(t, cfg, "could put a symlink") {
		return
	}
	parent := harness.New(t, cfg)
	expect(t, parent, "rmdir inner; { ! ln -s "+decoy+" inner; } 2>&1 | grep -o 'Permission denied'", "Permission denied\n")
	harness.Native(t, shared, "ln -s "+decoy+" inner")
	child := fork(t, parent)
	harness.Bash(t, child, "echo guest >inner/f; echo real >g")
	harness.SameLines(t, "real\n", harness.Native(t, shared, "cat g"))
	if a, b := parent.Ports(), child.Ports(); len(b) != 1 || b[0].Guest != 8080 || b[0].Host == a[0].Host {
		t.Errorf("ports: the parent has %v, the fork %v", a, b)
	}
}

func TestResetDiscardsChangesAndProcesses(t *testing.T) {
	parent, stores := prepared(t)
	hostView := `find . -printf '%p %y %m %i %T@\n' | sort; cat edited dir/sub/f /etc/hosts; ls -A /tmp`
	if harness.UserOverlay() { // the working directory is part of the mask, and has another inode number in each sandbox
		hostView = `stat -c '%a %y' .; ` + strings.Replace(hostView, "find .", "find . -mindepth 1", 1)
	}
	changed := harness.Bash(t, parent, describe)
	child := fork(t, parent)
	harness.Bash(t, parent, "[ ! -w /etc/hosts ] || echo x >>/etc/hosts; (for i in $(seq 2000); do echo x >busy; sleep 0.01; done) >/dev/null 2>&1 &")
	must(t, parent.Reset(harness.Context(t)))
	expect(t, child, describe, changed)
	must(t, child.Reset(harness.Context(t)))
	if left := stored(t, stores); left != 0 {
		t.Errorf("%d bytes are still stored", left)
	}
	dir := harness.Bash(t, parent, `printf %s "$PWD"`)
	want := harness.Bash(t, harness.New(t, bvisor.Config{Dir: dir}), hostView)
	for _, sb := range []*bvisor.Sandbox{parent, child} {
		expect(t, sb, "! pgrep sleep; "+hostView, want)
		harness.Bash(t, sb, changes)
		must(t, sb.Reset(harness.Context(t)))
		expect(t, sb, hostView, want)
	}
}

// A fork of a sandbox with 30,000 new files, beside New.
func BenchmarkFork(b *testing.B) {
	sb := harness.New(b, bvisor.Config{})
	harness.Bash(b, sb, `for d in $(seq 300); do mkdir /tmp/$d; for f in $(seq 100); do echo $f >/tmp/$d/$f; done; done`)
	var forking, starting time.Duration
	for b.Loop() {
		start := time.Now()
		child, err := sb.Fork(b.Context())
		must(b, err)
		middle := time.Now()
		fresh, err := bvisor.New(b.Context(), harness.WithEngine(bvisor.Config{}))
		must(b, err)
		forking, starting = forking+middle.Sub(start), starting+time.Since(middle)
		must(b, errors.Join(child.Close(), fresh.Close()))
	}
	b.ReportMetric(float64(forking)/float64(b.N), "ns/op")
	b.ReportMetric(float64(forking)/float64(starting), "x-new")
}

func TestOpenFilesDoNotOutlastResetOrSlipPastApply(t *testing.T) {
	parent, _ := prepared(t)
	child := fork(t, parent)
	reader, err := child.Open("new")
	must(t, err)
	writer, err := child.Create("half-written")
	must(t, err)
	if _, err := child.Apply(harness.Context(t), bvisor.ApplyOptions{}); err == nil || !strings.Contains(err.Error(), "open for writing") {
		t.Errorf("Apply while a file is being written: %v", err)
	}
	must(t, child.Reset(harness.Context(t)))
	harness.Bash(t, parent, "echo secret >>new")
	_, readErr := reader.Read(make([]byte, 64))
	_, writeErr := writer.Write([]byte("lost"))
	if !errors.Is(readErr, syscall.ESTALE) || !errors.Is(writeErr, syscall.ESTALE) {
		t.Errorf("after Reset, a read gave %v and a write %v", readErr, writeErr)
	}
	must(t, errors.Join(reader.Close(), writer.Close()))
}

func TestDiffOfOneFile(t *testing.T) {
	sb, _ := prepared(t)
	var patch strings.Builder
	must(t, sb.Diff(harness.Context(t), &patch, "edited"))
	if text := patch.String(); !strings.HasPrefix(text, "diff --git a/edited b/edited\n") || !strings.HasSuffix(text, " host\n+more\n") {
		t.Errorf("got:\n%s", text)
	}
	if err := sb.Diff(harness.Context(t), &patch, "mistyped"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a path that never existed: %v", err)
	}
}
