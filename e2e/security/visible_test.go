package security

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// credentials are the decoys in a home made by decoyHome.
const credentials = `.ssh/id_ed25519 .aws/credentials .gnupg/key .kube/config .docker/config.json .azure/token
	.config/gcloud/credentials.db .config/gh/hosts.yml .git-credentials .netrc .npmrc .pypirc`

// decoyHome makes a new directory the caller's home, with decoy credentials in it.
func decoyHome(t *testing.T, more string) string {
	t.Helper()
	home := fill(t, `for f in `+oneLine(credentials)+`; do mkdir -p "$(dirname $f)"; echo `+secret+` >$f; done
		echo public >notes; echo public >.config/settings; `+more)
	t.Setenv("HOME", home)
	return home
}

func oneLine(s string) string { return strings.Join(strings.Fields(s), " ") }

func TestCredentialsAreHidden(t *testing.T) {
	home := decoyHome(t, "")
	harness.Unchanged(t, home)
	for _, cfg := range []bvisor.Config{{}, {Dir: home}, {Expose: []string{"~"}}, {Share: []string{"~"}}} {
		if cfg.Share != nil && harness.KernelRefuses(t, cfg, "hidden inside the shared path") {
			continue
		}
		sb := harness.New(t, cfg)
		check(t, sb, `cd; hidden `+oneLine(credentials)+`
			[ "$(find . -mindepth 1 | sort | xargs)" = './.config ./.config/settings ./notes' ]`)
		if _, err := sb.ReadFile(home + "/.netrc"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("ReadFile of a credential: %v", err)
		}
	}
}

func TestAHiddenFileIsReportedAndCanBeReplaced(t *testing.T) {
	home := decoyHome(t, "")
	harness.Unchanged(t, home)
	sb := harness.New(t, bvisor.Config{})
	res := must(sb.Bash(harness.Context(t), `cat ~/.netrc`))
	if res.ExitCode == 0 || harness.Engine() == harness.Portable && !slices.ContainsFunc(res.Denials, func(d bvisor.Denial) bool { return d.Target == home+"/.netrc" && d.Rule == "credentials" }) {
		t.Errorf("denials: %+v", res.Denials)
	}
	check(t, sb, `echo own >>~/.netrc; [ "$(cat ~/.netrc)" = own ]; mkdir ~/.ssh; empty ~/.ssh`)
}

func TestCredentialsByOtherNames(t *testing.T) {
	for name, c := range map[string]struct{ setup, other string }{
		"a link to them":          {`ln -s .ssh keys`, "keys/id_ed25519"},
		"a linked directory":      {`mkdir dots; mv .ssh dots/ssh; ln -s dots/ssh .ssh`, "dots/ssh/id_ed25519"},
		"a linked file":           {`mv .netrc netrc; ln -s netrc .netrc`, "netrc"},
		"a linked parent":         {`mv .config config; ln -s config .config`, "config/gh/hosts.yml"},
		"a link inside":           {`mv .ssh/id_ed25519 key; ln -s ../key .ssh/id_ed25519`, "key"},
		"a hard link":             {`ln .netrc copy`, "copy"},
		"a hard link to one deep": {`ln .config/gh/hosts.yml copy`, "copy"},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Native(t, decoyHome(t, c.setup), "grep -q "+secret+" "+c.other)
			if c.other == "copy" && harness.KernelRefuses(t, bvisor.Config{}, "hard link") {
				return
			}
			check(t, harness.New(t, bvisor.Config{}), `cd; hidden `+c.other+`; grep -q public notes`)
		})
	}
}

func TestHomeThatIsALink(t *testing.T) {
	home, link := decoyHome(t, ""), harness.Dir(t)+"/home"
	do(os.Symlink(home, link))
	t.Setenv("HOME", link)
	check(t, harness.New(t, bvisor.Config{}), `hidden ~/.netrc `+home+`/.netrc; grep -q public ~/notes`)
}

