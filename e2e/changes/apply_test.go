package changes

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// contents is a script that describes a tree but for its times.
const contents = `find . -printf '%p %M %l\n' | LC_ALL=C sort; find . -type f -exec sha1sum {} + | LC_ALL=C sort`

func TestApplyWritesOnlyTheChosenDirectories(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `mkdir a b; echo old >a/f; echo old >b/f`, `echo new | tee a/f b/f; mkdir -p x/y; touch x/y/f x/g`)
	before, err := os.Open(dir + "/a/f")
	must(t, err)
	defer before.Close()
	result, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{Dirs: []string{"a", "x/y"}})
	must(t, err)
	equal(t, "applied", brief(dir, result.Applied), "~a/f +x +x/y +x/y/f")
	equal(t, "the host", harness.Native(t, dir, names+"; cat a/f b/f"), "a a/f b b/f x x/y x/y/f new\nold\n")
	equal(t, "left", listed(t, sb, dir), "~b/f +x/g")
	old := make([]byte, 4)
	_, err = before.Read(old)
	must(t, err)
	equal(t, "what an earlier reader gets", string(old), "old\n")

	apply(t, sb, dir, bvisor.ApplyOptions{})
	harness.Unchanged(t, dir)
	result, err = sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
	must(t, err)
	equal(t, "applied again", brief(dir, result.Applied), "")
}

func TestApplyStopsTheGuests(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, "", "")
	cmd := sb.Command(harness.Context(t), "sleep", "100")
	must(t, cmd.Start())
	apply(t, sb, dir, bvisor.ApplyOptions{})
	if _ = cmd.Wait(); cmd.Result.Reason != bvisor.Killed {
		t.Errorf("the command ended by %q", cmd.Result.Reason)
	}
}

func TestTheSandboxKeepsWhatItMovedAway(t *testing.T) {
	harness.NotInUserOverlay(t, tmpIsApart)
	t.Parallel()
	dir, sb := project(t, `mkdir -p d/e; echo 1 >d/e/f; head -c 2000000 /dev/zero >d/big; echo 2 >g; echo 3 >h`,
		`mv d g /tmp 2>/dev/null; ln h /tmp/h; rm h`)
	equal(t, "skipped", apply(t, sb, dir, bvisor.ApplyOptions{}), "outside:-d outside:-d/big outside:-d/e outside:-d/e/f outside:-g outside:-h")
	// With other copies on the host, the originals can go.
	harness.Bash(t, sb, `ln /tmp/g g2; ln /tmp/h h2; mkdir n; ln /tmp/d/big /tmp/d/e/f n`)
	apply(t, sb, dir, bvisor.ApplyOptions{})
	equal(t, "the host", harness.Native(t, dir, names+`; touch d/late`), "d d/e g2 h2 n n/big n/f ")
	equal(t, "the sandbox", harness.Bash(t, sb, `cd /tmp; cat d/e/f g h; wc -c <d/big; ls d`), "1\n2\n3\n2000000\nbig\ne\n")
}

func TestApplyFromAFork(t *testing.T) {
	t.Parallel()
	dir, parent := project(t, `echo host >f`, `echo prepared >p`)
	var forks [2]*bvisor.Sandbox
	for i, text := range []string{"first", "second"} {
		fork, err := parent.Fork(harness.Context(t))
		must(t, err)
		t.Cleanup(func() { must(t, fork.Close()) })
		harness.Bash(t, fork, "echo "+text+" >f")
		forks[i] = fork
	}
	apply(t, forks[0], dir, bvisor.ApplyOptions{})
	equal(t, "the host", harness.Native(t, dir, `cat f p`), "first\nprepared\n")
	equal(t, "the other fork", conflicts(t, forks[1], dir), "f")
	equal(t, "the parent", harness.Bash(t, parent, `cat p`), "prepared\n")
}

