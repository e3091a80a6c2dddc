package procfs

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs"
)

// task is the subject of /proc/PID or /proc/PID/task/TID.
type task struct {
	tid    int             // the host's id
	thread *threads.Thread // nil for a zombie
	// alone is set below task/, where figures are the thread's and not its whole process's.
	alone bool
}

func (k task) process() *threads.Process {
	if k.thread == nil {
		return nil
	}
	return k.thread.Process
}

// started reports whether the task has memory and files of its own. Until its first exec, a
// command has init's.
func (k task) started() bool { return k.thread != nil && k.thread.Process.Image().Exe != nil }

// path returns where a file of the task's is in the host's /proc.
func (k task) path(name string) string {
	if k.alone {
		return hostproc.Of(k.tid).Thread(k.tid).Path(name)
	}
	return hostproc.Of(k.tid).Path(name)
}

func (k task) read(name string) ([]byte, unix.Errno) { return readBounded(k.path(name)) }

// stillOurs reports whether what has just been read under the task's id was a guest's. The table
// learns of an exit a moment late, and by then the id could be a host process's.
func (r *request) stillOurs() bool {
	if r.caller != nil && (r.task.thread == r.caller || r.task.tid == r.caller.Process.Pid) {
		return true
	}
	if r.tracer == 0 {
		r.tracer = hostproc.Of(r.Threads.Launcher).Status().Int("TracerPid")
	}
	status := hostproc.Of(r.task.tid).Status()
	if strings.HasPrefix(status.Text("State"), "Z") && r.Threads.Thread(status.Int("PPid")) != nil {
		return true
	}
	return r.tracer != 0 && status.Int("TracerPid") == r.tracer
}

