package places

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestTheEdgesOfAMount(t *testing.T) {
	dir := harness.Fixture(t, `mkdir -p p/sub; echo beside >beside; echo in >p/file; ln -s ../beside p/up; ln -s /deep/er/p/file p/absolute
		printf '#!/bin/sh\necho "$0"\n' >p/script; chmod +x p/script; cp /bin/readlink p/readlink`)
	cfg := mounted(t, dir, "p:/deep/er/p")
	cfg.Dir = dir + "/p/sub"
	harness.SameLines(t, "/deep/er/p/sub\n/deep/er\np\nin\n/deep/er/p/script\n/deep/er/p/readlink\n/deep/er/p/file\nmine\n", harness.Bash(t, harness.New(t, cfg), fails+`
		pwd -P; cd -P ../..; pwd -P; ls; cat p/absolute; $PWD/p/script; p/readlink /proc/self/exe; readlink /proc/self/fd/3 3<p/file
		fails 'No such file' cat p/up; echo mine >beside; cat p/up
		fails busy rmdir p; fails busy mv p q; fails busy mv /deep /shallow; ls / | grep -qx deep`))
}

// The supervisor is in another mount namespace than the kernel engine's guests, where their mount points are not busy.
func TestTheAPICannotRemoveAMountPoint(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir p empty; : >p/other; : >p/shared; : >file")
	cfg := mounted(t, dir, "p:/workspace", "empty:/workspace/dir", "file:/workspace/file:ro")
	cfg.Share = []string{"shared"}
	sb := harness.New(t, cfg)
	for _, name := range []string{"dir", "file", "shared"} {
		if err := sb.Remove(name); !errors.Is(err, unix.EBUSY) {
			t.Errorf("Remove(%q): %v", name, err)
		}
		if sb.Rename(name, "moved") == nil || sb.Rename("other", name) == nil {
			t.Errorf("%q was moved or replaced", name)
		}
	}
	harness.SameLines(t, "dir\nfile\nother\nshared\n", harness.Bash(t, sb, "ls"))
}

func TestASourceHasOneCopy(t *testing.T) {
	dir := hostDir(t, "mkdir -p p/inner; echo a >p/a; echo b >p/b; echo c >p/inner/c")
	sb := harness.New(t, mounted(t, dir, "p:/workspace", "p/inner:/inner"))
	harness.SameLines(t, "a\n1\n2\nc\n3\n", harness.Bash(t, sb, "cd "+dir+`
		echo 1 >>p/a; echo 2 >>/workspace/a; mv p/b p/moved; echo 3 >>p/inner/c; cat p/a /inner/c`))
	apply(t, sb)
	harness.SameLines(t, "a\ninner\nmoved\na\n1\n2\nb\nc\n3\n", harness.Native(t, dir, "cd p; ls; cat a moved inner/c"))
	harness.SameLines(t, "", listed(t, sb))
}

func TestARootInsideAMountHasOneCopy(t *testing.T) {
	harness.InOneSetting(t)
	harness.Require(t, "busybox")
	dir := harness.Fixture(t, "mkdir -p p/root/bin; cp $(type -P busybox) p/root/bin/sh")
	cfg := mounted(t, dir, "p:/workspace")
	cfg.Root = dir + "/p/root"
	out, err := harness.New(t, cfg).Shell(harness.Context(t), "echo one >root/file; cat /file; head -c 10 /etc/resolv.conf").CombinedOutput()
	if string(out) != "one\nnameserver" {
		t.Errorf("%q, %v", out, err)
	}
}

func TestAHiddenSourceShowsOnlyInItsMount(t *testing.T) {
	dir := t.TempDir() // in /tmp
	harness.Native(t, dir, "mkdir p; echo in >p/file; : >beside")
	for _, strict := range []bool{false, true} {
		cfg := mounted(t, dir, "p:/workspace")
		cfg.Strict = strict
		sb := harness.New(t, cfg)
		harness.SameLines(t, "in\n", harness.Bash(t, sb, "cat file; ls -A /tmp; : >new"))
		harness.SameLines(t, "added /workspace/new", listed(t, sb, dir+"/p"))
	}
}

