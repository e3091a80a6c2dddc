package view

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/vfs/host"
)

// These methods are for an engine that must act on the rules beforehand, and not at each lookup.

// NamesBelow returns the entries of a directory that any rule mentions. If more is set, rules apply to
// other names too, whichever the host has.
func (v *View) NamesBelow(path string) (names []string, more bool) {
	var open []cursor
	_, own, builtin := v.walk(path, &open)
	for _, r := range [...]*rule{own, builtin} {
		if r != nil {
			for name := range r.below {
				names = append(names, name)
			}
			more = more || r.other != nil
		}
	}
	slices.Sort(names)
	return slices.Compact(names), more || len(open) > 0
}

// HiddenBelow returns a path inside a directory that is hidden, or that rules on any of its entries apply to.
// It returns "" if all of it shows.
func (v *View) HiddenBelow(dir string) string {
	names, more := v.NamesBelow(dir)
	if more {
		return host.Join(dir, "*")
	}
	for _, name := range names {
		path := host.Join(dir, name)
		if !v.Check(path).Whole() {
			return path
		}
		if hidden := v.HiddenBelow(path); hidden != "" {
			return hidden
		}
	}
	return ""
}

// HostMounts returns the host's mounts, as they were when the view was made, if its policy asked for them.
func (v *View) HostMounts() []*hostproc.Mount { return v.mounts }

// Pattern returns one of the patterns that the view hides by, or "".
func (v *View) Pattern() string { return v.pattern }

// SecretFiles returns the hidden regular files whose other names are to be hidden too. It looks only in the hidden paths that
// existed when the view was made.
func (v *View) SecretFiles() (paths []string) {
	for _, root := range v.secrets.paths {
		v.eachSecretFile(root, func(string) {}, func(path string, _ *host.Stat) { paths = append(paths, path) })
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// SearchSecretFiles is SecretFiles for all the hidden paths that exist now. It calls enter before it reads a directory in which the
// host could add one.
func (v *View) SearchSecretFiles(enter func(dir string)) (paths []string) {
	var search func(name string, kind uint32, r *rule)
	search = func(name string, kind uint32, r *rule) {
		if !leadsToSecrets(name, r) {
			return
		}
		if r.hidesSecrets() {
			v.eachSecretFile(name, enter, func(path string, _ *host.Stat) { paths = append(paths, path) })
		}
		if kind == unix.S_IFDIR && len(r.below) > 0 {
			enter(name)
			for _, entry := range entriesNamed(name, r.below) {
				search(host.Join(name, entry.Name), entry.Kind, r.below[entry.Name])
			}
		}
	}
	search("/", unix.S_IFDIR, &v.rules)
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (r *rule) hidesSecrets() bool {
	return r.effect == hide && (r.reason == RuleHide || r.reason == RuleCredentials)
}

// leadsToSecrets leaves out the sandbox's own store. That has none, and its directory changes whenever a sandbox starts.
func leadsToSecrets(name string, r *rule) bool {
	if strings.HasPrefix(filepath.Base(name), StorePrefix) {
		return false
	}
	for entry, next := range r.below {
		if leadsToSecrets(entry, next) {
			return true
		}
	}
	return r.hidesSecrets()
}

// Named reports whether the caller asked for this very path to be exposed or shared, or for one that a symlink
// here leads to.
func (v *View) Named(path string) bool {
	_, own, _ := v.walk(path, nil)
	return own != nil && own.named
}

// NamedBelow returns such a path inside a directory, or "".
func (v *View) NamedBelow(dir string) string {
	names, _ := v.NamesBelow(dir)
	for _, name := range names {
		path := host.Join(dir, name)
		if v.Named(path) {
			return path
		}
		if named := v.NamedBelow(path); named != "" {
			return named
		}
	}
	return ""
}
