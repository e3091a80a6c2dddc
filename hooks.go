package bvisor

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor/internal/platform"
)

// Hooks lets the embedder watch and refuse what guests do. Each may be nil, which costs nothing.
//
// They run on goroutines of their own, perhaps several at once, and may use the sandbox. One that is
// slow holds up only the thread that made the call. One that panics is logged, and counts as a refusal.
type Hooks struct {
	// Trace is given each intercepted call once it has been answered.
	Trace func(Syscall)
	// Exec is asked before each program runs, a command's first too. An error makes the exec fail with
	// EACCES, and is listed among the command's denials. ctx ends if the asking thread does.
	Exec func(ctx context.Context, request ExecRequest) error
	// Connect is asked likewise before each connect, and before the network rules are. It is also asked before
	// a UDP socket first sends to a destination outside that the rules allow.
	Connect func(ctx context.Context, request ConnectRequest) error
	// Request is asked about each HTTP request that the rules allow, to a host that a secret or an HTTP
	// rule names. An error gives the guest a 403 with the error's text, and is listed among the denials.
	Request func(ctx context.Context, request HTTPRequest) error
	// Response is given the status of each request to such a host, refused or not, before the guest is.
	Response func(HTTPResponse)
}

// ExecRequest is a program that a guest is about to run.
type ExecRequest struct {
	PID int // as guests know it
	// Path is the file that will run, with no symlinks; for a script, its interpreter. Dir is the
	// working directory.
	Path, Dir string
	// Args is in the guest's memory, where another of its threads can still change it.
	Args []string
}

// ConnectRequest is a connection that a guest is about to make.
type ConnectRequest struct {
	PID int // as guests know it
	// Network is "ip", with an Address such as "192.0.2.1:443"; "unix", with a path or "@name"; or "other".
	Network, Address string
}

// HTTPRequest is a request that a guest is about to make.
type HTTPRequest struct {
	Method string
	Scheme string // "http" or "https"
	Host   string // a name in lower case, or an address
	Port   uint16
	// Path is percent-decoded, and has no query. It is the guest's own text.
	Path string
}

// HTTPResponse is the outcome of a request.
type HTTPResponse struct {
	HTTPRequest
	Status int
}

// Syscall is a call that reached the supervisor.
type Syscall struct {
	Time     time.Time
	Duration time.Duration
	PID, TID int // as guests know them
	Syscall  string
	Family   string // as "bvisor syscalls" lists it
	// Args are formatted for reading. Whatever text the guest chose is quoted.
	Args   []string
	Result int64 // -1 with an Errno
	Errno  syscall.Errno
	// Continued is set when the call was left to the kernel, so its result is not known.
	Continued bool
	// Rule, if set, is the rule of the sandbox's that refused the call.
	Rule string
}

// Verdict is "denied", "continued", "failed" or "answered".
func (c Syscall) Verdict() string {
	switch {
	case c.Rule != "":
		return "denied"
	case c.Continued:
		return "continued"
	case c.Errno != 0:
		return "failed"
	}
	return "answered"
}

// String returns one line in the manner of strace, which is safe to print.
func (c Syscall) String() string {
	result := fmt.Sprint(c.Result)
	switch {
	case c.Continued:
		result = "? (continued)"
	case c.Errno != 0:
		result += " " + platform.ErrnoName(c.Errno)
	}
	if c.Rule != "" {
		result += fmt.Sprintf(" (denied: %q)", c.Rule)
	}
	return fmt.Sprintf("[pid %d] %s(%s) = %s", c.TID, c.Syscall, strings.Join(c.Args, ", "), result)
}

// MarshalZerologObject lets a Syscall be logged: logger.Log().EmbedObject(call).Send().
func (c Syscall) MarshalZerologObject(e *zerolog.Event) {
	e.Str("time", c.Time.UTC().Format(time.RFC3339Nano)).Int64("duration_ns", c.Duration.Nanoseconds()).Int("pid", c.PID).Int("tid", c.TID).
		Str("syscall", c.Syscall).Str("family", c.Family).Strs("args", c.Args).Str("verdict", c.Verdict())
	if !c.Continued {
		e.Int64("result", c.Result)
	}
	if c.Errno != 0 {
		e.Str("errno", platform.ErrnoName(c.Errno))
	}
	if c.Rule != "" {
		e.Str("rule", c.Rule)
	}
}