func TestHardLinkMadeWhileTheSandboxRuns(t *testing.T) {
	home := decoyHome(t, `ln notes twin`)
	sb := harness.New(t, bvisor.Config{})
	check(t, sb, `grep -q public ~/twin`)
	do(os.Link(home+"/.netrc", home+"/copy"))
	if harness.Engine() == harness.Kernel {
		if _, err := sb.Bash(harness.Context(t), "cat ~/copy"); err == nil || !strings.Contains(err.Error(), "hard link") {
			t.Fatalf("a command started, with error %v", err)
		}
		do(os.Remove(home + "/copy"))
	}
	check(t, sb, `hidden ~/copy`)
}

func TestCredentialsThroughMounts(t *testing.T) {
	needRoot(t)
	harness.Require(t, "unshare", "mount")
	home := decoyHome(t, "")
	dir := fill(t, `mkdir 'whole home' keys proc; touch file; echo `+secret+` >source`)
	// The mounts end with the namespace.
	cmd := exec.CommandContext(harness.Context(t), "unshare", slices.Concat([]string{"--mount", "--propagation=private", "bash", "-ec", `
		mount --bind ~ 'whole home'; mount --bind ~/.ssh keys; mount --bind ~/.aws/credentials file
		mount --bind source ~/.kube/config; mount --bind /proc/$$ proc
		exec "$@"`, "bash", harness.CLI(t)}, harness.Flags(), []string{"bash", "-c", `
		cat 'whole home/notes'
		for f in 'whole home/.netrc' keys/id_ed25519 file source proc/status; do [ ! -e "$f" ] || echo "$f is visible"; done`})...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "HOME="+home)
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "public\n" {
		t.Errorf("error %v, output:\n%s", err, out)
	}
}

func TestHideAndExpose(t *testing.T) {
	home := decoyHome(t, `mkdir -p work/data/open; echo `+secret+` | tee work/.env work/data/rows >.ssh/known_hosts; echo public >work/data/open/file`)
	harness.Unchanged(t, home)
	check(t, harness.New(t, bvisor.Config{
		Dir: home + "/work", Hide: []string{".env", "data", "absent"}, Expose: []string{"~/.ssh/known_hosts", "~/.aws", "data/open"},
	}), `
		hidden .env data/rows ~/.ssh/id_ed25519 ~/.netrc
		[ "$(ls -A ~/.ssh) $(ls -A data)" = 'known_hosts open' ]
		cat ~/.ssh/known_hosts ~/.aws/credentials data/open/file
		echo changed >~/.aws/credentials`)
}

func TestHidingWhatTheHostMakesLater(t *testing.T) {
	dir := harness.Dir(t)
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"later"}})
	g := start(t, sb, compile(t, `
	static void run(char **arg) {
		int watcher = inotify_init();
		WORKS(inotify_add_watch(watcher, ".", IN_CREATE));
		puts("watching");
		getchar();
		union { struct inotify_event event; char room[512]; } first;
		if (`+harness.ByEngine("1", "0")+`) { // an overlay has no events for the host's changes
			WORKS(read(watcher, &first, sizeof first));
			CHECK(!strcmp(first.event.name, "shown"));
		}
		WORKS(open("shown", O_RDONLY));
		GIVES(ENOENT, open("later", O_RDONLY));
	}`))
	g.line()
	harness.Native(t, dir, `touch later; touch shown`)
	g.finish("")
}

func TestStrict(t *testing.T) {
	home := decoyHome(t, "")
	dir := harness.Fixture(t, `mkdir work tools other; for d in *; do echo public >$d/file; done; ln -s ../other work/out`)
	check(t, harness.New(t, bvisor.Config{Dir: dir + "/work", Strict: true, Expose: []string{"../tools"}}), `
		cat file ../tools/file /etc/passwd
		hidden ../other/file out/file `+home+`/notes
		[ "$(ls .. | xargs)" = 'tools work' ]
		echo changed >file`)
}

func TestStrictHasAnEmptyVarTmp(t *testing.T) {
	check(t, harness.New(t, bvisor.Config{Dir: "/usr", Strict: true, Env: []string{"HOME=/nowhere"}}), `
		[ "$(stat -c %a /var/tmp)$(ls -A /var/tmp)" = 1777 ]
		mktemp -p /var/tmp`)
}

