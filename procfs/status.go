package procfs

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads"
)

func status(r *request) ([]byte, unix.Errno) {
	content, errno := verbatim(r)
	host := threads.Status(content)
	return rewrite(content, func(line string) string {
		key, _, _ := strings.Cut(line, ":")
		var value int
		switch key {
		case "Pid", "Tgid":
			value = host.LastNumber("NS" + strings.ToLower(key))
		case "NSpid", "NStgid", "NSpgid", "NSsid":
			value = host.LastNumber(key)
		case "PPid":
			value = r.Threads.GuestID(host.LastNumber(key))
		case "TracerPid", "Ngid":
		case "State":
			return "State:\t" + r.state(host.Field(key))
		case "Umask":
			if r.task.thread == nil {
				return ""
			}
			return fmt.Sprintf("Umask:\t%04o", r.task.thread.Position.Umask)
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
	case traced && thread.Stopped:
		return "T (stopped)"
	case traced || thread == r.caller: // passing through the tracer, or waiting for this very file
		return "R (running)"
	}
	return real
}

// Fields of stat, numbered as in proc_pid_stat(5).
const (
	statState      = 3
	statParent     = 4
	statGroup      = 5
	statSession    = 6
	statForeground = 8
)

// statMemory are the fields that give a size or an address.
var statMemory = [...]int{23, 24, 26, 27, 28, 29, 30, 45, 46, 47, 48, 49, 50, 51}

func stat(r *request) ([]byte, unix.Errno) {
	content, errno := verbatim(r)
	// The name can hold anything, parentheses too.
	start, end := bytes.IndexByte(content, '('), bytes.LastIndexByte(content, ')')+1
	if errno != 0 {
		return nil, errno
	}
	fields := append(make([]string, statState), strings.Fields(string(content[end:]))...)
	if start < 0 || len(fields) <= statMemory[len(statMemory)-1] {
		return nil, unix.ESRCH
	}
	fields[statState] = r.state(fields[statState])[:1]
	id := r.task.tid
	if r.Threads.Namespaced {
		number := func(field int) int {
			n, _ := strconv.Atoi(fields[field])
			return n
		}
		host := threads.ReadStatus(id)
		id = host.LastNumber("NSpid")
		fields[statParent] = strconv.Itoa(r.Threads.GuestID(number(statParent)))
		fields[statGroup] = strconv.Itoa(host.LastNumber("NSpgid"))
		fields[statSession] = strconv.Itoa(host.LastNumber("NSsid"))
		fields[statForeground] = strconv.Itoa(r.guestGroup(number(statForeground)))
	}
	if !r.task.started() {
		for _, field := range statMemory {
			fields[field] = "0"
		}
	}
	return fmt.Appendf(nil, "%d %s %s\n", id, content[start:end], strings.Join(fields[statState:], " ")), 0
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
			return threads.ReadStatus(p.Pid).LastNumber("NSpgid")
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
		believed = p.CoreLimit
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
