package changes

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

//go:embed testdata/tree.py
var treeProgram []byte

// treeTool returns the start of a command line that runs tree.py.
func treeTool(t *testing.T) string {
	harness.Require(t, "python3")
	program := filepath.Join(harness.Dir(t), "tree.py")
	must(t, os.WriteFile(program, treeProgram, 0o644))
	return "python3 -IS " + program
}

const hostTree = `
mkdir -p a/a/a a/b b/d 'x y' d
for f in c a/c a/a/c a/a/a/d b/.wh.a 'x y/-' b/d/a; do echo host >"$f"; done
seq 100 >a/a/b; printf '\0binary' >b/b
ln a/c b/c; ln a/a/b d/a; chmod 444 a/a/c; chmod 755 c; setfattr -n user.one -v host c a/b
ln -s a/a ./-; ln -s ../c a/d; ln -s absent b/a
find . -exec touch -h -d 2005-05-05 {} +`

// asGitSees is a script that describes what a patch carries.
const asGitSees = `find . -type f -perm -100 -printf 'x %p\n' -o -type l -printf '%p -> %l\n' | LC_ALL=C sort
find . -type f -exec sha1sum {} + | LC_ALL=C sort`

func TestRandomChanges(t *testing.T) {
	t.Parallel()
	checkRandomChanges(t, 1, 4)
}

func TestSoakRandomChanges(t *testing.T) {
	harness.Soak(t)
	checkRandomChanges(t, 5, 300)
}

// checkRandomChanges checks that the diff, the archive and Apply each turn a copy of the host's
// tree into the one that the guest saw. The second round goes on from the first Apply.
func checkRandomChanges(t *testing.T, firstSeed, lastSeed int) {
	harness.Require(t, "git", "setfattr")
	tool := treeTool(t)
	show := tool + " show"
	if harness.UserOverlay() { // any copy-up parts a host file from its other names, even one that changes nothing
		show += " unlinked"
	}
	for seed := firstSeed; seed <= lastSeed; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			dir, sb := project(t, hostTree, "")
			for round, steps := range []int{10 + seed%4*30, 30} {
				seen := harness.Bash(t, sb, fmt.Sprintf("%s change %d %d; %s", tool, seed*2+round, steps, show))
				seenWithTimes := harness.Bash(t, sb, tool+" show times")
				changes := listed(t, sb, dir)
				if changes == "" && round == 0 {
					t.Fatal("the run changed nothing")
				}
				checkPatch(t, sb, dir)

				second := imported(t, dir, export(t, sb))
				harness.SameLines(t, seenWithTimes, harness.Bash(t, second, tool+" show times"))
				equal(t, "the changes after an import", listed(t, second, dir), changes)
				if (seed+round)%3 == 0 {
					sb = second
				}

				equal(t, "skipped", apply(t, sb, dir, bvisor.ApplyOptions{}), "")
				harness.SameLines(t, seen, harness.Native(t, dir, show))
				harness.SameLines(t, seen, harness.Bash(t, sb, show))
				equal(t, "the changes after Apply", listed(t, sb, dir), "")
			}
		})
	}
}

// checkPatch applies the sandbox's diff to a copy of dir, and returns it.
func checkPatch(t *testing.T, sb *bvisor.Sandbox, dir string) string {
	t.Helper()
	var patch bytes.Buffer
	must(t, sb.Diff(harness.Context(t), &patch, "."))
	scratch := harness.Dir(t)
	must(t, os.WriteFile(scratch+"/patch", patch.Bytes(), 0o644))
	// git cannot replace a directory that holds an empty one, since it knows of neither.
	patched := harness.Native(t, scratch, "cp -a "+dir+` copy; cd copy; chmod -R u+w .; find . -mindepth 1 -type d -empty -delete
		[ ! -s ../patch ] || git apply --whitespace=nowarn ../patch; `+asGitSees)
	harness.SameLines(t, harness.Bash(t, sb, asGitSees), patched)
	return patch.String()
}
