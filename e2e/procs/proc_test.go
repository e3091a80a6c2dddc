package procs_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestToolsShowOnlyTheSandbox(t *testing.T) {
	harness.Require(t, "ps", "top", "pgrep")
	decoy(t)
	const daemon = "setsid sleep 600 &>/dev/null & until [ $(</proc/$!/comm) = sleep ]; do :; done"
	harness.Bash(t, sandbox(t), daemon)
	sb := sandbox(t)
	harness.Bash(t, sb, daemon)
	for script, want := range map[string]string{
		"ps aux >out; awk 'NR > 1 { print $11 }' out":   "bash ps sleep",
		"ps -eLo comm= >out; cat out":                   "bash ps sleep",
		"top -bn1 >out; awk 'NR > 7 { print $NF }' out": "bash sleep top",
		"pgrep -l . >out; cut -d' ' -f2 out":            "bash sleep",
		"cat /proc/[0-9]*/comm >out; cat out":           "bash sleep",
		python(t, psutilNames) + " >out; cat out":       "bash python3 sleep",
	} {
		expect(t, sb, script+" | xargs basename -a | grep -vxE 'init|launcher' | sort | xargs", want)
	}
	if harness.Engine() != harness.Kernel { // whose loadavg counts the host's tasks
		expect(t, sb, "cut -d/ -f2 </proc/loadavg >out; cut -d' ' -f1 <out", "3")
	}
}

const psutilNames = `
import psutil
for p in psutil.process_iter():
    print(p.as_dict()["name"])  # as_dict reads all that psutil knows
psutil.cpu_times(True), psutil.cpu_stats(), psutil.cpu_count(False), psutil.boot_time(), psutil.swap_memory()
assert psutil.disk_partitions(True)[0].mountpoint == "/" and psutil.virtual_memory().available > 0
assert list(psutil.net_io_counters(True)) == ["lo", "eth0"] and psutil.net_connections("all") == []
`

func TestOwnFilesMatchLinux(t *testing.T) {
	harness.NotInUserOverlay(t, "a host directory is made anew when it is moved")
	harness.Compare(t, "mkdir sub; echo text >sub/host; cp /bin/sleep nap", `
		umask 027; ulimit -c 1000 -n 200
		grep -E '^(Umask|Name|Uid|Gid|TracerPid|Threads)' /proc/self/status
		grep -E '`+harness.ByEngine("core|", "")+`open files' /proc/self/limits
		cut -d: -f1 /proc/self/status | xargs; wc -w </proc/self/stat
		env -i A=1 'B=two words' cat /proc/self/environ /proc/self/cmdline | tr '\0' '|'

		exec 3<sub/host 4>>sub/new 5<sub 6<>gone
		read -n2 -u3; rm gone; mv sub moved; cd moved
		readlink /proc/self/{cwd,root,exe,fd/{3,4,5,6}}
		ls /proc/$$/fd | grep -x '[0-6]'; stat -c %A /proc/self/fd/{3,4,6}; head -1 /proc/self/fdinfo/3
		echo more >>/proc/self/fd/3; cat /proc/self/cwd/host /proc/self/fd/5/host
		cd -P /proc/self/cwd/..

		cp /bin/sleep 'new nap'; printf '#!/bin/sh\nread x <fifo\n' >script; chmod +x script; mkfifo fifo
		describe() {
			until [ "$(</proc/$!/comm)" = "$1" ]; do sleep 0.01; done
			readlink /proc/$!/exe; tr '\0' '|' </proc/$!/cmdline
			grep -h -m1 -o "$PWD.*" /proc/$!/{maps,smaps} || true
		}
		for name in nap 'new nap'; do
			"./$name" 600 & describe "$name"
			[ $(awk 'NR == 1 { print $5 }' /proc/$!/maps) = $(stat -c %i "$name") ]
			mv "$name" renamed; describe "$name"
			rm renamed; describe "$name"; kill $!
		done
		./script 'an argument' & describe script; kill $!`)
}

