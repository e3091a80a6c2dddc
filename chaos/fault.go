package chaos

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/syscalls"
)

// Effect is what a fault does.
type Effect string

// The effects.
const (
	Fail  Effect = "fail"  // the call returns Errno, and is not made
	Delay Effect = "delay" // the call waits for Delay first
	Kill  Effect = "kill"  // an actor is stopped, as by Sandbox.Kill
	Panic Effect = "panic" // an actor panics
)

func (e Effect) strikes() bool { return e == Kill || e == Panic }

// Fault is one way in which things go wrong. With Calls, it happens at those calls. Kill and Panic
// may have none, and then happen once, to an actor that the seed picks from the live tree.
type Fault struct {
	Effect Effect

	// Calls names syscalls. A name such as open, stat or exec covers its variants too. "all" is every
	// call that the supervisor sees: those that it always answers, and those that other faults name.
	Calls []string
	// Rate is the share of those calls that is hit, up to 1. Zero is all of them.
	Rate float64
	// Program, if set, spares every process whose argv[0] has another base name.
	Program string

	Errno syscall.Errno // for Fail
	Delay time.Duration // for Delay; a minute at most

	// Actor is the kind to kill or panic: at a call, the caller's own. If it is empty, the seed picks
	// a command, process, thread or descriptor table.
	Actor bvisor.ActorKind
	// After is how long after New a fault with no Calls happens, or later, once there is such an actor.
	// If it is zero, the seed picks a moment in the first second.
	After time.Duration
}

// maxDelay bounds Fault.Delay, since a delayed guest takes no signal but SIGKILL.
const maxDelay = time.Minute

const allCalls = "all"

var (
	guestKinds   = []bvisor.ActorKind{bvisor.CommandActor, bvisor.ProcessActor, bvisor.ThreadActor, bvisor.FDTableActor}
	sandboxKinds = []bvisor.ActorKind{bvisor.SandboxActor, bvisor.ReaderActor, bvisor.VFSActor, bvisor.NetworkActor, bvisor.LimitsActor}
)

func (f *Fault) check() error {
	timed := len(f.Calls) == 0
	switch {
	case f.Effect != Fail && f.Effect != Delay && !f.Effect.strikes():
		return fmt.Errorf("the effects are %s, %s, %s and %s", Fail, Delay, Kill, Panic)
	case timed && !f.Effect.strikes():
		return fmt.Errorf("it names no calls; name some, or %q", allCalls)
	case !(f.Rate >= 0 && f.Rate <= 1):
		return fmt.Errorf("its rate, %v, is not between 0 and 1", f.Rate)
	case timed && f.Rate != 0:
		return errors.New("it has a rate, but no calls")
	case f.After < 0 || f.After > 0 && !timed:
		return errors.New("its time must be positive, and cannot go with calls")
	case f.Effect == Fail && unix.ErrnoName(f.Errno) == "":
		return fmt.Errorf("%d is not an errno", uint64(f.Errno))
	case f.Effect == Delay && (f.Delay <= 0 || f.Delay > maxDelay):
		return fmt.Errorf("its delay, %v, must be above 0 and at most %v", f.Delay, maxDelay)
	case f.Effect != Fail && f.Errno != 0, f.Effect != Delay && f.Delay != 0, !f.Effect.strikes() && f.Actor != "":
		return errors.New("it has an errno, a delay or an actor that belongs to another effect")
	case f.Actor != "" && !slices.Contains(guestKinds, f.Actor) && !slices.Contains(sandboxKinds, f.Actor):
		return fmt.Errorf("no kind of actor is called %q; the kinds are %v", f.Actor, slices.Concat(guestKinds, sandboxKinds))
	}
	return nil
}

// variants lists the other calls by which a libc or an architecture does what a name means.
var variants = map[string]string{
	"open":     "openat openat2 creat",
	"stat":     "lstat newfstatat statx",
	"access":   "faccessat faccessat2",
	"readlink": "readlinkat",
	"getdents": "getdents64",
	"mkdir":    "mkdirat",
	"mknod":    "mknodat",
	"unlink":   "unlinkat",
	"rename":   "renameat renameat2",
	"link":     "linkat",
	"symlink":  "symlinkat",
	"chmod":    "fchmodat fchmodat2",
	"chown":    "lchown fchownat",
	"exec":     "execve execveat",
	"accept":   "accept4",
	"pipe":     "pipe2",
	"poll":     "ppoll",
}

// expand returns the syscalls that names stand for, and whether one of them is "all".
func expand(names []string) (calls []string, all bool, err error) {
	for _, name := range names {
		if name = strings.ToLower(strings.TrimSpace(name)); name == allCalls || name == "*" {
			all = true
			continue
		}
		found := slices.DeleteFunc(append(strings.Fields(variants[name]), name), func(call string) bool {
			return syscalls.CheckWatched(call) != nil
		})
		if len(found) == 0 {
			return nil, false, syscalls.CheckWatched(name)
		}
		calls = append(calls, found...)
	}
	return calls, all, nil
}
