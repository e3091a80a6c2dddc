package kernel

import (
	"errors"

	"github.com/bvisor/bvisor/vfs/kernel/plan"
	"golang.org/x/sys/unix"
)

// HostChanged reports whether a start may have failed only because the host removed or replaced something
// between the plan and its mount.
func HostChanged(err error) bool {
	return errors.Is(err, ErrUnfit) && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR))
}

// ErrUnfit is wrapped by the errors that say why the host, or a sandbox's settings, do not suit this engine.
var ErrUnfit = plan.ErrUnfit

// UnfitError is such an error.
type UnfitError = plan.UnfitError
