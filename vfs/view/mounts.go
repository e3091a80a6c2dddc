package view

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// This file compiles a policy's root and mounts.

// maxMounts bounds the mounts, which each lookup goes through.
const maxMounts = 64

// privateDirs are empty in every sandbox, whatever its root has there.
var privateDirs = []string{"/tmp", "/run", "/dev", "/proc"}

var errFileOverDir = errors.New("the source is a file, and the target a directory; add the file's name to the target")

// newPlaces returns nil if the policy leaves every path where it is. It has no links yet.
func (v *View) newPlaces(p *Policy) (*Places, error) {
	if p.Root == "" && len(p.Mounts) == 0 {
		return nil, nil
	}
	if len(p.Mounts) > maxMounts {
		return nil, fmt.Errorf("there are %d mounts, and a sandbox can have %d; mount a directory that holds several", len(p.Mounts), maxMounts)
	}
	root, kind, err := v.resolveSource(cmp.Or(p.Root, "/"))
	if err == nil && kind != unix.S_IFDIR {
		err = errors.New("it is not a directory")
	}
	if err != nil && strings.Contains(path.Base(p.Root), ":") || kind == unix.S_IFREG { // an image's name, or its archive
		err = fmt.Errorf("%w; bVisor neither pulls nor unpacks images, so export one into a directory", err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %q as the root: %w", p.Root, err)
	}
	places := &Places{root: Mount{Source: root, Target: "/"}}
	if places.HasRoot() {
		for _, dir := range privateDirs {
			v.rules.add(root+dir, hide, "")
		}
	}
	outerFirst := func(a, b Mount) int { return cmp.Compare(len(a.Target), len(b.Target)) }
	for _, m := range slices.SortedStableFunc(slices.Values(p.Mounts), outerFirst) {
		if err := v.addMount(places, m); err != nil {
			return nil, fmt.Errorf("cannot mount %q at %q: %w", m.Source, m.Target, err)
		}
		slices.SortStableFunc(places.mounts, outerFirst)
	}
	return places, nil
}

// resolveSource returns the real path of a host object that is to be shown, and its S_IFMT bits.
func (v *View) resolveSource(name string) (real string, kind uint32, err error) {
	real, err = filepath.EvalSymlinks(name)
	if failure, found := errors.AsType[*os.PathError](err); found {
		return "", 0, failure.Err
	}
	switch {
	case err != nil:
		return "", 0, err
	case OwnedBySandbox(real) || strings.Contains(real, "/"+StorePrefix):
		return "", 0, errOwned
	}
	v.rules.at(real) // so that no walk ends above it
	return real, kindAt(real), nil
}

func (v *View) addMount(places *Places, m Mount) (err error) {
	var kind uint32
	if m.Source, kind, err = v.resolveSource(m.Source); err != nil {
		return err
	}
	switch m.IsFile = kind == unix.S_IFREG; {
	case !m.IsFile && kind != unix.S_IFDIR:
		return errors.New("it is neither a directory nor a regular file")
	case m.IsFile && m.Mode == CopyOnWrite:
		return errors.New("a file cannot be copy-on-write; make the mount read-only (:ro) or shared (:rw), or mount its directory")
	}
	// Anyone can put a symlink in the host's /tmp, so those that guests cannot see decide nothing.
	visible := func(name string) bool { return v.through(places).Check(name).Visible }
	if m.IsFile { // it covers a symlink, such as /etc/resolv.conf or /etc/localtime, and not what that leads to
		m.Target = path.Join(places.resolve(path.Dir(m.Target), visible), path.Base(m.Target))
	} else {
		m.Target = places.resolve(m.Target, visible)
	}
	switch {
	case m.Target == "/":
		return errors.New("no mount can cover /; make it the root")
	case OwnedBySandbox(m.Target) || strings.Contains(m.Target, "/"+StorePrefix):
		return errOwned
	case len(m.Target) >= unix.PathMax || slices.ContainsFunc(components(m.Target), func(name string) bool { return len(name) > unix.NAME_MAX }):
		return unix.ENAMETOOLONG
	case m.Source == "/" && m.Mode == Shared:
		return errShareAll
	}
	for _, other := range places.pointers() {
		switch {
		case other.Target == m.Target:
			return fmt.Errorf("%q is mounted there too", other.Source)
		case other.Source == m.Source && other.Mode == CopyOnWrite && m.Mode == CopyOnWrite:
			return fmt.Errorf("it is at %q already, and a directory can be copy-on-write at one path only; make this mount read-only", other.Target)
		}
	}
	dir := m.Target
	if m.IsFile {
		if slices.Contains(privateDirs, dir) || dir == "/dev/shm" || dir == "/run/lock" || places.Pins(dir) ||
			visible(dir) && kindAt(places.Host(places.resolve(dir, visible))) == unix.S_IFDIR {
			return errFileOverDir
		}
		dir = path.Dir(dir)
	}
	for ; dir != "/"; dir = path.Dir(dir) {
		if kind := kindAt(places.Host(dir)); kind != 0 && kind != unix.S_IFDIR && visible(dir) {
			return fmt.Errorf("%q is not a directory", dir)
		}
	}
	places.mounts = append(places.mounts, m)
	return nil
}

// through returns the view with other places.
func (v *View) through(places *Places) *View {
	placed := v.Clone()
	placed.places = places
	return placed
}

// locateRules returns the policy with the host's paths in place of the guests'.
func (p *Places) locateRules(policy Policy) Policy {
	policy.Dir = p.Host(p.resolveDir(policy.Dir))
	policy.Expose, policy.Share = slices.Clone(policy.Expose), slices.Clone(policy.Share)
	for _, list := range [][]string{policy.Expose, policy.Share} {
		for i, name := range list {
			inSource := slices.ContainsFunc(p.pointers(), func(m *Mount) bool { return !p.isPlain(m) && host.Within(name, m.Source) })
			if m := p.mountOf(name); !p.isPlain(m) && (m != &p.root || !inSource) {
				list[i] = p.Host(p.RealPath(name))
			}
		}
	}
	return policy
}

// resolveDir resolves a path that leads into a mount. The symlinks of any other are left for the rules to show.
func (p *Places) resolveDir(name string) string {
	if real := p.RealPath(name); !p.isPlain(p.mountOf(name)) || !p.isPlain(p.mountOf(real)) {
		return real
	}
	return name
}

// spellings returns the host paths that a path to hide stands for. It may be the host's or the guests', so
// both are hidden.
func (p *Places) spellings(name string) []string {
	all := []string{name}
	if p == nil {
		return all
	}
	for _, meant := range []string{host.Join(p.RealPath(path.Dir(name)), path.Base(name)), p.RealPath(name)} {
		if !p.isPlain(p.mountOf(meant)) && !slices.Contains(all, p.Host(meant)) {
			all = append(all, p.Host(meant))
		}
	}
	return all
}

// hideInMounts carries a pattern that starts at base into the mounts below that, and reports whether it matches there.
func (v *View) hideInMounts(places *Places, base string, start cursor, realDir string) (found bool) {
	for _, m := range places.Mounts() {
		if m.Target == base || !host.Within(m.Target, base) {
			continue
		}
		at := start
		for _, name := range components(m.Target[len(base):]) {
			if _, matched := at.step(name); matched {
				v.hide(m.Source, RuleHide)
			}
		}
		if at.next != 0 {
			matches, _ := v.hidePattern(m.Source, at, realDir)
			found = found || matches
		}
	}
	return found
}

// adopt gives the view its places, once it has all its rules.
func (v *View) adopt(places *Places, p *Policy) error {
	for _, m := range places.pointers() {
		if rule := v.ruleAgainst(m.Source); rule != "" && !places.isPlain(m) {
			return fmt.Errorf("cannot show %q at %q: it is hidden (rule: %s); expose it, or do not hide it", m.Source, m.Target, rule)
		}
	}
	// No guest may put a symlink where a later sandbox would follow it.
	for _, m := range append([]Mount{{Source: cmp.Or(p.Root, "/")}}, p.Mounts...) {
		eachLink(m.Source, MaxSymlinks, func(link string) { v.rules.at(link).named = true })
		v.rules.at(host.RealPath(m.Source)).named = true
	}
	v.places = places
	for _, m := range slices.SortedFunc(slices.Values(places.pointers()), func(a, b *Mount) int { return cmp.Compare(len(a.Source), len(b.Source)) }) {
		if err := v.linkTo(*m, p.Dir); err != nil {
			return fmt.Errorf("cannot mount %q at %q: %w", m.Source, m.Target, err)
		}
	}
	return nil
}

// checkMountedFiles makes the checks that need the finished view.
func (v *View) checkMountedFiles() error {
	for _, m := range v.places.Mounts() {
		if !m.IsFile {
			continue
		}
		if slices.ContainsFunc(v.standIns, func(dir StandIn) bool { return host.Within(dir.Path, m.Target) }) {
			return fmt.Errorf("cannot mount %q at %q: %w", m.Source, m.Target, errFileOverDir)
		}
		if st, errno := host.Lstat(m.Source); errno == 0 && v.HidesLink(st) {
			return fmt.Errorf("cannot show %q at %q: it is a hard link to a hidden file; mount a copy", m.Source, m.Target)
		}
	}
	return nil
}

// linkTo puts a link at each other path where changes to a mount's source would be held.
func (v *View) linkTo(m Mount, dir string) error {
	places := v.places
	for _, name := range places.Guests(m.Source) {
		access := v.Check(name)
		if m.Mode != CopyOnWrite || name == m.Target || !access.Visible || access.Shared || places.IsReadOnly(name) {
			continue
		}
		if slices.Contains(privateDirs, name) || name == "/dev/shm" || places.Pins(name) {
			return fmt.Errorf("guests also need it at %q, and a directory can be copy-on-write at one path only; "+
				"make the mount read-only, or put nothing below that path", name)
		}
		if places.links = append(places.links, Link{name, m.Target}); dir != "/" && host.Within(name, dir) && name != dir {
			v.warnings = append(v.warnings, Warning{Absent: true, Message: fmt.Sprintf(
				"%q, in the working directory, is a symlink to its mount %q; a read-only or shared mount would leave it a directory", name, m.Target)})
		}
	}
	return nil
}

// Places returns where the view's paths are on the host.
func (v *View) Places() *Places { return v.places }

// Guest returns the path at which guests see a host path, if they do.
func (v *View) Guest(hostPath string) (name string, visible bool) {
	if v.places == nil {
		return hostPath, v.Check(hostPath).Visible
	}
	for _, name := range v.places.Guests(hostPath) {
		if v.Check(name).Visible {
			return name, true
		}
	}
	return hostPath, false
}
