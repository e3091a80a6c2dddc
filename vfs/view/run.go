package view

import (
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// This file finds the directories that the host's packages have made in /run. It goes by what they declare in
// tmpfiles.d, and never lists /run, whose other names say what the host runs and which secrets it has.

// These bound what they add to a start: their number, and the size of a file that declares some.
const maxRunDirs, maxDeclaration = 64, 64 << 10

// tmpfilesDirs are where packages, and then administrators, declare them.
var tmpfilesDirs = [...]string{"/usr/lib/tmpfiles.d", "/etc/tmpfiles.d"}

// declarations are the paths that tmpfilesDirs had at some versions, each after those above it.
type declarations struct {
	versions [len(tmpfilesDirs)]host.Version
	paths    []string
}

var lastDeclarations atomic.Pointer[declarations]

func declaredInRun(places *Places) []string {
	locate := func(name string) string {
		if places == nil {
			return name
		}
		return places.Host(places.RealPath(name)) // a symlink in another root must not lead out of it
	}
	now := new(declarations)
	for i, dir := range tmpfilesDirs {
		if st, errno := host.Lstat(locate(dir)); errno == 0 {
			now.versions[i] = host.VersionOf(st)
		}
	}
	if last := lastDeclarations.Load(); last != nil && last.versions == now.versions {
		return last.paths
	}
	found := map[string]bool{}
	for _, dir := range tmpfilesDirs {
		for _, entry := range host.List(locate(dir)) {
			// Those of systemd itself are most of the text, and make programs believe that it runs.
			if !strings.HasSuffix(entry.Name, ".conf") || strings.HasPrefix(entry.Name, "systemd") {
				continue
			}
			name := locate(dir + "/" + entry.Name)
			if st, errno := host.Lstat(name); errno == 0 && host.KindOf(st) == unix.S_IFREG && st.Size <= maxDeclaration {
				text, _ := hostfile.ReadFile(name) // one that cannot be read declares nothing
				addDeclared(found, string(text))
			}
		}
	}
	now.paths = slices.Sorted(maps.Keys(found))
	lastDeclarations.Store(now)
	return now.paths
}

// addDeclared adds the directories below /run that a file of tmpfiles.d makes, and those on the way to them.
func addDeclared(found map[string]bool, text string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" || line[0] != 'd' && line[0] != 'D' {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.Contains(fields[1], "%") { // a specifier can stand for the machine's id
			continue
		}
		name := strings.TrimPrefix(path.Clean(fields[1]), "/var")
		for ; strings.HasPrefix(name, "/run/") && !host.Within(name, "/run/systemd"); name = path.Dir(name) {
			found[name] = true
		}
	}
}

// addRunDirs gives the guests an empty directory for each declared one that the host has, with its mode and owner.
func (v *View) addRunDirs(places *Places) {
	if places.HasRoot() && places.RealPath("/run") != "/run" {
		return
	}
	added := map[string]bool{"/run": true, "/run/lock": true}
	for _, name := range declaredInRun(places) {
		if added[name] || !added[path.Dir(name)] || len(added) >= maxRunDirs || places.Pins(name) {
			continue
		}
		if access := v.Check(name); access.Whole() || access.Rule == RuleHide || access.Rule == RuleCredentials {
			continue
		}
		if st, errno := places.Lstat(name); errno == 0 && host.KindOf(st) == unix.S_IFDIR {
			added[name] = true
			v.standIns = append(v.standIns, StandIn{Path: name, Like: new(cred.AttributesOf(st))})
		}
	}
}
