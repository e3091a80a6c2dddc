package plan

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// This file plans shared paths. They are the host's own, so nothing in one can be hidden.

func (p *Planner) share(n *Node, dir above) *Node {
	if inner := p.mountBelow(n.Path); inner != "" {
		return p.fail("it cannot mount %q inside the shared path %q, where guests could move the mount point", inner, n.Path)
	}
	if hidden := p.View.HiddenBelow(n.Path); hidden != "" {
		return p.fail("it cannot keep %q hidden inside the shared path %q", hidden, n.Path)
	}
	if named := p.View.NamedBelow(n.Path); named != "" {
		return p.fail("guests could put a symlink at %q, inside the shared path %q, which the next sandbox would follow", named, n.Path)
	}
	for _, parent := range p.StoreParents {
		if host.Within(parent, n.Path) {
			return p.fail("it cannot keep the stores in %q hidden inside the shared path %q", parent, n.Path)
		}
	}
	for point := range p.hostMounts {
		if !host.Within(point, n.Path) {
			continue
		}
		switch o, errno := p.tree.Open(point); errno {
		case unix.ENOENT:
			return p.fail("it cannot keep the mount %q hidden inside the shared path %q", point, n.Path)
		case 0:
			sys.Close(o.FD)
		}
	}
	delete(p.plan.consulted, p.onHost(n.Path))
	if p.first == nil {
		p.findFIFOs(n.Path)
	}
	return p.mount(n, Shared, dir)
}

// findFIFOs searches a shared directory, nearest first.
func (p *Planner) findFIFOs(top string) {
	finder, budget := p.View.Finder(p.tree), maxFIFOScan
	defer finder.Close()
	for queue := []string{top}; len(queue) > 0 && budget > 0; queue = queue[1:] {
		_ = finder.EachEntry(queue[0], func(entry host.Dirent) bool { // guests cannot search what cannot be read
			name := host.Join(queue[0], entry.Name)
			if entry.Kind == 0 {
				if st, errno := p.View.Places().Lstat(name); errno == 0 {
					entry.Kind = host.KindOf(st)
				}
			}
			switch {
			case entry.Kind == unix.S_IFDIR && entry.Name != "..":
				queue = append(queue, name)
			case entry.Kind == unix.S_IFIFO && len(p.plan.FIFOs) < MaxOverlays:
				p.plan.FIFOs = append(p.plan.FIFOs, name)
			case entry.Kind == unix.S_IFIFO:
				p.fail("the shared paths hold over %d FIFOs", MaxOverlays)
			}
			budget--
			return budget > 0
		})
	}
}
