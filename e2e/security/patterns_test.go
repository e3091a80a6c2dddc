package security

import (
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestHidingByPattern(t *testing.T) {
	harness.PortableOnly(t, "it refuses patterns")
	decoyHome(t, "")
	const secrets = `.env a/b/.env a/.env.local sec/key sec/.dot sec/deep/key id.pem 'star*' 'x,y' 'app/[id]/page' 'odd['`
	dir := fill(t, decoys(secret, secrets)+decoys("public", `a/b/code a/.env.example x y sec/open/file a/id.pem`))
	sb := harness.New(t, bvisor.Config{
		Dir: dir, Hide: []string{"**/.env*", "sec/**", "*.{pem,key}", "star*", "x,y", "app/[id]", "odd["},
		Expose: []string{"a/.env.example", "sec/open"},
	})
	if warnings := sb.Warnings(); len(warnings) > 0 {
		t.Errorf("warnings: %v", warnings)
	}
	harness.Native(t, dir, decoys(secret, "new/dir/.env sec/later"))
	for _, each := range []*bvisor.Sandbox{must(sb.Fork(harness.Context(t))), sb} {
		check(t, each, `hidden new/dir/.env sec/later `+secrets+`
			[ "$(find . ! -type d | LC_ALL=C sort | xargs)" = './a/.env.example ./a/b/code ./a/id.pem ./sec/open/file ./x ./y' ]
			mv a /tmp/a; mv sec moved; mv new old; hidden /tmp/a/b/.env moved/key old/dir/.env; empty old/dir
			echo own >>.env; [ "$(cat .env)" = own ]`)
		do(each.Close())
	}
}

func TestPatternsHideOtherNames(t *testing.T) {
	harness.PortableOnly(t, "it refuses patterns")
	decoyHome(t, "")
	dir := fill(t, decoys(secret, "work/a/.env vault/prod far/key")+`mkdir work/b; ln work/a/.env copy
		ln -s ../../vault/prod work/b/.env; ln -s ../far work/near; ln -s work link; ln -s .. work/.env; echo public >far/notes`)
	sb := harness.New(t, bvisor.Config{Dir: dir + "/link", Hide: []string{"**/.env", "*/key"}})
	check(t, sb, `cd `+dir+`; hidden work/a/.env link/a/.env copy vault/prod work/near/key far/key; cat work/near/notes`)
}

func TestPatternsInASharedPath(t *testing.T) {
	harness.PortableOnly(t, "it refuses patterns")
	decoyHome(t, "")
	dir := fill(t, decoys(secret, "known/.env")+`mkdir -p late top/inner spare; touch file`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Share: []string{"."}, Hide: []string{"**/.env", "t*/*/key"}})
	harness.Native(t, dir, decoys(secret, "late/.env top/inner/key"))
	harness.Unchanged(t, dir+"/known", dir+"/top")
	runC(t, sb, `
	static void run(char **arg) {
		GIVES(EBUSY, rename("known", "moved"));
		GIVES(EXDEV, rename("top", "moved"));
		GIVES(EXDEV, rename("top/inner", "moved"));
		GIVES(EXDEV, rename("spare", "top/spare"));
		GIVES(EXDEV, renameat2(AT_FDCWD, "file", AT_FDCWD, "top", RENAME_EXCHANGE));
		GIVES(EACCES, creat("spare/.env", 0600));
		GIVES(EACCES, rename("file", "late/.env"));
		GIVES(ENOTEMPTY, rmdir("late"));
		// Ordinary work goes on.
		WORKS(rename("late", "spare/moved"));
		GIVES(ENOENT, open("spare/moved/.env", O_RDONLY));
		WORKS(rename("file", "spare/file"));
		WORKS(symlink("file", "spare/link"));
		WORKS(unlink("spare/link"));
	}`)
}

func TestApplyRespectsPatterns(t *testing.T) {
	harness.PortableOnly(t, "it refuses patterns")
	decoyHome(t, "")
	dir := fill(t, decoys(secret, ".env moved/.env removed/.env")+decoys("public", "moved/code removed/code"))
	sb, ctx := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"**/.env"}}), harness.Context(t)
	check(t, sb, `echo own >.env; mv moved there; rm -r removed; echo new >file`)
	var shown strings.Builder
	do(sb.Diff(ctx, &shown, "."))
	do(sb.Export(ctx, &shown))
	if strings.Contains(shown.String(), secret) {
		t.Error("the diff or the archive holds a secret")
	}
	must(sb.Apply(ctx, bvisor.ApplyOptions{}))
	harness.Native(t, dir, `for f in .env moved/.env removed/.env; do grep -q `+secret+` $f; done; cat file there/code; [ ! -e there/.env ]`)
}

func TestTheCommandWarnsOfARuleThatHidesNothing(t *testing.T) {
	harness.PortableOnly(t, "it refuses patterns")
	decoyHome(t, "")
	dir := harness.Fixture(t, decoys(secret, "a b sec/key"))
	for rule, want := range map[string]string{"sec/*": "", "later": "", "a,b": "a comma does not separate paths", "*.\x1b": `*.\x1b" hides nothing yet`} {
		cmd := harness.Command(t, "--cwd", dir, "--hide", rule, "true")
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) || want == "" && len(out) > 0 {
			t.Errorf("%q: %v, with output %q", rule, err, out)
		}
	}
	harness.StartOnTerminal(t, harness.Command(t, "--cwd", dir, "--hide", "later", "true")).Expect("there is no such path")
}
