package changes

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/acl"
	"github.com/bvisor/bvisor/vfs/host"
)

const (
	stagePrefix   = ".bvisor-apply-"
	privilegeBits = unix.S_ISUID | unix.S_ISGID
)

// stage makes every new object under a temporary name, beside its place or in a new directory
// that has one, and checks that the rest can be done.
func (a *applier) stage() error {
	newDirs := map[string]string{}
	for i, s := range a.steps {
		if err := a.ctx.Err(); err != nil {
			return err
		}
		dir := path.Dir(s.hostPath())
		var err error
		switch {
		case s.Old.IsDir() && s.New.IsDir():
			if uid := uint32(os.Geteuid()); uid != 0 && uid != s.Old.UID && s.Old.Mode != s.New.Mode {
				err = unix.EPERM
			}
		case newDirs[dir] != "":
			s.nested = true
			err = a.create(s, newDirs[dir]+"/"+path.Base(s.Path))
		default:
			if err = a.unlock(dir); err == nil && s.Old != nil {
				err = checkRemovable(s.hostPath())
			}
			if a.serial++; err == nil && s.New != nil {
				err = a.create(s, path.Join(dir, a.prefix+strconv.Itoa(a.serial)))
			}
		}
		if err != nil {
			return fmt.Errorf("write %q: %w", s.Path, bare(err))
		}
		if s.makesDir() {
			newDirs[s.hostPath()] = s.staged
		}
		if a.progress != nil {
			a.progress(i+1, len(a.steps))
		}
	}
	return nil
}

func (a *applier) unstage() (first error) {
	for _, s := range slices.Backward(a.steps) {
		if s.staged == "" {
			continue
		}
		if err := remove(s.staged, s.New.IsDir()); err != nil && err != unix.ENOENT && first == nil {
			first = fmt.Errorf("remove %q: %w", s.staged, err)
		}
	}
	return first
}

// unlock checks that a host directory can be written in. The guests may have made their own
// read-only one writable for a while, and so does this.
func (a *applier) unlock(dir string) error {
	if _, done := a.unlocked[dir]; done {
		return nil
	}
	a.unlocked[dir] = 0
	return onDir(dir, func(self string, st *unix.Stat_t) error {
		err := unix.Faccessat(unix.AT_FDCWD, self, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
		if err == unix.EACCES && unix.Chmod(self, st.Mode&0o7777|0o700) == nil {
			a.unlocked[dir], err = st.Mode, nil
		}
		return err
	})
}

func (a *applier) relock() (first error) {
	for dir, mode := range a.unlocked {
		if mode == 0 {
			continue
		}
		if err := onDir(dir, func(self string, _ *unix.Stat_t) error { return unix.Chmod(self, mode&0o7777) }); err != nil && first == nil {
			first = fmt.Errorf("make %q read-only again: %w", dir, err)
		}
	}
	return first
}

// checkRemovable finds beforehand what would make a deletion fail whatever the directory's mode.
func checkRemovable(name string) error {
	return inParent(name, func(dir int, name string) error {
		var st unix.Statx_t
		switch err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, 0, &st); {
		case err != nil:
			return err
		case st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
			return errors.New("it is a mount point")
		case st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0:
			return errors.New("it is immutable or append-only")
		}
		return nil
	})
}

// create makes a step's new object at a host path where there is nothing.
func (a *applier) create(s *step, at string) error {
	o := s.New
	return inParent(at, func(dir int, name string) (err error) {
		if other := a.anchors[o.ID]; hasLinks(o) && other != "" {
			// Where that fails, as across filesystems, a copy does.
			if inParent(other, func(from int, old string) error { return unix.Linkat(from, old, dir, name, 0) }) == nil {
				s.staged = at
				return nil
			}
		}
		fd := -1
		switch o.Kind() {
		case unix.S_IFDIR:
			err = unix.Mkdirat(dir, name, 0o700)
		case unix.S_IFLNK:
			err = unix.Symlinkat(o.Target, dir, name)
		default:
			fd, err = unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
		}
		if err != nil {
			return err
		}
		if s.staged = at; hasLinks(o) {
			a.anchors[o.ID] = at
		}
		switch o.Kind() {
		case unix.S_IFDIR:
			return onDir(at, func(self string, st *unix.Stat_t) error { return setXattrs(self, st.Mode, nil, o.Xattrs) })
		case unix.S_IFLNK:
			_ = unix.Fchownat(dir, name, int(o.UID), int(o.GID), unix.AT_SYMLINK_NOFOLLOW)
			return unix.UtimesNanoAt(dir, name, onlyMtime(o), unix.AT_SYMLINK_NOFOLLOW)
		}
		file := os.NewFile(uintptr(fd), at)
		return errors.Join(a.fill(file, s), file.Close())
	})
}

