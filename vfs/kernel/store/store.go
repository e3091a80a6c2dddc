// Package store is the kernel engine's tmpfs, as the supervisor reaches it: the layers beneath the overlays, and
// not the tree that guests see.
//
// Names are relative to its top, and of any length. Guests change the upper layers meanwhile, so no symlink is
// ever followed.
package store

import (
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// Pins is the directory in which files get a second name, that guests cannot take away.
const Pins = "pins"

// Store is open on the tmpfs. It is safe for concurrent use.
type Store struct {
	FD int
	// prefix starts the names of overlayfs's own extended attributes.
	prefix string
	// unlocking is held while a mode has been changed, to get past a guest's chmod.
	unlocking *sync.Mutex
}

// New takes over a descriptor. privileged says whether the overlays are mounted outside any user namespace.
func New(fd int, privileged bool) *Store {
	s := &Store{FD: fd, prefix: "user.overlay.", unlocking: new(sync.Mutex)}
	if privileged {
		s.prefix = "trusted.overlay."
	}
	return s
}

// Clone returns a Store that can be closed separately.
func (s *Store) Clone() (*Store, error) {
	fd, err := unix.FcntlInt(uintptr(s.FD), unix.F_DUPFD_CLOEXEC, 0)
	return &Store{fd, s.prefix, s.unlocking}, err
}

// Close releases the descriptor.
func (s *Store) Close() { sys.Close(s.FD) }

const beneath = unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS

// Open opens an object, whatever its mode.
func (s *Store) Open(name string, flags int) (int, unix.Errno) {
	fd, errno := host.OpenResolving(s.FD, name, flags|unix.O_NOFOLLOW, beneath)
	if errno != unix.EACCES && errno != unix.ENAMETOOLONG {
		return fd, errno
	}
	s.unlocking.Lock()
	defer s.unlocking.Unlock()
	dir := s.FD
	for part := range strings.SplitSeq(name, "/") {
		restore := grant(dir, unix.S_IXUSR)
		fd, errno = host.OpenResolving(dir, part, unix.O_PATH|unix.O_NOFOLLOW, beneath)
		if restore(); dir != s.FD {
			sys.Close(dir)
		}
		if dir = fd; errno != 0 {
			return -1, errno
		}
	}
	if flags&unix.O_PATH != 0 {
		return fd, 0
	}
	defer sys.Close(fd)
	defer grant(fd, unix.S_IRUSR)()
	return host.OpenAt(unix.AT_FDCWD, sys.FDPath(fd), flags, 0)
}

// grant gives an object's owner, who is the supervisor unless that is root, the rights that it lacks.
func grant(fd int, rights uint32) (restore func()) {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&rights == rights || st.Mode&unix.S_IFMT == unix.S_IFLNK || unix.Geteuid() == 0 {
		return func() {}
	}
	_ = unix.Chmod(sys.FDPath(fd), st.Mode&0o7777|rights) // if this fails, so does what needed it
	return func() { _ = unix.Chmod(sys.FDPath(fd), st.Mode&0o7777) }
}

// In calls act with a descriptor on a directory that it may read and change.
func (s *Store) In(name string, act func(dir int) unix.Errno) unix.Errno {
	dir, errno := s.Open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if errno != 0 {
		return errno
	}
	defer sys.Close(dir)
	s.unlocking.Lock()
	defer s.unlocking.Unlock()
	defer grant(dir, unix.S_IRWXU)()
	return act(dir)
}

// Stat returns an object's status.
func (s *Store) Stat(name string) (*host.Stat, unix.Errno) {
	fd, errno := s.Open(name, unix.O_PATH)
	if errno != 0 {
		return nil, errno
	}
	defer sys.Close(fd)
	return host.StatFD(fd)
}

// AllowsUserXattrs reports whether the tmpfs that a descriptor is on has user.* attributes. That came with Linux 6.6.
func AllowsUserXattrs(fd int) bool {
	_, err := unix.Getxattr(sys.FDPath(fd), host.UserXattrPrefix+"probe", nil)
	return err != unix.EOPNOTSUPP
}

// Usage returns the bytes that the tmpfs holds, and whether it can take no more.
func (s *Store) Usage() (used int64, full bool) {
	var fs unix.Statfs_t
	if unix.Fstatfs(s.FD, &fs) != nil {
		return 0, false
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize, fs.Bfree == 0 || fs.Ffree == 0
}

// entriesOf lists an open directory.
func entriesOf(dir int) (entries []host.Dirent, errno unix.Errno) {
	errno = host.EachEntry(hostfile.Own(dir), func(entry host.Dirent) bool {
		if entry.Name != ".." {
			entries = append(entries, entry)
		}
		return true
	})
	return entries, errno
}
