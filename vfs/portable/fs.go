// Package portable is the engine that needs no privilege: the supervisor answers every path call from a
// copy-on-write overlay of its own.
//
// An FS holds the parts that last as long as the sandbox. An Op is one operation on them for one
// caller: it resolves paths, makes Linux's checks in Linux's order, and leaves the rest to the backend
// of the object that it has found. See backend.go.
//
// Errors are errnos, and zero is success. The operations that may have to copy a file first return an
// error, which is an errno or vfs.ErrCopyInProgress.
package portable

import (
	"cmp"
	"fmt"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
	"github.com/bvisor/bvisor/vfs/portable/store"
	"github.com/bvisor/bvisor/vfs/view"
)

// FS is one sandbox's filesystem. It implements vfs.Engine.
type FS struct {
	view *view.View
	// user and real are as in vfs.Options.
	user, real *cred.Cred
	proc       vfs.Tree
	post       func(func())
	// descriptors is charged for those that are kept between operations, in a number that guests control.
	descriptors *fdbudget.Share

	host     *host.Tree
	store    *store.Store
	overlay  *overlay.Tree
	pristine *overlay.Clone // what Reset returns to

	// forGuests is where host files that the embedder may lock are opened, on their way to a guest.
	forGuests *hostfile.Table

	placeholders *store.Placeholders[*File]
	listings     listingCache
	programs     programCache
	terminals    terminals
	fifos        fifoWaits
	copies       backgroundCopies
	readers      readers
	moves        moveLog
	movesPaused  bool // see changes.Source

	spareOp *Op // one that has ended, which saves each call an allocation
}

// New returns a filesystem with no changes, or with those of Options.From.
func New(options vfs.Options) (*FS, error) {
	fs := &FS{view: options.View, user: options.User, real: cmp.Or(options.Real, options.User), proc: options.Proc, post: options.Post, fifos: fifoWaits{}}
	fs.readers.follow = options.Follow
	fs.descriptors = cmp.Or(options.Descriptors, new(fdbudget.Share))
	fs.forGuests = hostfile.NewTable(options.Listener)
	var err error
	if fs.store, err = store.New(options.Store, options.StoreFD, fs.real, options.Quota); err == nil {
		fs.host, err = fs.view.Places().NewTree()
	}
	if err == nil {
		err = fs.populate(options.Provided)
	}
	if err != nil {
		fs.Close()
		return nil, fmt.Errorf("set up the filesystem: %w", err)
	}
	fs.placeholders, fs.programs.links = store.NewPlaceholders[*File](fs.store), store.NewLaunchLinks(fs.store)
	fs.pristine = fs.overlay.Clone()
	if options.From != nil {
		from := options.From.(*snapshot)
		fs.store.Borrow(from.loan)
		fs.overlay.Replace(from.inodes, fs.terminals.isDevice)
	}
	return fs, nil
}

// Do implements vfs.Engine.
func (fs *FS) Do(caller vfs.Caller, operation func(vfs.Files) error) error {
	op := fs.Begin(caller)
	defer op.End()
	return operation(files{op})
}

// BeforeCommand implements vfs.Engine. This engine looks at the host afresh in every call.
func (fs *FS) BeforeCommand(caller vfs.Caller, search func(vfs.Files) error) error {
	return fs.Do(caller, search)
}

// Changes implements vfs.Engine.
func (fs *FS) Changes() changes.Source { return source{fs} }

// Import implements vfs.Engine.
func (fs *FS) Import() changes.Target { return newImporter(fs) }

type snapshot struct {
	view   *view.View
	inodes *overlay.Clone
	loan   *store.Loan
}

func (s *snapshot) View() *view.View       { return s.view }
func (s *snapshot) Stores() map[string]int { return s.loan.Stores }
func (s *snapshot) Close()                 { s.loan.Close() }

// Snapshot implements vfs.Engine. It copies the inodes, and lends the data.
func (fs *FS) Snapshot(mayBeOpen bool) (vfs.Snapshot, error) {
	inodes := fs.overlay.Clone()
	blobs := make([]*store.Blob, len(inodes.Files))
	for i, in := range inodes.Files {
		blobs[i] = in.Blob
	}
	loan, errno := fs.store.Lend(blobs, mayBeOpen)
	if errno != 0 {
		return nil, errno
	}
	for i, in := range inodes.Files {
		in.Blob = blobs[i]
	}
	return &snapshot{fs.view.Clone(), inodes, loan}, nil
}

// Reset implements vfs.Engine.
func (fs *FS) Reset() error {
	fs.copies.generation++
	fs.overlay.Replace(fs.pristine.Clone(), fs.terminals.isDevice)
	fs.store.ReturnBorrowed()
	return nil
}

// Close implements vfs.Engine.
func (fs *FS) Close() {
	fs.store.StopCopies()
	if fs.overlay != nil {
		fs.overlay.Close()
	}
	fs.copies.workers.Wait()
	fs.terminals.close()
	fs.forGuests.Close()
	if fs.host != nil {
		fs.host.Close()
	}
	fs.store.Close()
}