func (a *applier) fill(file *os.File, s *step) error {
	o := s.New
	source, err := a.survey.Open(o)
	if err != nil {
		return err
	}
	defer source.Close()
	err = eachExtent(source, o.Size, func(start, end int64) error {
		_, err := source.Seek(start, io.SeekStart)
		if _, err2 := file.Seek(start, io.SeekStart); err != nil || err2 != nil {
			return errors.Join(err, err2)
		}
		return copyExactly(a.ctx, file, source, end-start)
	})
	if err == nil {
		err = file.Truncate(o.Size)
	}
	self := sys.FDPath(int(file.Fd()))
	if err == nil {
		err = setXattrs(self, 0, nil, o.Xattrs)
	}
	if err == nil && s.Old.Kind() == unix.S_IFREG {
		keepAccessControl(self, s.hostPath())
	}
	if err == nil {
		err = setACLs(self, nil, o.Xattrs)
	}
	if err == nil {
		err = setOwnerAndMode(self, o, 0)
	}
	if err == nil {
		err = unix.UtimesNano(self, onlyMtime(o))
	}
	// The host is about to lose the old version, or the file that this was moved from.
	if err == nil && (s.Old != nil || o.MovedFrom != "") {
		err = file.Sync()
	}
	return err
}

func finishDir(s *step) error {
	return onDir(s.hostPath(), func(self string, st *unix.Stat_t) (err error) {
		if s.Old.IsDir() {
			err = errors.Join(setXattrs(self, st.Mode, s.Old.Xattrs, s.New.Xattrs), setACLs(self, s.Old.Xattrs, s.New.Xattrs))
		} else {
			err = errors.Join(unix.UtimesNano(self, onlyMtime(s.New)), setACLs(self, nil, s.New.Xattrs))
		}
		// A directory keeps a setgid bit that the host gave it.
		return errors.Join(err, setOwnerAndMode(self, s.New, st.Mode&unix.S_ISGID))
	})
}

func onlyMtime(o *Object) []unix.Timespec {
	return []unix.Timespec{{Nsec: unix.UTIME_OMIT}, o.Mtime}
}

func setOwnerAndMode(self string, o *Object, allowed uint32) error {
	// Only root can give a file away. Anyone else becomes its owner, as with an editor.
	if unix.Chown(self, int(o.UID), int(o.GID)) != nil {
		_ = unix.Chown(self, -1, int(o.GID))
	}
	mode := o.Mode & 0o7777 &^ (privilegeBits &^ allowed)
	var st unix.Stat_t
	if unix.Stat(self, &st) == nil && st.Mode&0o7777 == mode {
		return nil
	}
	return unix.Chmod(self, mode)
}

// setXattrs changes the attributes in the user namespace, which has no meaning to the kernel.
func setXattrs(self string, mode uint32, was, is map[string]string) error {
	if maps.Equal(was, is) {
		return nil
	}
	_ = unix.Chmod(self, mode&0o7777|0o600) // the mode is set afterwards
	for name := range was {
		if _, stays := is[name]; !stays && !acl.IsName(name) {
			if err := unix.Removexattr(self, name); err != nil {
				return err
			}
		}
	}
	for name, value := range is {
		if strings.HasPrefix(name, "user.") {
			if err := unix.Setxattr(self, name, []byte(value), 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepAccessControl copies the ACL and label of the file that is replaced.
func keepAccessControl(self, replaced string) {
	fd, errno := host.Open(replaced)
	if errno != 0 {
		return
	}
	defer sys.Close(fd)
	_ = unix.Removexattr(self, acl.AccessName) // the directory's default list may open it to more users
	for _, name := range [...]string{acl.AccessName, "security.selinux"} {
		if size, _ := unix.Getxattr(sys.FDPath(fd), name, nil); size > 0 {
			value := make([]byte, size)
			if size, err := unix.Getxattr(sys.FDPath(fd), name, value); err == nil {
				_ = unix.Setxattr(self, name, value[:size], 0)
			}
		}
	}
}
