// Package vfs is what the rest of the supervisor knows of a sandbox's filesystem: the Engine that
// serves it, a few operations on its Files, and the values that those take. No engine's code is here.
//
// An engine has one owner, the VFS actor, and is not safe for concurrent use. That is what keeps guests
// from racing a lookup. A unix.Errno of zero is success.
package vfs

import (
	"errors"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/fdbudget"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/view"
)

// ErrCopyInProgress means that a large file is being copied in the background, or that a fork's Apply
// is changing the host. Nothing else has happened. Try the operation again when the engine's owner has next
// run posted work.
var ErrCopyInProgress = errors.New("the file is being copied into the sandbox")

// Engine is one sandbox's filesystem.
type Engine interface {
	// Do runs one operation for a caller. files must not be used after it returns.
	Do(caller Caller, operation func(files Files) error) error

	// BeforeCommand is Do for the search for a command's directory and program.
	BeforeCommand(caller Caller, search func(files Files) error) error

	// Changes gives what differs from the host, and Import takes the same from an archive.
	Changes() changes.Source
	Import() changes.Target

	// Snapshot captures the changes for a fork to start with. mayBeOpen says whether any file can be
	// open for writing.
	Snapshot(mayBeOpen bool) (Snapshot, error)
	// Reset discards every change. No guest may be running.
	Reset() error
	// Close releases the engine's descriptors and waits for its goroutines. Init removes the store.
	Close()
}

// Options configures an engine.
type Options struct {
	View *view.View
	// User is the sandbox's user, whose rights over the host bind every guest. Real is who guests are to the kernel, if not that.
	User, Real *cred.Cred
	// Store is the directory for what guests write, and StoreFD is open on it. The engine closes it.
	Store   string
	StoreFD int
	Quota   Quota
	// Listener is the descriptor through which guests are given descriptors.
	Listener int
	// Descriptors is the sandbox's share of the embedder's descriptors. If it is nil, the engine has one of its own.
	Descriptors *fdbudget.Share
	// Proc is the tree to show as /proc.
	Proc Tree
	// Provided has the contents of files of the sandbox's own, which take the place of the host's. Their
	// paths are clean and absolute, and have no symlinks in them.
	Provided map[string][]byte
	// From, if set, is the snapshot that the sandbox starts with. It is of an engine of the same kind.
	From Snapshot
	// Post runs a function as the engine's owner. It may be called from any goroutine.
	Post func(func())
	// Follow, if set, takes over the move of guests from a file that has been copied.
	Follow func(*Move)
}

// Snapshot is an engine's changes at one moment. At most one engine can start from it, and it must be closed.
type Snapshot interface {
	// View returns the rules of the sandbox that it was taken from. A fork must not compile them again,
	// since a guest may have changed the symlinks in a shared path.
	View() *view.View
	// Stores returns a descriptor for the path of each store that its data is in. Whoever holds a
	// duplicate keeps that store from being removed.
	Stores() map[string]int
	Close()
}

// Quota is the disk limit. The zero value is no limit.
type Quota struct {
	// Size is that of the whole store, and MaxFileSize that of the largest file that the engine will make.
	Size, MaxFileSize int64
	Meter             Meter
}

// Meter measures a store. Writes are not intercepted, so the engine asks it before it adds to the store.
// Its methods are safe for concurrent use.
type Meter interface {
	// Room reports whether the store can take that many more bytes, and counts them if so. For zero it
	// reports whether the store is short of full.
	Room(bytes int64) bool
	DiskUsed() int64
	// Unlinking is told before a regular file leaves the store, and may link it there again. It reports
	// whether the file is known to be open nowhere.
	Unlinking(storeFD int, name string) (unused bool)
}

// Room asks the meter, if there is one.
func (q *Quota) Room(bytes int64) bool { return q.Meter == nil || q.Meter.Room(bytes) }
