package changes

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// texts is a script that gives the content of each file and symlink in a tree.
const texts = `find . ! -type d | LC_ALL=C sort | while read -r f; do printf '%s=%s ' "${f#./}" "$(readlink "$f" || tr -d '\n' <"$f")"; done`

const tmpIsApart = "no link can lead from the working directory to /tmp"

// inProject is project with the working directory p, beside a directory archive, and with p/secret hidden.
func inProject(t *testing.T, setup, script string) (bvisor.Config, *bvisor.Sandbox) {
	t.Helper()
	top := harness.Dir(t)
	must(t, os.MkdirAll(top+"/p", 0o755))
	cfg := bvisor.Config{Dir: top + "/p", Hide: []string{"secret"}}
	harness.Native(t, cfg.Dir, "mkdir ../archive; "+setup)
	sb := harness.New(t, cfg)
	harness.Bash(t, sb, script)
	return cfg, sb
}

func TestApplyNeverDestroysTheOnlyCopy(t *testing.T) {
	harness.InOneSetting(t)
	t.Parallel()
	const setup = `mkdir -p d/empty .git/hooks; echo A >a; echo B >b; echo F >d/f; ln -s there l; touch -d 2005-05-05 a; sleep 0.02`
	const before = "a=A b=B d/f=F l=there "
	for _, c := range []struct{ name, guest, skipped, host string }{
		{"a file", `mv a ../archive`, "outside:-a", before},
		{"a symlink", `mv l ../archive`, "outside:-l", before},
		{"a directory", `mv d ../archive`, "outside:-d outside:-d/empty outside:-d/f", before},
		{"the working directory", `cd ..; mv p p.bak; mkdir p`,
			"outside:-.git hook:-.git/hooks outside:-a outside:-b outside:-d outside:-d/empty outside:-d/f outside:-l", before},
		{"out of a removed directory", `mv d/f /tmp; rm -r d`, "outside:-d outside:-d/f", before},
		{"a hook", `mv a .git/hooks/pre-commit`, "hook:+.git/hooks/pre-commit hook:-a", before},
		{"hidden", `mv d secret`, "hidden:-d hidden:-d/empty hidden:-d/f hidden:+secret hidden:+secret/empty hidden:+secret/f", before},
		{"then edited", `mv a /tmp/x; echo more >>/tmp/x`, "outside:-a", before},
		{"then saved by an editor", `mv a /tmp/x; sed -i s/A/more/ /tmp/x`, "outside:-a", before},
		{"after an editor", `sed -i s/A/more/ a; mv a /tmp/x`, "outside:-a", before},
		{"then replaced", `mv a /tmp/x; echo new >a`, "outside:~a", before},
		{"then replaced by a directory", `mv a /tmp/x; mkdir a; echo new >a/n`, "outside:~a outside:+a/n", before},
		{"a directory, then replaced", `mv d /tmp/x; mkdir d; echo new | tee d/f d/n`, "outside:-d/empty outside:~d/f", "a=A b=B d/f=F d/n=new l=there "},
		{"a chain", `mv b /tmp/x; mv a b`, "outside:-a outside:~b", before},
		{"a swap with a hook", `echo H >.git/hooks/h; mv a t; mv .git/hooks/h a; mv t .git/hooks/h`, "hook:+.git/hooks/h hook:~a", before},
		{"a hard link", `ln a /tmp/x; rm a`, "outside:-a", before},
		{"a hard link, then an editor", `ln a /tmp/x; sed -i s/A/more/ a`, "outside:~a", before},
		{"a copy", `cp a ../archive; cp -P l /tmp; rm a l`, "outside:-a outside:-l", before},
		{"a copy of a directory", `cp -r d /tmp; rm -r d`, "outside:-d outside:-d/empty outside:-d/f", before},
		{"a copy into a hook", `cat a >.git/hooks/h; rm a`, "hook:+.git/hooks/h hook:-a", before},
		{"as mv copies", `cp -p a /tmp; rm a; echo new >a`, "outside:~a", before},

		{"a swap", `mv a t; mv b a; mv t b`, "", "a=B b=A d/f=F l=there "},
		{"moved and removed", `mv a d /tmp; rm -r /tmp/a /tmp/d`, "", "b=B l=there "},
		{"another link is written", `ln a /tmp/x; mv a n`, "", "b=B d/f=F l=there n=A "},
		{"another copy is written", `cp a /tmp/x; cp a n; rm a`, "", "b=B d/f=F l=there n=A "},
		{"a backup before an edit", `cp -p a b /tmp; sed -i s/A/1/ a; echo 2 >b`, "", "a=1 b=2 d/f=F l=there "},
		{"other bytes", `echo Z >/tmp/x; rm a`, "", "b=B d/f=F l=there "},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if strings.HasPrefix(c.guest, "ln a /tmp") {
				harness.NotInUserOverlay(t, tmpIsApart)
			}
			for _, throughArchive := range []bool{false, true} {
				cfg, sb := inProject(t, setup, c.guest)
				if throughArchive {
					cfg.Import = bytes.NewReader(export(t, sb))
					sb = harness.New(t, cfg)
				}
				everywhere := "cd ..; " + texts + "; cd /tmp; " + texts
				seen := harness.Bash(t, sb, everywhere)
				for range 2 { // the sandbox remembers why
					equal(t, "skipped", apply(t, sb, cfg.Dir, bvisor.ApplyOptions{}), c.skipped)
					equal(t, "the host", harness.Native(t, cfg.Dir, texts), c.host)
					equal(t, "the sandbox", harness.Bash(t, sb, everywhere), seen)
				}
				if !strings.Contains(c.guest, "/tmp") && !strings.Contains(c.guest, "secret") {
					equal(t, "skipped at last", apply(t, sb, cfg.Dir, bvisor.ApplyOptions{Dirs: []string{".."}, AllowHooks: true}), "")
					equal(t, "the host at last", harness.Native(t, cfg.Dir, "cd ..; "+texts), harness.Bash(t, sb, "cd ..; "+texts))
					equal(t, "the sandbox at last", harness.Bash(t, sb, everywhere), seen)
				}
			}
		})
	}
}

