package bvisor

import (
	"fmt"
	"syscall"
	"time"
)

// Reason is why a command ended.
type Reason string

// The reasons.
const (
	Exited   Reason = "exit"     // by itself
	Signaled Reason = "signal"   // by a signal from a guest, from the kernel or from Cmd.Signal
	TimedOut Reason = "timeout"  // at its timeout, its context's deadline or the end of the sandbox's lifetime
	Canceled Reason = "canceled" // with its context
	LimitHit Reason = "limit"    // at the limit that Result.Limit names
	Killed   Reason = "killed"   // by Cmd.Kill, with one of its actors, or with the sandbox
)

// Result is what a command did.
type Result struct {
	// Stdout and Stderr are what Bash captured, up to Config.MaxOutput bytes of each.
	Stdout, Stderr                   []byte
	StdoutTruncated, StderrTruncated bool

	// ExitCode is the exit status, or 128 plus the number of the signal that ended the command.
	ExitCode int
	Reason   Reason
	Signal   syscall.Signal
	// Limit is "memory", "disk" or "pids" if the command reached that limit, even if it carried on.
	Limit string

	Duration, CPUTime time.Duration
	PeakMemory        int64 // in bytes

	// Denials lists the first 64 different things that the sandbox refused the command.
	Denials []Denial
	// StaleFiles lists the first 64 files whose old content one of the command's processes may have gone on reading after
	// they were written. It is empty unless the sandbox could not bring a mapping or a descriptor up to date.
	StaleFiles []string
	// Calls counts the syscalls that reached the supervisor, by name.
	Calls map[string]int
}

// Denial is something that the sandbox refused. Its Target is the guest's own text.
type Denial struct {
	Kind   string // "path", "network", "syscall", "exec", "http" or "proxy"
	Target string
	Rule   string
	Count  int
}

// ExitError reports a command that ran, and did not exit with 0. If its context or its sandbox
// ended it, it wraps that error.
type ExitError struct {
	*Result
	cause error
}

func (e *ExitError) Error() string {
	switch {
	case e.Reason == LimitHit:
		return "the command reached the " + e.Limit + " limit"
	case e.cause != nil:
		return e.cause.Error()
	case e.Reason == Signaled:
		return fmt.Sprintf("signal: %v", e.Signal)
	}
	return fmt.Sprintf("exit status %d", e.ExitCode)
}

// Unwrap returns why the sandbox ended the command, if it did.
func (e *ExitError) Unwrap() error { return e.cause }

// StartError reports a program that could not be run.
type StartError struct {
	Name string
	Err  error // wraps ErrNotFound, or is the errno of the exec
}

func (e *StartError) Error() string { return fmt.Sprintf("cannot run %q: %v", e.Name, e.Err) }

// Unwrap returns the cause.
func (e *StartError) Unwrap() error { return e.Err }
