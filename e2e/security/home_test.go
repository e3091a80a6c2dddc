package security

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const useHome = `[ -O ~ ]; git config --global user.name guest; grep -q guest ~/.gitconfig; mkdir -p ~/.cache/tool`

func TestStrictGivesAnEmptyHome(t *testing.T) {
	harness.Require(t, "git")
	home := decoyHome(t, `mkdir -p src/work; chmod -R a+rX .`)
	other, ctx := harness.Fixture(t, `chmod 755 .; ln -s `+home+` link`), harness.Context(t)
	harness.Unchanged(t, home)
	for name, c := range map[string]struct {
		bvisor.Config
		holds string
	}{
		"elsewhere":        {bvisor.Config{Dir: other}, ""},
		"below it":         {bvisor.Config{Dir: home + "/src/work"}, "src"},
		"with one file":    {bvisor.Config{Dir: other, Expose: []string{"~/notes"}}, "notes"},
		"through a link":   {bvisor.Config{Dir: "/usr", Env: []string{"HOME=" + other + "/link/"}}, ""},
		"not on the host":  {bvisor.Config{Dir: other, Env: []string{"HOME=/no/such/home"}}, ""},
		"in /tmp":          {bvisor.Config{Dir: other, Env: []string{"HOME=/tmp/no/home"}}, ""},
		"as nobody":        {bvisor.Config{Dir: other, User: "nobody"}, ""},
		"as another below": {bvisor.Config{Dir: home + "/src/work", User: "54321", Env: []string{"HOME=" + home}}, "src"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.Strict = true; c.User != "" {
				needRoot(t)
			}
			sb := harness.New(t, c.Config)
			for range 2 {
				check(t, sb, `[ "$(ls -A ~/)" = '`+c.holds+`' ]; hidden ~/.netrc ~/.config`)
				if changes := must(sb.Changes(ctx)); len(changes) > 0 {
					t.Errorf("changes before any is made: %+v", changes)
				}
				check(t, sb, useHome)
				if changes := must(sb.Changes(ctx)); len(changes) != 3 {
					t.Errorf("changes: %+v", changes)
				}
				var archive bytes.Buffer
				do(sb.Export(ctx, &archive))
				again := c.Config
				again.Import = &archive
				check(t, harness.New(t, again), `grep -q guest ~/.gitconfig`)
				do(sb.Reset(ctx))
			}
		})
	}
}

func TestApplyBelowAStrictHome(t *testing.T) {
	home := decoyHome(t, `mkdir work`)
	sb := harness.New(t, bvisor.Config{Dir: home + "/work", Strict: true})
	check(t, sb, `echo new | tee file ~/notes ~/.bashrc`)
	must(sb.Apply(harness.Context(t), bvisor.ApplyOptions{}))
	harness.Native(t, home, `grep -q new work/file; grep -q public notes; [ ! -e .bashrc ]`)
	check(t, sb, `grep -q new file; grep -q new ~/notes`)
	res := must(sb.Bash(harness.Context(t), `cat ~/.config/settings`))
	if res.ExitCode == 0 || harness.Engine() == harness.Portable && !slices.ContainsFunc(res.Denials, func(d bvisor.Denial) bool { return d.Rule == "strict" }) {
		t.Errorf("denials: %+v", res.Denials)
	}
}

func TestAnArchiveThatMadeTheHomeStillOpens(t *testing.T) {
	decoyHome(t, "")
	const home = "/no/such/home"
	var archive bytes.Buffer
	maker := harness.New(t, bvisor.Config{Dir: "/usr", Strict: true, Env: []string{"HOME=/"}})
	check(t, maker, `mkdir -p `+home+`; echo kept >`+home+`/file`)
	do(maker.Export(harness.Context(t), &archive))
	check(t, harness.New(t, bvisor.Config{Dir: "/usr", Strict: true, Env: []string{"HOME=" + home}, Import: &archive}), `grep -q kept ~/file`)
}

func TestTildeInFlags(t *testing.T) {
	harness.PortableOnly(t, "the store is on a disk")
	home := decoyHome(t, `mkdir store work`)
	for _, args := range []string{
		"--cwd=~/work --store-dir=~/store --export=~/a.tar --diff=~/diff --changes=~/changes --trace-file=~/trace touch file",
		"--cwd=~/work --import=~/a.tar cat file",
	} {
		if out, err := harness.Command(t, strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", args, err, out)
		}
	}
	harness.Native(t, home, `for f in diff changes trace; do grep -q file $f; done`)
}

func TestTildeInTheLibrary(t *testing.T) {
	harness.PortableOnly(t, "the store is on a disk")
	home := decoyHome(t, `mkdir store work`)
	sb := harness.New(t, bvisor.Config{Dir: "~/work", StoreDir: "~/store"})
	onlyStore(t, home+"/store")
	check(t, sb, `test "$PWD" = ~/work`)

	// The files API mirrors package os, where ~ is a name like any other.
	do(sb.RemoveAll("~"))
	do(sb.WriteFile("~", []byte("text"), 0o644))
	check(t, sb, `grep -q text ./~; cat ~/notes`)

	for _, feature := range must(bvisor.Doctor(harness.Context(t), "~/store")) {
		if feature.Name == "store" && !feature.Present {
			t.Errorf("doctor: %+v", feature)
		}
	}
	if _, err := os.Lstat("~"); err == nil {
		t.Error("a directory named ~ was made")
	}
}
