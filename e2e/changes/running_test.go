package changes

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// meddler is a writer that calls a function before it takes its first bytes.
type meddler struct {
	bytes.Buffer
	first func()
}

func (m *meddler) Write(p []byte) (int, error) {
	if m.Len() == 0 {
		m.first()
	}
	return m.Buffer.Write(p)
}

// earlyFile is a script that makes a change which comes first, and fills any buffer.
const earlyFile = `seq 200000 >a; `

func storedBytes(t *testing.T, sb *bvisor.Sandbox, dir string) (total int64) {
	if harness.Engine() == harness.Kernel {
		_, err := fmt.Sscan(harness.Bash(t, sb, `echo $(($(stat -f -c '(%b - %f) * %S' /)))`), &total)
		must(t, err)
		return total
	}
	must(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		return nil
	}))
	return total
}

func TestAFileThatIsReplacedMeanwhileIsNoDeletion(t *testing.T) {
	t.Parallel()
	dir, stores := harness.Fixture(t, `mkdir d; echo host >d/state.json`), harness.StoreDir(t)
	sb := harness.New(t, bvisor.Config{Dir: dir, StoreDir: stores})
	const write = `echo first >t; mv t d/state.json; head -c 1000000 /dev/urandom >/tmp/large`
	replace := func() { harness.Bash(t, sb, `echo second >t; mv t d/state.json; rm /tmp/large; mv d e`) }

	harness.Bash(t, sb, earlyFile+write)
	archive := &meddler{first: replace}
	must(t, sb.Export(harness.Context(t), archive))
	equal(t, "after an import", harness.Bash(t, imported(t, dir, archive.Bytes()), `cat d/state.json`), "first\n")

	harness.Bash(t, sb, `mv e d; `+write)
	before := storedBytes(t, sb, stores)
	patch := &meddler{first: replace}
	must(t, sb.Diff(harness.Context(t), patch, "."))
	if _, end, _ := strings.Cut(patch.String(), "diff --git a/d/state.json"); !strings.HasSuffix(end, "-host\n+first\n") {
		t.Errorf("the patch: %q", end)
	}
	if after := storedBytes(t, sb, stores); after > before-900000 {
		t.Errorf("the store kept what the guest had removed: %d bytes, and %d before", after, before)
	}
}

func TestABusyFileIsAlwaysExported(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `echo host | tee state.json rewritten`, `touch f{1..100}; date >state.json`)
	loop := sb.Command(harness.Context(t), "bash", "-c", `for i in {1..100000}; do date >t; mv t state.json; printf '%200000s\n' >rewritten; done`)
	must(t, loop.Start())
	for range 15 {
		var patch bytes.Buffer
		must(t, sb.Diff(harness.Context(t), &patch, "."))
		if strings.Contains(patch.String(), "deleted file") || bytes.Contains(export(t, sb), []byte(".wh.")) {
			t.Fatal("a file was recorded as deleted")
		}
		if list := listed(t, sb, dir); !strings.Contains(list, "~state.json") {
			t.Fatalf("the list: %s", list)
		}
	}
	must(t, sb.KillAll(harness.Context(t)))
	_ = loop.Wait()
}

// needsMovedSource skips a case in which the kernel engine has a copy of its own, out of the host's reach.
func needsMovedSource(t *testing.T, name string) {
	if name != "a directory's source" || harness.Setting() != harness.Root {
		harness.PortableOnly(t, "the data is in its tmpfs, and so cannot vanish")
	}
}

func TestVanishedDataIsAnError(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, guest, host, want string }{
		{"a file's source", `mv f g`, `rm f`, "vanished from the host"},
		{"the source of a replacement", `mv d/f f`, `rm d/f`, "vanished from the host"},
		{"a directory's source", `mv d e`, `rm -r d`, "vanished from the host"},
		{"the store", `echo guest >f`, `grep -rlx guest "$stores" | xargs rm`, "vanished from the sandbox's store"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			needsMovedSource(t, c.name)
			dir, stores := harness.Dir(t), harness.StoreDir(t)
			harness.Native(t, dir, `mkdir d; echo 1 >f; echo 2 >d/f`)
			sb := harness.New(t, bvisor.Config{Dir: dir, StoreDir: stores})
			harness.Bash(t, sb, c.guest)
			harness.Native(t, dir, "stores="+stores+"; "+c.host)
			before := harness.Native(t, dir, contents)
			_, err := sb.Changes(harness.Context(t))
			wantError(t, err, c.want)
			wantError(t, sb.Diff(harness.Context(t), io.Discard, "."), c.want)
			wantError(t, sb.Export(harness.Context(t), io.Discard), c.want)
			_, err = sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
			wantError(t, err, c.want)
			harness.SameLines(t, before, harness.Native(t, dir, contents))
		})
	}
}

func TestASourceThatVanishesMeanwhileIsAnError(t *testing.T) {
	harness.PortableOnly(t, "a file that is moved is copied, so it cannot vanish with its source")
	t.Parallel()
	dir, sb := project(t, `echo 1 >f; echo 2 >g`, earlyFile+`mv f g`)
	wantError(t, sb.Export(harness.Context(t), &meddler{first: func() { _ = os.Remove(dir + "/f") }}), "vanished from the host")
}
