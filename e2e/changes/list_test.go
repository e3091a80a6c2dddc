package changes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestWhatCountsAsAChange(t *testing.T) {
	t.Parallel()
	const setup = `mkdir -p d/e; echo one >f; echo two >d/g; ln -s f link; echo x >h1; ln h1 d/e/h2`
	dir := harness.Fixture(t, setup)
	sb := harness.New(t, bvisor.Config{Dir: dir})
	otherName := "~d/e/h2 "
	if harness.UserOverlay() { // a change parts a host file from its other names
		otherName = ""
	}
	for _, c := range []struct{ name, script, want string }{
		{"reading", `cat f d/g link; ls -R`, ""},
		{"opening for writing", `: >>f; exec 3<>d/g`, ""},
		{"writing the same", `echo one >f; sed -i s/x/y/ d/g; ln -sf f link; touch h1 d`, ""},
		{"undoing", `mv d x; mv x d; chmod 600 f; chmod 644 f; touch new; rm new`, ""},
		{"the same size and time", `cp -p f r; echo uno >f; touch -r r f; rm r`, "~f"},
		{"each kind", `echo 1 >new; echo 2 >>f; rm d/g`, "-d/g ~f +new"},
		{"attributes", `chmod +x f; chmod 700 d; ln -sf d link`, "~d ~f ~link"},
		{"a new tree", `mkdir -p n/m; touch n/m/f`, "+n +n/m +n/m/f"},
		{"a renamed tree", `mv d/e n`, "-d/e -d/e/h2 +n +n/h2"},
		{"a tree made again", `rm -r d; mkdir d; echo two >d/g`, "-d/e -d/e/h2"},
		{"types", `rm -r d/e f; touch d/e; mkdir f`, "~d/e -d/e/h2 ~f"},
		{"a hard link's other name", `echo y >h1`, otherName + "~h1"},
		{"a hard link's last name", `echo y >h1; rm h1`, otherName + "-h1"},
		{"private directories", `touch /tmp/x /dev/shm/y; echo >/dev/null`, "+/dev/shm/y +/tmp/x"},
	} {
		harness.Bash(t, sb, c.script)
		equal(t, c.name, listed(t, sb, dir), c.want)
		must(t, sb.Reset(harness.Context(t)))
	}
	harness.Bash(t, sb, `touch a d/b d/e/c /tmp/x`)
	equal(t, "chosen directories", listed(t, sb, dir, "d/e", "/tmp/x", dir+"/d/e/"), tmpOrder(dir, "+d/e/c", "+/tmp/x"))
	_, err := sb.Changes(harness.Context(t), "")
	wantError(t, err, "empty")
}

func tmpOrder(dir, inDir, inTmp string) string {
	if dir < "/tmp" {
		return inDir + " " + inTmp
	}
	return inTmp + " " + inDir
}

func TestSharedPathsAreNoChangeAndAWorkingDirectoryInTmpIs(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("/tmp", "changes-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.Native(t, dir, `mkdir out; echo old >f`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Share: []string{"out"}})
	harness.Bash(t, sb, `touch out/x; mkfifo out/p; echo new >f`)
	equal(t, "changes", listed(t, sb, dir), "~f")
	apply(t, sb, dir, bvisor.ApplyOptions{})
	equal(t, "the host", harness.Native(t, dir, names+"; cat f"), harness.ByEngine("f out out/x new\n", "f out out/p out/x new\n"))
	equal(t, "the sandbox", harness.Bash(t, sb, `touch out/y; `+names), "f out out/p out/x out/y ")
}

func TestJSONKeepsEveryByteOfAName(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, "", `touch $'a\xff' $'b\n"'`)
	changes, err := sb.Changes(harness.Context(t))
	must(t, err)
	text, err := json.Marshal(changes)
	must(t, err)
	var back []bvisor.Change
	must(t, json.Unmarshal(text, &back))
	if !slices.Equal(back, changes) || brief(dir, back) != "+a\xff +b\n\"" || bytes.Count(text, []byte("path_base64")) != 1 {
		t.Errorf("%q came back from %s", back, text)
	}
}

func TestGitAppliesTheDiff(t *testing.T) {
	t.Parallel()
	harness.Require(t, "git")
	dir, sb := project(t, `seq 30 >text; printf end >bare; : >empty; : >filled; seq 3 >emptied; printf '\0a' >bin; printf '\0b' >gone
		echo x >mode; ln -s text link; ln -s text was-link; echo x >was-file; seq 300000 >long; printf 'a\r\nb\r\n' >dos`,
		`sed -i 's/^15$/x/' text; printf ' on' >>bare; rm empty gone; echo 1 >filled; : >emptied; head -c 9999 /dev/urandom >bin
		chmod +x mode; ln -sf bare link; rm was-*; echo x >was-link; ln -s x was-file; echo >>long; printf 'a\r\nc\r\n' >dos
		: >'new empty'; head -c 100 /dev/zero >zeros; for n in ' a' 'b ' 'a b/c' $'t\tn\n' '"q' 'b\s' é $'\xff' a/b; do
			mkdir -p "$(dirname "./$n")"; echo x >"./$n"; done
		mkfifo fifo; mkdir -p void sub/.git .GIT; touch sub/.git/config .GIT/x /tmp/outside; rm -r sub .GIT`)
	patch := checkPatch(t, sb, dir)
	if want := "--- a/text\n+++ b/text\n@@ -12,7 +12,7 @@\n 12\n 13\n 14\n-15\n+x\n 16\n 17\n 18\n"; !strings.Contains(patch, want) {
		t.Errorf("the patch lacks %q", want)
	}
}

