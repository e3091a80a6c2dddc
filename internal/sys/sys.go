// Package sys holds the few helpers for raw descriptors and errnos that the supervisor's packages share.
package sys

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

// Errno returns the errno that err is or wraps, zero for nil, and EIO for any other error.
func Errno(err error) unix.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return unix.EIO
}

// Close closes a descriptor, unless it is negative. Linux frees it whatever close returns.
func Close(fd int) {
	if fd >= 0 {
		_ = unix.Close(fd)
	}
}

// UnlockAndClose drops a descriptor's flock, which closing alone would leave to any process that has a copy.
func UnlockAndClose(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	Close(fd)
}

// FDPath returns a path that leads just to what a descriptor of this process is open on.
func FDPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Err returns errno as an error, or nil for zero.
func Err(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
