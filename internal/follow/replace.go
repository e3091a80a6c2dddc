package follow

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/errand"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// Descriptors that share a position must go on doing so, and a container forbids kcmp, which would say which those are.
// So the first process that leaves an old open file seeks it to a mark, far past its end, by which the others know it.

// markDistance is how far past the old file's end the marks start. Any filesystem can seek that far.
const markDistance = 1<<30 + 0x5bd1e99

// keptFlags are the status flags that a new open file takes from the old.
const keptFlags = unix.O_APPEND | unix.O_NONBLOCK | unix.O_SYNC | unix.O_DSYNC

// openFile is the supervisor's descriptor on a new open file, and the position at which the old one was.
type openFile struct {
	fd       int
	position int64
}

func (m *move) reopen(flags int) (int, unix.Errno) {
	return host.OpenAt(unix.AT_FDCWD, sys.FDPath(m.FD), unix.O_RDONLY|flags&keptFlags, 0)
}

func (m *move) moveDescriptors(t *errand.Thread) {
	type replacement struct {
		openFile
		closeOnExec bool
	}
	left := map[int]replacement{}
	fds, _, _ := m.descriptorsOf(t.Tid)
	for _, fd := range fds {
		if info, err := hostproc.Of(t.Tid).FDInfo(fd); err == nil {
			if file, ok := m.copyFor(t, fd, info); ok {
				left[fd] = replacement{file, info.Flags()&unix.O_CLOEXEC != 0}
			}
		}
	}
	if len(left) == 0 {
		return
	}
	t.Receive(func(table errand.Table) {
		for fd, with := range left {
			if table.Replace(fd, with.fd, with.closeOnExec) == 0 {
				delete(left, fd)
			}
		}
	})
	for fd, with := range left { // such as one above the process's limit
		_, _ = t.Call(unix.SYS_LSEEK, uint64(fd), uint64(with.position), unix.SEEK_SET)
	}
}

// copyFor returns the new open file for a thread's descriptor on the old one.
func (m *move) copyFor(t *errand.Thread, fd int, info hostproc.FDInfo) (openFile, bool) {
	if file, marked := m.copies[info.Position()]; marked {
		return file, true
	}
	st, errno := host.StatAt(unix.AT_FDCWD, hostproc.Of(t.Tid).FDPath(fd), 0)
	if errno != 0 || !m.follower.Descriptors.HasRoom(1) {
		return openFile{}, false
	}
	file := openFile{position: info.Position()}
	if file.fd, errno = m.reopen(info.Flags()); errno != 0 {
		return openFile{}, false
	}
	_, _ = unix.Seek(file.fd, file.position, unix.SEEK_SET) // the store takes any position that a file can have
	mark := int64(st.Size) + markDistance
	for _, taken := m.copies[mark]; taken; _, taken = m.copies[mark] {
		mark++
	}
	m.follower.Descriptors.Add(1)
	m.copies[mark] = file
	_, errno = t.Call(unix.SYS_LSEEK, uint64(fd), uint64(mark), unix.SEEK_SET)
	return file, errno == 0
}

// moveMappings maps the new file over each shared mapping of the old. None of those can write: that takes a descriptor
// that is open for writing, and so on the copy.
func (m *move) moveMappings(t *errand.Thread) {
	mappings := m.mappingsOf(t.Tid)
	if len(mappings) == 0 {
		return
	}
	lent, errno := -1, unix.ESRCH
	t.Receive(func(table errand.Table) {
		var fd int
		if fd, errno = m.reopen(0); errno == 0 {
			lent, errno = table.Add(fd)
			sys.Close(fd)
		}
	})
	if errno != 0 {
		return
	}
	for _, mapping := range mappings {
		start, length, offset := mapping.Extent()
		// A failure leaves the old mapping, which is then reported.
		_, _ = t.Call(unix.SYS_MMAP, start, length, uint64(mapping.Protection()), unix.MAP_SHARED|unix.MAP_FIXED, uint64(lent), offset)
	}
	_, _ = t.Call(unix.SYS_CLOSE, uint64(lent))
}
