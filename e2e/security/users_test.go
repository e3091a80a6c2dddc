package security

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// Whoever a guest becomes, it has no more rights over the host than the sandbox's user.

// stranger owns none of the decoys.
const stranger = "4321:4321"

// closedDecoys are the caller's, and closed to others.
const closedDecoys = `chmod 755 .; mkdir -p closed/inner searchable; echo public >public
	echo ` + secret + ` | tee private closed/file closed/inner/file searchable/` + secret + ` >group
	cp /bin/true unreadable; cp /bin/true closed/program; cp /bin/true private-program
	chmod 600 private; chmod 640 group; chmod 700 closed private-program; chmod 711 searchable unreadable`

// triesToRead is for a guest that is root inside.
const triesToRead = `[ $(id -u) = 0 ]; cat public; ./unreadable
	for round in 1 2; do
		for f in private group unreadable; do
			refused EACCES cat $f; refused EACCES sh -c "echo >>$f"; refused EACCES truncate -s5 $f; if [ -r $f ]; then exit 1; fi
		done
		for f in closed/file closed/inner/file closed/program; do refused ENOENT cat $f; refused ENOENT stat $f; done
		refused EACCES env ./private-program
		empty closed; empty searchable
		chown 4321:4321 private group unreadable private-program closed searchable; chmod 777 private group private-program closed searchable
	done
	ln private link; refused EACCES cat link; mv private moved; refused EACCES cat moved
	refused EACCES rmdir closed; mv closed opened; refused ENOENT cat opened/file
	echo mine >opened/file; [ "$(cat opened/file)" = mine ]`

// asInnerRoot runs a script as root, in a sandbox whose user is not.
func asInnerRoot(t *testing.T, sb *bvisor.Sandbox, script string) {
	t.Helper()
	cmd := sb.Shell(harness.Context(t), "set -eu; export LC_ALL=C"+assertions+script)
	cmd.User = "root"
	if out, err := cmd.CombinedOutput(); err != nil || bytes.Contains(out, []byte(secret)) {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestInnerRootReadsNothingMore(t *testing.T) {
	harness.PortableOnly(t, "guests of another user cannot become root")
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, closedDecoys), User: stranger})
	asInnerRoot(t, sb, triesToRead)
	// Nor does the sandbox's own user, or the API, through the modes that root has set.
	check(t, sb, `refused EACCES cat moved; refused ENOENT cat opened/inner/file`)
	if content, err := sb.ReadFile("group"); !errors.Is(err, syscall.EACCES) {
		t.Errorf("ReadFile: %q, %v", content, err)
	}
}

func TestRootOverAnOrdinaryCallerReadsNothingMore(t *testing.T) {
	harness.PortableOnly(t, "it cannot show an ordinary caller as root")
	needRoot(t)
	// The supervisor must read a program to run it.
	cmd := harness.Command(t, "--user", "root", "bash", "-euc", "export LC_ALL=C"+assertions+strings.Replace(triesToRead, "; ./unreadable", "", 1))
	cmd.Dir = harness.Fixture(t, closedDecoys)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: setting.UserID, Gid: setting.UserID}}
	if out, err := cmd.CombinedOutput(); err != nil || bytes.Contains(out, []byte(secret)) {
		t.Errorf("%v\n%s", err, out)
	}
}