func TestDiffInsideARepository(t *testing.T) {
	t.Parallel()
	harness.Require(t, "git")
	top := harness.Dir(t)
	harness.Native(t, top, `git init -q; mkdir sub; echo a >sub/f`)
	sb := harness.New(t, bvisor.Config{Dir: top + "/sub"})
	harness.Bash(t, sb, `echo b >f; echo c >../above; git init -q nested; mkdir .Git; touch .Git/x; ln -s f .gitmodules`)
	var patch bytes.Buffer
	must(t, sb.Diff(harness.Context(t), &patch, "."))
	must(t, os.WriteFile(top+"/patch", patch.Bytes(), 0o644))
	equal(t, "patched", harness.Native(t, top+"/sub", `git apply ../patch; cat f; ls -A . ..`), "b\n.:\nf\n\n..:\n.git\npatch\nsub\n")
}

func TestHiddenFilesStayOutOfDiffsAndArchives(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, `mkdir d; echo SECRET >d/key; echo SECRET >env; echo open >d/f`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"d/key", "env"}})
	harness.Bash(t, sb, `echo mine >env; mv d e`)
	equal(t, "changes", listed(t, sb, dir), "-d -d/f +e +e/f +env")
	out := bytes.NewBuffer(export(t, sb))
	must(t, sb.Diff(harness.Context(t), out, "."))
	if strings.Contains(out.String(), "SECRET") {
		t.Error("a hidden file was shown")
	}
}

func TestRootDoesNotReadForAnotherUser(t *testing.T) {
	t.Parallel()
	if harness.Setting() != harness.Root {
		t.Skip("only root can choose the guests' user")
	}
	dir := harness.Dir(t)
	harness.Native(t, dir, `echo SECRET >key; chmod 600 key; chmod 777 .`)
	sb := harness.New(t, bvisor.Config{Dir: dir, User: "4321:4321"})
	harness.Bash(t, sb, `mv key moved`)
	wantError(t, sb.Export(harness.Context(t), io.Discard), "moved", "permission denied")
	harness.Bash(t, sb, `mv moved key; echo x >mine`)
	apply(t, sb, dir, bvisor.ApplyOptions{})
	equal(t, "owners", harness.Native(t, dir, `stat -c %u key mine`), "0\n4321\n")
}

func TestSparseFilesCostLittle(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, "", `truncate -s 1500M huge; echo end >>huge`)
	ctx := harness.Context(t)
	equal(t, "changes", listed(t, sb, dir), "+huge")
	wantError(t, sb.Diff(ctx, io.Discard, "."), "huge", "1 GiB")
	must(t, sb.Export(ctx, io.Discard))
	apply(t, sb, dir, bvisor.ApplyOptions{})
	equal(t, "the host", harness.Native(t, dir, `tail -c 4 huge; [ "$(stat -c %b huge)" -lt 9999 ]; stat -c %s huge`), "end\n1572864004\n")
}

func TestEndedContextsAndSandboxes(t *testing.T) {
	t.Parallel()
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, "")})
	harness.Bash(t, sb, `touch f`)
	check := func(ctx context.Context, want error) {
		t.Helper()
		_, listErr := sb.Changes(ctx)
		_, applyErr := sb.Apply(ctx, bvisor.ApplyOptions{})
		for i, err := range []error{listErr, applyErr, sb.Diff(ctx, io.Discard, "."), sb.Export(ctx, io.Discard)} {
			if !errors.Is(err, want) {
				t.Errorf("call %d: got %v, want %v", i, err, want)
			}
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	check(ended, context.Canceled)
	must(t, sb.Close())
	check(t.Context(), bvisor.ErrClosed)
}

func TestLookingWhileGuestsWrite(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `mkdir d; echo x >d/f`, `echo 1 >stable
		(for i in {1..3000}; do echo $i >a; mv a b; mv d e; mv e d; rm b; done) >/dev/null 2>&1 &`)
	for range 20 {
		if got := listed(t, sb, dir); !strings.HasSuffix(got, "+stable") {
			t.Fatalf("changes: %q", got)
		}
		must(t, sb.Diff(harness.Context(t), io.Discard, "."))
		export(t, sb)
	}
	must(t, sb.KillAll(harness.Context(t)))
	equal(t, "processes left", harness.Bash(t, sb, `cd /proc; for p in [0-9]*; do case $p in 1|$$|$PPID) ;; *) echo $p;; esac; done`), "")
}
