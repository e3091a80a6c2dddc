package view

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// varRun is usually a symlink to /run. Where it is not, it holds the same things.
const varRun = "/var/run"

// Policy says which host paths guests see. All paths are absolute.
type Policy struct {
	Dir   string   // the working directory
	Homes []string // besides /root and those in /home
	// Environ has the variables that may have moved credentials. Every value of a name counts.
	Environ []string
	// Hide may hold patterns.
	Hide, Expose, Share []string
	Strict              bool
	// Root, if set, is the host directory that guests have as /. With it or with Mounts, Dir and GuestHome are
	// the guests' paths, and those in Hide, Expose and Share may be.
	Root   string
	Mounts []Mount
	// GuestHome, if set, is the guests' $HOME. They get an empty one if Strict hides it, or Root lacks it.
	GuestHome string
	// Store, if set, is the sandbox's store. It is hidden so that no shared directory above it can move.
	Store string
	// KeepMounts asks for View.HostMounts.
	KeepMounts bool
}

// Shares reports whether guests can change any of the host's files.
func (p *Policy) Shares() bool {
	return len(p.Share) > 0 || slices.ContainsFunc(p.Mounts, func(m Mount) bool { return m.Mode == Shared })
}

// A StandIn is a directory of the sandbox's own, in place of a hidden one that programs need. What the
// view shows below its path shows through it.
type StandIn struct {
	Path string
	Home bool // it belongs to the guests' user, and not to root
	// Like, if set, has its mode and owner.
	Like *cred.Attributes
}

// StandIns returns the directories that an engine must provide, besides /tmp, /run and /dev/shm.
func (v *View) StandIns() []StandIn { return v.standIns }

// A Warning is about a rule that is valid, but may not do what was meant.
type Warning struct {
	Message string
	// Absent is set if the rule is a plain path, and its only fault is that nothing is there yet.
	Absent bool
}

// Warnings returns those about the policy's rules.
func (v *View) Warnings() []Warning { return v.warnings }

// New compiles a policy. Its errors name the path at fault.
func New(p Policy) (*View, error) {
	v, asGiven := new(View), p
	if p.Strict {
		v.rules.add("/", hide, RuleStrict)
		for _, dir := range systemDirs {
			v.rules.add(dir, show, "")
		}
	}
	places, err := v.newPlaces(&p)
	if err != nil {
		return nil, err
	}
	// Until the view adopts the places, all its paths are the host's.
	if places != nil {
		p = places.locateRules(p)
	}
	realDir := host.RealPath(p.Dir)
	v.hideCredentials(&p, realDir)
	run := host.RealPath(varRun)
	ownRun := run != "/run" && !places.HasRoot() && kindAt(run) == unix.S_IFDIR && v.Check(run).Whole()
	if ownRun {
		v.rules.add(run, hide, "")
	}
	if err := v.revealAll(&p); err != nil {
		return nil, err
	}
	if p.Store != "" {
		v.hide(p.Store, RuleHide)
	}
	for _, path := range p.Hide {
		if err := v.hideRule(path, places, append(p.plainDirs(), asGiven.Dir), realDir); err != nil {
			return nil, fmt.Errorf("cannot hide %q: %w", path, err)
		}
	}
	inMount := places != nil && !places.isPlain(places.mountOf(places.RealPath(asGiven.Dir)))
	if !inMount {
		if err := v.showWorkingDir(p.Dir, realDir); err != nil {
			return nil, err
		}
	}
	mounts, err := hostproc.Mounts()
	if err != nil {
		return nil, fmt.Errorf("cannot tell where else the hidden paths are mounted: %w", err)
	}
	if v.hideAliases(mounts); p.KeepMounts {
		v.mounts = mounts
	}
	if places != nil {
		if err := v.adopt(places, &asGiven); err != nil {
			return nil, err
		}
	}
	if inMount {
		if access := v.Check(places.RealPath(asGiven.Dir)); !access.Visible && access.Rule != "" {
			return nil, hiddenWorkingDir(asGiven.Dir, access.Rule)
		}
	}
	if ownRun && !v.Check(run).Whole() {
		v.standIns = append(v.standIns, StandIn{Path: run})
	}
	v.addRunDirs(places)
	v.replaceVarTmp()
	if (p.Strict || places.HasRoot()) && filepath.IsAbs(p.GuestHome) {
		v.replaceHome(filepath.Clean(p.GuestHome))
	}
	if err := v.checkMountedFiles(); err != nil {
		return nil, err
	}
	return v, nil
}

