// Package notif is the kernel side of interception: it compiles the seccomp filter, receives
// and answers notifications, and copies guest memory.
package notif

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Action is what the filter does with a call.
type Action uint32

// The actions other than Fail.
const (
	Allow  Action = unix.SECCOMP_RET_ALLOW
	Notify Action = unix.SECCOMP_RET_USER_NOTIF
	Trace  Action = unix.SECCOMP_RET_TRACE
)

// Fail is the action that returns errno without running the call. Fail(0) reports success.
func Fail(errno unix.Errno) Action { return unix.SECCOMP_RET_ERRNO | Action(errno) }

// Test holds when 32 bits of an argument, masked, equal one of the values.
type Test struct {
	Arg    int
	High   bool // the upper half; the kernel ignores it for int arguments
	Mask   uint32
	Values []uint32
}

// Is tests the lower half of an argument for equality with any of the values.
func Is(arg int, values ...uint32) Test { return Test{Arg: arg, Mask: ^uint32(0), Values: values} }

// HighIs is Is for the upper half.
func HighIs(arg int, values ...uint32) Test {
	return Test{Arg: arg, High: true, Mask: ^uint32(0), Values: values}
}

// Lacks tests that none of the bits is set in the lower half of an argument.
func Lacks(arg int, bits uint32) Test { return Test{Arg: arg, Mask: bits, Values: []uint32{0}} }

// Case takes an action when all its tests hold.
type Case struct {
	When []Test
	Then Action
}

// When is shorthand for a Case.
func When(then Action, tests ...Test) Case { return Case{When: tests, Then: then} }

// Rule decides one syscall: by the first case that holds, or else by default.
type Rule struct {
	Cases   []Case
	Default Action
}

// Decide returns what the rule does with a call that has these arguments.
func (r Rule) Decide(args *[6]uint64) Action {
	for _, c := range r.Cases {
		if !slices.ContainsFunc(c.When, func(t Test) bool { return !t.holds(args) }) {
			return c.Then
		}
	}
	return r.Default
}

func (t Test) holds(args *[6]uint64) bool {
	half := uint32(args[t.Arg])
	if t.High {
		half = uint32(args[t.Arg] >> 32)
	}
	return slices.Contains(t.Values, half&t.Mask)
}
