package kernel

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/locks"
)

// File is what the engine knows of an open file description, where it keeps the locks. It implements locks.File.
type File struct {
	real  host.ID
	marks locks.Marks
	// The thread tid was last seen to have it as descriptor fd of table.
	table   *fdtable.Ref
	tid, fd int
}

// Real implements fdtable.File.
func (f *File) Real() host.ID { return f.real }

// Locked implements fdtable.File.
func (f *File) Locked() bool { return f.marks.Locked() }

// Marks implements locks.File.
func (f *File) Marks() *locks.Marks { return &f.marks }

// InUse implements locks.File.
func (*File) InUse() (inUse, known bool) { return false, false }

// Describe finds the open file behind an entry of the thread tid's table. If the table did not know, it is told.
//
// The engine sees few opens, so a record may be of an earlier descriptor on the same object, such as one that
// the process inherited and has closed. The kernel can compare it with the last one that was known to be that file.
func Describe(table *fdtable.Ref, tid int, e fdtable.Entry) (*File, unix.Errno) {
	if IsPathOnly(tid, e.FD) {
		return nil, unix.EBADF
	}
	real := host.IDOf(e.Stat)
	file, _ := e.File.(*File)
	if file != nil && (file.real != real || file.table != nil && file.table != table && file.compare(tid, e.FD) == differs) {
		file = nil
	}
	if file == nil {
		for _, other := range table.Records(real) {
			if known := other.File.(*File); known.compare(tid, e.FD) == same {
				file = known
			}
		}
		file = cmp.Or(file, &File{real: real})
		table.Remember(e.FD, file)
	}
	if file.table == nil || file.compare(tid, e.FD) == unknown {
		file.table, file.tid, file.fd = table, tid, e.FD
	}
	return file, 0
}

// IsPathOnly reports whether a thread's descriptor was opened with O_PATH, or is not open.
func IsPathOnly(tid, fd int) bool {
	info, err := hostproc.Of(tid).FDInfo(fd)
	return err != nil || info.Flags()&unix.O_PATH != 0
}

type likeness uint8

const (
	unknown likeness = iota
	same
	differs
)

func (f *File) compare(tid, fd int) likeness {
	const kcmpFile = 0
	if f.table == nil || !f.table.Has(f.fd, f.real) {
		return unknown
	}
	switch order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(f.tid), uintptr(tid), kcmpFile, uintptr(f.fd), uintptr(fd), 0); {
	case errno != 0:
		return unknown
	case order == 0:
		return same
	}
	return differs
}

// WouldOverfill reports whether a descriptor of the caller's is on a file in the store that cannot have that many bytes.
func (op *Op) WouldOverfill(fd int, bytes int64) bool {
	var fs unix.Statfs_t
	link := hostproc.Of(op.tid).FDPath(fd)
	st, errno := host.StatAt(unix.AT_FDCWD, link, 0)
	return errno == 0 && unix.Statfs(link, &fs) == nil && op.isStore(&fs) && bytes-int64(st.Blocks)*512 > int64(fs.Bfree)*fs.Bsize
}

// Opened is a file on its way to a guest.
type Opened struct {
	Real *hostfile.File
	File *File
	// HasOtherEnd is set for a FIFO or a device, whose other end may see it close.
	HasOtherEnd bool
}

// OpenForGuest is open(2) for the calling thread.
func (op *Op) OpenForGuest(p vfs.Path, flags int, mode uint32) (Opened, unix.Errno) {
	file, n, errno := op.open(op.forGuests, p, flags&^unix.O_CLOEXEC, mode)
	if errno != 0 {
		return Opened{}, errno
	}
	if st, errno := file.Stat(); errno == 0 { // a copy-up can change the inode number
		n.stat = st
	}
	return Opened{file, &File{real: n.ID()}, n.Kind() != unix.S_IFREG}, 0
}

// OpenProgram opens, for reading, a file that the caller may run.
func (op *Op) OpenProgram(p vfs.Path) (*hostfile.File, Node, unix.Errno) {
	o, errno := op.find(p)
	if errno != 0 {
		return nil, Node{}, errno
	}
	defer o.close()
	switch host.KindOf(o.Stat) {
	case unix.S_IFLNK:
		errno = unix.ELOOP
	case unix.S_IFREG:
		errno = cmp.Or(op.checkMode(o, unix.X_OK), sys.Errno(unix.Faccessat2(o.FD, "", unix.X_OK, unix.AT_EMPTY_PATH|unix.AT_EACCESS)))
	default:
		errno = unix.EACCES
	}
	if errno != 0 {
		return nil, Node{}, errno
	}
	file, errno := op.host.OpenFile(o.Object, unix.O_RDONLY, nil)
	return file, op.nodeOf(o), errno
}