const (
	listAdvice    = "a comma does not separate paths, so give each one separately"
	patternAdvice = "only a path to hide can be a pattern, so give each path separately"
)

var (
	errOwned    = errors.New("the sandbox has its own /proc, /sys, /dev and store")
	errShareAll = errors.New("that would leave nothing sandboxed; share the directories that are needed")
)

func (v *View) revealAll(p *Policy) error {
	for _, group := range []struct {
		verb   string
		effect effect
		paths  []string
	}{{"expose", show, p.Expose}, {"share", share, p.Share}} {
		for _, path := range group.paths {
			err := v.reveal(path, group.effect)
			if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
				if _, parts := splitPattern(path, p.plainDirs()); len(parts) > 0 {
					err = fmt.Errorf("%w; %s", err, patternAdvice)
				} else if looksLikeList(path) {
					err = fmt.Errorf("%w; %s", err, listAdvice)
				} else if p.Root != "" {
					err = fmt.Errorf("%w; under another root, only a mount shows a directory of the host", err)
				}
			}
			if err != nil {
				return fmt.Errorf("cannot %s %q: %w", group.verb, path, err)
			}
		}
	}
	return nil
}

// plainDirs are the directories whose names are never patterns.
func (p *Policy) plainDirs() []string { return append([]string{p.Dir}, p.Homes...) }

// looksLikeList reports whether the part of a path that does not exist has a comma outside braces.
func looksLikeList(path string) bool {
	there, depth := path, 0
	for there != "/" && kindAt(there) == 0 {
		there = filepath.Dir(there)
	}
	for _, c := range path[len(there):] {
		switch {
		case c == '{':
			depth++
		case c == '}':
			depth--
		case c == ',' && depth <= 0:
			return true
		}
	}
	return false
}

// hideRule applies one of the caller's paths to hide. plain are the directories whose names are never patterns.
func (v *View) hideRule(path string, places *Places, plain []string, realDir string) error {
	if real := host.RealPath(path); real == "/" || OwnedBySandbox(real) {
		return errors.New("the sandbox has its own; for /, use strict mode")
	}
	// A pattern hides the path of its own spelling too.
	found := false
	for _, name := range places.spellings(path) {
		if v.rules.at(host.RealPath(name)).named {
			v.warnings = append(v.warnings, Warning{Message: fmt.Sprintf("%q stays hidden, although it is also to be exposed or shared", path)})
		}
		found = v.hide(name, RuleHide) || found
	}
	why := "there is no such path"
	base, parts := splitPattern(path, plain)
	if len(parts) > 0 {
		if start, fault := compilePattern(parts); fault != "" {
			why += ", and it is no valid pattern: " + fault
		} else {
			v.pattern, why = path, "no path matches it"
			found = v.hideInMounts(places, base, start, realDir) || found
			for _, dir := range places.spellings(base) {
				matches, complete := v.hidePattern(dir, start, realDir)
				if found = found || matches; !complete {
					why = fmt.Sprintf("none of the first %d paths below %q matches it", maxPatternScan, base)
				}
			}
		}
	}
	if found {
		return nil
	}
	list := looksLikeList(path)
	if list {
		why += "; " + listAdvice
	}
	v.warnings = append(v.warnings, Warning{fmt.Sprintf("the rule to hide %q hides nothing yet: %s", path, why), len(parts) == 0 && !list})
	return nil
}