func TestReadOnlyAndShared(t *testing.T) {
	dir := hostDir(t, "mkdir -p p data/sub out; echo data >data/file; ln data/file p/linked; cp /bin/echo data")
	harness.Unchanged(t, dir+"/data")
	sb := harness.New(t, mounted(t, dir, "p:/workspace", "data:/data:ro", "out:/out:rw"))
	harness.SameLines(t, "data\n", harness.Bash(t, sb, fails+`echo more >>linked; /data/echo $(</data/file); cd /data
		for change in 'tee file' 'touch new' 'touch file' 'mkdir sub/dir' 'rm file' 'rmdir sub' 'chmod 600 file' 'chmod 700 .' 'mv file other' \
			'ln -s a b' 'truncate -s0 file' 'tee /proc/self/fd/3'; do fails Read-only $change 3<file; done
		fails cross-device ln file /workspace/l; fails cross-device ln /workspace/linked /out/l
		cd /out; mkdir d; echo real >d/f; mv d e; cp /data/echo .; ./echo -n; exec 3<e/f 4<&3; chmod 600 /proc/self/fd/4
		fails cross-device ln e/f /workspace/l; echo new >/workspace/new; mv /workspace/new .`))
	harness.SameLines(t, "real\nnew\n600\n", harness.Native(t, dir, "cat out/e/f out/new; stat -c %a out/e/f"))
	harness.SameLines(t, "modified /workspace/linked", listed(t, sb))
}

func TestHidingFollowsTheHostsPath(t *testing.T) {
	dir := harness.Fixture(t, "mkdir -p home/.ssh p/sub; touch home/.ssh/id_rsa home/notes p/{by-host,by-guest,relative,shown,sub/.env}")
	cfg := mounted(t, dir, "p:/workspace", "home:/me:ro")
	cfg.Environ = []string{"HOME=" + dir + "/home", "PATH=" + os.Getenv("PATH")}
	cfg.Hide = []string{dir + "/p/by-host", "/workspace/by-guest", "relative"}
	sb := harness.New(t, cfg)
	harness.SameLines(t, "./shown\n./sub/.env\n/me/notes\n", harness.Bash(t, sb, fails+
		"find . /me -type f | sort; fails 'No such' cat by-host; fails 'No such' cat /me/.ssh/id_rsa; echo mine >by-host"))
	if result := apply(t, sb); len(result.Applied) > 0 || len(result.Skipped) != 1 || result.Skipped[0].Reason != "hidden" || len(sb.Warnings()) > 0 {
		t.Errorf("%+v, %v", result, sb.Warnings())
	}

	keys := cfg
	keys.Mounts = mounted(t, dir, "home/.ssh:/workspace").Mounts
	refused(t, keys, "hidden (rule: credentials)")

	cfg.Hide, cfg.Mounts = []string{"**/.env"}, mounted(t, dir, "home:/workspace", "p:/workspace/nested").Mounts
	if !harness.KernelRefuses(t, cfg, "pattern") {
		harness.SameLines(t, "", harness.Bash(t, harness.New(t, cfg), "ls -A nested/sub"))
	}
}

func TestNoSymlinkAtASourceInASharedMount(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir -p p/inner")
	cfg := mounted(t, dir, "p:/workspace:rw", "p/inner:/inner:ro")
	if !harness.KernelRefuses(t, cfg, "symlink") {
		harness.Bash(t, harness.New(t, cfg), fails+"rmdir inner; fails denied ln -s / inner")
	}
}

func TestNestedMounts(t *testing.T) {
	harness.InOneSetting(t)
	for _, outer := range []string{"", ":ro", ":rw"} {
		dir := hostDir(t, "mkdir -p p/lib lib; echo covered >p/lib/covered; echo old >lib/file")
		cfg := mounted(t, dir, "lib:/workspace/lib", "p:/workspace"+outer)
		if outer == ":rw" && harness.KernelRefuses(t, cfg, "inside the shared") {
			continue
		}
		sb := harness.New(t, cfg)
		harness.SameLines(t, "file\n/workspace\n", harness.Bash(t, sb, "ls lib; echo new >lib/file; cd lib; cd -P ..; pwd"))
		harness.SameLines(t, "modified /workspace/lib/file", listed(t, sb))
		cfg.Import = export(t, sb)
		harness.SameLines(t, "new\n", harness.Bash(t, harness.New(t, cfg), "cat lib/file"))
		apply(t, sb)
		harness.SameLines(t, "covered\nnew\n", harness.Native(t, dir, "ls p/lib; cat lib/file; echo later >lib/file"))
		harness.SameLines(t, "later\n", harness.Bash(t, sb, "cat lib/file"))
	}
}

func TestTheWayToAMountIsAChangeOnceItIsUsed(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir p lib")
	sb := harness.New(t, mounted(t, dir, "p:/workspace", "lib:/workspace/a/b/lib"))
	harness.Bash(t, sb, "echo 1 >a/b/lib/one")
	harness.SameLines(t, "added /workspace/a/b/lib/one", spell(apply(t, sb).Applied))
	harness.Bash(t, sb, "echo 2 >a/b/two")
	apply(t, sb)
	harness.SameLines(t, "./lib/one:1\n./p/a/b/two:2\n", harness.Native(t, dir, "grep -r '' . | sort"))
	harness.SameLines(t, "1\n2\n", harness.Bash(t, sb, "cat a/b/lib/one a/b/two")+listed(t, sb))
}

