package actors

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/syscalls"
)

// Fault is what to do to a call. The zero Fault lets it be.
type Fault struct {
	Errno unix.Errno    // fail it
	Delay time.Duration // or make it wait first
}

// An Interceptor chooses a fault for each call that reaches the supervisor, given the call's name
// and the ID of its thread's actor. It runs on the driver, so it must not block or use the sandbox.
type Interceptor func(syscall, thread string) Fault

// Intercept sets the sandbox's interceptor; nil removes it.
func (s *Sandbox) Intercept(i Interceptor) error {
	return s.do(&s.root.node, func() { s.interceptor = i })
}

// disturb reports whether a fault has dealt with the call for now.
func (t *threadActor) disturb(call *syscalls.Call) bool {
	// The calls before a command's first exec are the sandbox's own.
	if call.Waiting() != nil || !t.process.command.running {
		return false
	}
	switch fault := t.sandbox.interceptor(call.Name(), t.id); {
	case fault.Errno != 0:
		call.Answer(syscalls.Errno(fault.Errno))
	case fault.Delay > 0:
		call.Answer(call.Delay(fault.Delay))
	default:
		return false
	}
	return true
}
