package syscalls

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/bvisor/bvisor/notif"
)

// entry is the row for one number.
type entry struct {
	row
	name, family string
}

// index returns the portable engine's table by syscall number. A number without a row is nil.
var index = sync.OnceValue(func() []*entry { return number(nil) })

var kernelIndexes sync.Map

// Table is the rows of one sandbox.
type Table struct{ byNumber []*entry }

// TableFor returns the table of a sandbox with these layers.
func TableFor(l Layers) Table {
	if !l.Mounts {
		return Table{index()}
	}
	key := Layers{HostObjects: l.HostObjects, Shares: l.Shares, SeesExec: l.SeesExec, RealIDs: l.RealIDs}
	known, found := kernelIndexes.Load(key)
	if !found {
		known, _ = kernelIndexes.LoadOrStore(key, number(kernelRows(key)))
	}
	return Table{known.([]*entry)}
}

// number returns the table by number, with some rows replaced.
func number(replacements []row) (byNumber []*entry) {
	byName := map[string]*entry{}
	for _, f := range families() {
		for _, r := range f.rows {
			for _, name := range r.each() {
				byName[name] = &entry{r, name, f.name}
			}
		}
	}
	for _, r := range replacements {
		for _, name := range r.each() {
			byName[name].row = r
		}
	}
	for first, names := range numbered {
		for i, name := range strings.Fields(names) {
			e := byName[name]
			if e != nil && e.base != "" {
				respell := e.respell
				e.row = byName[e.base].row
				e.respell = respell
			}
			byNumber = append(byNumber, make([]*entry, max(0, first+i+1-len(byNumber)))...)
			byNumber[first+i] = e
		}
	}
	return byNumber
}

// Numbers is more than any syscall number that has a row.
const Numbers = 512

// NameOf returns the name of a number that has a row.
func NameOf(number int) string { return index()[number].name }

func rules(layers Layers) map[int]notif.Rule {
	all := make(map[int]notif.Rule, len(index()))
	for nr, e := range TableFor(layers).byNumber {
		if e != nil {
			all[nr] = e.ruleFor(layers)
		}
	}
	return all
}

var filters sync.Map

// Filter returns the seccomp program for a sandbox. Do not change it.
//
// The native calls named in watched are notified too, and then continue, so that a fault can be
// put in their way. CheckWatched tells which may be named.
func Filter(layers Layers, watched []string) []byte {
	if len(watched) == 0 {
		if known, ok := filters.Load(layers); ok {
			return known.([]byte)
		}
	}
	all := rules(layers)
	for nr, rule := range all {
		e := index()[nr]
		named := slices.Contains(watched, e.name)
		if portable := e.ruleFor(layers); named && (isNative(rule) || isNative(portable) && rule.Default == notif.Allow) {
			all[nr] = notif.Rule{Default: notif.Notify}
		} else if named && e.watchable {
			refusals := slices.DeleteFunc(slices.Clone(rule.Cases), func(c notif.Case) bool { return c.Then == notif.Allow })
			all[nr] = notif.Rule{Cases: refusals, Default: notif.Notify}
		} else if layers.Mounts && (named || slices.Contains(watched, EveryCall)) && e.handler != nil && portable.Default != notif.Trace {
			all[nr] = seeing(rule, portable)
		}
	}
	program := notif.Compile(all)
	if len(watched) == 0 {
		filters.Store(layers, program)
	}
	return program
}

// EveryCall, among the watched calls, stands for all that the portable engine sees.
const EveryCall = "all"

// seeing returns a rule that notifies at least what the portable engine's does, and otherwise refuses what own does.
func seeing(own, portable notif.Rule) notif.Rule {
	if own.Default != notif.Allow && own.Default != notif.Notify && len(own.Cases) == 0 {
		return own
	}
	return portable
}

func isNative(rule notif.Rule) bool { return rule.Default == notif.Allow && len(rule.Cases) == 0 }

// CheckWatched reports whether a fault can be put in the way of the named call.
func CheckWatched(name string) error {
	i := slices.IndexFunc(index(), func(e *entry) bool { return e != nil && e.name == name })
	switch {
	case i < 0:
		return fmt.Errorf("no syscall is named %q on this architecture", name)
	case name == "exit" || name == "exit_group" || name == "rt_sigreturn":
		return fmt.Errorf("%s cannot fail or wait", name)
	case name == "clone" || (index()[i].handler == nil || index()[i].denied) && !isNative(index()[i].rule):
		return fmt.Errorf("%s is decided in the kernel's filter or by the tracer, and never reaches the supervisor", name)
	}
	return nil
}

// Description is a syscall's line in the table.
type Description struct {
	Name   string `json:"name"`
	Number int    `json:"number"`
	Family string `json:"family"`
	// Disposition is "virtual", "native", "blocked" or "by argument".
	Disposition string `json:"disposition"`
	Note        string `json:"note,omitempty"`
}

// Describe returns this architecture's table in order of number, as it is with no layers.
func Describe() (all []Description) {
	for nr, e := range index() {
		if e != nil {
			all = append(all, Description{e.name, nr, e.family, e.disposition(), e.note})
		}
	}
	return all
}

func (e *entry) disposition() string {
	switch action := e.rule.Default; {
	case e.denied:
		return "blocked"
	case action == notif.Notify || action == notif.Trace || action == notif.Fail(0):
		return "virtual"
	case len(e.rule.Cases) > 0:
		return "by argument"
	case action == notif.Allow:
		return "native"
	}
	return "blocked"
}