func TestMountsOverTheSandboxsOwnPaths(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir p q; echo p >p/file; ln -s /usr/share link")
	sb := harness.New(t, bvisor.Config{Dir: "/", Mounts: mounted(t, dir, "p:/tmp", "q:"+dir+"/link/q").Mounts})
	harness.SameLines(t, "p\n", harness.Bash(t, sb, "cat /tmp/file; : >/tmp/new; : >/usr/share/q/new"))
	if outside := apply(t, sb, "/usr/share/q").Outside; outside != 1 {
		t.Errorf("%d changes are outside, want the one in /tmp", outside)
	}
	apply(t, sb, "/tmp")
	harness.Native(t, dir, "test -e p/new -a -e q/new")
}

func TestAMountOfTheWholeHost(t *testing.T) {
	harness.InOneSetting(t)
	dir := harness.Fixture(t, "echo shown >file; : >secret")
	sb := harness.New(t, bvisor.Config{
		Dir: "/", Strict: true, Hide: []string{dir + "/secret"}, Mounts: []bvisor.Mount{{Source: "/", Target: "/host", Mode: bvisor.MountReadOnly}},
	})
	harness.SameLines(t, "shown\n", harness.Bash(t, sb, fails+"cat /host"+dir+"/*; for own in proc sys dev tmp; do fails 'No such' ls /host/$own; done"))
}

func TestMountsAreListed(t *testing.T) {
	harness.InOneSetting(t)
	harness.Require(t, "findmnt", "python3")
	dir := harness.Fixture(t, "mkdir p q")
	sb := harness.New(t, mounted(t, dir, "p:/workspace", "q:/workspace/a b\nc:ro"))
	harness.SameLines(t, "/workspace rw\n/workspace/a\\040b\\012c ro\n2\n", harness.Bash(t, sb,
		`grep ' /workspace' /proc/mounts | cut -d' ' -f2,4 | cut -d, -f1; findmnt -nR /workspace | wc -l`))
	harness.SameLines(t, "0 1\n", harness.Bash(t, sb, `python3 -Sc 'import os; print(*(os.statvfs(d).f_flag & os.ST_RDONLY for d in [".", *os.listdir()]))'`))
}

func TestBadMounts(t *testing.T) {
	harness.InOneSetting(t)
	dir := harness.Fixture(t, "mkdir p q; : >file; mkfifo fifo; ln -s p link")
	for why, mounts := range map[string][]string{
		"no such file":               {"missing:/workspace"},
		"read-only (:ro) or shared":  {"file:/workspace"},
		"nor a regular file":         {"fifo:/fifo:ro"},
		`"/file" is not a directory`: {"file:/file:ro", "p:/file/below"},
		`file" is not a directory`:   {"p:" + dir + "/file/below"},
		"make it the root":           {"p:/"},
		"its own /proc":              {"p:/proc/x"},
		"mounted there too":          {"p:/workspace", "q:/workspace/"},
		"at one path only":           {"p:/workspace", "p:/again"},
		"put nothing below":          {"p:" + dir + "/p/inside"},
		"name too long":              {"p:/" + strings.Repeat("x", 256)},
	} {
		refused(t, mounted(t, dir, mounts...), why)
	}
	for _, target := range []string{"/usr", "/tmp", "/dev/shm", "/run/lock", dir + "/link"} {
		refused(t, mounted(t, dir, "file:"+target+":ro"), "add the file's name")
	}
	for why, m := range map[string]bvisor.Mount{
		"absolute":          {Source: dir, Target: "workspace"},
		"empty":             {Target: "/workspace"},
		`the mode is "r"`:   {Source: dir, Target: "/workspace", Mode: "r"},
		"nothing sandboxed": {Source: "/", Target: "/host", Mode: bvisor.MountShared},
	} {
		refused(t, bvisor.Config{Mounts: []bvisor.Mount{m}}, why)
	}
	refused(t, bvisor.Config{Root: dir + "/file"}, "as the root: it is not a directory")
	refused(t, bvisor.Config{Root: "python:3.13"}, "export one into a directory")
	for _, text := range []string{"", "p", ":/w", "p:w", "p:/w:readonly", "p:/w:ro:rw", "p:ro"} {
		if m, err := bvisor.ParseMount(text); err == nil {
			t.Errorf("%q was read as %+v", text, m)
		}
	}
	if m, _ := bvisor.ParseMount("a:b:/w:ro"); m != (bvisor.Mount{Source: "a:b", Target: "/w", Mode: bvisor.MountReadOnly}) {
		t.Errorf("a source with a colon: %+v", m)
	}
}
