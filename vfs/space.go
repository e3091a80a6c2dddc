package vfs

import (
	"strings"

	"golang.org/x/sys/unix"
)

// InStore reports whether the node's data is in the store, and so counts against its size.
func (n Node) InStore() bool { return n.in != nil && n.in.blob != nil }

// full reports whether the store has reached its size. Writes are not seen, so it is opens that fail.
func (fs *FS) full() bool { return fs.Room != nil && !fs.Room(0) }

// refusesWriter reports whether a file that has just been opened for writing, and truncated if
// that was asked, must be closed again for want of space.
func (fs *FS) refusesWriter(fd, flags int) bool {
	if fs.StoreSize == 0 {
		return false
	}
	// truncate(1) must work on the few files that are worth it.
	const fewFiles = 16
	if flags&(unix.O_APPEND|unix.O_TRUNC) == 0 {
		if st, errno := statFD(fd); errno == 0 && int64(st.Blocks)*512 >= fs.StoreSize/fewFiles {
			return false
		}
	}
	return fs.full()
}

// lostItsName reports whether the name by which a descriptor was opened has been unlinked. The link
// count alone does not say, because of Options.Unlinking.
func lostItsName(via string, st *Stat) bool {
	if st.Nlink == 0 {
		return true
	}
	label, _ := readlinkAt(unix.AT_FDCWD, via)
	return strings.HasSuffix(label, " (deleted)")
}
