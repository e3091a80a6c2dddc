package host

import (
	"bytes"
	"encoding/binary"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
)

// Dirent is an entry of a listing.
type Dirent struct {
	Name string
	Ino  uint64
	Kind uint32 // S_IFMT bits; zero if unknown
}

var direntBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// EachEntry visits the entries of an open directory, with ".." but without ".", until visit returns false.
func EachEntry(dir *hostfile.File, visit func(Dirent) bool) unix.Errno {
	buf := direntBuffers.Get().(*[32 << 10]byte)
	defer direntBuffers.Put(buf)
	for {
		size, err := dir.Getdents(buf[:])
		if size == 0 {
			return sys.Errno(err)
		}
		// struct linux_dirent64: inode, offset, length, type, name.
		for rest := buf[:size]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[16:]):] {
			name := string(rest[19 : 19+bytes.IndexByte(rest[19:], 0)])
			if name != "." && !visit(Dirent{name, binary.NativeEndian.Uint64(rest), uint32(rest[18]) << 12}) {
				return 0
			}
		}
	}
}

// List returns as many of a directory's entries as can be read, without "." and "..".
func List(path string) (entries []Dirent) {
	dir, errno := hostfile.Open(path)
	if errno != 0 {
		return nil
	}
	defer dir.Close()
	_ = EachEntry(dir, func(entry Dirent) bool {
		if entry.Name != ".." {
			entries = append(entries, entry)
		}
		return true
	})
	return entries
}

const (
	// UserXattrPrefix starts the names of the extended attributes that mean nothing to the kernel.
	UserXattrPrefix = "user."
	// MaxXattr is the size of the largest value, and of the longest list of names.
	MaxXattr = 64 << 10
)

// KeptXattrs returns the object's ACLs, and its extended attributes in the user namespace.
func (o Object) KeptXattrs() (map[string]string, unix.Errno) { return o.Xattrs(IsKeptXattr) }

var xattrBuffers = sync.Pool{New: func() any { return new([MaxXattr]byte) }}

// Xattrs returns those of the object's extended attributes whose names are wanted.
func (o Object) Xattrs(wanted func(name string) bool) (map[string]string, unix.Errno) {
	path := o.Path()
	if size, _ := unix.Listxattr(path, nil); size <= 0 {
		return nil, 0
	}
	room := xattrBuffers.Get().(*[MaxXattr]byte)
	defer xattrBuffers.Put(room)
	buf := room[:]
	size, err := unix.Listxattr(path, buf)
	if err != nil {
		return nil, sys.Errno(err)
	}
	found := map[string]string{}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if name == "" || !wanted(name) {
			continue
		}
		if size, err := unix.Getxattr(path, name, buf); err == nil {
			found[name] = string(buf[:size])
		}
	}
	return found, 0
}

// WriteAll writes all of data to a descriptor.
func WriteAll(fd int, data []byte) unix.Errno {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil && err != unix.EINTR {
			return sys.Errno(err)
		}
		data = data[max(n, 0):]
	}
	return 0
}

// IsPrivileged reports whether running a file grants ids or capabilities. A chmod that adds an execute bit
// clears the id bits, but leaves capabilities.
func (o Object) IsPrivileged() bool {
	if o.Stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 && o.Stat.Mode&0o111 != 0 {
		return true
	}
	_, err := unix.Getxattr(o.Path(), "security.capability", nil)
	return err == nil
}
