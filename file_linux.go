package bvisor

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/vfs"
)

// File is an open file or directory of a sandbox. Its data moves straight between the caller and
// the kernel, so it suits files of any size.
type File struct {
	sandbox *Sandbox
	name    string
	node    vfs.Node
	opened  fileInfo
	data    *hostfile.File // nil for a directory
	writes  bool
	resets  uint64 // the sandbox's, when the file was opened
	counted bool   // against the disk limit
	copy    fileCopy

	mutex   sync.Mutex
	entries []fs.DirEntry // not yet returned
	listed  bool
	closed  bool
}

// Open opens a file or directory for reading.
func (s *Sandbox) Open(name string) (*File, error) { return s.OpenFile(name, os.O_RDONLY, 0) }

// Create creates or empties a file, and opens it for reading and writing.
func (s *Sandbox) Create(name string) (*File, error) {
	return s.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

var errSpecialFile = errors.New("not a regular file or directory")

// OpenFile opens a file as [os.OpenFile] does. It refuses FIFOs and devices, with which a guest
// could keep the caller waiting or reading for ever.
func (s *Sandbox) OpenFile(name string, flag int, perm fs.FileMode) (*File, error) {
	f := &File{sandbox: s, name: name}
	if err := s.tree.Files(func(files vfs.Files) error { return f.open(files, flag, perm) }); err != nil {
		return nil, f.failure("open", err)
	}
	return f, nil
}

func (f *File) open(files vfs.Files, flag int, perm fs.FileMode) error {
	s := f.sandbox
	p, errno := s.path(f.name)
	if errno != 0 {
		return errno
	}
	const onlyNew = os.O_CREATE | os.O_EXCL // which gives EEXIST
	if n, errno := files.Lookup(p); errno == 0 && n.Kind() != unix.S_IFREG && !n.IsDir() && flag&onlyNew != onlyNew {
		return errSpecialFile
	}
	data, n, err := files.Open(p, flag&^unix.O_PATH, unixMode(perm)&^apiUmask)
	if err != nil {
		return err
	}
	if f.node = n; n.IsDir() {
		_ = data.Close()
	} else {
		f.data, f.counted = data, n.InStore()
		runtime.AddCleanup(f, func(data *hostfile.File) { _ = data.Close() }, data)
	}
	if f.writes = f.data != nil && flag&unix.O_ACCMODE != os.O_RDONLY; f.writes {
		s.writers.Add(1)
	}
	f.resets = s.resets.Load()
	f.copy.checked.Store(s.tree.Copies())
	st, _ := files.Stat(n)
	f.opened = fileInfo{path.Base(f.name), st}
	return nil
}

// Name returns the name that the file was opened by.
func (f *File) Name() string { return f.name }

func (f *File) failure(op string, err error) error {
	return &fs.PathError{Op: op, Path: f.name, Err: err}
}

// named is failure for an error that may be nil or io.EOF.
func (f *File) named(op string, err error) error {
	if err == nil || err == io.EOF {
		return err
	}
	return f.failure(op, err)
}

// unlessReset refuses the result of a transfer once the file has been discarded. What is written to it
// is lost, and what is read from it may by now be another sandbox's.
func (f *File) unlessReset(op string, n int, err error) (int, error) {
	if f.sandbox.resets.Load() != f.resets {
		return 0, f.failure(op, unix.ESTALE)
	}
	return n, f.named(op, err)
}

// Read implements [io.Reader].
func (f *File) Read(p []byte) (int, error) {
	if f.data == nil {
		return 0, f.failure("read", unix.EISDIR)
	}
	n, err := withData(f, func(data *hostfile.File) (int, error) { return data.Read(p) })
	return f.unlessReset("read", n, err)
}

// ReadAt implements [io.ReaderAt].
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if f.data == nil {
		return 0, f.failure("read", unix.EISDIR)
	}
	n, err := withData(f, func(data *hostfile.File) (int, error) { return data.ReadAt(p, offset) })
	return f.unlessReset("read", n, err)
}

// Write implements [io.Writer].
func (f *File) Write(p []byte) (int, error) {
	if err := f.sandbox.tree.Err(); err != nil || f.data == nil {
		return 0, f.failure("write", cmp.Or(err, error(unix.EBADF)))
	}
	if len(p) > 0 && f.counted && !f.sandbox.tree.Room(int64(len(p))) {
		return 0, f.failure("write", unix.ENOSPC)
	}
	n, err := f.data.Write(p)
	return f.unlessReset("write", n, err)
}

// Seek implements [io.Seeker]. A directory can only be rewound.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	if f.data != nil {
		at, err := withData(f, func(data *hostfile.File) (int64, error) { return data.Seek(offset, whence) })
		return at, f.named("seek", err)
	}
	if offset != 0 || whence != io.SeekStart {
		return 0, f.failure("seek", unix.EISDIR)
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.entries, f.listed = nil, false
	return 0, nil
}

// Stat describes the file as it is now.
func (f *File) Stat() (fs.FileInfo, error) {
	info := fileInfo{name: f.opened.name}
	err := f.sandbox.files(func(files vfs.Files) (errno unix.Errno) {
		info.st, errno = files.Stat(f.node)
		return errno
	})
	if err != nil {
		return nil, f.failure("stat", err)
	}
	return info, nil
}

// ReadDir implements [fs.ReadDirFile]. The entries are in order of name.
func (f *File) ReadDir(n int) ([]fs.DirEntry, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.closed {
		return nil, f.failure("readdir", fs.ErrClosed)
	}
	if !f.listed {
		if err := f.sandbox.files(f.list); err != nil {
			return nil, f.failure("readdir", err)
		}
		f.listed = true
	}
	if n <= 0 {
		n = len(f.entries)
	} else if len(f.entries) == 0 {
		return nil, io.EOF
	}
	n = min(n, len(f.entries))
	taken := f.entries[:n:n]
	f.entries = f.entries[n:]
	return taken, nil
}

func (f *File) list(files vfs.Files) unix.Errno {
	entries, errno := files.List(f.node)
	slices.SortFunc(entries, func(a, b vfs.Dirent) int { return cmp.Compare(a.Name, b.Name) })
	f.entries = nil
	for _, entry := range entries {
		if entry.Kind == 0 {
			n, _ := files.Lookup(vfs.Path{From: f.node, Name: entry.Name})
			entry.Kind = n.Kind()
		}
		f.entries = append(f.entries, dirEntry{f, entry})
	}
	return errno
}

// Close closes the file.
func (f *File) Close() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.closed {
		return f.failure("close", fs.ErrClosed)
	}
	if f.closed = true; f.data == nil {
		return nil
	}
	if _ = f.copy.data.Close(); f.writes {
		defer f.sandbox.writers.Add(-1)
	}
	if f.data.Closed() { // by the engine, at a Reset or an Apply
		return nil
	}
	return f.named("close", f.data.Close())
}