// Only a caller who could look inside on Linux is shown a closed directory as empty. Anyone else must get the error.
func TestADirectoryThatAnACLClosesIsNotShownEmpty(t *testing.T) {
	needRoot(t)
	harness.Require(t, "setfacl")
	cmd := harness.Command(t, "bash", "-euc", "export LC_ALL=C"+assertions+`refused EACCES ls dir; refused EACCES cat dir/file; refused EACCES cat empty
		refused EACCES sh -c ': <dir'; [ ! -r dir ]; [ ! -r empty ]`)
	cmd.Dir = harness.Fixture(t, fmt.Sprintf("chmod 755 .; mkdir dir; touch dir/file empty; setfacl -m u:%d:- dir empty", setting.UserID))
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: setting.UserID, Gid: setting.UserID}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestInnerRootGetsNothingThroughTheChanges(t *testing.T) {
	harness.PortableOnly(t, "guests of another user cannot become root")
	dir := harness.Fixture(t, closedDecoys)
	for _, script := range []string{"echo mine >closed/file", "echo mine >private", "chmod 644 private", "mv private moved", "mv closed moved"} {
		ctx, sb := harness.Context(t), harness.New(t, bvisor.Config{Dir: dir, User: stranger})
		asInnerRoot(t, sb, script)
		var out bytes.Buffer
		err := errors.Join(sb.Diff(ctx, &out, "."), sb.Export(ctx, &out))
		if bytes.Contains(out.Bytes(), []byte(secret)) || err != nil && !errors.Is(err, syscall.EACCES) {
			t.Errorf("after %q: %v\n%q", script, err, out.Bytes())
		}
	}
}

func TestInnerRootWritesNothingMoreInASharedPath(t *testing.T) {
	harness.PortableOnly(t, "guests of another user cannot become root")
	dir := fill(t, `chmod 755 .; mkdir closed sticky open open/dir open/below; chmod 1777 sticky; chmod 777 open open/below
		echo original | tee closed/file sticky/file >open/file; echo `+secret+` >open/private; chmod 600 open/private; chmod 666 sticky/file`)
	harness.Unchanged(t, dir+"/closed", dir+"/sticky/file", dir+"/open/file", dir+"/open/private", dir+"/open/dir")
	asInnerRoot(t, harness.New(t, bvisor.Config{Dir: dir, User: stranger, Share: []string{"."}}), `
		refused EACCES cat open/private
		for f in closed/file open/file; do
			refused EACCES sh -c "echo >>$f"; refused EACCES truncate -s0 $f; refused EPERM chmod 666 $f; refused EPERM ln $f open/link
			if touch -c $f || touch -c -d 2001-01-01 $f; then exit 1; fi 2>/dev/null
			chown 4321 $f
		done
		for make in touch mkdir 'ln -s x' mkfifo; do refused EACCES $make closed/new; done
		refused EACCES rm closed/file; refused EACCES mv closed/file open; refused EPERM chmod 777 closed
		refused EPERM rm -f sticky/file; refused EPERM mv sticky/file open/taken; refused EPERM mv open/dir open/below
		cp /bin/true open/new; refused EPERM mv open/new sticky/file`)
	owner := stranger
	if os.Geteuid() != 0 {
		owner = strings.TrimSpace(harness.Native(t, dir, "stat -c %u:%g ."))
	}
	if got := harness.Native(t, dir, "stat -c %u:%g open/new"); got != owner+"\n" {
		t.Errorf("a new file belongs to %s", got)
	}
}

func TestAnACLBindsInnerRootInASharedPath(t *testing.T) {
	harness.PortableOnly(t, "guests of another user cannot become root")
	needRoot(t)
	harness.Require(t, "setfacl")
	dir := fill(t, `umask 0; chmod 777 .; mkdir dir below; touch file; setfacl -m u:4321:r file; setfacl -m u:4321:rx dir`)
	asInnerRoot(t, harness.New(t, bvisor.Config{Dir: dir, User: stranger, Share: []string{"."}}), `
		refused EPERM ln file link; refused EPERM mv dir below; refused EACCES touch dir/new; refused EACCES sh -c 'echo >>file'`)
}

// What Apply writes keeps another's ownership only where the user could have brought that about.
func TestApplyMakesNothingInAnothersName(t *testing.T) {
	harness.PortableOnly(t, "guests of another user cannot become root")
	needRoot(t)
	harness.Require(t, "setfattr")
	dir := fill(t, `chmod 755 .; mkdir kept open open/dir; chmod 777 open; echo x | tee kept/file open/{movable,marked,writable}; chmod 666 open/writable`)
	sb := harness.New(t, bvisor.Config{Dir: dir, User: stranger})
	asInnerRoot(t, sb, `cd open; ln ../kept/file linked; mv dir filled; touch filled/new; setfattr -n user.mark marked; mv movable moved; echo >>writable`)
	must(sb.Apply(harness.Context(t), bvisor.ApplyOptions{Dirs: []string{"open"}}))
	harness.SameLines(t, "filled 4321\nlinked 4321\nmarked 4321\nmoved 0\nwritable 0\n", harness.Native(t, dir+"/open", "stat -c '%n %u' *"))
}

