package changes

import (
	"errors"
	"fmt"

	"github.com/bvisor/bvisor/threads/cred"
)

// Why a Target refuses a member.
var (
	ErrShared     = errors.New("it is in a shared path, where changes would reach the host")
	ErrReadOnly   = errors.New("it is in a read-only mount")
	ErrBuiltin    = errors.New("the sandbox has its own")
	ErrTwice      = errors.New("it is in the archive twice")
	ErrOutOfOrder = errors.New("it comes after members that are below it")
	ErrNoRoom     = errors.New("it does not fit in the sandbox's disk limit")
	ErrLinkOuter  = errors.New("it is a hard link to something that is not an earlier file of the archive")
	ErrNotOwned   = errors.New("it changes a directory that the sandbox's user does not own; import it with root as that user")
)

// LeadsThrough is the error for a member below a path that is no directory.
func LeadsThrough(path string) error {
	return fmt.Errorf("it leads through %q, which is a symlink or a file", path)
}

// ImportedOwner returns the ids that an imported object gets. Unless the guests are root, it belongs to their
// user, or keeps the owner of the host file that it replaces.
func ImportedOwner(user *cred.Cred, o *Object, replaced cred.Attributes) (uid, gid uint32) {
	uid, gid = user.UID, user.GID
	if kept := replaced.Mode != 0 && o.UID == replaced.UID; user.UID == 0 || kept {
		uid = o.UID
	}
	if kept := replaced.Mode != 0 && o.GID == replaced.GID; user.UID == 0 || kept || user.InGroup(o.GID) {
		gid = o.GID
	}
	return uid, gid
}