// guestIDs translates host ids, leaving out those of tasks that have gone.
func (r *request) guestIDs(tids []int) (ids []int) {
	for _, tid := range tids {
		if id := r.Threads.GuestID(tid); id != 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// addProcesses gives the root its directories of processes.
func addProcesses(root *object) {
	net := netDirectory()
	thread, process, above := taskDirectory(net), taskDirectory(net), ancestorDirectory(net)
	thread.named["children"] = file(children)
	process.named["task"] = &object{
		mode: unix.S_IFDIR | 0o555, each: unix.S_IFDIR,
		find: func(r *request, id int) *object {
			found := task{tid: r.task.tid, alone: true}
			if p := r.task.process(); p == nil && r.Threads.GuestID(found.tid) != id {
				return nil
			} else if p != nil {
				if found.thread = r.Threads.Find(id); found.process() != p {
					return nil
				}
				found.tid = found.thread.Tid
			}
			r.task = found
			return thread
		},
		numbers: func(r *request) []int {
			if p := r.task.process(); p != nil {
				return r.guestIDs(p.Tids())
			}
			return r.guestIDs([]int{r.task.tid})
		},
	}

	root.each = unix.S_IFDIR
	root.find = func(r *request, id int) *object {
		for _, a := range r.ancestors() {
			if a.pid == id {
				r.ancestor = a
				return above
			}
		}
		if r.task.thread = r.Threads.Find(id); r.task.thread != nil {
			r.task.tid = r.task.thread.Tid
		} else if r.task.tid = r.Threads.FindZombie(id); r.task.tid == 0 {
			return nil
		}
		return process
	}
	root.numbers = func(r *request) []int {
		pids := r.Threads.Zombies()
		for _, p := range r.Threads.Processes() {
			pids = append(pids, p.Pid)
		}
		ids := r.guestIDs(pids)
		for _, a := range r.ancestors() {
			ids = append(ids, a.pid)
		}
		return ids
	}
	root.named["self"] = callerLink(func(r *request) string {
		return strconv.Itoa(r.Threads.GuestID(r.caller.Process.Pid))
	})
	root.named["thread-self"] = callerLink(func(r *request) string {
		return fmt.Sprintf("%d/task/%d", r.Threads.GuestID(r.caller.Process.Pid), r.Threads.GuestID(r.caller.Tid))
	})
}

func callerLink(target func(*request) string) *object {
	return link(func(r *request) (vfs.Entry, unix.Errno) {
		if r.caller == nil {
			return vfs.Entry{}, unix.ENOENT
		}
		return vfs.Entry{Target: target(r)}, 0
	})
}

func taskDirectory(net *object) *object {
	dir := directory(map[string]*object{
		"status": file(status), "stat": file(stat), "statm": file(statm), "limits": file(limits),
		"cmdline": file(cmdline), "wchan": text("0"), "mem": refused(),

		"environ": private(0o400, file(environment)), "auxv": private(0o400, file(auxiliaryVector)), "io": private(0o400, file(verbatim)),
		"maps": private(0o444, file(mappings)), "smaps": private(0o444, file(mappings)), "smaps_rollup": private(0o444, file(verbatim)),

		"exe":  jump(func(r *request) vfs.Node { return r.task.process().Image().Exe }),
		"cwd":  jump(func(r *request) vfs.Node { return r.task.thread.Cwd() }),
		"root": jump(rootDirectory),
		"fd":   descriptors(link(descriptorLink)), "fdinfo": descriptors(file(descriptorInfo)),

		"cgroup": text("0::/\n"), "cpuset": text("/\n"), "mounts": file(mounts), "mountinfo": file(mountInfo),
		"net": net, "ns": namespaces(),
		"comm": {mode: unix.S_IFREG | 0o644, read: verbatim, write: openName},
		// The ids are the same inside a user namespace as outside.
		"uid_map": text(identityMap), "gid_map": text(identityMap),
	})
	for _, name := range [...]string{"oom_score", "oom_score_adj", "oom_adj", "schedstat", "loginuid", "coredump_filter"} {
		dir.named[name] = file(verbatim)
	}
	return dir
}

const identityMap = "         0          0 4294967295\n"

func private(permissions uint32, o *object) *object {
	o.mode, o.private = o.mode&unix.S_IFMT|permissions, true
	return o
}

func jump(to func(*request) vfs.Node) *object {
	return private(0o777, link(func(r *request) (vfs.Entry, unix.Errno) {
		if !r.task.started() {
			return vfs.Entry{}, unix.ENOENT
		}
		return vfs.Entry{Jump: to(r)}, 0
	}))
}

func rootDirectory(r *request) vfs.Node {
	n, _ := r.viewer.Lookup(vfs.Path{Name: "/"})
	return n
}

// verbatim reads a file of the task's that needs no translation.
func verbatim(r *request) ([]byte, unix.Errno) { return r.task.read(r.name) }

// openName gives out the kernel's own file. At each write the kernel checks that the writer belongs
// to the same process as the thread that it names.
func openName(r *request, flags int) (int, unix.Errno) {
	if r.caller == nil {
		return -1, unix.EACCES
	}
	fd, err := unix.Open(r.task.path("comm"), flags&unix.O_ACCMODE|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, unix.ENOENT // it has just ended
	}
	if !r.stillOurs() {
		_ = unix.Close(fd)
		return -1, unix.ENOENT
	}
	return fd, 0
}

func cmdline(r *request) ([]byte, unix.Errno) {
	if !r.task.started() {
		return nil, 0
	}
	content, errno := verbatim(r)
	image := r.task.process().Image()
	for range image.Skip {
		// A program that has set its own title may have left too few arguments to skip.
		if _, rest, _ := bytes.Cut(content, []byte{0}); len(bytes.Trim(rest, "\x00")) > 0 {
			content = rest
		}
	}
	if first, rest, _ := bytes.Cut(content, []byte{0}); image.Inserted != "" {
		content = slices.Concat(content[:min(len(first)+1, len(content))], bytes.TrimPrefix(rest, []byte(image.Inserted+"\x00")))
	}
	return content, errno
}

func children(r *request) (out []byte, errno unix.Errno) {
	content, errno := verbatim(r)
	for _, pid := range hostproc.ParseChildren(content) {
		if id := r.Threads.GuestID(pid); id != 0 {
			out = fmt.Appendf(out, "%d ", id)
		}
	}
	return out, errno
}