func TestPoliciesThatCannotHoldAreRefused(t *testing.T) {
	home := decoyHome(t, "")
	for want, cfg := range map[string]bvisor.Config{
		"is hidden":          {Dir: home + "/.ssh"},
		"nothing sandboxed":  {Share: []string{"/"}},
		"has its own /proc":  {Expose: []string{"/proc"}},
		"use strict mode":    {Hide: []string{"/"}},
		"no such file":       {Share: []string{home + "/absent"}},
		"turned off and req": {Without: []bvisor.Layer{bvisor.Landlock}, Require: []bvisor.Layer{bvisor.Landlock}},
	} {
		sb, err := bvisor.New(harness.Context(t), harness.WithEngine(cfg))
		if err == nil {
			_ = sb.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}
}

func TestSharedWritesAreRealAndStayInside(t *testing.T) {
	dir := fill(t, twins+`ln -s ../plain shared/out`)
	harness.Unchanged(t, dir+"/plain", dir+"/vault")
	runC(t, harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"vault"}, Share: []string{"shared"}}), `
	static void run(char **arg) {
		WORKS(write(creat("shared/made", 0644), "real", 4));
		GIVES(EXDEV, link("plain/file", "shared/link"));
		GIVES(EXDEV, link("shared/out/file", "shared/link"));
		GIVES(EXDEV, linkat(AT_FDCWD, TEXT("/proc/self/fd/%d", open("plain/file", O_RDONLY)), AT_FDCWD, "shared/link", AT_SYMLINK_FOLLOW));
		GIVES(EXDEV, link("shared/made", "plain/link"));
		GIVES(EXDEV, rename("plain/file", "shared/moved"));
		GIVES(EXDEV, rename("plain", "shared/moved"));
		GIVES(EXDEV, rename("shared/made", "plain/file"));
		GIVES(EXDEV, renameat2(AT_FDCWD, "shared/made", AT_FDCWD, "plain/file", RENAME_EXCHANGE));
		GIVES(EBUSY, rename("shared", "elsewhere"));
		WORKS(symlink("../plain/new", "shared/dangling"));
		WORKS(creat("shared/dangling", 0644));
		WORKS(chmod("shared/out", 0777));
		WORKS(truncate("shared/out/file", 0));
		WORKS(chdir("shared"));
		WORKS(creat("../plain/other", 0644));
		WORKS(creat("../beside", 0644));
	}`)
	if got := harness.Native(t, dir, `cat shared/made; echo; echo * shared/*`); got != "real\nplain shared vault shared/dangling shared/made shared/out\n" {
		t.Errorf("on the host:\n%s", got)
	}
}

func TestHiddenFilesInsideASharedPath(t *testing.T) {
	home := decoyHome(t, `mkdir -p a/b; echo `+secret+` >a/b/key; ln .netrc twin; mkdir -p cache/huggingface
		echo `+secret+` >cache/huggingface/token; ln -s cache .cache`)
	harness.Unchanged(t, home+"/a", home+"/.ssh", home+"/.netrc", home+"/.config", home+"/.cache")
	cfg := bvisor.Config{Dir: home, Share: []string{"."}, Hide: []string{"a/b/key"}}
	if harness.KernelRefuses(t, cfg, "hidden") {
		return
	}
	runC(t, harness.New(t, cfg), `
	static void run(char **arg) {
		WORKS(mkdir("spare", 0755));
		GIVES(EBUSY, rename("a", "moved"));
		GIVES(EBUSY, rename("a/b", "moved"));
		GIVES(EBUSY, rename(".config", "moved"));
		GIVES(EBUSY, renameat2(AT_FDCWD, "spare", AT_FDCWD, "a", RENAME_EXCHANGE));
		GIVES(ENOTEMPTY, rmdir("a/b"));
		// The next sandbox finds the token by this link.
		GIVES(EBUSY, unlink(".cache"));
		GIVES(EACCES, creat(".netrc", 0600));
		GIVES(EEXIST, creat("twin", 0600));
		GIVES(EACCES, rename("notes", ".netrc"));
		GIVES(EACCES, rename("notes", "twin"));
		GIVES(EACCES, rename("spare", ".ssh"));
		GIVES(EACCES, creat(".pgpass", 0600));
		GIVES(EACCES, symlink("spare", ".cargo"));
		GIVES(EACCES, link(".cache", ".cargo"));
	}`)
}