// Under the kernel engine these are moves between mounts, which mv makes by copying.
func TestAMoveOutOfAStrictWorkingDirectoryIsHeldBack(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, `mkdir d; echo A >a; echo B >b; echo F >d/f; sleep 0.02`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Strict: true})
	harness.Bash(t, sb, `touch /tmp/b; mv a d /tmp; mv b /tmp/b; mkdir d; echo more | tee -a /tmp/a /tmp/b /tmp/d/f`)
	for range 2 {
		equal(t, "skipped", apply(t, sb, dir, bvisor.ApplyOptions{}), "outside:-a outside:-b outside:-d/f")
	}
}

func TestAMoveToAnExcludedOrSpecialPlaceIsHeldBack(t *testing.T) {
	t.Parallel()
	cfg, sb := inProject(t, `echo A >a; echo B >b; echo C >c; mkfifo fifo`, `mv a a.bak; mv b b.bak; echo new >b; cp c c.bak; echo new >c; mv fifo pipe`)
	var archive bytes.Buffer
	must(t, sb.ExportWith(harness.Context(t), &archive, bvisor.ChangeOptions{Exclude: []string{"*.bak"}}))
	options := bvisor.ApplyOptions{Exclude: []string{"*.bak"}}
	equal(t, "skipped", apply(t, sb, cfg.Dir, options), "excluded:-a excluded:~b special:-fifo special:+pipe")
	equal(t, "the host", harness.Native(t, cfg.Dir, `cat a b c; ls`), "A\nB\nnew\na\nb\nc\nfifo\n")
	equal(t, "the archive", harness.Bash(t, imported(t, cfg.Dir, archive.Bytes()), `cat a b b.bak; ls *.bak`), "A\nnew\nB\nb.bak\n")
}

// A version 1 archive does not say what was moved, so only the bytes can tell.
func TestAMoveInAVersion1ArchiveIsHeldBack(t *testing.T) {
	t.Parallel()
	dir := harness.Dir(t)
	harness.Native(t, dir, `mkdir -p .git/hooks; echo report >a; echo other >b; chmod 644 a b`)
	var archive bytes.Buffer
	out, sum := tar.NewWriter(&archive), crc32.NewIEEE()
	mark := func(text string) {
		must(t, out.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": text}}))
	}
	deletion := func(text string) string { return fmt.Sprintf("deleted base=100644:%x", sha256.Sum256([]byte(text))) }
	mark("bvisor-changes 1")
	for _, m := range [][3]string{{".git/hooks/h", "report\n"}, {".wh.a", "", deletion("report\n")}, {".wh.b", "", deletion("other\n")}} {
		name := dir[1:] + "/" + m[0]
		must(t, out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(m[1])), PAXRecords: map[string]string{"comment": m[2]}}))
		_, err := io.WriteString(out, m[1])
		must(t, err)
		_, _ = io.WriteString(sum, name+m[1])
	}
	mark(fmt.Sprintf("bvisor-end members=3 crc32=%08x", sum.Sum32()))
	must(t, out.Close())
	equal(t, "skipped", apply(t, imported(t, dir, archive.Bytes()), dir, bvisor.ApplyOptions{}), "hook:+.git/hooks/h hook:-a")
	equal(t, "the host", harness.Native(t, dir, texts), "a=report ")
}