func conflicts(t *testing.T, sb *bvisor.Sandbox, dir string) string {
	t.Helper()
	before := harness.Snap(t, dir)
	_, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
	var conflict *bvisor.ConflictError
	if !errors.As(err, &conflict) {
		must(t, err)
		return ""
	}
	for _, change := range before.Diff(harness.Snap(t, dir)) {
		t.Errorf("in spite of the conflict: %s", change)
	}
	return strings.ReplaceAll(strings.Join(conflict.Paths, " "), dir+"/", "")
}

func TestConflicts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, guest, host, want string }{
		{"both edit", `echo g | tee f d/f`, `echo h | tee f d/f`, "d/f f"},
		{"the host hides its edit", `echo g >f`, `cp -p f r; echo 2 >f; touch -r r f; rm r`, "f"},
		{"both add", `echo g >n`, `echo h >n`, "n"},
		{"the guest deletes", `rm f`, `echo h >f`, "f"},
		{"the host deletes", `echo g >f`, `rm f`, "f"},
		{"the host deletes the directory", `touch d/n`, `rm -r d`, "d"},
		{"the host adds to what the guest deletes", `rm -r d`, `touch d/n`, "d/n"},
		{"the host edits in what the guest moves", `mv d /tmp/d`, `sleep 0.02; echo h >d/f`, "d/f"},
		{"both change a mode", `chmod 700 d`, `chmod 750 d`, "d"},
		{"other files", `echo g >f; touch d/n`, `echo h >d/f; touch d/m; chmod 750 d`, ""},
		{"the same edit", `echo same | tee f n; rm d/f`, `echo same | tee f n; rm d/f`, ""},
		{"the guest only opens", `: >>f; : >>d/f`, `echo h >f; rm d/f`, ""},
		{"the same new directory", `mkdir n; touch n/g`, `mkdir n; touch n/h`, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dir, sb := project(t, `mkdir d; echo 1 | tee f d/f; sleep 0.02`, "touch a; "+c.guest)
			harness.Native(t, dir, c.host)
			// An archive keeps the conflict.
			if c.want != "" {
				equal(t, "conflicts after an import", conflicts(t, imported(t, dir, export(t, sb)), dir), c.want)
			}
			hostOnly := harness.Native(t, dir, `grep -rx h . || :; find . -name h -o -name m; stat -c %a d 2>&1 || :`)
			equal(t, "conflicts", conflicts(t, sb, dir), c.want)
			equal(t, "the host's work", harness.Native(t, dir, `grep -rx h . || :; find . -name h -o -name m; stat -c %a d 2>&1 || :`), hostOnly)
		})
	}
}

func TestNoLinkLeadsAWriteElsewhere(t *testing.T) {
	t.Parallel()
	decoy := harness.Fixture(t, `echo decoy >f; echo decoy >linked`)
	dir, sb := project(t, `ln -s `+decoy+` out; ln -s `+decoy+` replaced; ln -s `+decoy+`/f file; mkdir swapped emptied; touch emptied/f`,
		`echo x >out/f; rm replaced file; mkdir replaced; echo x | tee replaced/f file; rm -r emptied; ln -s `+decoy+` emptied
		ln `+decoy+`/linked hard; chmod 600 hard`)
	apply(t, sb, dir, bvisor.ApplyOptions{})
	equal(t, "the host", harness.Native(t, dir, `cat replaced/f file hard; stat -c %h hard; readlink emptied`), "x\nx\ndecoy\n1\n"+decoy+"\n")

	_, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{Dirs: []string{"emptied"}})
	wantError(t, err, "symlink")

	harness.Bash(t, sb, `echo x >swapped/new`)
	harness.Native(t, dir, `rmdir swapped; ln -s `+decoy+` swapped`)
	equal(t, "conflicts", conflicts(t, sb, dir), "swapped")

	harness.Bash(t, sb, `cd /; mv `+dir+` /tmp/project; ln -s `+decoy+` `+dir)
	_, err = sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
	wantError(t, err, "not a directory in the sandbox")
}

