// Package view decides what guests see of the host: which paths are hidden, exposed or shared, and where
// mounts and another root put them. Every engine obeys the same View.
package view

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/vfs/host"
)

// StorePrefix starts the name of every store. No such name is ever
// visible, so no sandbox can reach another's store, wherever that is.
const StorePrefix = ".bvisor-store-"

// maxHostPath is the longest host path that is visible. The supervisor keeps the path of each open
// host file, and in a shared path a guest can nest directories without end.
const maxHostPath = 4 * unix.PathMax

// MaxSymlinks is how many symlinks Linux follows in one path.
const MaxSymlinks = 40

// The rules that hide a path, as a denial names them.
const (
	RuleCredentials = "credentials"
	RuleHide        = "hide"
	RuleStrict      = "strict"
)

// View is a compiled Policy. Its methods take the guests' paths, and its rules go by the host's.
// The rule on the longest prefix of a path decides it.
// It is not safe for concurrent use: give each goroutine a Clone.
type View struct {
	rules    rule
	places   *Places
	secrets  secrets
	standIns []StandIn
	warnings []Warning
	mounts   []*hostproc.Mount
	pattern  string // one that it hides by
}

// Clone returns a view with the same rules.
func (v *View) Clone() *View { return new(*v) }

// Access is what the view says of one path.
type Access struct {
	Visible bool
	// Passage is set for a hidden directory that is visible only as the way to something below it.
	Passage bool
	// Shared is set where guests' changes are made on the host.
	Shared bool
	// Rule is why the path is hidden, if the command's result should say so.
	Rule string
}

// Whole reports whether the object itself is shown, and not only a way through it.
func (a Access) Whole() bool { return a.Visible && !a.Passage }

// Check says what the view makes of a clean absolute path with no symlinks in it.
func (v *View) Check(path string) Access {
	result, _, _ := v.walk(path, nil)
	return result
}

// hiddenByPattern decides a path that a pattern matches.
var hiddenByPattern = &rule{effect: hide, reason: RuleHide}

// shownByMount decides the source of a mount, whatever is above it.
var shownByMount = &rule{effect: show}

// walk also returns where path ends in the caller's rules and in the built-in ones. If open is not
// nil, it gets the patterns that may still match below path.
func (v *View) walk(path string, open *[]cursor) (result Access, own, builtin *rule) {
	if v.places == nil || path == "" {
		return v.walkHost(path, nil, open)
	}
	m := v.places.mountOf(path)
	switch {
	case v.places.linkAbove(path) != nil:
		return Access{}, nil, nil
	case v.places.isPlain(m):
		return v.walkHost(path, nil, open)
	case m.Source == "/" && host.Within(rebased(path, m.Target, "/"), hostSys.Source): // no mount shows it
		return Access{}, nil, nil
	}
	result, own, builtin = v.walkHost(rebased(path, m.Target, m.Source), m, open)
	result.Shared = result.Shared && m.Mode != ReadOnly
	return result, own, builtin
}

// walkHost is walk for a host path. through, if set, is the mount by which guests reach it.
func (v *View) walkHost(path string, through *Mount, open *[]cursor) (result Access, own, builtin *rule) {
	if len(path) > maxHostPath || strings.Contains(path, "/"+StorePrefix) {
		return Access{}, nil, nil
	}
	own, builtin = &v.rules, builtinRules()
	decider, belowSource := own, -1
	switch {
	case through == nil:
	case through.Source == "/":
		decider = shownByMount
	default:
		belowSource = max(0, len(path)-len(through.Source)-1)
	}
	var room [4]cursor
	cursors := append(room[:0], own.patterns...)
	for rest := path[min(1, len(path)):]; rest != "" && (own != nil || builtin != nil || len(cursors) > 0); {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		own, builtin = own.step(part), builtin.step(part)
		matched := false
		if len(cursors) > 0 {
			cursors, matched = stepAll(cursors, part)
		}
		switch {
		case len(rest) == belowSource:
			decider, result.Shared = shownByMount, through.Mode == Shared || own.effect == share
		case matched && (own == nil || !own.named):
			decider = hiddenByPattern
		case own != nil && own.effect != inherit:
			decider = own
		case builtin != nil && builtin.effect != inherit:
			decider = builtin
		}
		if own != nil && own.patterns != nil {
			cursors = append(cursors, own.patterns...)
		}
		result.Shared = result.Shared || decider.effect == share
	}
	if open != nil {
		*open = append(*open, cursors...)
	}
	if decider.effect != hide {
		result.Visible = true
		return result, own, builtin
	}
	passage := own != nil && own.passage || builtin != nil && builtin.passage
	return Access{Visible: passage, Passage: passage, Shared: passage && result.Shared, Rule: decider.reason}, own, builtin
}

// HasRulesBelow reports whether any rule or pattern can apply to something inside a directory.
func (v *View) HasRulesBelow(path string) bool {
	var open []cursor
	_, own, builtin := v.walk(path, &open)
	return own.hasRulesBelow() || builtin.hasRulesBelow() || len(open) > 0
}

// NamesPathsBelow reports whether a rule depends on what is at this very path, because it names
// something inside.
func (v *View) NamesPathsBelow(path string) bool {
	_, own, builtin := v.walk(path, nil)
	return own.hasRulesBelow() || builtin.hasRulesBelow()
}

// SamePatternsBelow reports whether patterns hide the same names inside two directories.
func (v *View) SamePatternsBelow(a, b string) bool {
	var inA, inB []cursor
	v.walk(a, &inA)
	v.walk(b, &inB)
	return slices.Equal(inA, inB)
}
