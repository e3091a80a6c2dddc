package view

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// Mode says what becomes of guests' changes in a mount.
type Mode uint8

// The modes.
const (
	CopyOnWrite Mode = iota
	ReadOnly
	Shared
)

// Mount shows the host's directory or regular file Source at the guests' path Target.
type Mount struct {
	Source, Target string
	Mode           Mode
	// IsFile is set by New. A file is never copy-on-write, since no overlay can be laid over one.
	IsFile bool
}

// Link is a symlink to a copy-on-write mount, where its source would otherwise show a second time.
type Link struct{ Path, Target string }

// Places says where on the host each of the guests' paths is. Engines and package changes name everything by
// the guests' paths, and come here only to touch the host.
//
// A host file has at most one path at which changes to it are held. With two, applying one could destroy
// the other's data. That is what the links are for.
//
// A nil *Places leaves every path as it is. Places do not change once their View is made.
type Places struct {
	root   Mount
	mounts []Mount // each after those above it
	links  []Link
}

// hostSys is the host's under any root, since it describes the machine.
var hostSys = Mount{Source: "/sys", Target: "/sys"}

// rebased returns the path below to that corresponds to name, which is within from.
func rebased(name, from, to string) string {
	if rest := strings.TrimPrefix(name[len(from):], "/"); rest != "" {
		return host.Join(to, rest)
	}
	return to
}

// mountOf returns the mount that one of the guests' paths is on.
func (p *Places) mountOf(name string) *Mount {
	for i := len(p.mounts) - 1; i >= 0; i-- {
		if host.Within(name, p.mounts[i].Target) {
			return &p.mounts[i]
		}
	}
	if host.Within(name, hostSys.Target) {
		return &hostSys
	}
	return &p.root
}

// isPlain reports whether a mount is just the host's tree, of which the rules alone say what shows.
func (p *Places) isPlain(m *Mount) bool { return m == &hostSys || m == &p.root && m.Source == "/" }

// Host returns where a clean absolute path of the guests' is on the host. For "" it returns "".
func (p *Places) Host(name string) string {
	if p == nil || name == "" {
		return name
	}
	m := p.mountOf(name)
	return rebased(name, m.Target, m.Source)
}

// Guests returns the guests' paths for a host path, whether or not the rules hide them. Those in shared
// mounts come first, and then those in the mounts that are nearest to it.
func (p *Places) Guests(hostPath string) (names []string) {
	if p == nil {
		return []string{hostPath}
	}
	var shows []*Mount
	for _, m := range append(p.pointers(), &hostSys) {
		if !host.Within(hostPath, m.Source) {
			continue
		}
		if name := rebased(hostPath, m.Source, m.Target); p.mountOf(name) == m && p.linkAbove(name) == nil {
			shows = append(shows, m)
		}
	}
	rank := func(m *Mount) int {
		if m.Mode == Shared {
			return maxHostPath + len(m.Source)
		}
		return len(m.Source)
	}
	slices.SortStableFunc(shows, func(a, b *Mount) int { return rank(b) - rank(a) })
	for _, m := range shows {
		names = append(names, rebased(hostPath, m.Source, m.Target))
	}
	return names
}

// pointers returns the root and the mounts.
func (p *Places) pointers() []*Mount {
	all := []*Mount{&p.root}
	for i := range p.mounts {
		all = append(all, &p.mounts[i])
	}
	return all
}

func (p *Places) linkAbove(name string) *Link {
	for i := range p.links {
		if host.Within(name, p.links[i].Path) {
			return &p.links[i]
		}
	}
	return nil
}

// HasRoot reports whether the guests' / is another directory than the host's.
func (p *Places) HasRoot() bool { return p != nil && p.root.Source != "/" }

// Mounts returns the mounts, each after those above it. None of their paths has a symlink in it.
func (p *Places) Mounts() []Mount {
	if p == nil {
		return nil
	}
	return p.mounts
}

// Links returns the symlinks that an engine must provide.
func (p *Places) Links() []Link {
	if p == nil {
		return nil
	}
	return p.links
}

// IsReadOnly reports whether a path is in a read-only mount.
func (p *Places) IsReadOnly(name string) bool { return p != nil && p.mountOf(name).Mode == ReadOnly }

// MountsFileAt reports whether a file is mounted at a path. It takes the place of one that the sandbox provides.
func (p *Places) MountsFileAt(name string) bool {
	return slices.ContainsFunc(p.Mounts(), func(m Mount) bool { return m.IsFile && m.Target == name })
}

// Pins reports whether a path is a mount point or a link, or leads to one. Guests can neither move nor remove it.
func (p *Places) Pins(name string) bool {
	return p != nil && (slices.ContainsFunc(p.mounts, func(m Mount) bool { return host.Within(m.Target, name) }) ||
		slices.ContainsFunc(p.links, func(l Link) bool { return host.Within(l.Path, name) }))
}

// FollowLink returns where a path leads, if one of the links is in it, and otherwise the path.
func (p *Places) FollowLink(name string) string {
	for range p.Links() { // one may lead to another
		if l := p.linkAbove(name); l != nil {
			name = rebased(name, l.Path, l.Target)
		}
	}
	return name
}

// Mounted returns the path at which guests change a host path through one of mounts. Any other path stays as it
// is, as does one that is in a mount already.
func Mounted(mounts []Mount, name string) string {
	var nearest Mount
	for _, m := range mounts {
		if host.Within(name, m.Target) {
			return name
		}
		if m.Mode != ReadOnly && host.Within(name, m.Source) && len(m.Source) > len(nearest.Source) {
			nearest = m
		}
	}
	if nearest.Source == "" {
		return name
	}
	return rebased(name, nearest.Source, nearest.Target)
}

// RealPath resolves the symlinks in as much of an absolute path as exists, as they are before guests change any.
func (p *Places) RealPath(name string) string {
	if p == nil {
		return host.RealPath(name)
	}
	return p.resolve(name, func(string) bool { return true })
}

// resolve is RealPath for the symlinks that follows picks.
func (p *Places) resolve(name string, follows func(link string) bool) string {
	at := "/"
	for links := 0; name != ""; {
		var part string
		part, name, _ = strings.Cut(name, "/")
		next := path.Join(at, part)
		target := p.readlink(next)
		if target == "" || links == MaxSymlinks || !follows(next) {
			at = next
			continue
		}
		if links, name = links+1, target+"/"+name; path.IsAbs(target) {
			at = "/"
		}
	}
	return at
}

// readlink returns the text of the symlink at a path whose directory has none in it, or "".
func (p *Places) readlink(name string) string {
	if l := p.linkAbove(name); l != nil {
		return l.Target
	}
	if p.Pins(name) {
		return ""
	}
	fd, errno := host.Open(p.Host(name))
	if errno != 0 {
		return ""
	}
	defer sys.Close(fd)
	target, _ := host.ReadlinkAt(fd, "") // it fails for anything else
	return target
}

// NewTree returns the host's files by the guests' paths. It must be closed.
func (p *Places) NewTree() (*host.Tree, error) {
	tree, err := host.NewTree()
	if err == nil && p != nil {
		tree.Locate = p.Host
	}
	return tree, err
}

// Lstat is host.Lstat for one of the guests' paths.
func (p *Places) Lstat(name string) (*host.Stat, unix.Errno) { return host.Lstat(p.Host(name)) }
