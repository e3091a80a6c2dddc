package e2e

import (
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// Before Linux 6.6 the kernel engine's copy of a file has none, which is no reason to take them from the host.
func TestApplyKeepsTheHostsXattrs(t *testing.T) {
	t.Parallel()
	harness.Require(t, "setfattr")
	const (
		setup = `mkdir filled dir; for f in edited chmodded moved both linked replaced dir/below; do echo host >$f; done
			setfattr -n user.mark -v host * dir/below`
		script = `echo guest >>edited; chmod 600 chmodded; : >filled/new; mv moved away; mv both other; echo guest >>other
			ln linked link; mv dir renamed; echo guest >>renamed/below; rm replaced; echo guest >replaced`
		show = `getfattr -d * renamed/below`
	)
	want := harness.Native(t, harness.Dir(t), setup+"\n"+script+"\n"+show)
	dir := harness.Dir(t)
	harness.Native(t, dir, setup)
	sb := harness.New(t, bvisor.Config{Dir: dir})
	harness.Bash(t, sb, script)
	_, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
	must(t, err)
	harness.SameLines(t, want, harness.Native(t, dir, show))
}

func TestAutoGivesAnEngineThatHasXattrs(t *testing.T) {
	t.Parallel()
	harness.Require(t, "setfattr")
	sb := harness.New(t, bvisor.Config{Dir: harness.Dir(t), Engine: bvisor.AutoEngine})
	equal(t, "the value", harness.Bash(t, sb, ": >f; setfattr -n user.k -v v f; getfattr --only-values -n user.k f"), "v")
}