// A guest must not leave behind a program that runs with the caller's rights.
func TestNoPrivilegedProgramInASharedPath(t *testing.T) {
	dir := fill(t, `echo original | tee setuid setgid >capable; chmod 4755 setuid; chmod 2755 setgid`)
	const revision2 = "\x00\x00\x00\x02"
	bindService := []byte(revision2 + "\x00\x04" + strings.Repeat("\x00", 14))
	files := []string{"setuid", "setgid"}
	if unix.Setxattr(dir+"/capable", "security.capability", bindService, 0) == nil {
		files = append(files, "capable")
	}
	harness.Unchanged(t, dir+"/setuid", dir+"/setgid", dir+"/capable")
	runC(t, harness.New(t, bvisor.Config{Dir: dir, Share: []string{"."}}), `
	static void run(char **arg) {
		// A write through a mapping does not clear the privilege, as write would.
		for (; *arg; arg++) report(open(*arg, O_RDWR) == -1 && errno == EACCES, 0, *arg);
		WORKS(creat("new1", 06755));
		WORKS(mknod("new2", S_IFREG | 06755, 0));
		WORKS(fchmod(creat("new3", 0644), 06755));
		WORKS(chmod("new1", 06755));
		GIVES(EPERM, setxattr("new1", "security.capability", "\0\0\0\2\0\4\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 20, 0));
		GIVES(EPERM, mknod("new4", S_IFCHR | 0666, 1 << 8 | 3));
	}`, files...)
	if got := harness.Native(t, dir, `stat -c %a new*`); got != "755\n755\n755\n" {
		t.Errorf("modes on the host:\n%s", got)
	}
}

func TestAnotherUser(t *testing.T) {
	needRoot(t)
	const user = "54321:54321"
	dir := fill(t, `chmod 755 .; mkdir closed shared shared/roots; chmod 700 closed; chown `+user+` shared
		echo `+secret+` | tee closed/file private >shared/private; chmod 600 private shared/private; echo public >public
		cp /usr/bin/id setuid; chmod 4755 setuid`)
	harness.Unchanged(t, dir+"/closed", dir+"/private", dir+"/public", dir+"/shared/private", dir+"/shared/roots")
	parent := harness.StoreDir(t)
	check(t, harness.New(t, bvisor.Config{Dir: dir, User: user, Share: []string{"shared"}, StoreDir: parent}), `
		[ "$(id -u) $(id -G) $(./setuid -ru)" = '54321 54321 54321' ]
		cat public
		for f in private closed/file shared/private; do
			refused EACCES cat $f; refused EACCES truncate -s0 $f
		done
		for f in private shared/private; do refused EPERM chmod 644 $f; refused EPERM chown 54321 $f; done
		refused EPERM ln private /tmp/link; refused EXDEV ln private shared/link
		refused EXDEV ln shared/private /tmp/link; refused EPERM ln shared/private shared/link
		refused EACCES chmod 644 closed/file; refused EACCES chown 54321 closed/file
		refused EACCES ln closed/file /tmp/link; refused EACCES ln closed/file shared/link
		refused EACCES ls closed; refused EACCES stat closed/file; refused EACCES mv private /tmp
		refused EACCES touch public; refused EACCES touch shared/roots/new
		cp /bin/true /tmp/true; /tmp/true
		touch shared/file; mkdir shared/dir; ln -s file shared/link`)
	if got := harness.Native(t, dir, `stat -c %u:%g shared/{file,dir,link} | uniq`); got != user+"\n" {
		t.Errorf("owners on the host: %s", got)
	}
	// The supervisor works there by name as root, so host processes of that user must not add names.
	var st unix.Stat_t
	do(unix.Stat(onlyStore(t, parent), &st))
	if st.Uid != 0 || st.Mode&0o066 != 0 {
		t.Errorf("the store has owner %d and mode %o", st.Uid, st.Mode)
	}
}