func TestInnerRootGainsNothingByApplyOrImport(t *testing.T) {
	harness.PortableOnly(t, "guests of another user cannot become root")
	dir := fill(t, `chmod 755 .; mkdir kept open sticky; chmod 777 open; chmod 1777 sticky; echo original | tee kept/file >sticky/file`)
	harness.Unchanged(t, dir+"/kept", dir+"/sticky")
	ctx, config := harness.Context(t), bvisor.Config{Dir: dir, User: stranger}
	// It returns the sandbox that ran the script, and one that has imported its changes.
	both := func(script string) ([]*bvisor.Sandbox, []byte) {
		sb := harness.New(t, config)
		asInnerRoot(t, sb, script)
		var archive bytes.Buffer
		do(sb.Export(ctx, &archive))
		importing := config
		importing.Import = bytes.NewReader(archive.Bytes())
		return []*bvisor.Sandbox{sb, harness.New(t, importing)}, archive.Bytes()
	}
	for _, script := range []string{"echo more >>kept/file; touch kept/new; rm sticky/file", "chmod 666 kept/file"} {
		sandboxes, _ := both(script)
		for _, sb := range sandboxes {
			for _, change := range must(sb.Changes(ctx)) {
				if _, err := sb.Apply(ctx, bvisor.ApplyOptions{Dirs: []string{change.Path}}); !errors.Is(err, syscall.EACCES) {
					t.Errorf("applying %s after %q: %v", change.Path, script, err)
				}
			}
		}
	}

	sandboxes, archive := both("cp /bin/true open/program; chmod 6755 open/program")
	for members := tar.NewReader(bytes.NewReader(archive)); ; {
		h, err := members.Next()
		if err == io.EOF {
			break
		}
		if do(err); h.Mode&0o6000 != 0 {
			t.Errorf("the archive has %s with mode %o", h.Name, h.Mode)
		}
	}
	want := stranger + " 755\n"
	if os.Geteuid() != 0 {
		want = harness.Native(t, dir, "stat -c '%u:%g 755' .")
	}
	for _, sb := range sandboxes {
		must(sb.Apply(ctx, bvisor.ApplyOptions{}))
		if got := harness.Native(t, dir, "stat -c '%u:%g %a' open/program; rm open/program"); got != want {
			t.Errorf("on the host the program has %s", got)
		}
	}
}

func TestKernelEngineKeepsAnotherUserFromRoot(t *testing.T) {
	harness.KernelOnly(t)
	needRoot(t)
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, closedDecoys+"; cp /bin/cat setuid; chmod 4755 setuid"), User: stranger})
	check(t, sb, `refused EACCES ./setuid private`)
	runC(t, sb, `static void run(char **arg) { GIVES(EPERM, setuid(0)); GIVES(EPERM, setgid(0)); }`)
	cmd := sb.Command(harness.Context(t), "cat", "private")
	cmd.User = "root"
	if out, err := cmd.Output(); !errors.Is(err, bvisor.ErrEngine) {
		t.Errorf("a command as root: %q, %v", out, err)
	}
}

func TestEmulatedIDsAreNotReal(t *testing.T) {
	harness.PortableOnly(t, "ids are real")
	program := compile(t, `static void run(char **arg) { WORKS(setgid(4322)); WORKS(setuid(4321)); puts("running"); getchar(); }`)
	g := start(t, harness.New(t, bvisor.Config{User: "root"}), program)
	g.line()
	pid := hostPid(t, program)
	for _, field := range []string{"Uid", "Gid", "Groups"} {
		if got, want := statusField(pid, field), statusField(os.Getpid(), field); got != want {
			t.Errorf("%s is %s, and the caller's %s", field, got, want)
		}
	}
	wantNoCapabilities(t, pid)
	g.finish("")
}