// Every file is read, by a program that runs from the store.
func TestNothingOfTheHostShows(t *testing.T) {
	t.Setenv("EMBEDDER_SECRET", "swordfish")
	store := harness.StoreDir(t)
	sb := harness.New(t, bvisor.Config{Dir: harness.Dir(t), StoreDir: store})
	out := harness.Bash(t, sb, `
		cp /bin/sleep nap; ./nap 600 3<. 4>file & until [ $(</proc/$!/comm) = nap ]; do :; done
		find /proc -type l -printf '%p %l\n' 2>/dev/null || true
		find /proc -type f ! -name pagemap -exec cat {} + 2>/dev/null || true
		kill $!`)
	if !strings.Contains(out, "[stack]") || !strings.Contains(out, "/nap\n") {
		t.Fatalf("the maps were not read:\n%s", out)
	}
	for _, secret := range []string{"swordfish", store, ".bvisor-store", "BVISOR_IS_INIT", "bvisor-launcher", "procs.test",
		strings.TrimSpace(harness.Native(t, store, "cat /proc/sys/kernel/random/boot_id"))} {
		if at := strings.Index(out, secret); at >= 0 {
			t.Errorf("found %q in %q", secret, out[max(0, at-100):min(len(out), at+100)])
		}
	}
	expect(t, sb, "cat /proc/sys/kernel/hostname", strings.TrimSpace(harness.Bash(t, sb, "uname -n")))
}

func TestRefusedFiles(t *testing.T) {
	// Files are only opened, so a failure of the sandbox writes nothing.
	expect(t, sandbox(t), python(t, `
import errno, os
def opens(path, flags):
    try:
        os.close(os.open(path, flags))
        print("opened", path, flags)
    except OSError as error:
        assert error.errno in (errno.EACCES, errno.EPERM, errno.ENOENT, errno.EROFS, errno.EISDIR), error
# The kernel's own /proc lets these be read. They are the sandbox's own, or settings that any user of the host can read.
readable = "self/mem thread-self/mem self/pagemap self/map_files sysvipc/shm sys/kernel/core_pattern sys/kernel/modprobe".split()
for name in readable + """kcore kmem kmsg kallsyms sysrq-trigger keys config.gz self/root/proc/kcore
        ../sys/kernel ../sys/fs/cgroup/cgroup.procs ../sys/fs/cgroup/memory ../sys/devices/virtual/powercap""".split():
    if name not in readable or `+harness.ByEngine("True", "False")+`:
        opens("/proc/" + name, os.O_RDONLY)
    opens("/proc/" + name, os.O_WRONLY)
tried = 0
for top in "/proc/sys", "/sys":
    for folder, _, names in os.walk(top):
        for name in names:
            tried += 1
            try:
                os.close(os.open(f"{folder}/{name}", os.O_WRONLY))
                print("writable", folder, name)
            except OSError as error:
                assert error.errno in (errno.EACCES, errno.EROFS), error
print(tried > 30)`), "True")
}

func TestUndumpableProcessIsClosedToOthers(t *testing.T) {
	harness.PortableOnly(t, "the flag is only recorded, and its /proc is the kernel's")
	expect(t, sandbox(t), python(t, `
import ctypes, os, subprocess
def others():
    print(*(subprocess.run(["sh", "-c", f"{how} /proc/{os.getpid()}/{name}"], capture_output=True).returncode == 0
        for how, name in [("cat", "environ"), ("cat", "maps"), ("readlink", "fd/0"), ("readlink", "cwd"), ("cat", "status")]))
others()
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
others()`), "True True True True True\nFalse False False False True")
}

func TestRewoundFileIsFresh(t *testing.T) {
	harness.Compare(t, "", python(t, `
import os, time
fd = os.open("/proc/uptime", os.O_RDONLY)
first = os.read(fd, 99)
time.sleep(0.03)
os.lseek(fd, 0, os.SEEK_SET)
print(os.read(fd, 99) != first)`))
}

