package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Unchanged fails the test if, when it ends, anything at or under the paths
// differs from now in content, mode, owner, mtime, ctime, link count or
// extended attributes. Call it before New, so that Close is covered too.
func Unchanged(t testing.TB, paths ...string) {
	t.Helper()
	before := Snap(t, paths...)
	t.Cleanup(func() {
		t.Helper()
		for _, change := range before.Diff(Snap(t, paths...)) {
			t.Errorf("the host changed: %s", change)
		}
	})
}

// A Snapshot describes each file of some host trees, by path.
type Snapshot map[string]string

// Snap records the trees at paths.
func Snap(t testing.TB, paths ...string) Snapshot {
	t.Helper()
	snapshot := Snapshot{}
	for _, root := range paths {
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if entry != nil && errors.Is(err, fs.ErrPermission) {
				return nil // Its own times, already recorded, cover its names.
			}
			if err == nil {
				snapshot[path], err = describe(path)
			}
			return err
		})
		if err != nil {
			t.Fatalf("snapshot of %s: %v", root, err)
		}
	}
	return snapshot
}

// Diff describes each file that is not the same in after.
func (s Snapshot) Diff(after Snapshot) []string {
	var changes []string
	for path, was := range s {
		if is, ok := after[path]; !ok {
			changes = append(changes, fmt.Sprintf("%q is gone", path))
		} else if is != was {
			changes = append(changes, fmt.Sprintf("%q\n was %s\n  is %s", path, was, is))
		}
	}
	for path := range after {
		if _, ok := s[path]; !ok {
			changes = append(changes, fmt.Sprintf("%q is new", path))
		}
	}
	slices.Sort(changes)
	return changes
}

func describe(path string) (string, error) {
	var st unix.Stat_t
	err := unix.Lstat(path, &st)
	if err != nil {
		return "", &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	var content string
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		var data []byte
		data, err = os.ReadFile(path)
		content = fmt.Sprintf("%.8x", sha256.Sum256(data))
	case unix.S_IFLNK:
		content, err = os.Readlink(path)
	}
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return "", err
	}
	return fmt.Sprintf("inode=%d mode=%o owner=%d:%d links=%d size=%d mtime=%d ctime=%d content=%q xattrs=%q",
		st.Ino, st.Mode, st.Uid, st.Gid, st.Nlink, st.Size, st.Mtim.Nano(), st.Ctim.Nano(), content, xattrs(path)), nil
}

func xattrs(path string) []string {
	const limit = 64 << 10 // The kernel's, on a list and on a value.
	size, err := unix.Llistxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	buf := make([]byte, limit)
	if size, err = unix.Llistxattr(path, buf); err != nil {
		return []string{err.Error()}
	}
	names := strings.Split(strings.TrimSuffix(string(buf[:size]), "\x00"), "\x00")
	for i, name := range names {
		if size, err := unix.Lgetxattr(path, name, buf); err == nil {
			names[i] += "=" + string(buf[:size])
		}
	}
	slices.Sort(names)
	return names
}
