// Package users checks who guests are, and who they can become.
package users

import (
	"bytes"
	_ "embed"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/e2e/harness/setting"
)

func TestMain(m *testing.M) { harness.Main(m, harness.InBothEngines) }

//go:embed testdata/transitions.c
var transitions string

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

// needOtherUsers skips a test that has other users on the host.
func needOtherUsers(t *testing.T) {
	t.Helper()
	if ranges, _ := os.ReadFile("/proc/self/uid_map"); os.Geteuid() != 0 || strings.HasSuffix(string(ranges), " 1\n") {
		t.Skip("only root can be another user on the host")
	}
}

// asRoot starts a sandbox whose user is root, or checks that the engine refuses that.
func asRoot(t *testing.T, dir string) *bvisor.Sandbox {
	t.Helper()
	config := bvisor.Config{Dir: dir, User: "root"}
	if os.Geteuid() != 0 && harness.KernelRefuses(t, config, "really are the chosen user") {
		t.Skip("the kernel engine cannot show an ordinary caller as root")
	}
	return harness.New(t, config)
}

func TestChangesOfCredentialsFollowLinux(t *testing.T) {
	t.Parallel()
	needOtherUsers(t)
	program := harness.CompileC(t, transitions, "-O0")
	harness.Compare(t, `chmod 755 .; echo x >private; chmod 640 private
		for name in plain root other group; do cp `+program+` $name; done
		chown 4322:4322 other group; chmod 4755 root other; chmod 2755 group`,
		"./plain go "+harness.ByEngine("./plain ./root ./other ./group", ""))
}

func TestEverythingAgreesOnWhoAGuestIs(t *testing.T) {
	t.Parallel()
	harness.Require(t, "python3")
	sb := asRoot(t, "/")
	expect(t, harness.Bash(t, sb, `cd /tmp; exec python3 -I -B -c '
import os, socket, struct, subprocess
os.setgroups([7, 5]); os.setgid(4322); os.setuid(4321)
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("socket"); server.listen(); client.connect("socket")
for end in client, server.accept()[0], socket.socketpair()[0]:
    pid, uid, gid = struct.unpack("3i", end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    print(pid == os.getpid(), uid, gid, flush=True)
os.execlp("sh", "sh", "-c", """
    grep -E "^(Uid|Gid|Groups|CapEff)" /proc/self/status
    touch file; stat -c %u:%g file socket /proc/$$ | uniq
    LD_SHOW_AUXV=1 /bin/true | grep -E "UID|GID|SECURE" | tr -d " "
    od -An -w16 -tu8 /proc/self/auxv | grep -E "^ +1[1-4] " | tr -s " "
    touch /usr/file 2>&1 | grep -c denied""")'`),
		"True 4321 4322\nTrue 4321 4322\nTrue 4321 4322\nUid:\t4321\t4321\t4321\t4321\nGid:\t4322\t4322\t4322\t4322\nGroups:\t5 7 \nCapEff:\t0000000000000000\n"+
			"4321:4322\nAT_UID:4321\nAT_EUID:4321\nAT_GID:4322\nAT_EGID:4322\nAT_SECURE:0\n 11 4321\n 12 4321\n 13 4322\n 14 4322\n1\n")
}

func TestIPCObjectsBelongToTheirMaker(t *testing.T) {
	t.Parallel()
	harness.Require(t, "ipcmk", "setpriv")
	config := bvisor.Config{Dir: "/", User: "root", Without: []bvisor.Layer{bvisor.Namespaces}} // in one, objects have the real ids
	if harness.Engine() == harness.Kernel {
		needOtherUsers(t)
		config.Without = nil
	}
	expect(t, harness.Bash(t, harness.New(t, config), `for kind in 'M 100:m' 'S 1:s' 'Q:q'; do
			id=$(setpriv --reuid 4321 --regid 4322 --clear-groups ipcmk -${kind%:*})
			ipcs -${kind#*:} -i ${id##* } | grep -oE '\b(uid|gid|cuid)=[0-9]+' | xargs
		done | uniq`), "uid=4321 gid=4322 cuid=4321\n")
}

func TestProgramsThatChangeUser(t *testing.T) {
	t.Parallel()
	harness.Require(t, "su", "runuser", "sudo", "useradd")
	sb := asRoot(t, "/")
	expect(t, harness.Bash(t, sb, `runuser -u nobody -- id -un; su -s /bin/sh daemon -c 'id -un'; sudo -u nobody id -un
		useradd -m -s /bin/sh newcomer; su - newcomer -c 'touch file; stat -c "%U $PWD" file'`), "nobody\ndaemon\nnobody\nnewcomer /home/newcomer\n")

	cmd := sb.Shell(harness.Context(t), `echo $(id -un) $HOME $USER $(stat -c %U $(tty))`)
	cmd.User, cmd.Terminal = "newcomer", &bvisor.TerminalSize{Rows: 24, Cols: 80}
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	expect(t, string(out), "newcomer /home/newcomer newcomer newcomer\r\n")

	var archive bytes.Buffer
	if err := sb.Export(harness.Context(t), &archive); err != nil {
		t.Fatal(err)
	}
	later := harness.New(t, bvisor.Config{Dir: "/", User: "root", Import: &archive})
	expect(t, harness.Bash(t, later, `su - newcomer -c 'stat -c %U file'`), "newcomer\n")
}

func TestRootFindsAServerThatHasDroppedPrivilege(t *testing.T) {
	t.Parallel()
	harness.Require(t, "pgrep", "setpriv")
	expect(t, harness.Bash(t, asRoot(t, "/"), `read < <(exec setpriv --reuid 4321 sh -c 'echo; exec sleep 600')
		pgrep -cu 4321; pkill -u 4321; wait $! || echo $?`), "1\n143\n")
}

