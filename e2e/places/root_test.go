package places

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// users has the caller under a name and a home that the host does not know.
func users() string {
	return fmt.Sprintf(`mkdir -p root/{etc,tmp,home/imaged}; : >root/tmp/stale; echo image >root/etc/name; ln -s /etc/name root/absolute
		ln -s ../../../../etc/name root/climbs; ln -s /run/missing root/etc/resolv.conf
		printf 'imaged:x:%d:%d::/home/imaged:/bin/sh\nguest:x:4242:4243::/home/guest:/bin/sh\n' >root/etc/passwd; echo guests:x:4243: >root/etc/group
		`, os.Geteuid(), os.Getegid())
}

// glibcTree has some of the host's programs. Its loader is behind an absolute symlink, as Debian's is.
const glibcTree = `mkdir -p root/usr/bin root/opt; ln -s usr/bin root/bin; programs=$(type -P bash cat ls id readlink); cp $programs root/usr/bin
	cp --parents $(ldd $programs | grep -o '\s/[^ ]*' | sort -u) root
	loader=$(ldd /bin/cat | grep -o '^\s/[^ ]*' | tr -d '\t'); mv root$loader root/opt/loader; ln -s /opt/loader root$loader
	ln -s bash root/bin/sh; printf '#!/bin/sh\necho "$0 $1"\n' >root/bin/script; chmod +x root/bin/script
	`

func TestAGlibcRoot(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, users()+glibcTree+"mkdir p; echo host >p/file")
	cfg := mounted(t, dir, "p:/workspace")
	cfg.Root, cfg.Dir = dir+"/root", ""
	sb := harness.New(t, cfg)
	harness.SameLines(t, "/workspace\nhost\nimage\nimage\nimaged /home/imaged\n/bin/script 1\n/usr/bin/readlink\n", harness.Bash(t, sb, fails+`
		pwd -P; cat file /absolute /../climbs; echo $(id -un) $HOME; /bin/script 1; readlink /proc/self/exe; ls -A /tmp
		maps=$(cat /proc/self/maps); [[ $maps == *' /opt/loader'* && $maps != *`+dir+`* && $(</etc/resolv.conf) == nameserver* ]]
		[[ $(exec -a other bash -c 'echo $0') == other ]]; mapfile -d '' args < <(cat /proc/self/cmdline); [[ ${args[*]} == 'cat /proc/self/cmdline' ]]
		for path in `+dir+` /etc/os-release /usr/bin/env /proc/self/root/usr/bin/env /workspace/../../usr/bin/env; do
			fails 'No such' cat $path; fails 'No such' $path
		done
		echo edited >/absolute; echo new >new`))
	harness.SameLines(t, "image\n", harness.Native(t, dir, "cat root/etc/name"))
	harness.SameLines(t, "modified /etc/name, added /workspace/new", spell(apply(t, sb, "/").Applied))
	harness.SameLines(t, "edited\nnew\n", harness.Native(t, dir, "test ! -e root/workspace; cat root/etc/name p/new"))

	cfg.Expose = []string{dir}
	refused(t, cfg, "only a mount")

	// Before 2.33, glibc's loader had no such option.
	harness.Native(t, dir, "sed -i s/--argv0/--argvx/g root/opt/loader")
	harness.SameLines(t, "/bin/script 2\nimage\n", harness.Bash(t, harness.New(t, bvisor.Config{Root: cfg.Root}), "/bin/script 2; echo image | cat"))
}

func TestAMuslRoot(t *testing.T) {
	harness.Require(t, "musl-gcc", "busybox")
	dir := harness.Fixture(t, users()+`mkdir root/{bin,lib}; cp $(type -P busybox) root/bin; ln -s /bin/busybox root/bin/sh
		musl-gcc -o root/bin/who-am-i -x c - <<'END'
			#include <pwd.h>
			#include <stdio.h>
			#include <unistd.h>
			int main(int argc, char **argv) { return printf("%s %s\n", argv[0], getpwuid(getuid())->pw_name) < 0; }
END
		loader=$(ls /lib/ld-musl-*); cp $loader root/lib/libc.so; ln -s /lib/libc.so root$loader`)
	cfg := bvisor.Config{Root: dir + "/root"}
	const script = `who-am-i; echo $HOME; cat /absolute; ls /`
	run := func(cfg bvisor.Config) string {
		out, err := harness.New(t, cfg).Shell(harness.Context(t), script).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return strings.Join(strings.Fields(string(out)), " ")
	}
	const top = " image absolute bin climbs dev etc home lib proc run sys tmp"
	harness.SameLines(t, "who-am-i imaged /home/imaged"+top, run(cfg))
	if cfg.User = "guest"; harness.Setting() == harness.Root || harness.Engine() != harness.Kernel {
		harness.SameLines(t, "who-am-i guest /home/guest"+top, run(cfg))
	}

	cmd := harness.Command(t, "--root", "root", "--mount", "root/etc:/workspace:ro", "sh", "-c", "pwd; cat name")
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	harness.SameLines(t, "/workspace\nimage\n<nil>", fmt.Sprint(string(out), err))
}
