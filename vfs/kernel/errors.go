package kernel

import (
	"errors"

	"golang.org/x/sys/unix"
)

// HostChanged reports whether a start may have failed only because the host removed or replaced something
// between the plan and its mount.
func HostChanged(err error) bool {
	return errors.Is(err, ErrUnfit) && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR))
}
