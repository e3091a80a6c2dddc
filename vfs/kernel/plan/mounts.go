package plan

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// A plan's paths are the guests'. This file puts the host's mounts at those, and adds the view's own.

func (p *Planner) addMounts() {
	places, onHost := p.View.Places(), map[string]*hostproc.Mount{}
	for _, m := range p.View.HostMounts() {
		onHost[m.Mountpoint] = m
		for above := m.Mountpoint; above != "/" && path.IsAbs(above); p.aboveMount[above] = true {
			above = path.Dir(above)
		}
		for _, name := range places.Guests(m.Mountpoint) {
			if p.hostMounts[name] = m; p.View.Check(name).Visible {
				p.want(name)
			}
		}
	}
	for _, m := range places.Mounts() {
		point := m.Source
		for point != "/" && onHost[point] == nil {
			point = path.Dir(point)
		}
		if p.hostMounts[m.Target] = onHost[point]; onHost[point] == nil { // as in a chroot
			p.hostMounts[m.Target] = new(hostproc.Mount)
		}
		if p.want(m.Target); m.IsFile {
			delete(p.own, m.Target)
		}
	}
	for _, l := range places.Links() {
		p.own[l.Path] = &Node{
			Path: l.Path, Attributes: p.ownAttributes(unix.S_IFLNK | 0o777), Atime: p.began, Mtime: p.began, Builtin: true, Content: []byte(l.Target),
		}
		p.want(l.Path)
	}
	var parents []string
	for _, dir := range p.StoreParents {
		parents = append(parents, places.Guests(dir)...)
	}
	p.StoreParents = parents
}

// onHost returns where one of the plan's paths is on the host.
func (p *Planner) onHost(name string) string { return p.View.Places().Host(name) }

// isTarget reports whether the view has a mount at a path.
func (p *Planner) isTarget(name string) bool {
	return slices.ContainsFunc(p.View.Places().Mounts(), func(m view.Mount) bool { return m.Target == name })
}

// mountBelow returns the target of one of the view's mounts inside a directory, or "".
func (p *Planner) mountBelow(dir string) string {
	for _, m := range p.View.Places().Mounts() {
		if m.Target != dir && host.Within(m.Target, dir) {
			return m.Target
		}
	}
	return ""
}

// staysClosed reports whether a directory was closed when something was mounted below it. The overlay never looks
// it up again, so it would not find a directory that the host has made since.
func (p *Planner) staysClosed(name string) bool {
	if p.first == nil || p.mountBelow(name) == "" {
		return false
	}
	was := p.first.Find(name)
	return was != nil && was.Closed
}

// lacksWayToMount reports whether a path leads to one of the view's mounts, and the host's object o cannot serve for that.
func (p *Planner) lacksWayToMount(name string, o host.Object) bool {
	return p.mountBelow(name) != "" && !p.isTarget(name) &&
		(o.Stat == nil || host.KindOf(o.Stat) != unix.S_IFDIR || !p.Privileged && unix.Access(o.Path(), unix.X_OK) != nil)
}
