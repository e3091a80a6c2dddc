package places

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const (
	project = "mkdir -p p/{tree/sub,gone}; cd p; for f in edited removed mode tree/sub/moved gone/f; do echo $f >$f; done; "
	work    = "echo more >>edited; rm -r removed gone; chmod +x mode; mv tree renamed; mkdir new; echo new >new/file; ln -s edited soft"
)

func export(t *testing.T, sb *bvisor.Sandbox) *bytes.Buffer {
	t.Helper()
	var archive bytes.Buffer
	if err := sb.Export(harness.Context(t), &archive); err != nil {
		t.Fatal(err)
	}
	return &archive
}

func TestChangesMapBackToTheSource(t *testing.T) {
	harness.InOneSetting(t)
	harness.Require(t, "git")
	want := harness.Native(t, harness.Dir(t), project+work+"; "+contents)
	check := func(dir string) { t.Helper(); harness.SameLines(t, want, harness.Native(t, dir+"/p", contents)) }

	// The source is below the top of its repository.
	first := hostDir(t, "git init -q; "+project)
	sb := harness.New(t, mounted(t, first, "p:/workspace"))
	harness.Bash(t, sb, work)
	var patch strings.Builder
	if err := sb.Diff(harness.Context(t), &patch, "."); err != nil {
		t.Fatal(err)
	}
	check(hostDir(t, "git init -q; "+project+"git apply <<'END'\n"+patch.String()+"END"))

	// Files of the other source alone keep it from passing for a copy.
	second := hostDir(t, project+"echo other | tee only{1..9} >/dev/null")
	cfg := mounted(t, second, "p:/workspace")
	cfg.Import = export(t, sb)
	apply(t, harness.New(t, cfg))
	harness.Native(t, second, "rm p/only?")
	check(second)

	unmounted := hostDir(t, project)
	apply(t, harness.New(t, bvisor.Config{Dir: unmounted + "/p", Import: export(t, sb)}))
	check(unmounted)

	harness.Bash(t, sb, "chmod 750 .")
	apply(t, sb)
	check(first)
	harness.SameLines(t, "750\n", harness.Native(t, first, "stat -c %a p"))
	harness.SameLines(t, want, harness.Bash(t, sb, "ls / | grep -qx workspace; "+contents)+listed(t, sb))
}

func TestAnArchiveFromTheSourcesOwnPath(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, project)
	sb := harness.New(t, bvisor.Config{Dir: dir})
	want := harness.Bash(t, sb, "cd p; "+work+"; "+contents)
	cfg := mounted(t, dir, "p:/workspace")
	cfg.Import = export(t, sb)
	harness.SameLines(t, want, harness.Bash(t, harness.New(t, cfg), contents))

	cfg = mounted(t, dir, "p:"+dir+"/p:ro")
	cfg.Dir, cfg.Import = dir, export(t, sb)
	refused(t, cfg, "read-only mount")
}

func TestAnArchiveAppliesToAMountFromTheWorkingDirectory(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir p q")
	sb := harness.New(t, mounted(t, dir, "p:/workspace"))
	harness.Bash(t, sb, "echo made >file")
	if err := os.WriteFile(dir+"/a.tar", export(t, sb).Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := harness.Command(t, "--mount", "q:/workspace", "--import", "a.tar", "--apply", "true")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil || strings.Contains(string(out), "not applied") {
		t.Errorf("%q, %v", out, err)
	}
	harness.SameLines(t, "made\n", harness.Native(t, dir, "cat q/file"))
}

func TestApplyGuardsTheSource(t *testing.T) {
	harness.InOneSetting(t)
	harness.Require(t, "git")
	dir := hostDir(t, "mkdir other; "+project+"git init -q; git config core.hooksPath $PWD/checks")
	sb := harness.New(t, mounted(t, dir, "p:/workspace", "other:/other"))
	harness.Bash(t, sb, "mkdir checks; echo false >checks/pre-commit; mv removed /other; echo guest >edited")
	harness.Native(t, dir, "echo host >p/edited")
	if _, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{}); !errors.As(err, new(*bvisor.ConflictError)) {
		t.Fatalf("Apply: %v, want a conflict", err)
	}
	if _, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{OnConflict: bvisor.SkipOnConflict}); err != nil {
		t.Fatal(err)
	}
	harness.SameLines(t, "host\nremoved\n", harness.Native(t, dir, "test ! -e p/checks/pre-commit; cat p/edited p/removed"))
	harness.Bash(t, sb, "echo host >edited")
	apply(t, sb, ".", "/other")
	harness.SameLines(t, "removed\n", harness.Native(t, dir, "test ! -e p/removed; cat other/removed"))
}

func TestFiltersKnowTheSource(t *testing.T) {
	harness.InOneSetting(t)
	harness.Require(t, "git")
	dir := hostDir(t, project+"git init -q; echo '*.log' >.gitignore; : >tracked.log; git add -f .")
	cfg := mounted(t, dir, "p:/deep/er")
	cfg.Dir = "/deep/er"
	sb := harness.New(t, cfg)
	harness.Bash(t, sb, "git rm -qf tracked.log; : >new.log; : >excluded")
	changes, err := sb.ChangesWith(harness.Context(t), bvisor.ChangeOptions{Gitignore: true, Exclude: []string{dir + "/p/excluded", ".git"}})
	if got := spell(changes); err != nil || got != "deleted /deep/er/tracked.log" {
		t.Errorf("%s, %v", got, err)
	}
}

func TestForksResetsAndPools(t *testing.T) {
	harness.InOneSetting(t)
	ctx, dir := harness.Context(t), hostDir(t, project)
	sb := harness.New(t, mounted(t, dir, "p:/workspace"))
	harness.Bash(t, sb, "echo parent >made")
	pool, err := sb.Pool(ctx, bvisor.PoolOptions{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	fork, err := pool.Get(ctx)
	if err != nil {
		t.Fatal(err)
	}
	defer fork.Close()
	harness.Bash(t, sb, "mv tree kept")
	harness.Bash(t, fork, "rm -r tree")
	apply(t, fork)
	harness.SameLines(t, "parent\n", harness.Native(t, dir, "test ! -e p/tree; cat p/made"))
	harness.SameLines(t, "tree/sub/moved\n", harness.Bash(t, sb, "cat kept/sub/moved"))
	if err := sb.Reset(ctx); err != nil {
		t.Fatal(err)
	}
	harness.SameLines(t, "edited\ngone\nmade\nmode\nremoved\n/workspace\n", harness.Bash(t, sb, "ls; readlink "+dir+"/p"))
}