func TestSudoForAnOrdinaryUser(t *testing.T) {
	harness.PortableOnly(t, "a setuid bit gives nothing")
	t.Parallel()
	harness.Require(t, "sudo", "setpriv")
	sb := harness.New(t, bvisor.Config{Dir: "/", User: "nobody"})
	expect(t, harness.Bash(t, sb, `sudo touch /usr/local/made; stat -c %U /usr/local/made
		setpriv --no-new-privs sudo true 2>&1 | grep -c 'flag is set' || true`), "root\n1\n")
}

func TestACommandsOwnUser(t *testing.T) {
	t.Parallel()
	ctx, sb := harness.Context(t), harness.New(t, bvisor.Config{Dir: "/"})
	run := func(user, script string) (string, error) {
		cmd := sb.Shell(ctx, script)
		cmd.User = user
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, user := range []string{"no-such-user", "root:no-such-group", ":", "-1", "4294967295", "a\x00b"} {
		if _, err := run(user, "true"); err == nil || !strings.Contains(err.Error(), "cannot run as user") {
			t.Errorf("%q: %v", user, err)
		}
	}
	if harness.Engine() == harness.Kernel && os.Geteuid() != 0 {
		if _, err := run("root", "true"); !errors.Is(err, bvisor.ErrEngine) {
			t.Errorf("under the kernel engine: %v", err)
		}
		return
	}
	for _, c := range [][3]string{
		{"root", "id -u; mkdir -m 700 /usr/local/made", "0\n"},
		{"4321:8765", "id -u; id -G; echo $HOME >/dev/stdout; ls /usr/local/made 2>&1 | grep -c denied", "4321\n8765\n/tmp\n1\n"},
		{"nobody", "id -un; echo $LOGNAME", "nobody\nnobody\n"},
	} {
		out, err := run(c[0], c[1])
		if expect(t, out, c[2]); err != nil {
			t.Error(err)
		}
	}
	session, err := sb.Session(ctx, bvisor.SessionOptions{User: "nobody"})
	if err != nil {
		t.Fatal(err)
	}
	for _, script := range []string{"sleep 60 & id -un", "id -un"} { // a job makes the session open new pipes
		result, err := session.Run(ctx, script)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, string(result.Stdout), "nobody\n")
	}
}

func TestASetgidDirectoryGivesItsGroupOnTheHost(t *testing.T) {
	t.Parallel()
	needOtherUsers(t)
	for _, shared := range []bool{false, true} {
		config := bvisor.Config{Dir: harness.Dir(t), User: "4321:4321"}
		harness.Native(t, config.Dir, "chown 4321:8765 .; chmod 2755 .")
		if shared {
			config.Share = []string{"."}
		}
		sb := harness.New(t, config)
		harness.Bash(t, sb, "mkdir dir; touch file dir/file; ln -s file link")
		if _, err := sb.Apply(harness.Context(t), bvisor.ApplyOptions{}); err != nil {
			t.Fatal(err)
		}
		expect(t, harness.Native(t, config.Dir, "stat -c %u:%g * dir/* | uniq; chown -hR 0 ."), "4321:8765\n")
	}
}

const archive = `chmod 755 .; mkdir -p demo/DEBIAN demo/usr/bin repo
	printf 'Package: bvisor-demo\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: demo\n' >demo/DEBIAN/control
	printf '#!/bin/sh\necho preinst >/usr/local/demo.log\n' >demo/DEBIAN/preinst
	printf '#!/bin/sh -e\nuseradd --system demo\ninstall -d -o demo /var/lib/demo\nrunuser -u demo -- touch /var/lib/demo/state\n' >demo/DEBIAN/postinst
	printf '#!/bin/sh\necho installed\n' >demo/usr/bin/bvisor-demo
	chmod 755 demo/DEBIAN/p* demo/usr/bin/*
	dpkg-deb --root-owner-group -Znone -b demo repo/demo.deb >/dev/null
	{ cat demo/DEBIAN/control; echo 'Filename: ./demo.deb'; echo "Size: $(stat -c %s repo/demo.deb)"
	  echo "SHA256: $(sha256sum <repo/demo.deb | cut -c-64)"; } >repo/Packages`

// It uses the system's own directories and locks, which the caller cannot write, and some of which it cannot read.
func TestAptForAnOrdinaryCallerInAContainer(t *testing.T) {
	if harness.Setting() != harness.Container {
		t.Skip("it is slow, and a container is the hardest place")
	}
	t.Parallel()
	harness.Require(t, "apt-get", "dpkg-deb", "useradd", "runuser")
	cmd := harness.Command(t, "--user", "root", "--export", "/dev/null", "bash", "-ec", `
		rm -rf /etc/apt/sources.list.d/*; echo "deb [trusted=yes] copy:$PWD/repo ./" >/etc/apt/sources.list
		{ apt-get -q update; apt-get -qy install bvisor-demo; } >&2
		bvisor-demo; cat /usr/local/demo.log; stat -c %U /var/lib/demo/state /usr/bin/bvisor-demo`)
	var log strings.Builder
	if cmd.Dir, cmd.Stderr = harness.Fixture(t, archive), &log; os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: setting.UserID, Gid: setting.UserID}}
	}
	out, err := cmd.Output()
	if expect(t, string(out), "installed\npreinst\ndemo\nroot\n"); err != nil {
		t.Errorf("%v\n%s", err, &log)
	}
	if _, err := os.Stat("/usr/bin/bvisor-demo"); err == nil {
		t.Error("the package is on the host")
	}
}