func TestMachineWithoutLimitsIsTheHosts(t *testing.T) {
	harness.Require(t, "free", "vmstat", "uptime")
	harness.Compare(t, "", `
		grep -c ^processor /proc/cpuinfo; grep -c ^cpu /proc/stat; grep btime /proc/stat; cat /proc/version
		grep -E 'devices:| (mem|pts)$' /proc/devices
		nproc; getconf _NPROCESSORS_ONLN; free | awk '{ print $1, $2 }'
		{ vmstat; uptime; df; df -h . /tmp /dev/shm; mount; findmnt; } 2>&1 >/dev/null`)
}

func TestRuntimesSizeThemselves(t *testing.T) {
	harness.PortableOnly(t, "its /proc does not lead runtimes to the limits")
	const memory = 768 << 20
	sb := harness.New(t, bvisor.Config{Dir: harness.Dir(t), Limits: bvisor.Limits{Memory: memory, CPUs: 1}})
	want := fmt.Sprint(1, " ", memory)
	t.Run("procps", func(t *testing.T) {
		harness.Require(t, "free")
		expect(t, sb, `echo $(grep -c '^cpu[0-9]' /proc/stat) $(free -b | awk '/^Mem/ && $3 < $2 { print $2 }')`, want)
	})
	t.Run("python", func(t *testing.T) {
		expect(t, sb, python(t, "import os, psutil; print(os.cpu_count(), psutil.virtual_memory().total)"), want)
	})
	t.Run("node", func(t *testing.T) {
		harness.Require(t, "node")
		expect(t, sb, `node -p 'os.cpus().length + " " + Math.min(os.totalmem(), process.constrainedMemory())'`, want)
	})
	t.Run("java", func(t *testing.T) {
		harness.Require(t, "java")
		expect(t, sb, `java -Xlog:gc+init -version 2>&1 | grep -oE '[0-9]+ available|Memory: .*' | xargs`, "1 available Memory: 768M")
	})
	t.Run("go", func(t *testing.T) {
		harness.Require(t, "go")
		// Go goes no lower than 2 for a quota, so only a larger machine shows it.
		// gofmt waits for its input, so it lives to print a whole line.
		expect(t, sb, `coproc { GODEBUG=schedtrace=100 exec "$(go env GOROOT)/bin/gofmt" 2>&1; }
read -r line <&"$COPROC"; kill "$COPROC_PID"
awk -F'[ =]' '/^SCHED/ { print ($4 == 1 || $4 == 2) }' <<<"$line"`, "1")
	})
}

func TestAddressSanitizer(t *testing.T) {
	program := harness.CompileC(t, "#include <stdlib.h>\nint main(int n, char **v) { volatile char *p = malloc(1); return p[n]; }", "-fsanitize=address")
	if out := harness.Compare(t, "", "("+program+" 2>&1 || true) | grep -o -m1 heap-buffer-overflow || true"); out == "" {
		t.Error("the overflow was not reported")
	}
}

func TestThreadNamesItsSibling(t *testing.T) {
	harness.PortableOnly(t, "its /proc is read-only")
	harness.Compare(t, "", python(t, `
import ctypes, os, threading
libc, done = ctypes.CDLL(None), threading.Event()
other = threading.Thread(target=done.wait)
other.start()
print(libc.pthread_setname_np(ctypes.c_ulong(other.ident), b"worker"), open(f"/proc/self/task/{other.native_id}/comm").read())
done.set()
fd = os.open("/proc/self/comm", os.O_RDWR)
print(os.write(fd, b"a name that is far too long"), os.pread(fd, 99, 0), flush=True)
if os.fork() == 0:
    print(libc.write(fd, b"stolen", 6), libc.write(os.open(f"/proc/{os.getppid()}/comm", os.O_WRONLY), b"stolen", 6), flush=True)
    os._exit(0)
os.wait()
print(open("/proc/self/comm").read())`))
}

func TestNamespaceLinks(t *testing.T) {
	harness.Compare(t, "", `
		for kind in mnt net pid user; do
			readlink /proc/self/ns/$kind | tr -d 0-9
			[ "$(readlink /proc/$$/ns/$kind)" = "$kind:[$(stat -Lc %i /proc/self/ns/$kind)]" ]
		done
		ls /proc/self/ns | grep -cF '[' || true`)
}
