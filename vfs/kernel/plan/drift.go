package plan

import (
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// versions has those of some host objects, by path.
type versions map[string]host.Version

func (v versions) outdated() bool {
	for name, was := range v {
		if st, errno := host.Lstat(name); errno != 0 || host.VersionOf(st) != was {
			return true
		}
	}
	return false
}

// Drift finds the host's changes that no later plan can follow.
type Drift struct {
	planner *Planner
	dir     string
	// searched has the directories in which hidden files were last looked for.
	searched versions
	// whole is the last plan that was found to leave nothing out.
	whole *Plan
}

// NewDrift is for a planner that has made its first plan. dir is the guests' working directory.
func NewDrift(p *Planner, dir string) *Drift { return &Drift{planner: p, dir: dir, whole: p.first} }

// CheckSecrets is the planner's, with the hidden files that the host has made since.
func (d *Drift) CheckSecrets() error {
	if d.searched == nil || d.searched.outdated() {
		d.searched = versions{}
		d.planner.secrets = d.planner.View.SearchSecretFiles(func(dir string) {
			st, errno := host.Lstat(dir)
			if d.searched[dir] = (host.Version{}); errno == 0 && time.Since(time.Unix(0, host.Nanos(st.Ctime))) >= settleTime {
				d.searched[dir] = host.VersionOf(st) // before that it could change again, and keep its version
			}
		})
	}
	return d.planner.CheckSecrets()
}

// CheckMounts fails if the mounts can no longer show the host at a chosen path. A mount stays with its object, wherever the host
// moves that, and none can be added. Guests would read what is out of date, and their writes to a shared path would go astray.
func (d *Drift) CheckMounts(latest *Plan, tree *host.Tree) error {
	const remedy = "go on in a fork, or in a new sandbox"
	for _, m := range latest.Mounts {
		if m.Source.ID == (host.ID{}) || m.Closed || !d.isChosen(m.Path) {
			continue
		}
		// Another device is one of the host's own mounts, which are never followed.
		st, errno := host.Lstat(m.Host)
		if errno == unix.ENOENT || errno == unix.ENOTDIR || errno == 0 && host.IDOf(st).Dev == m.Source.ID.Dev && host.IDOf(st) != m.Source.ID {
			return Unfit("the host has moved, removed or replaced %q, which is mounted in the sandbox; %s", m.Host, remedy)
		}
	}
	if latest != d.whole {
		if name := d.leftOut(latest.Root, tree); name != "" {
			return Unfit("what the host now has at %q would take a new mount; %s", d.planner.onHost(name), remedy)
		}
		d.whole = latest
	}
	return nil
}

// leftOut returns a chosen path below n that is not shown for want of a mount, or "".
func (d *Drift) leftOut(n *Node, tree *host.Tree) string {
	for _, child := range n.Children {
		if name := d.leftOut(child, tree); name != "" {
			return name
		}
	}
	p := d.planner
	if !n.Closed || n.Source.ID == (host.ID{}) || p.hostMounts[n.Path] != nil && p.hostMounts[n.Path].FSType == "autofs" {
		return ""
	}
	names, _ := p.View.NamesBelow(n.Path)
	if p.View.Check(n.Path).Whole() && d.isChosen(n.Path) {
		for _, entry := range host.List(p.onHost(n.Path)) {
			names = append(names, entry.Name)
		}
	}
	for _, entry := range names {
		name := host.Join(n.Path, entry)
		if entry == ".." || n.Children[entry] != nil || !d.isChosen(name) || !p.View.Check(name).Whole() {
			continue
		}
		o, errno := tree.Open(name)
		if errno != 0 {
			continue
		}
		sys.Close(o.FD)
		// If the directory has changed since the plan was made, the next plan decides.
		if dir, errno := host.Lstat(p.onHost(n.Path)); errno == 0 && host.VersionOf(dir) == n.Source &&
			(host.KindOf(o.Stat) == unix.S_IFDIR || o.Stat.Size > maxCopy) {
			return name
		}
	}
	return ""
}

// isChosen reports whether a path leads to the working directory, or is in that or in anything else that the caller has asked to see.
func (d *Drift) isChosen(name string) bool {
	for above := name; above != "/"; above = path.Dir(above) {
		if above == d.dir || d.planner.View.Named(above) || d.planner.isTarget(above) {
			return true
		}
	}
	return host.Within(d.dir, name)
}
