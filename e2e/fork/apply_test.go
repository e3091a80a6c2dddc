package fork

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const (
	movable = `mkdir -p d/sub; echo old >d/x; echo deep >d/sub/y; ln -s x d/l; echo file >f; echo linked >h; ln h h2
		head -c 1500000 /dev/urandom >d/large; sleep 0.02`
	tree = `find . -printf '%p %M %l\n' | LC_ALL=C sort; find . -type f -exec cksum {} + | LC_ALL=C sort`
)

func inMovable(t *testing.T, cfg bvisor.Config, script string) (string, *bvisor.Sandbox) {
	cfg.Dir = harness.Dir(t)
	harness.Native(t, cfg.Dir, movable)
	sb := harness.New(t, cfg)
	harness.Bash(t, sb, script)
	return cfg.Dir, sb
}

func apply(t *testing.T, sb *bvisor.Sandbox) *bvisor.ApplyResult {
	t.Helper()
	result, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
	must(t, err)
	return result
}

func TestAFamilyKeepsWhatItMovedWhenOneApplies(t *testing.T) {
	for _, script := range []string{
		`mv d e`, `mv d old; mkdir d; echo new | tee d/x d/added`, `mv f g; mv d/sub .; mv d/x f`, `ln f g; rm f h`, `mv f t; mv d f; mv t d`,
	} {
		for applier := range 3 {
			t.Run(fmt.Sprint(script, " ", applier), func(t *testing.T) {
				t.Parallel()
				dir, parent := inMovable(t, bvisor.Config{}, script)
				want := harness.Bash(t, parent, tree)
				between := fork(t, parent)
				family := []*bvisor.Sandbox{parent, fork(t, parent), fork(t, between)}
				must(t, between.Close())
				apply(t, family[applier])
				for _, sb := range family {
					expect(t, sb, tree, want)
				}
				next, last := family[(applier+1)%3], family[(applier+2)%3]
				if again := apply(t, next); len(again.Applied)+len(again.Skipped) > 0 {
					t.Errorf("the same changes were applied again: %v", again)
				}
				must(t, last.Reset(harness.Context(t)))
				for _, sb := range family {
					expect(t, sb, tree, want)
				}
				harness.SameLines(t, want, harness.Native(t, dir, tree))
			})
		}
	}
}

func TestAForksOwnMoveOutlastsAnotherApply(t *testing.T) {
	_, parent := inMovable(t, bvisor.Config{}, "")
	child := fork(t, parent)
	want := harness.Bash(t, child, `mv d /tmp/d; chmod 600 f; cd /tmp/d; `+tree)
	harness.Bash(t, parent, `echo new | tee d/x d/added h; chmod 700 d; rm -r d/sub f`)
	apply(t, parent)
	expect(t, child, `cd /tmp/d; `+tree, want)
	expect(t, child, `cat f h`, "file\nnew\n")
}

func TestApplyWritesNothingIfAForkHasNoRoomForItsCopy(t *testing.T) {
	harness.NotInUserOverlay(t, "the move itself copies the files")
	dir, parent := inMovable(t, bvisor.Config{Limits: bvisor.Limits{Disk: 1 << 20}}, `mv d e`)
	child, before := fork(t, parent), harness.Native(t, dir, tree)
	if _, err := parent.Apply(harness.Context(t), bvisor.ApplyOptions{}); err == nil || !strings.Contains(err.Error(), "d/large") {
		t.Errorf("got %v", err)
	}
	harness.SameLines(t, before, harness.Native(t, dir, tree))
	must(t, child.Close())
	apply(t, parent)
}

func TestForksApplyAtOnce(t *testing.T) {
	dir, parent := inMovable(t, bvisor.Config{}, `mv d e`)
	want := harness.Bash(t, parent, tree)
	family := []*bvisor.Sandbox{parent, fork(t, parent), fork(t, parent), fork(t, parent)}
	late := make([]*bvisor.Sandbox, len(family))
	errs := make([]error, 2*len(family))
	var all sync.WaitGroup
	for i, sb := range family {
		all.Go(func() { _, errs[2*i] = sb.Apply(harness.Context(t), bvisor.ApplyOptions{}) })
		all.Go(func() { late[i], errs[2*i+1] = sb.Fork(harness.Context(t)) })
	}
	all.Wait()
	for _, err := range errs {
		must(t, err)
	}
	for _, sb := range append(family, late...) {
		expect(t, sb, tree, want)
		must(t, sb.Close())
	}
	harness.SameLines(t, want, harness.Native(t, dir, tree))
}

// Each rename either comes first and keeps its data, or finds its source gone.
func TestAForkRenamesWhileAnotherApplies(t *testing.T) {
	harness.Require(t, "python3")
	dir := harness.Dir(t)
	harness.Native(t, dir, `mkdir d{1..1500}; for d in d*; do echo kept >$d/f; done`)
	parent := harness.New(t, bvisor.Config{Dir: dir})
	child := fork(t, parent)
	harness.Bash(t, parent, `rm -r d*`)
	renames := child.Command(harness.Context(t), "python3", "-ISc", `
import os, time
for i in range(1, 1501):
    try: os.rename(f"d{i}", f"e{i}")
    except FileNotFoundError: break
    time.sleep(0.001)`)
	must(t, renames.Start())
	harness.Eventually(t, "the first rename", func() bool { _, err := child.Stat("e1"); return err == nil })
	apply(t, parent)
	must(t, renames.Wait())
	expect(t, child, `for e in e*; do read -r text <$e/f && [ $text = kept ] || echo $e is empty; done`, "")
}