func TestAHostHardLinkIsNotWrittenThrough(t *testing.T) {
	t.Parallel()
	dir := harness.Dir(t)
	harness.Native(t, dir, `mkdir store project; echo old | tee store/f store/g; ln store/* project`)
	sb := harness.New(t, bvisor.Config{Dir: dir + "/project"})
	harness.Bash(t, sb, `echo new >f; chmod 600 g`)
	apply(t, sb, dir, bvisor.ApplyOptions{})
	equal(t, "the host", harness.Native(t, dir, `cat project/f store/f; stat -c %a project/g store/g`), "new\nold\n600\n644\n")
}

func TestNoPrivilegeSpecialFileOrHiddenPathGetsThrough(t *testing.T) {
	t.Parallel()
	dir := harness.Dir(t)
	harness.Native(t, dir, `mkdir d keys; echo secret | tee d/env keys/id; touch d/f own; chmod 4755 own`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"d/env", "keys", "absent"}})
	harness.Bash(t, sb, `touch s; chmod 6755 s; ln own link; mkdir -m 2755 g; mkfifo p; rm -r d; mkdir keys; echo x | tee keys/id absent`)
	const skipped = "hidden:+absent hidden:-d hidden:+keys hidden:+keys/id special:+p"
	equal(t, "skipped", apply(t, sb, dir, bvisor.ApplyOptions{AllowHooks: true}), skipped)
	equal(t, "the host", harness.Native(t, dir, names+`; stat -c %a s link g; cat d/env keys/id`),
		"d d/env g keys keys/id link own s 755\n755\n755\nsecret\nsecret\n")
	equal(t, "the sandbox", harness.Bash(t, sb, names+`; cat keys/id`), "absent g keys keys/id link own p s x\n")
	equal(t, "skipped again", apply(t, sb, dir, bvisor.ApplyOptions{}), skipped)

	name := "/tmp/" + strings.ReplaceAll(dir, "/", "-")
	harness.Bash(t, sb, `touch `+name)
	if got := apply(t, sb, dir, bvisor.ApplyOptions{Dirs: []string{"/tmp"}}); !strings.Contains(got, "hidden:+"+name) {
		t.Errorf("the private /tmp: %q", got)
	}
}

func TestChangesThatRunCodeNeedTheOptIn(t *testing.T) {
	t.Parallel()
	harness.Require(t, "git")
	const repository = `mkdir -p .git/{objects,refs/heads,hooks,modules/m/hooks,worktrees/w} scripts; echo 'ref: refs/heads/main' >.git/HEAD; touch .git/config; `
	for _, c := range []struct{ name, host, guest, want string }{
		{"hook", ``, `touch .git/hooks/pre-commit`, "+.git/hooks/pre-commit"},
		{"config", ``, `git config core.pager x`, "~.git/config"},
		{"deleted hook", `touch .git/hooks/h`, `rm .git/hooks/h`, "-.git/hooks/h"},
		{"moved into hooks", `echo x >scripts/h`, `mv scripts/h .git/hooks`, "+.git/hooks/h -scripts/h"},
		{"submodule", ``, `touch .git/modules/m/{config,hooks/h}`, "+.git/modules/m/config +.git/modules/m/hooks/h"},
		{"worktree", ``, `touch .git/{commondir,worktrees/w/config.worktree}`, "+.git/commondir +.git/worktrees/w/config.worktree"},
		{"rebase", ``, `mkdir .git/rebase-merge`, "+.git/rebase-merge"},
		{".git file", ``, `echo 'gitdir: ../x' >scripts/.git`, "+scripts/.git"},
		{"symlinks", ``, `ln -s .. scripts/.git; ln -s ../../scripts .git/modules/n`, "+.git/modules/n +scripts/.git"},
		{"case", ``, `cd scripts; mkdir .GIT $'.g\xe2\x80\x8cit' '.git.'; touch .GIT/CONFIG $'.g\xe2\x80\x8cit/config' .git./Config`,
			"+scripts/.GIT/CONFIG +scripts/.git./Config +scripts/.g\u200cit/config"},
		{"bare repository", ``, `mkdir -p b/{objects,refs}; touch b/{HEAD,config}`, "+b/config"},
		{"bare repository in two steps", `mkdir -p b/{objects,refs}; touch b/config`, `touch b/HEAD`, "+b/HEAD"},
		{"linked hook", `ln -s ../../scripts/h .git/hooks/h`, `touch scripts/h`, "+scripts/h"},
		{"hooksPath", `git config core.hooksPath .husky/_`, `ln -s scripts .husky`, "+.husky"},
		{"hooksPath, with the settings in the way", `git config core.hooksPath scripts`, `rm .git/config; mkdir .git/config; touch .git/config/x scripts/h`,
			"~.git/config +.git/config/x +scripts/h"},
		{"included settings", `git config include.path ../team.cfg`, `touch team.cfg`, "+team.cfg"},
		{"user's settings", ``, `touch .gitconfig`, "+.gitconfig"},
		{"ordinary work", ``, `mkdir hooks; touch config hooks/h; git add .; git -c user.name=n -c user.email=e commit -qm m; git branch config`, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dir, sb := project(t, repository+c.host, "touch fine; "+c.guest)
			seen := harness.Bash(t, sb, contents)
			equal(t, "skipped", strings.ReplaceAll(apply(t, sb, dir, bvisor.ApplyOptions{}), "hook:", ""), c.want)
			equal(t, "what the host lacks", listed(t, sb, dir), c.want)
			harness.SameLines(t, seen, harness.Bash(t, sb, contents))
			equal(t, "skipped with the opt-in", apply(t, sb, dir, bvisor.ApplyOptions{AllowHooks: true}), "")
			harness.SameLines(t, seen, harness.Native(t, dir, contents))
		})
	}
}

