// Package layers finds out what the kernel offers a sandbox, and explains what it refuses.
package layers

import (
	"sync"

	"golang.org/x/sys/unix"
)

// LandlockABI returns the kernel's Landlock version, or zero if it has none.
var LandlockABI = sync.OnceValue(func() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
})

// Landlock is what a ruleset handles: filesystem rights, network rights and scopes. Guests are
// granted none of it, so they can only read and execute.
type Landlock [3]uint64

const accessResolveUnix = 1 << 16

// landlockAdditions says what each version adds to the ruleset.
var landlockAdditions = map[int]Landlock{
	1: {unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG |
		unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK |
		unix.LANDLOCK_ACCESS_FS_MAKE_SYM},
	2: {unix.LANDLOCK_ACCESS_FS_REFER},
	3: {unix.LANDLOCK_ACCESS_FS_TRUNCATE},
	4: {1: unix.LANDLOCK_ACCESS_NET_BIND_TCP | unix.LANDLOCK_ACCESS_NET_CONNECT_TCP},
	5: {unix.LANDLOCK_ACCESS_FS_IOCTL_DEV},
	6: {2: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL},
	9: {accessResolveUnix},
}

// LandlockFor returns the strongest ruleset that a version allows.
func LandlockFor(abi int) (l Landlock) {
	for version, added := range landlockAdditions {
		for i := range l {
			if version <= abi {
				l[i] |= added[i]
			}
		}
	}
	return l
}

// WithoutFiles returns the ruleset for guests that open their own files.
func (l Landlock) WithoutFiles() Landlock {
	l[0] = 0
	return l
}

// ScopesSignals reports whether the ruleset keeps guests' signals from the host's processes.
func (l Landlock) ScopesSignals() bool { return l[2]&unix.LANDLOCK_SCOPE_SIGNAL != 0 }

// ScopesUnix reports whether the ruleset keeps guests from every unix socket of the host's.
func (l Landlock) ScopesUnix() bool {
	return l[0]&accessResolveUnix != 0 && l[2]&unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET != 0
}
