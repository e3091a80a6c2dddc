package hostfile

import (
	"io"
	"io/fs"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
)

// Reader is what a File and an os.File have in common for reading.
type Reader interface {
	io.ReadSeekCloser
	io.ReaderAt
}

// File is an open file, in the embedder's descriptor table or in another. It is safe for concurrent use,
// and must be closed. Its errors are errnos, io.EOF and fs.ErrClosed.
type File struct {
	closing sync.RWMutex // held for writing only by Close
	fd      int          // -1 once closed

	table     *Table // nil for the embedder's
	ownsTable bool
	sink      int // in table, the target of CopyTo, or -1

	// These are set for a host file in the embedder's table.
	id     fileID
	opened time.Time
}

// Descriptor returns the file's number and the table that it is in, which is nil for the embedder's.
func (f *File) Descriptor() (fd int, table *Table) { return f.fd, f.table }

// call makes a syscall whose first argument is the file.
//
//go:uintptrescapes
func (f *File) call(number, a, b, c, d uintptr) (int, error) {
	f.closing.RLock()
	defer f.closing.RUnlock()
	if f.fd < 0 {
		return 0, fs.ErrClosed
	}
	n, errno := f.table.call(number, uintptr(f.fd), a, b, c, d)
	return n, sys.Err(errno)
}

func (f *File) transfer(number uintptr, p []byte, offset int64) (int, error) {
	return f.call(number, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(offset), 0)
}

// Read implements io.Reader.
func (f *File) Read(p []byte) (int, error) {
	n, err := f.transfer(unix.SYS_READ, p, 0)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

// Pread is pread(2).
func (f *File) Pread(p []byte, offset int64) (int, error) {
	return f.transfer(unix.SYS_PREAD64, p, offset)
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (done int, err error) {
	for done < len(p) && err == nil {
		var n int
		if n, err = f.Pread(p[done:], offset+int64(done)); n == 0 && err == nil {
			err = io.EOF
		}
		done += n
	}
	return done, err
}

// Write implements io.Writer.
func (f *File) Write(p []byte) (done int, err error) {
	for {
		n, err := f.transfer(unix.SYS_WRITE, p[done:], 0)
		if done += n; err != nil || done == len(p) {
			return done, err
		}
		if n == 0 {
			return done, io.ErrShortWrite
		}
	}
}

// Seek implements io.Seeker. It also takes SEEK_DATA and SEEK_HOLE.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	at, err := f.call(unix.SYS_LSEEK, uintptr(offset), uintptr(whence), 0, 0)
	return int64(at), err
}

// Getdents is getdents64(2).
func (f *File) Getdents(p []byte) (int, error) { return f.transfer(unix.SYS_GETDENTS64, p, 0) }

// Truncate is ftruncate(2).
func (f *File) Truncate(size int64) error {
	_, err := f.call(unix.SYS_FTRUNCATE, uintptr(size), 0, 0, 0)
	return err
}

// SetFlags is F_SETFL.
func (f *File) SetFlags(flags int) error {
	_, err := f.call(unix.SYS_FCNTL, unix.F_SETFL, uintptr(flags), 0, 0)
	return err
}

// Stat returns the file's status.
func (f *File) Stat() (*unix.Statx_t, unix.Errno) {
	var empty byte
	st := new(unix.Statx_t)
	_, err := f.call(unix.SYS_STATX, uintptr(unsafe.Pointer(&empty)), unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, uintptr(unsafe.Pointer(st)))
	return st, sys.Errno(err)
}

// CopyTo copies up to count bytes at an offset to the same offset of target, and returns how many.
// target is a file of the sandbox's own, and the same in every call. Nothing else may use f meanwhile.
func (f *File) CopyTo(target int, offset int64, count int) (n int, errno unix.Errno) {
	if f.table != nil {
		if f.sink < 0 {
			if f.sink, errno = f.table.reopen(target, unix.O_WRONLY); errno != 0 {
				return 0, errno
			}
		}
		target = f.sink
	}
	if _, errno = f.table.call(unix.SYS_LSEEK, uintptr(target), uintptr(offset), unix.SEEK_SET, 0, 0); errno != 0 {
		return 0, errno
	}
	return f.table.call(unix.SYS_SENDFILE, uintptr(target), uintptr(f.fd), uintptr(unsafe.Pointer(&offset)), uintptr(count), 0)
}

// Closed reports whether Close has been called.
func (f *File) Closed() bool {
	f.closing.RLock()
	defer f.closing.RUnlock()
	return f.fd < 0
}

// Close closes the file, or arranges for that to happen once it is safe. A nil File needs no closing.
func (f *File) Close() error {
	if f == nil {
		return nil
	}
	f.closing.Lock()
	defer f.closing.Unlock()
	fd := f.fd
	switch f.fd = -1; {
	case fd < 0:
		return fs.ErrClosed
	case !f.opened.IsZero():
		return closeOrKeep(fd, f.id, f.opened)
	case f.table == nil:
		return unix.Close(fd)
	}
	if f.sink >= 0 {
		_ = f.table.close(f.sink)
	}
	if f.ownsTable {
		defer f.table.Close()
	}
	return sys.Err(f.table.close(fd))
}
