package bvisor

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
)

// The methods in this file act on the sandbox's files as a guest with umask 022 would, and mirror
// package os. A relative name starts at Config.Dir. Errors are *fs.PathError or *os.LinkError.

const apiUmask = 0o022

func (s *Sandbox) absolute(name string) string {
	switch {
	case name == "":
		return s.dir
	case path.IsAbs(name):
		return name
	}
	return strings.TrimSuffix(s.dir, "/") + "/" + name
}

// path checks a name as the kernel would.
func (s *Sandbox) path(name string) (vfs.Path, unix.Errno) {
	switch {
	case name == "":
		return vfs.Path{}, unix.ENOENT
	case strings.ContainsRune(name, 0):
		return vfs.Path{}, unix.EINVAL
	case len(name) >= unix.PathMax:
		return vfs.Path{}, unix.ENAMETOOLONG
	}
	return vfs.Path{Name: s.absolute(name), Follow: true}, 0
}

// files runs an operation on the sandbox's files.
func (s *Sandbox) files(act func(vfs.Files) unix.Errno) error {
	return s.tree.Files(func(files vfs.Files) error { return sys.Err(act(files)) })
}

// at runs an operation on a name.
func (s *Sandbox) at(op, name string, act func(vfs.Files, vfs.Path) unix.Errno) error {
	err := s.files(func(files vfs.Files) unix.Errno {
		p, errno := s.path(name)
		if errno != 0 {
			return errno
		}
		return act(files, p)
	})
	if err != nil {
		return &fs.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// ReadFile returns a file's contents, up to 1 GiB. Use Open for more.
func (s *Sandbox) ReadFile(name string) ([]byte, error) { return s.ReadFileWith(name, ReadOptions{}) }

// WriteFile writes a file, creating it with perm if need be.
func (s *Sandbox) WriteFile(name string, data []byte, perm fs.FileMode) error {
	return s.writeFile(name, data, WriteOptions{Mode: perm})
}

// ReadDir returns a directory's entries in order of name.
func (s *Sandbox) ReadDir(name string) ([]fs.DirEntry, error) {
	dir, err := s.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return dir.ReadDir(-1)
}

// Stat describes a file.
func (s *Sandbox) Stat(name string) (fs.FileInfo, error) { return s.stat("stat", name, true) }

// Lstat is Stat, but describes a symlink itself.
func (s *Sandbox) Lstat(name string) (fs.FileInfo, error) { return s.stat("lstat", name, false) }

func (s *Sandbox) stat(op, name string, follow bool) (fs.FileInfo, error) {
	info := fileInfo{name: path.Base(name)}
	err := s.inspect(op, name, follow, func(files vfs.Files, n vfs.Node) (errno unix.Errno) {
		info.st, errno = files.Stat(n)
		return errno
	})
	if err != nil {
		return nil, err
	}
	return info, nil
}

// Readlink returns a symlink's text.
func (s *Sandbox) Readlink(name string) (target string, err error) {
	err = s.inspect("readlink", name, false, func(files vfs.Files, n vfs.Node) (errno unix.Errno) {
		target, errno = files.Readlink(n)
		return errno
	})
	return target, err
}

func (s *Sandbox) inspect(op, name string, follow bool, act func(vfs.Files, vfs.Node) unix.Errno) error {
	return s.at(op, name, func(files vfs.Files, p vfs.Path) unix.Errno {
		p.Follow = follow
		n, errno := files.Lookup(p)
		if errno != 0 {
			return errno
		}
		return act(files, n)
	})
}

// MkdirAll makes a directory and any that are missing above it.
func (s *Sandbox) MkdirAll(name string, perm fs.FileMode) error {
	return s.at("mkdir", name, func(files vfs.Files, p vfs.Path) unix.Errno {
		dir, _ := files.Lookup(vfs.Path{Name: "/"})
		for part := range strings.SplitSeq(p.Name, "/") {
			step := vfs.Path{From: dir, Name: part, Follow: true}
			next, errno := files.Lookup(step)
			if errno == unix.ENOENT {
				if errno = files.Mkdir(step, unixMode(perm)&^apiUmask); errno == 0 {
					next, errno = files.Lookup(step)
				}
			}
			if errno != 0 {
				return errno
			}
			if dir = next; !dir.IsDir() {
				return unix.ENOTDIR
			}
		}
		return 0
	})
}

// Remove removes a file or an empty directory.
func (s *Sandbox) Remove(name string) error { return s.at("remove", name, remove) }

func remove(files vfs.Files, p vfs.Path) unix.Errno {
	if errno := files.Unlink(p); errno != unix.EISDIR {
		return errno
	}
	return files.Rmdir(p)
}

// RemoveAll removes a name and everything below it, following no symlink. A missing name is no error.
func (s *Sandbox) RemoveAll(name string) error {
	if name == "" {
		return nil
	}
	return s.at("removeall", name, func(files vfs.Files, p vfs.Path) unix.Errno {
		if last := path.Base(name); last == "." || last == ".." {
			return unix.EINVAL
		}
		p.Name = "/" + strings.TrimRight(p.Name[1:], "/")
		return removeTree(files, p)
	})
}

func removeTree(files vfs.Files, p vfs.Path) (first unix.Errno) {
	switch errno := remove(files, p); errno {
	case unix.ENOENT:
		return 0
	case unix.ENOTEMPTY:
	default:
		return errno
	}
	p.Follow = false
	dir, errno := files.Lookup(p)
	if errno != 0 {
		return errno
	}
	entries, first := files.List(dir)
	for _, entry := range entries {
		first = cmp.Or(first, removeTree(files, vfs.Path{From: dir, Name: entry.Name}))
	}
	return cmp.Or(first, files.Rmdir(p))
}

// Rename moves a file or directory, replacing what is at the new name.
func (s *Sandbox) Rename(oldName, newName string) error {
	err := s.tree.Files(func(files vfs.Files) error {
		from, errno := s.path(oldName)
		to, errno2 := s.path(newName)
		if errno = cmp.Or(errno, errno2); errno != 0 {
			return errno
		}
		return files.Rename(from, to)
	})
	if err != nil {
		return &os.LinkError{Op: "rename", Old: oldName, New: newName, Err: err}
	}
	return nil
}
