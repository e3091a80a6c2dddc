package view

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// Rights are what the sandbox's user may do to the host's objects. They bind every guest, whoever it has become, so they
// go by the host's own modes and owners, never by those that guests have set.
//
// If that user is the caller or root they allow everything, since the kernel's checks on the supervisor are all there is
// to make. Like a Finder, they are for one operation.
type Rights struct {
	view *View
	user *cred.Cred // nil if the kernel's checks are enough
	// open is a directory that the user can search, as it can all those above, up to top. That is where its mount is.
	open, top string
}

// Rights returns those of the sandbox's user.
func (v *View) Rights(user *cred.Cred) Rights {
	if !user.Foreign || user.UID == 0 {
		return Rights{}
	}
	return Rights{v, user, "/", "/"}
}

// Limited reports whether the rights can refuse anything.
func (r *Rights) Limited() bool { return r.user != nil }

// MayUse checks a mask of R_OK, W_OK and X_OK against an object's mode and ACL.
func (r *Rights) MayUse(o host.Object, want uint32) bool {
	return r.user == nil || o.Allows(r.user, want)
}

// CouldUse is MayUse for a user who first changes the mode, if it can.
func (r *Rights) CouldUse(o host.Object, want uint32) bool {
	return r.Owns(cred.AttributesOf(o.Stat)) || r.MayUse(o, want)
}

// Owns reports whether the user could change an object's mode.
func (r *Rights) Owns(a cred.Attributes) bool { return r.user == nil || r.user.Owns(a.UID) }

// InGroup reports whether the user could give a file to a group.
func (r *Rights) InGroup(gid uint32) bool { return r.user == nil || r.user.InGroup(gid) }

// MayRemove reports whether a directory's sticky bit lets the user take an entry out.
func (r *Rights) MayRemove(dir, entry cred.Attributes) bool {
	return dir.Mode&unix.S_ISVTX == 0 || r.Owns(dir) || r.Owns(entry)
}

// Reach gives EACCES unless the user could search every directory above a path, within its mount.
func (r *Rights) Reach(name string) unix.Errno {
	if r.user == nil {
		return 0
	}
	if places := r.view.places; places != nil {
		if top := places.mountOf(name).Target; top != r.top {
			r.open, r.top = path.Dir(top), top
		}
	}
	dir := path.Dir(name)
	if host.Within(r.open, dir) {
		return 0
	}
	for !host.Within(dir, r.open) {
		r.open = path.Dir(r.open)
	}
	for part := range strings.SplitSeq(strings.TrimPrefix(dir[len(r.open):], "/"), "/") {
		next := host.Join(r.open, part)
		st, errno := lstat(r.view.places.Host(next))
		switch {
		case errno != 0:
			return errno
		case host.KindOf(st) != unix.S_IFDIR:
			return unix.ENOENT
		}
		if r.Found(next, st); r.open != next {
			return unix.EACCES
		}
	}
	return 0
}

// Found takes note of an object that has just been reached, which saves looking at it again on the way down.
func (r *Rights) Found(name string, st *host.Stat) {
	if r.user == nil {
		return
	}
	a, list := cred.AttributesOf(st), func() acl.List { return host.ACLAt(r.view.places.Host(name), acl.AccessName) }
	if a.IsDir() && host.Within(r.open, path.Dir(name)) && (r.Owns(a) || acl.May(r.user, a, unix.X_OK, list) || r.isReplaced(name)) {
		r.open = name
	}
}

// isReplaced reports whether guests have a stand-in for a host directory, which leads only to what the caller has shown them.
func (r *Rights) isReplaced(dir string) bool {
	return !r.view.Check(dir).Whole() && slices.ContainsFunc(r.view.StandIns(), func(s StandIn) bool {
		return s.Path == dir || host.Within(s.Path, dir) && !r.view.Check(dir).Visible
	})
}

// lstat is host.Lstat for a path of any length.
func lstat(name string) (*host.Stat, unix.Errno) {
	if len(name) < unix.PathMax {
		return host.Lstat(name)
	}
	fd, errno := host.Open(name)
	if errno != 0 {
		return nil, errno
	}
	defer sys.Close(fd)
	return host.StatFD(fd)
}
