package view

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// maxSecretScan bounds the search of hidden directories for files that have other names.
const maxSecretScan = 4096

// secrets are the hidden host objects that exist, kept to hide them by other paths too.
type secrets struct {
	paths []string
	files map[host.ID]string // the regular files at and below paths; nil until first needed
}

// hide hides path and, if symlinks are involved, what it leads to. It reports whether the path may exist.
func (v *View) hide(path, reason string) bool {
	v.rules.add(path, hide, reason)
	fd, errno := host.Open(path)
	if sys.Close(fd); errno != 0 && errno != unix.ELOOP {
		return errno == unix.EACCES
	}
	real := host.RealPath(path)
	if real != "/" && !OwnedBySandbox(real) {
		v.rules.add(real, hide, reason)
		v.secrets.paths = append(v.secrets.paths, real)
	}
	return errno == 0 || kindAt(real) != 0
}

// HidesLink reports whether a host file is a hard link to a hidden one.
func (v *View) HidesLink(st *host.Stat) bool {
	if st.Nlink < 2 || host.KindOf(st) != unix.S_IFREG {
		return false
	}
	if v.secrets.files == nil {
		v.secrets.files = map[host.ID]string{}
		for _, root := range v.secrets.paths {
			v.eachSecretFile(root, func(string) {}, func(path string, st *host.Stat) { v.secrets.files[host.IDOf(st)] = path })
		}
	}
	path, found := v.secrets.files[host.IDOf(st)]
	if !found {
		return false
	}
	// The hidden file may have gone since, and its number passed to another.
	now, errno := host.Lstat(path)
	return errno == 0 && host.IDOf(now) == host.IDOf(st)
}

// eachSecretFile finds the hidden regular files at and below root, nearest first. It calls enter before it reads a directory.
func (v *View) eachSecretFile(root string, enter func(dir string), found func(string, *host.Stat)) {
	var dirs []string
	visit := func(path string, kind uint32) {
		if kind == unix.S_IFDIR {
			dirs = append(dirs, path)
		} else if kind == unix.S_IFREG && v.hidesEverywhere(path) {
			if st, errno := host.Lstat(path); errno == 0 {
				found(path, st)
			}
		}
	}
	visit(root, kindAt(root))
	for budget := maxSecretScan; len(dirs) > 0 && budget > 0; dirs = dirs[1:] {
		dir := dirs[0]
		enter(dir)
		eachEntry(dir, budget, func(name string, kind uint32) {
			budget--
			visit(host.Join(dir, name), kind)
		})
	}
}

// hidesEverywhere reports whether guests see a host path nowhere.
func (v *View) hidesEverywhere(hostPath string) bool {
	_, visible := v.Guest(hostPath)
	return !visible
}

// hideAliases hides the other places at which bind mounts show the secrets.
func (v *View) hideAliases(mounts []*hostproc.Mount) {
	paths := slices.Clone(v.secrets.paths)
	for _, m := range mounts {
		// What is mounted inside a directory of credentials comes from somewhere else.
		if v.Check(m.Mountpoint).Rule == RuleCredentials {
			paths = append(paths, m.Mountpoint)
		}
	}
	for _, secret := range paths {
		result := v.Check(secret)
		if result.Whole() {
			continue
		}
		home := new(hostproc.Mount)
		for _, m := range mounts {
			if host.Within(secret, m.Mountpoint) && len(m.Mountpoint) >= len(home.Mountpoint) {
				home = m
			}
		}
		inside := filepath.Join(home.Root, secret[len(home.Mountpoint):])
		for _, m := range mounts {
			alias := m.Mountpoint
			if host.Within(inside, m.Root) {
				alias = filepath.Join(m.Mountpoint, inside[len(m.Root):])
			}
			if m.Major != home.Major || m.Minor != home.Minor || m == home || alias == m.Mountpoint && !host.Within(m.Root, inside) {
				continue
			}
			if alias == "/" {
				continue // a hidden directory may hold a mount of the whole system
			}
			if _, own, _ := v.walk(alias, nil); own == nil || own.effect == inherit {
				v.rules.add(alias, hide, result.Rule)
			}
		}
	}
}
