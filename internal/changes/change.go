// Package changes owns the model of what a sandbox has changed. It finds the changes, writes them as a
// diff or an archive, reads an archive back, and applies them to the host.
//
// It knows no engine. It reads a Source and fills a Target, whose methods are the only part that runs as
// the VFS actor. All the rest runs on the caller's goroutine, while the guests run on.
package changes

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// Kind says how a path differs between the sandbox and the host.
type Kind uint8

// The kinds. The first two are no change to a reader, but matter to archives and hard links.
const (
	Untouched Kind = iota // held by the sandbox, and as the host had it
	Touched               // the same, but for its time or for which file it is a link to
	Added
	Modified
	Deleted
)

// Change is one path at which the sandbox has something of its own to say.
type Change struct {
	Path string
	Kind Kind
	// Old is the host's object as it is now, and New the sandbox's. Either may be nil.
	Old, New *Object
	// Conflict is set if Old is not what the sandbox started from.
	Conflict bool
	// Unseen marks a conflict in which the guests would delete something that they never saw.
	Unseen bool
	// Hidden is set if the view does not show the host's side of the path.
	Hidden bool
	// Opaque marks a directory that takes the place of the host's, and shows none of its entries.
	Opaque bool

	mounted string // where Path is on the host, if that is elsewhere
}

// hostPath returns where the change is on the host. All other paths of a change are the guests'.
func (c *Change) hostPath() string { return cmp.Or(c.mounted, c.Path) }

// Object is what one side has at a path.
type Object struct {
	cred.Attributes
	Nlink uint32
	ID    host.ID
	// Size and Mtime, of a file whose bytes the sandbox has, are set by Survey.Open.
	Size   int64
	Mtime  unix.Timespec
	Target string
	Xattrs map[string]string
	// Source is the host path that the object began as, if any.
	Source string
	// MovedFrom is the host path whose data the sandbox's object carries, edited or not. It may be its own.
	// Unlike Source, it lasts through an archive and an Apply.
	MovedFrom string
	// Version is that of a host object.
	Version host.Version

	data Data
	// inSandbox marks the sandbox's side of a change, and lost one whose Source the host no longer has.
	inSandbox, lost bool
}

// Kind returns the S_IFMT bits, or zero for no object.
func (o *Object) Kind() uint32 {
	if o == nil {
		return 0
	}
	return o.Attributes.Kind()
}

// IsDir reports whether there is an object and it is a directory.
func (o *Object) IsDir() bool { return o.Kind() == unix.S_IFDIR }
