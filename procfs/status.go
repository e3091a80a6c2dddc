package procfs

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
)

func status(r *request) ([]byte, unix.Errno) {
	content, errno := verbatim(r)
	host := hostproc.Record(content)
	return rewrite(content, func(line string) string {
		key, _, _ := strings.Cut(line, ":")
		var value int
		switch key {
		case "Pid", "Tgid":
			value = host.InnermostID("NS" + strings.ToLower(key))
		case "NSpid", "NStgid", "NSpgid", "NSsid":
			value = host.InnermostID(key)
		case "PPid":
			value = r.Threads.GuestID(host.Int(key))
		case "TracerPid", "Ngid":
		case "State":
			return "State:\t" + r.state(host.Text(key))
		case "Uid", "Gid", "Groups", "CapInh", "CapPrm", "CapEff", "CapAmb", "NoNewPrivs":
			return r.credentialLine(key, line)
		case "Umask":
			if r.task.thread == nil {
				return ""
			}
			return fmt.Sprintf("Umask:\t%04o", r.task.thread.Umask())
		default:
			if !r.task.started() && (strings.HasPrefix(key, "Vm") || strings.HasPrefix(key, "Rss")) {
				return ""
			}
			return line
		}
		return key + ":\t" + strconv.Itoa(value)
	}), errno
}

// state corrects the kernel's word for a task's state, in which the sandbox's own doings show.
func (r *request) state(real string) string {
	switch thread, traced := r.task.thread, strings.HasPrefix(real, "t"); {
	case thread == nil:
	case traced && thread.Stopped():
		return "T (stopped)"
	case traced || thread == r.caller: // passing through the tracer, or waiting for this very file
		return "R (running)"
	}
	return real
}

// statMemory are the fields that give a size or an address.
var statMemory = [...]int{23, 24, 26, 27, 28, 29, 30, 45, 46, 47, 48, 49, 50, 51}

func stat(r *request) ([]byte, unix.Errno) {
	content, errno := verbatim(r)
	if errno != 0 {
		return nil, errno
	}
	fields := hostproc.ParseStat(content)
	if len(fields) <= statMemory[len(statMemory)-1] {
		return nil, unix.ESRCH
	}
	fields[hostproc.StatState] = r.state(fields[hostproc.StatState])[:1]
	id := r.task.tid
	if r.Threads.Namespaced {
		host := hostproc.Of(id).Status()
		id = host.InnermostID("NSpid")
		fields[hostproc.StatParent] = strconv.Itoa(r.Threads.GuestID(fields.Int(hostproc.StatParent)))
		fields[hostproc.StatGroup] = strconv.Itoa(host.InnermostID("NSpgid"))
		fields[hostproc.StatSession] = strconv.Itoa(host.InnermostID("NSsid"))
		fields[hostproc.StatForeground] = strconv.Itoa(r.guestGroup(fields.Int(hostproc.StatForeground)))
	}
	if !r.task.started() {
		for _, field := range statMemory {
			fields[field] = "0"
		}
	}
	return fmt.Appendf(nil, "%d %s\n", id, strings.Join(fields[hostproc.StatName:], " ")), 0
}

// guestGroup translates the id of a process group, which outlasts its leader.
func (r *request) guestGroup(group int) int {
	if group <= 0 {
		return group
	}
	if r.Threads.Thread(group) != nil {
		return r.Threads.GuestID(group)
	}
	for _, p := range r.Threads.Processes() {
		if its, err := unix.Getpgid(p.Pid); err == nil && its == group {
			return hostproc.Of(p.Pid).Status().InnermostID("NSpgid")
		}
	}
	return 0
}

func statm(r *request) ([]byte, unix.Errno) {
	if !r.task.started() {
		return []byte("0 0 0 0 0 0 0\n"), 0
	}
	return verbatim(r)
}

func limits(r *request) ([]byte, unix.Errno) {
	const core = "Max core file size"
	var believed unix.Rlimit
	if p := r.task.process(); p != nil {
		believed = p.CoreLimit()
	}
	spell := func(limit uint64) string {
		if limit == unix.RLIM_INFINITY {
			return "unlimited"
		}
		return strconv.FormatUint(limit, 10)
	}
	content, errno := verbatim(r)
	return rewrite(content, func(line string) string {
		if strings.HasPrefix(line, core) {
			return fmt.Sprintf("%-25s %-20s %-20s %-10s", core, spell(believed.Cur), spell(believed.Max), "bytes")
		}
		return line
	}), errno
}
