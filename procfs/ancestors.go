package procfs

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
)

// An ancestor is a process above the commands: process 1, and the launcher where that has another id. The real
// ones are the host's or share init's memory, so nothing is read from them. Their entries are made up.
type ancestor struct {
	pid, parent int
	name        string
}

var processOne = ancestor{pid: 1, name: "init"}

func (t *tree) ancestors() []ancestor {
	if t.Threads.Namespaced {
		return []ancestor{processOne}
	}
	return []ancestor{processOne, {t.Threads.Launcher, processOne.pid, "launcher"}}
}

// ancestorFiles describe a process of root's that sleeps, and has used nothing.
var ancestorFiles = map[string]func(ancestor) string{
	"comm":    func(a ancestor) string { return a.name + "\n" },
	"cmdline": func(a ancestor) string { return a.name + "\x00" },
	"statm":   func(ancestor) string { return "0 0 0 0 0 0 0\n" },
	"stat": func(a ancestor) string {
		return fmt.Sprintf("%d (%s) S %d %[1]d %[1]d 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 0 0 0 18446744073709551615%[4]s 17%[5]s\n",
			a.pid, a.name, a.parent, strings.Repeat(" 0", 12), strings.Repeat(" 0", 14))
	},
	"status": func(a ancestor) string {
		return fmt.Sprintf("Name:\t%s\nUmask:\t0022\nState:\tS (sleeping)\nTgid:\t%d\nNgid:\t0\nPid:\t%[2]d\nPPid:\t%[3]d\nTracerPid:\t0\n"+
			"Uid:\t0\t0\t0\t0\nGid:\t0\t0\t0\t0\nFDSize:\t0\nGroups:\t \nNStgid:\t%[2]d\nNSpid:\t%[2]d\nNSpgid:\t%[2]d\nNSsid:\t%[2]d\n"+
			"VmSize:\t       0 kB\nVmRSS:\t       0 kB\nThreads:\t1\nvoluntary_ctxt_switches:\t0\nnonvoluntary_ctxt_switches:\t0\n",
			a.name, a.pid, a.parent)
	},
}

// ancestorDirectory returns the directory of the request's ancestor.
func ancestorDirectory(net *object) *object {
	entries := func() *object {
		dir := directory(map[string]*object{
			"cgroup": text("0::/\n"), "cpuset": text("/\n"), "mounts": file(mounts), "mountinfo": file(mountInfo), "net": net,
			"wchan": text("0"), "fd": {mode: unix.S_IFDIR | 0o500}, "fdinfo": {mode: unix.S_IFDIR | 0o500},
		})
		for name, content := range ancestorFiles {
			dir.named[name] = file(func(r *request) ([]byte, unix.Errno) { return []byte(content(r.ancestor)), 0 })
		}
		for _, name := range [...]string{"environ", "auxv", "io", "maps", "smaps", "smaps_rollup", "mem"} {
			dir.named[name] = refused()
		}
		for _, name := range [...]string{"exe", "cwd", "root"} {
			dir.named[name] = link(func(*request) (vfs.Entry, unix.Errno) { return vfs.Entry{}, unix.EACCES })
		}
		return dir
	}
	process, thread := entries(), entries()
	process.named["task"] = &object{
		mode: unix.S_IFDIR | 0o555, each: unix.S_IFDIR,
		find: func(r *request, id int) *object {
			if id != r.ancestor.pid {
				return nil
			}
			return thread
		},
		numbers: func(r *request) []int { return []int{r.ancestor.pid} },
	}
	return process
}

// ProcessOneFiles returns, by relative path, the files of /proc/1, for an engine whose /proc is the kernel's.
func ProcessOneFiles() map[string][]byte {
	files := map[string][]byte{"net/dev": []byte(counters()), "net/route": []byte(routes4())}
	if routes := routes6(); routes != nil { // otherwise the kernel's own say the same
		files["net/ipv6_route"], files["net/if_inet6"] = routes, addresses6()
	}
	for name, content := range ancestorFiles {
		files[name] = []byte(content(processOne))
	}
	return files
}
