package changes

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// A guest can become root inside, and change what the sandbox's user could not. This file keeps that from the host.

var errBeyondUser = fmt.Errorf("the sandbox's user could not make this change: %w", unix.EACCES)

// checkRights fails unless the sandbox's user could take every step, and makes that user the owner of what is new.
func (s *Survey) checkRights(p *plan) error {
	if !s.rights.Limited() {
		return nil
	}
	for _, step := range p.steps {
		if !step.isInNewDir(p.byPath) && !s.mayTake(step) {
			return fmt.Errorf("write %q: %w; nothing was written", step.Path, errBeyondUser)
		}
		if o := step.New; o != nil {
			uid, gid := ImportedOwner(s.layer.User, o, s.keptOwner(step))
			if o.UID = uid; gid != o.GID && !s.inheritsGroup(step.Path, o.GID) {
				o.GID = gid
			}
		}
	}
	return nil
}

// inheritsGroup reports whether the nearest host directory above a path gives that group to what is made below it.
func (s *Survey) inheritsGroup(name string, gid uint32) bool {
	for name != "/" {
		name = path.Dir(name)
		if dir, errno := s.finder.FindAgain(name, unix.S_IFDIR); errno == 0 {
			return dir.Stat.Mode&unix.S_ISGID != 0 && dir.Stat.Gid == gid
		}
	}
	return false
}

// keptOwner returns the attributes of the host object whose owner a step's may have, if any: the user could have edited that one
// in place, or have moved it there.
func (s *Survey) keptOwner(step *step) cred.Attributes {
	if o := step.New; o.Source != "" {
		if found, errno := s.finder.FindAgain(o.Source, o.Kind()); errno == 0 {
			was := cred.AttributesOf(found.Stat)
			if s.rights.Owns(was) || was == o.Attributes && sameACLs(o, step.Old) && s.mayBring(found, step) {
				return was
			}
		}
	}
	if old := step.Old; old != nil && (s.rights.Owns(old.Attributes) || s.mayEdit(step)) {
		return old.Attributes
	}
	return cred.Attributes{}
}

// mayBring reports whether the user could make another's object into a step's new one, at the step's path.
func (s *Survey) mayBring(source host.Object, step *step) bool {
	o, was := step.New, cred.AttributesOf(source.Stat)
	if !s.rights.MayUse(source, unix.W_OK) {
		// A directory's entries may be anything by now.
		if xattrs, _ := xattrsOf(source); o.data != nil || o.IsDir() || !maps.Equal(xattrs, o.Xattrs) {
			return false
		}
	}
	dir, errno := s.finder.FindAgain(path.Dir(o.Source), unix.S_IFDIR)
	return o.Source == step.Path || errno == 0 && s.mayChange(dir, &was)
}

// mayChange reports whether the user could add to a directory, and take out the entry, if there is one.
func (s *Survey) mayChange(dir host.Object, entry *cred.Attributes) bool {
	return s.rights.CouldUse(dir, unix.W_OK|unix.X_OK) && (entry == nil || s.rights.MayRemove(cred.AttributesOf(dir.Stat), *entry))
}

// mayEdit reports whether the user could bring a step about by writing to the host's object, which it does not own.
func (s *Survey) mayEdit(step *step) bool {
	o, errno := s.finder.FindAgain(step.Path, step.Old.Kind())
	return errno == 0 && step.Old.Mode == step.New.Mode && sameACLs(step.New, step.Old) && s.rights.MayUse(o, unix.W_OK)
}

// sameACLs reports whether an object has no ACL but those of the one that it replaces, which may be nil.
func sameACLs(is, was *Object) bool {
	return !slices.ContainsFunc(aclNames[:], func(name string) bool {
		return is.Xattrs[name] != "" && (was == nil || is.Xattrs[name] != was.Xattrs[name])
	})
}

func (s *Survey) mayTake(step *step) bool {
	was, is, dir := step.Old, step.New, path.Dir(step.Path)
	if s.rights.Reach(step.Path) != 0 {
		return false
	}
	if was != nil && was.Kind() == is.Kind() && was.Kind() != unix.S_IFLNK {
		if s.rights.Owns(was.Attributes) || was.Attributes == is.Attributes && s.mayEdit(step) {
			return true
		}
		if was.IsDir() && is.Source == step.Path {
			return false
		}
	}
	found, errno := s.finder.FindAgain(dir, unix.S_IFDIR)
	if errno != 0 {
		return errno == unix.ENOENT // staging says why
	}
	if was != nil {
		return s.mayChange(found, &was.Attributes)
	}
	if s.mayChange(found, nil) {
		return true
	}
	own := s.nodeAt(dir)
	return own.isBuiltin() && own.entry.UID == s.layer.User.UID // the top directory, or a home, that the sandbox gives its user
}

// exportedMode returns an object's mode without a setuid or setgid bit that the sandbox's user could not have set.
func (s *Survey) exportedMode(o *Object) uint32 {
	user, mode := s.layer.User, o.Mode&0o7777
	if !user.Owns(o.UID) {
		mode &^= unix.S_ISUID
	}
	if !o.IsDir() && user.UID != 0 && !user.InGroup(o.GID) {
		mode &^= unix.S_ISGID
	}
	return mode
}
