package hostproc

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// FDs returns the task's open descriptors. Its error is a unix.Errno: ENOENT or ESRCH if the task
// is gone, and EACCES, unless the caller is root, if it is exiting.
func (t Task) FDs() ([]int, error) { return listNumbers(t.Path("fd")) }

// EachFD visits the links to the task's descriptors. dir is open on their directory, for the *at calls.
func (t Task) EachFD(visit func(dir int, name string)) {
	_ = eachNumber(t.Path("fd"), func(dir int, name string, _ int) { visit(dir, name) })
}

// CountFDs returns how many descriptors the task has open. Before Linux 6.2 that takes a descriptor,
// and so can fail with EMFILE.
func (t Task) CountFDs() (int, error) {
	var st unix.Stat_t
	if err := unix.Stat(t.Path("fd"), &st); err != nil || st.Size > 0 {
		return int(st.Size), err
	}
	fds, err := t.FDs()
	return len(fds), err
}

// FDPath returns the link that leads to what a descriptor is open on.
func (t Task) FDPath(fd int) string { return string(t) + "/fd/" + strconv.Itoa(fd) }

// AccessMode returns the O_ACCMODE bits of a descriptor, or O_RDONLY if it is closed. It costs less than FDInfo.
func (t Task) AccessMode(fd int) int {
	// The mode of the link itself says how the file is open.
	var link unix.Stat_t
	switch err := unix.Lstat(t.FDPath(fd), &link); {
	case err != nil || link.Mode&unix.S_IWUSR == 0:
		return unix.O_RDONLY
	case link.Mode&unix.S_IRUSR == 0:
		return unix.O_WRONLY
	}
	return unix.O_RDWR
}

// SocketInode returns the inode number of the socket behind a descriptor, or EBADF or ENOTSOCK.
// It reads the link, because a stat of another kind of file could wait on its filesystem.
func (t Task) SocketInode(fd int) (uint64, unix.Errno) {
	var buf [32]byte
	n, err := unix.Readlink(t.FDPath(fd), buf[:])
	if err != nil {
		return 0, unix.EBADF
	}
	digits, isSocket := strings.CutPrefix(string(buf[:n]), "socket:[")
	ino, err := strconv.ParseUint(strings.TrimSuffix(digits, "]"), 10, 64)
	if !isSocket || err != nil {
		return 0, unix.ENOTSOCK
	}
	return ino, 0
}

// FDInfo is a descriptor's file in fdinfo. Some kinds of descriptor have further keys, such as
// "tty-index" for a pty's master and "scm_fds" for a unix socket.
type FDInfo struct{ Record }

// FDInfo describes a descriptor. Its error is a unix.Errno.
func (t Task) FDInfo(fd int) (FDInfo, error) {
	text, err := ReadFile(string(t)+"/fdinfo/"+strconv.Itoa(fd), NoLimit)
	return FDInfo{text}, err
}

// Position returns the file offset.
func (i FDInfo) Position() int64 { return i.Int64("pos") }

// Flags returns the open flags, with O_CLOEXEC if the descriptor has FD_CLOEXEC.
func (i FDInfo) Flags() int {
	flags, _ := strconv.ParseInt(i.Text("flags"), 8, 64)
	return int(flags)
}

// EpollInodes returns the inode numbers of the files that an epoll descriptor watches.
func (i FDInfo) EpollInodes() (inodes []uint64) {
	for line := range strings.Lines(string(i.Record)) {
		if _, rest, ok := strings.Cut(line, " ino:"); ok {
			digits, _, _ := strings.Cut(rest, " ")
			ino, _ := strconv.ParseUint(digits, 16, 64)
			inodes = append(inodes, ino)
		}
	}
	return inodes
}

// InotifyWatch returns the first watch of an inotify descriptor, and the inode number of what it is on.
func (i FDInfo) InotifyWatch() (wd int32, ino uint64, found bool) {
	_, line, _ := bytes.Cut(i.Record, []byte("inotify wd:"))
	_, err := fmt.Fscanf(bytes.NewReader(line), "%x ino:%x", &wd, &ino)
	return wd, ino, err == nil
}