func TestAnArchiveOfOneDirectoryHasBothHalvesOfAMove(t *testing.T) {
	t.Parallel()
	cfg, sb := inProject(t, `mkdir d; echo F >d/f; echo A >a; echo B >b; touch ../file; sleep 0.02`,
		`rm ../file; mkdir ../file; mv d ../file; cp a /tmp; rm a b; echo unrelated | tee /tmp/u ../u`)
	cfg.Import = bytes.NewReader(export(t, sb, "."))
	second := harness.New(t, cfg)
	equal(t, "skipped", apply(t, second, cfg.Dir, bvisor.ApplyOptions{}), "outside:-a outside:-d outside:-d/f")
	equal(t, "the sandbox", harness.Bash(t, second, "cd ..; "+texts+"; cd /tmp; "+texts), "file/d/f=F a=A ")
}

func TestADeletionGoesAheadOnceTheMovedDataIsRemoved(t *testing.T) {
	t.Parallel()
	cfg, sb := inProject(t, `mkdir d; echo F >d/f; echo A >a; sleep 0.02`, `mv a d /tmp`)
	result, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
	must(t, err)
	equal(t, "where it went", result.Skipped[0].MovedTo, "/tmp/a")
	harness.Bash(t, sb, `rm -r /tmp/a /tmp/d`)
	equal(t, "skipped", apply(t, sb, cfg.Dir, bvisor.ApplyOptions{}), "")
	equal(t, "the host", harness.Native(t, cfg.Dir, names), "")
}

func TestHoldingBackCopiesNothing(t *testing.T) {
	harness.PortableOnly(t, "moving a host file copies it")
	t.Parallel()
	dir := harness.Fixture(t, `mkdir d; head -c 3000000 /dev/urandom | tee d/f >g; sleep 0.02`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Limits: bvisor.Limits{Disk: 1 << 20}})
	harness.Bash(t, sb, `mv d g /tmp`)
	equal(t, "skipped", apply(t, sb, dir, bvisor.ApplyOptions{}), "outside:-d outside:-d/f outside:-g")
	harness.Bash(t, sb, `cmp /tmp/d/f /tmp/g`)
}

func TestChangesOutsideAreCounted(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]int{
		`touch f /tmp/t /dev/shm/s; mkdir -p ../home/.cache/pip; touch ../home/.cache/pip/x; : >>../archive/old`: 0,
		`touch ../new; rm ../archive/old`: 2,
		`mkdir ../n; touch ../n/{1,2}`:    3,
	} {
		_, sb := inProject(t, `touch ../archive/old`, script)
		result, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
		if must(t, err); result.Outside != want {
			t.Errorf("%s: %d changes outside, want %d", script, result.Outside, want)
		}
	}
}

func TestCLISaysWhatItHeldBack(t *testing.T) {
	t.Parallel()
	cfg, _ := inProject(t, `mkdir data; echo 1 >data/report; echo old >f; sleep 0.02`, "")
	run := func(script string) string {
		_, notes := cli(t, cfg.Dir, 0, "--apply", "sh", "-c", script)
		equal(t, "the host", harness.Native(t, cfg.Dir, texts), "data/report=1 f=old ")
		return strings.ReplaceAll(notes, strings.TrimSuffix(cfg.Dir, "p"), "")
	}
	equal(t, "after scratch work", run(`touch /tmp/t`), "")
	equal(t, "after a move", run(`mv data ../archive/`),
		`bvisor: not applied: "p/data" (deleted): its data was moved to "archive/data", which is not written: it is outside the applied directories
bvisor: not applied: 2 changes outside the applied directories
`)
	notes := run(`mv f /tmp/f; echo new >f`)
	saved := regexp.MustCompile(`--import (\S+)`).FindStringSubmatch(notes)
	if saved == nil {
		t.Fatalf("the new content was not saved: %q", notes)
	}
	defer func() { must(t, os.Remove(saved[1])) }()
	text, _ := cli(t, cfg.Dir, 0, "--import", saved[1], "cat", "f")
	equal(t, "the saved work", text, "new\n")
}
