package vfs

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// StorePrefix starts the name of every store. No such name is ever
// visible, so no sandbox can reach another's store, wherever that is.
const StorePrefix = ".bvisor-store-"

func isStoreName(name string) bool { return strings.HasPrefix(name, StorePrefix) }

// maxHostPath is the longest host path that is visible. The supervisor keeps the path of each open
// host file, and in a shared path a guest can nest directories without end.
const maxHostPath = 4 * unix.PathMax

// The rules that hide a path, as reported to Options.Denied.
const (
	RuleCredentials = "credentials"
	RuleHide        = "hide"
	RuleStrict      = "strict"
)

// Policy says which host paths guests see. All paths are absolute.
type Policy struct {
	Dir                 string   // the working directory
	Homes               []string // besides /root and those in /home
	Hide, Expose, Share []string
	Strict              bool
}

// View is a compiled Policy. The rule on the longest prefix of a path decides it.
type View struct {
	rules   rule
	secrets secrets
}

type effect uint8

const (
	inherit effect = iota
	hide
	show
	share
)

// rule is a node in a trie of path components.
type rule struct {
	effect  effect
	reason  string
	passage bool // something below is shown
	below   map[string]*rule
}

func (r *rule) add(path string, effect effect, reason string) {
	for part := range strings.SplitSeq(path, "/") {
		if part == "" {
			continue
		}
		r.passage = r.passage || effect != hide
		if r.below == nil {
			r.below = map[string]*rule{}
		}
		if r.below[part] == nil {
			r.below[part] = new(rule)
		}
		r = r.below[part]
	}
	r.effect, r.reason = effect, reason
}

// anyName, in the built-in rules, matches every component.
const anyName = "/"

func (r *rule) step(part string) *rule {
	if r == nil {
		return nil
	}
	if next := r.below[part]; next != nil {
		return next
	}
	return r.below[anyName]
}

// access is what the view says of one path.
type access struct {
	visible bool
	passage bool // visible only as the way to something below
	shared  bool
	rule    string // why it is hidden, if guests should be told
}

func (v *View) check(host string) access {
	result, _, _ := v.walk(host)
	return result
}

// walk also returns where host ends in the caller's rules and in the built-in ones.
func (v *View) walk(host string) (result access, own, builtin *rule) {
	if len(host) > maxHostPath || strings.Contains(host, "/"+StorePrefix) {
		return access{}, nil, nil
	}
	own, builtin = &v.rules, builtinRules()
	decider := own
	for rest := host[min(1, len(host)):]; rest != "" && (own != nil || builtin != nil); {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		own, builtin = own.step(part), builtin.step(part)
		switch {
		case own != nil && own.effect != inherit:
			decider = own
		case builtin != nil && builtin.effect != inherit:
			decider = builtin
		}
		result.shared = result.shared || decider.effect == share
	}
	if decider.effect != hide {
		result.visible = true
		return result, own, builtin
	}
	passage := own != nil && own.passage || builtin != nil && builtin.passage
	return access{visible: passage, passage: passage, shared: passage && result.shared, rule: decider.reason}, own, builtin
}

func (v *View) hasRulesBelow(host string) bool {
	_, own, builtin := v.walk(host)
	return own != nil && len(own.below) > 0 || builtin != nil && len(builtin.below) > 0
}

// namesBelow returns the entries of a directory that any rule mentions.
func (v *View) namesBelow(host string) (names []string) {
	_, own, builtin := v.walk(host)
	for _, r := range [...]*rule{own, builtin} {
		if r != nil {
			names = slices.AppendSeq(names, maps.Keys(r.below))
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == anyName })
}

// NewView compiles a policy. Its errors name the path at fault.
func NewView(p Policy) (*View, error) {
	v := new(View)
	if p.Strict {
		v.rules.add("/", hide, RuleStrict)
		for _, dir := range systemDirs {
			v.rules.add(dir, show, "")
		}
	}
	v.hideCredentials(p.Homes)
	for _, group := range []struct {
		verb   string
		effect effect
		paths  []string
	}{{"expose", show, p.Expose}, {"share", share, p.Share}} {
		for _, path := range group.paths {
			if err := v.reveal(path, group.effect); err != nil {
				return nil, fmt.Errorf("cannot %s %q: %w", group.verb, path, err)
			}
		}
	}
	for _, path := range p.Hide {
		if real := realPath(path); real == "/" || ownedBySandbox(real) {
			return nil, fmt.Errorf("cannot hide %q: the sandbox has its own; for /, use strict mode", path)
		}
		v.hide(path, RuleHide)
	}
	if err := v.showWorkingDir(p.Dir); err != nil {
		return nil, err
	}
	v.hideAliases()
	return v, nil
}

func ownedBySandbox(path string) bool {
	return within(path, "/proc") || within(path, "/sys") || within(path, "/dev") && !within(path, "/dev/shm")
}

// reveal shows or shares the object at path, and shows the symlinks that lead to it.
func (v *View) reveal(path string, effect effect) error {
	real, err := filepath.EvalSymlinks(path)
	var failure *os.PathError
	switch {
	case errors.As(err, &failure):
		return failure.Err
	case err != nil:
		return err
	case ownedBySandbox(real) || strings.Contains(real, "/"+StorePrefix):
		return errors.New("the sandbox has its own /proc, /sys, /dev and store")
	case real == "/" && effect == share:
		return errors.New("that would leave nothing sandboxed; share the directories that are needed")
	}
	v.showLinks(path, maxSymlinks)
	if effect == share || !v.check(real).shared {
		v.rules.add(real, effect, "")
	}
	return nil
}

// showLinks makes the symlinks on the way to path visible.
func (v *View) showLinks(path string, budget int) {
	at := "/"
	parts := strings.Split(path, "/")
	for i, part := range parts {
		next := filepath.Join(at, part)
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if v.rules.add(next, show, ""); !filepath.IsAbs(target) {
			target = at + "/" + target
		}
		if budget > 0 {
			v.showLinks(target+"/"+strings.Join(parts[i+1:], "/"), budget-1)
		}
		return
	}
}

func (v *View) showWorkingDir(dir string) error {
	real := realPath(dir)
	result, own, builtin := v.walk(real)
	if _, err := os.Stat(real); err != nil || real == "/" || ownedBySandbox(real) || result.visible && !result.passage && real == dir {
		return nil // nothing to do; a missing directory may yet be made in the sandbox
	}
	// A project below a hidden home is the usual case, but nobody means to work among their keys.
	if own != nil && own.reason != "" || builtin != nil && builtin.reason != "" && result.rule != "" || result.rule == RuleCredentials {
		return fmt.Errorf("the working directory %q is hidden (rule: %s); start elsewhere, or expose it", dir, result.rule)
	}
	if err := v.reveal(dir, show); err != nil {
		return fmt.Errorf("cannot use the working directory %q: %w", dir, err)
	}
	return nil
}

// realPath resolves the symlinks in as much of a path as exists.
func realPath(path string) string {
	if fd, errno := openHost(path); errno == 0 {
		st, _ := statFD(fd)
		if closeFD(fd); st != nil && !isLink(st) {
			return path
		}
	}
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	if path == "/" {
		return path
	}
	return filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))
}
