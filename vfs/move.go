package vfs

import (
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
)

// Move says that a file's data has been copied from one real file to another, where it will be changed. Guests that
// have the old one open or mapped must be moved to the new one.
type Move struct {
	Old, New host.ID
	// OldPath is the old file's real path, and Path the file's path in the sandbox.
	OldPath, Path string
	// FD is an O_PATH descriptor on the new file. Whoever takes the Move closes it.
	FD int

	// Retarget makes the engine's record of an open file on Old into one on New.
	Retarget func(fdtable.File)
	// Safe must be called, once, when no guest can read the old file any more. Writers wait until then.
	Safe func()
}
