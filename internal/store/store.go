// Package store chooses where a sandbox keeps its files, and removes abandoned stores.
//
// Init makes a store and holds a shared flock on it, as do the inits of its forks; the last removes it.
// A store is left behind only if init and the embedder are both killed, or the machine stops.
package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// minMemoryStore is the free space that /dev/shm needs to be preferred to a disk.
const minMemoryStore = 4 << 30

// Parent returns the directory in which to make stores: wanted, or else the best default. With
// preferDisk set, it avoids a tmpfs if it can.
func Parent(wanted string, preferDisk bool) (string, error) {
	if wanted != "" {
		dir, err := usable(wanted, 0)
		if err != nil {
			return "", fmt.Errorf("cannot keep the store in %q: %w; choose another store directory", wanted, err)
		}
		return dir, nil
	}
	for _, candidate := range []string{os.TempDir(), "/var/tmp"} {
		var info unix.Statfs_t
		if preferDisk && unix.Statfs(candidate, &info) == nil && info.Type != unix.TMPFS_MAGIC {
			if dir, err := usable(candidate, 0); err == nil {
				return dir, nil
			}
		}
	}
	if dir, err := usable("/dev/shm", minMemoryStore); err == nil {
		return dir, nil
	}
	var reasons []string
	for _, candidate := range []string{os.TempDir(), "/var/tmp"} {
		dir, err := usable(candidate, 0)
		if err == nil {
			return dir, nil
		}
		reasons = append(reasons, fmt.Sprintf("%q: %v", candidate, err))
	}
	return "", fmt.Errorf("found no place for the store (%s); set a store directory that is writable and allows exec",
		strings.Join(reasons, "; "))
}

// OnDisk reports whether a directory is known to be on anything but a tmpfs.
func OnDisk(dir string) bool {
	var info unix.Statfs_t
	return unix.Statfs(dir+"/", &info) == nil && info.Type != unix.TMPFS_MAGIC
}

func usable(dir string, space uint64) (string, error) {
	var info unix.Statfs_t
	err := unix.Statfs(dir+"/", &info)
	switch {
	case err != nil:
	case info.Flags&unix.ST_NOEXEC != 0:
		err = errors.New("it is mounted noexec, so programs made in the sandbox could not run")
	case info.Bavail*uint64(info.Bsize) < space:
		err = unix.ENOSPC
	default:
		err = unix.Access(dir, unix.W_OK|unix.X_OK)
	}
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// reserved holds the paths of this process's stores, which a sweep need not probe.
var reserved sync.Map

// Reserve returns the path for a new store in parent.
func Reserve(parent string) string {
	path := filepath.Join(parent, view.StorePrefix+rand.Text()[:16])
	reserved.Store(path, nil)
	return path
}

// Release removes whatever init has left of a store, unless a fork still uses it.
func Release(path string) error {
	reserved.Delete(path)
	if err := removeUnused(path, true); err != nil {
		return fmt.Errorf("remove the store: %w", err)
	}
	return nil
}

// sweepInterval keeps a process that starts sandboxes in quick succession from listing the
// parent each time.
const sweepInterval = 250 * time.Millisecond

var lastSweep sync.Map

// Sweep removes this user's stores in parent that nobody holds locked. What it cannot remove is
// left for the next sweep.
func Sweep(parent string) {
	if last, ok := lastSweep.Load(parent); ok && time.Since(last.(time.Time)) < sweepInterval {
		return
	}
	lastSweep.Store(parent, time.Now())
	for _, entry := range host.List(parent) {
		if !strings.HasPrefix(entry.Name, view.StorePrefix) {
			continue
		}
		path := filepath.Join(parent, entry.Name)
		if _, inUse := reserved.Load(path); !inUse {
			_ = removeUnused(path, false)
		}
	}
}

func removeUnused(path string, anyOwner bool) error {
	fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == unix.ENOENT {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || !anyOwner && int(st.Uid) != os.Geteuid() || unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil
	}
	return os.RemoveAll(path)
}
