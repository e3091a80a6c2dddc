// Package syscalls is the table that gives every syscall a disposition, and the handlers of
// those that the supervisor answers. The filter, the dispatch and the documentation all come
// from the table.
package syscalls

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/layers"
	"github.com/bvisor/bvisor/notif"
)

// Layers says what the kernel confines by itself, and so what need not be notified.
type Layers struct {
	Namespaces bool // the guests have their own PID, IPC, UTS and network namespaces
	// HostnameUnset is set when the UTS namespace could not be given the sandbox's name.
	HostnameUnset bool
	// ScopedUnix is set when Landlock, or else their namespaces, keep guests from the host's unix sockets, by path or abstract name.
	ScopedUnix bool
	// ScopedSignals is set when Landlock keeps guests' signals from the host's processes.
	ScopedSignals bool
	// OutboundUDP is set when the sandbox starts with a rule that lets UDP leave.
	OutboundUDP bool

	// Mounts is set under the kernel engine, where the guests have a root of their own. The rest apply only then.
	Mounts bool
	// HostObjects says that some of the host's own files are mounted, and Shares that guests can change them.
	HostObjects, Shares bool
	// SeesExec has each exec resolved by the supervisor.
	SeesExec bool
	// RealIDs lets guests change their real ids.
	RealIDs bool
}

// CarriesUDP reports whether the supervisor carries the guests' datagrams. If not, they stay in a network namespace.
func (l Layers) CarriesUDP() bool { return !l.Namespaces || l.OutboundUDP }

// Under returns the layers of a sandbox with this ruleset and no namespaces.
func Under(ruleset layers.Landlock) Layers {
	return Layers{ScopedUnix: ruleset.ScopesUnix(), ScopedSignals: ruleset.ScopesSignals()}
}

// Args are a call's arguments.
type Args = [6]uint64

// row is a line of the table: what is done with one or more calls.
type row struct {
	names string // separated by spaces; those that the architecture lacks are passed over
	note  string

	rule   notif.Rule
	ruleIn func(Layers) (notif.Rule, bool) // replaces rule where it says so

	denied  bool
	owner   Owner
	handler any   // a function from the owner's kind of call to a Verdict
	fds     []int // the arguments that are descriptors
	// harmless says why the handler may let the call continue. Without it, it may not.
	harmless string
	// watchable says that the handler takes any arguments, so that all can be notified for the sake of a fault.
	watchable bool

	// An older spelling borrows the row of base, once respell has rearranged its arguments.
	base    string
	respell func(Args) Args
}

// native calls run in the kernel unseen.
func native(names string) row { return row{names: names, rule: notif.Rule{Default: notif.Allow}} }

// blocked calls fail in the filter. They are those that programs try as a matter of course.
func blocked(errno unix.Errno, names string) row {
	return row{names: names, rule: notif.Rule{Default: notif.Fail(errno)}}
}

// denied calls are blocked too, but by way of the supervisor, which lists them in the command's result.
func denied(errno unix.Errno, names string) row {
	r := virtual(names, refuse(errno))
	r.denied = true
	return r
}

// virtual calls are answered by a handler, whose parameter says which actor runs it. fds are the
// arguments that hold descriptors.
func virtual[C ownedCall](names string, handler func(C) Verdict, fds ...int) row {
	var call C
	return row{names: names, rule: notif.Rule{Default: notif.Notify}, owner: call.runBy(), handler: handler, fds: fds}
}

// spelling is a call that means the same as base with other arguments.
func spelling(name, base string, respell func(Args) Args) row {
	return row{names: name, base: base, respell: respell}
}

// respelt has the handler see other arguments than the filter does.
func (r row) respelt(respell func(Args) Args) row {
	r.respell = respell
	return r
}

// noted adds what a reader of the table should know, above all where Linux differs.
func (r row) noted(note string) row {
	r.note = note
	return r
}

// except puts cases, chosen by argument, ahead of the row's disposition.
func (r row) except(cases ...notif.Case) row {
	r.rule.Cases = cases
	return r
}

// otherwise replaces what happens when no case holds.
func (r row) otherwise(action notif.Action) row {
	r.rule.Default = action
	return r
}

// inNamespaces gives the rule for sandboxes that have namespaces.
func (r row) inNamespaces(action notif.Action, cases ...notif.Case) row {
	r.ruleIn = func(l Layers) (notif.Rule, bool) { return notif.Rule{Cases: cases, Default: action}, l.Namespaces }
	return r
}

// nativeWithHostname lets the kernel answer where the UTS namespace has the sandbox's name.
func (r row) nativeWithHostname() row {
	r.ruleIn = func(l Layers) (notif.Rule, bool) {
		return notif.Rule{Default: notif.Allow}, l.Namespaces && !l.HostnameUnset
	}
	return r
}

// mayContinue lets the handler answer Continue. By then the guest may have changed its memory and
// what its descriptor numbers mean, so the reason must hold whatever those are.
func (r row) mayContinue(reason string) row {
	r.harmless = reason
	return r
}

// seenWhenWatched is for a call that is mostly native, so that a fault can be put in its way whatever the layers.
func (r row) seenWhenWatched() row {
	r.watchable = true
	return r
}

func (r *row) ruleFor(layers Layers) notif.Rule {
	if r.ruleIn != nil {
		if rule, applies := r.ruleIn(layers); applies {
			return rule
		}
	}
	return r.rule
}

// family is a titled group of rows.
type family struct {
	name string
	rows []row
}

func (r *row) each() []string { return strings.Fields(r.names) }
