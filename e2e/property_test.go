package e2e

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

//go:embed testdata/fileops.py
var fileOps []byte

// hostTree is what the random operations start from.
const hostTree = `
mkdir top; cd top; mkdir -p a/a/a a/b b/e $'\xff\xfe' d
for f in c a/c a/a/c a/a/a/d b/.wh.a $'\xff\xfe/x y' $'b/\xff\xfe'; do echo "host $f" >"$f"; done
ln a/c b/c; chmod 444 a/a/c; chmod 755 c; setfattr -n user.one -v host c a/b
ln -s a/a e; ln -s ../c a/d; ln -s absent b/a; ln -s b b/b
find . -exec touch -h -d 2005-05-05 {} +`

func TestRandomFileOperationsMatchAPlainCopy(t *testing.T) {
	t.Parallel()
	compareRandomOperations(t, 1, 12)
}

func TestSoakRandomFileOperations(t *testing.T) {
	harness.Soak(t)
	compareRandomOperations(t, 13, 500)
}

func compareRandomOperations(t *testing.T, firstSeed, lastSeed int) {
	const steps = 500
	harness.Require(t, "python3", "setfattr")
	program := filepath.Join(harness.Dir(t), "fileops.py")
	must(t, os.WriteFile(program, fileOps, 0o644))
	first := ""
	if harness.UserOverlay() { // see userOverlayDiffers
		first = "cd top; cp a/c copy; rm a/c b/c; ln copy a/c; mv copy b/c; for dir in a b d $'\\xff\\xfe'; do mv \"$dir\" moved; mv moved \"$dir\"; done; cd ..\n"
	}
	if harness.KernelEngineBefore(harness.TmpfsXattrs) {
		first += "export NO_XATTRS=1\n"
	}
	for seed := firstSeed; seed <= lastSeed; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			// A crash is compared too: the line that led to it says more.
			log := harness.Compare(t, hostTree, first+fmt.Sprintf("python3 -I -u %s %d %d 2>&1 || echo crashed", program, seed, steps))
			if worked := strings.Count(log, "-> ok"); worked < steps/10 || strings.HasSuffix(log, "crashed\n") {
				t.Errorf("%d of %d operations succeeded, and the log ends:\n%s", worked, steps, log[max(0, len(log)-600):])
			}
		})
	}
}
