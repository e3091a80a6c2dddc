package e2e

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// withNamed fills in the user that a script's lists name. In a user namespace only the caller can be named.
func withNamed(script string) string {
	named := "1234"
	if anotherOwner() == "-1" || harness.ByEngine(false, os.Geteuid() != 0) {
		named = strconv.Itoa(os.Geteuid())
	}
	return strings.ReplaceAll(script, "NAMED", named)
}

const (
	hostACLs = `mkdir shared plain; echo x | tee listed edited stripped saved plain/file shared/old >/dev/null
setfacl -m u:NAMED:rw listed edited stripped saved; setfacl -dm u:NAMED:rwx,o::- shared; setfacl -dm u:NAMED:r plain`
	changeACLs = `umask 077; cp -a listed copy; chmod 640 listed; echo more | tee -a edited >>shared/old; setfacl -b stripped; setfacl -k plain
setfacl -m u:NAMED:x plain/file; mkdir shared/dir own; : >shared/dir/file; ln -s file shared/dir/link; setfacl -dm g::w own; : >own/file
`
	showACLs = `find . -mindepth 1 ! -type l | sort | xargs getfacl -n; ls -lR | cut -c1-11 | grep '^[-dl]'`
)

func TestACLsAreLikeLinux(t *testing.T) {
	t.Parallel()
	harness.Require(t, "setfacl", "python3")
	harness.Compare(t, withNamed(hostACLs), withNamed(changeACLs)+showACLs+"\n"+python(withErrno+`
import struct
def acl(*entries, version=2): return struct.pack("<I", version) + b"".join(struct.pack("<HHI", tag, bits, os.geteuid()) for tag, bits in entries)
plain = (1, 6), (4, 4), (32, 1)
for value in b"x", acl(version=1), acl() + b"x", acl(), acl(*plain[:2]), acl(*plain[::-1]), acl((1, 8), *plain[1:]), acl(plain[0], (2, 4), *plain[1:]), acl(*plain):
    print([attempt(os.setxattr, name, "system.posix_acl_" + kind, value) for name, kind in (("copy", "access"), ("own", "default"))], oct(os.stat("copy").st_mode), os.listxattr("copy"))
print(attempt(os.setxattr, "copy", "system.posix_acl_default", acl(*plain)), attempt(os.getxattr, "copy", "system.posix_acl_access"), attempt(lambda: os.setxattr("shared/dir/link", "system.posix_acl_access", acl(*plain), follow_symlinks=False)))`))
}

func TestACLsReachTheHost(t *testing.T) {
	t.Parallel()
	harness.Require(t, "setfacl")
	setup, script := withNamed(hostACLs), withNamed(changeACLs)
	native := harness.Dir(t)
	want := harness.Native(t, native, setup+"\n"+script+showACLs)
	for _, way := range []string{"apply", "archive", "share"} {
		dir := harness.Dir(t)
		harness.Native(t, dir, setup)
		cfg := bvisor.Config{Dir: dir}
		if way == "share" {
			cfg.Share = []string{dir}
		}
		sb := harness.New(t, cfg)
		harness.Bash(t, sb, script)
		if way != "share" { // a file that takes another's place keeps its list
			harness.Bash(t, sb, "echo new >draft; chmod --reference saved draft; mv draft saved")
		}
		if way == "archive" {
			var archive bytes.Buffer
			must(t, sb.Export(harness.Context(t), &archive))
			cfg.Import = &archive
			sb = harness.New(t, cfg)
			harness.SameLines(t, want, harness.Bash(t, sb, showACLs))
		}
		if way != "share" {
			_, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{})
			must(t, err)
		}
		t.Run(way, func(t *testing.T) { harness.SameLines(t, want, harness.Native(t, dir, showACLs)) })
	}
}

func TestACLsAreEnforced(t *testing.T) {
	t.Parallel()
	harness.Require(t, "setfacl", "setpriv")
	if harness.Setting() != harness.Root {
		t.Skip("only root can make files that belong to another user")
	}
	const setup = `chmod 755 .; mkdir closed; echo x | tee granted denied masked group closed/file >/dev/null; chmod 600 granted masked group
setfacl -m u:4321:rw granted; setfacl -m u:4321:- denied closed; setfacl -m u:4321:rw,m::r masked; setfacl -m g:4321:r group`
	const script = `for round in 1 2; do for f in granted denied masked group closed/file; do
	echo $f $(cat $f 2>&1) $( (echo y >>$f) 2>&1 | grep -c denied) $([ -w $f ] && echo writable); done; done`
	native := harness.Dir(t)
	want := harness.Native(t, native, setup+"\nsetpriv --reuid 4321 --regid 4321 --clear-groups bash -c "+harness.Quote(script))
	harness.SameLines(t, want, harness.Bash(t, harness.New(t, bvisor.Config{Dir: harness.Fixture(t, setup), User: "4321:4321"}), script))
}

func TestAnACLDoesNotOpenASharedSetuidProgramToOthers(t *testing.T) {
	t.Parallel()
	harness.Require(t, "setfacl", "setfattr")
	dir := harness.Dir(t)
	harness.Native(t, dir, "echo decoy >program; chmod 4700 program")
	sb := harness.New(t, bvisor.Config{Dir: dir, Share: []string{dir}})
	harness.Bash(t, sb, withNamed("setfacl -m u:NAMED:x,o::x program; setfattr -n user.four -v abcd program"))
	equal(t, "the mode and the attribute", harness.Native(t, dir, "stat -c %a program; getfattr --only-values -n user.four program"), "711\nabcd")
}
