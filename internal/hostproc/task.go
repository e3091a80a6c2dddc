package hostproc

import (
	"bytes"
	"strconv"
	"strings"
)

// Task is the directory of a process or a thread.
type Task string

// Self is the calling process.
const Self Task = "/proc/self"

// Of returns the directory of a process or a thread. Figures such as CPU time are those of the
// whole process there; Thread gives a thread's own.
func Of(id int) Task { return Task("/proc/" + strconv.Itoa(id)) }

// Thread returns the directory of one of the process's threads.
func (t Task) Thread(tid int) Task { return t + "/task/" + Task(strconv.Itoa(tid)) }

// Path returns the path of a file in the directory.
func (t Task) Path(name string) string { return string(t) + "/" + name }

// Status returns the task's status file.
func (t Task) Status() Record { return read(t.Path("status")) }

// IO returns the task's counts of bytes read and written.
func (t Task) IO() Record { return read(t.Path("io")) }

// Threads returns the ids of the process's threads.
func (t Task) Threads() []int {
	tids, _ := listNumbers(t.Path("task"))
	return tids
}

// Children returns the child processes of a thread. t must come from Thread.
func (t Task) Children() []int { return ParseChildren(read(t.Path("children"))) }

// ParseChildren parses the text of a children file.
func ParseChildren(text []byte) (pids []int) {
	for word := range bytes.FieldsSeq(text) {
		pids = append(pids, atoi(string(word)))
	}
	return pids
}

// CommandLine returns the arguments in the first limit bytes of the process's command line.
func (t Task) CommandLine(limit int) []string {
	line, _ := ReadFile(t.Path("cmdline"), limit)
	if len(line) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
}

// SoftLimit returns one of the task's resource limits. Unlike prlimit, it needs no privilege over a
// task of another user. It reports false if there is no limit, or if it cannot be read.
func (t Task) SoftLimit(resource int) (uint64, bool) {
	const nameWidth = 26
	// The file has a heading, and then a line for each resource, in order.
	lines := strings.Split(string(read(t.Path("limits"))), "\n")
	if resource+1 >= len(lines) || len(lines[resource+1]) <= nameWidth {
		return 0, false
	}
	soft, _, _ := strings.Cut(lines[resource+1][nameWidth:], " ")
	limit, err := strconv.ParseUint(soft, 10, 64)
	return limit, err == nil
}

// Syscall returns the number of the call in which a thread sleeps, or -1.
func (t Task) Syscall() int {
	word, _, _ := strings.Cut(string(read(t.Path("syscall"))), " ")
	if number, err := strconv.Atoi(word); err == nil {
		return number
	}
	return -1
}

// Stat holds the fields of a stat file, numbered from 1 as in proc_pid_stat(5). It is empty if the
// task is gone.
type Stat []string

// Some fields of Stat.
const (
	StatID         = 1
	StatName       = 2 // with its parentheses
	StatState      = 3
	StatParent     = 4
	StatGroup      = 5
	StatSession    = 6
	StatTerminal   = 7 // the device number of the controlling terminal
	StatForeground = 8
)

// Stat returns the task's stat file.
func (t Task) Stat() Stat { return ParseStat(read(t.Path("stat"))) }

// ParseStat parses the text of a stat file.
func ParseStat(text []byte) Stat {
	// The name can hold anything, even spaces and parentheses.
	line := string(text)
	start, end := strings.IndexByte(line, '('), strings.LastIndexByte(line, ')')+1
	if start < 0 || end <= start {
		return nil
	}
	return append(Stat{StatID: strings.TrimSpace(line[:start]), StatName: line[start:end]}, strings.Fields(line[end:])...)
}

// Int returns a numeric field, or zero if it is missing.
func (s Stat) Int(field int) int {
	if field >= len(s) {
		return 0
	}
	return atoi(s[field])
}

// Running reports whether the task is on a CPU or waiting for one.
func (s Stat) Running() bool { return len(s) > StatState && s[StatState] == "R" }

// Uninterruptible reports whether the task sleeps where at most a fatal signal wakes it.
func (s Stat) Uninterruptible() bool { return len(s) > StatState && s[StatState] == "D" }