// OwnedBySandbox reports whether a path is in the /proc, /sys or /dev that every sandbox has of its own.
func OwnedBySandbox(path string) bool {
	return host.Within(path, "/proc") || host.Within(path, "/sys") || host.Within(path, "/dev") && !host.Within(path, "/dev/shm")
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
	case OwnedBySandbox(real) || strings.Contains(real, "/"+StorePrefix):
		return errOwned
	case real == "/" && effect == share:
		return errShareAll
	}
	v.showLinks(path)
	if effect == share || !v.Check(real).Shared {
		v.rules.add(real, effect, "")
	}
	v.rules.at(real).named = true
	return nil
}

// showLinks makes the symlinks on the way to path visible.
func (v *View) showLinks(path string) {
	eachLink(path, MaxSymlinks, func(link string) { v.rules.add(link, show, "").named = true })
}

// eachLink visits the symlinks on the way to a host path.
func eachLink(path string, budget int, visit func(link string)) {
	at := "/"
	parts := strings.Split(path, "/")
	for i, part := range parts {
		next := filepath.Join(at, part)
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if visit(next); !filepath.IsAbs(target) {
			target = at + "/" + target
		}
		if budget > 0 {
			eachLink(target+"/"+strings.Join(parts[i+1:], "/"), budget-1, visit)
		}
		return
	}
}

func (v *View) showWorkingDir(dir, real string) error {
	result := v.Check(real)
	if _, err := os.Stat(real); err != nil || real == "/" || OwnedBySandbox(real) || result.Whole() && real == dir {
		return nil // nothing to do; a missing directory may yet be made in the sandbox
	}
	if rule := v.ruleAgainst(real); rule != "" {
		return hiddenWorkingDir(dir, rule)
	}
	if err := v.reveal(dir, show); err != nil {
		return fmt.Errorf("cannot use the working directory %q: %w", dir, err)
	}
	return nil
}

func hiddenWorkingDir(dir, rule string) error {
	return fmt.Errorf("the working directory %q is hidden (rule: %s); start elsewhere, or expose it", dir, rule)
}

// ruleAgainst returns the rule, if any, that keeps a host directory from being worked in or mounted. A project
// below a hidden home is the usual case, but nobody means to work among their keys.
func (v *View) ruleAgainst(real string) string {
	result, own, builtin := v.walkHost(real, nil, nil)
	if own != nil && own.reason != "" && real != "/" || builtin != nil && builtin.reason != "" || result.Rule == RuleCredentials {
		return result.Rule
	}
	return ""
}

// replaceVarTmp gives the guests an empty /var/tmp where strict mode hides the host's.
func (v *View) replaceVarTmp() {
	const dir = "/var/tmp"
	if access := v.Check(dir); access.Visible || access.Rule != RuleStrict {
		return
	}
	if st, errno := v.places.Lstat(dir); errno == 0 && host.KindOf(st) == unix.S_IFDIR {
		v.standIns = append(v.standIns, StandIn{Path: dir, Like: new(cred.AttributesOf(st))})
	}
}

// replaceHome gives the guests a home of their own, unless they see the host's or a rule names it.
func (v *View) replaceHome(home string) {
	if len(home) >= unix.PathMax {
		return
	}
	real := v.places.RealPath(home)
	access := v.Check(real)
	if real == "/" || OwnedBySandbox(real) || strings.Contains(real, "/"+StorePrefix) || access.Rule == RuleHide || access.Rule == RuleCredentials {
		return
	}
	if real != home && !v.places.HasRoot() {
		v.showLinks(home)
	}
	missing := v.places.HasRoot() && v.places.mountOf(real) == &v.places.root && kindAt(v.places.Host(real)) == 0
	if !access.Whole() || missing {
		v.standIns = append(v.standIns, StandIn{Path: real, Home: true})
	}
}