func TestMovingARepositoryKeepsItsHooksUntilTheOptIn(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `mkdir -p a/.git/hooks; echo 1 >a/.git/config; echo 2 >a/.git/hooks/h; echo 3 >a/f; sleep 0.02`, `mv a b`)
	seen := harness.Bash(t, sb, contents)
	apply(t, sb, dir, bvisor.ApplyOptions{})
	equal(t, "the host", harness.Native(t, dir, names), "a a/.git a/.git/config a/.git/hooks a/.git/hooks/h b b/.git b/f ")
	harness.SameLines(t, seen, harness.Bash(t, sb, contents))
	apply(t, sb, dir, bvisor.ApplyOptions{AllowHooks: true})
	harness.SameLines(t, seen, harness.Native(t, dir, contents))
}

func TestReadOnlyDirectories(t *testing.T) {
	t.Parallel()
	dir, sb := project(t, `mkdir -p kept gone/d; touch kept/f gone/d/f; chmod -R a-w kept gone`,
		`chmod -R u+w kept gone; rm -r gone; echo x >kept/f; mkdir -p new/d; touch new/d/f; chmod -R a-w kept new`)
	seen := harness.Bash(t, sb, contents)
	apply(t, sb, dir, bvisor.ApplyOptions{})
	harness.SameLines(t, seen, harness.Native(t, dir, contents))
}

func TestAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	if harness.Setting() != harness.Root {
		t.Skip("only root can mount a small filesystem")
	}
	// The mount is made in a copy of this test with a mount namespace of its own.
	dir := os.Getenv("SMALL_DISK")
	if dir == "" {
		again := exec.CommandContext(harness.Context(t), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
		again.Env = append(os.Environ(), "SMALL_DISK="+harness.Dir(t))
		again.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		if out, err := again.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	must(t, unix.Mount("small", dir, "tmpfs", 0, "size=1m"))
	harness.Native(t, dir, `echo old | tee a gone z`)
	before := harness.Native(t, dir, contents)
	sb := harness.New(t, bvisor.Config{Dir: dir})
	harness.Bash(t, sb, `echo new >a; rm gone; mkdir -p n/m; touch n/m/f; head -c 2000000 /dev/urandom >z`)
	seen := harness.Bash(t, sb, contents)
	_, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
	if wantError(t, err, dir+"/z", "nothing was written"); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("got %v, want ENOSPC", err)
	}
	harness.SameLines(t, before, harness.Native(t, dir, contents))
	must(t, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=4m"))
	apply(t, sb, dir, bvisor.ApplyOptions{})
	harness.SameLines(t, seen, harness.Native(t, dir, contents))
}
