package proc

import (
	"syscall"
	"unsafe"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// maxStoreTries bounds the retries when another process's sweep removes the new store before it is locked.
const maxStoreTries = 8

// makeStore creates the store and locks it, which tells sweepers that it is in use.
func (t *tracer) makeStore() (fd int, errno syscall.Errno) {
	for range maxStoreTries {
		err := syscall.Mkdir(t.setup.Store, 0o700)
		if err != nil {
			return -1, errnoOf(err)
		}
		t.stores[t.setup.Store] = -1
		if fd, err = syscall.Open(t.setup.Store, syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0); err != nil {
			continue
		}
		if syscall.Flock(fd, syscall.LOCK_SH) == nil && syscall.Access(t.setup.Store, 0) == nil {
			t.stores[t.setup.Store] = fd
			return fd, 0
		}
		_ = syscall.Close(fd)
	}
	return -1, syscall.EBUSY
}

func (t *tracer) recordLeftover(l wire.Leftover) {
	switch {
	case l.Kind == wire.LeftoverStore && len(t.link.fds) > 0:
		t.stores[l.Path], t.link.fds = t.link.fds[0], t.link.fds[1:]
	case l.Withdraw:
		l.Withdraw = false
		delete(t.leftovers, l)
	default:
		t.leftovers[l] = true
	}
}

// shutDown kills every guest, removes what the sandbox made, and exits.
func (t *tracer) shutDown() {
	for _, task := range t.tasks {
		task.kill()
	}
	if l := &t.launcher; l.mounting.paused {
		_ = syscall.Kill(l.pid, syscall.SIGKILL) // it is no task yet
	}
	t.cloning = 0
	t.killUnclaimed()
	for {
		var status syscall.WaitStatus
		tid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if err == syscall.ECHILD {
			break
		}
		if err == nil && !hasExited(status) { // born meanwhile
			_ = syscall.Kill(tid, syscall.SIGKILL)
		}
	}
	for leftover := range t.leftovers {
		remove(leftover)
	}
	for path, lock := range t.stores {
		// Unlock before trying the exclusive lock, so that if several inits exit at once, one gets it.
		_ = syscall.Flock(lock, syscall.LOCK_UN)
		if syscall.Flock(lock, syscall.LOCK_EX|syscall.LOCK_NB) != syscall.EWOULDBLOCK {
			removeTree(atFDCWD, path)
		}
	}
	_, _ = sys(syscall.SYS_EXIT_GROUP, 0)
}

func remove(l wire.Leftover) {
	const ipcRmid = 0
	switch l.Kind {
	case wire.LeftoverDir:
		// A cgroup stays busy for a moment after its last task has been reaped.
		for try := 0; try < 100 && syscall.Rmdir(l.Path) == syscall.EBUSY; try++ {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 5e6}, nil)
		}
	case wire.LeftoverShm:
		_, _ = sys(syscall.SYS_SHMCTL, uintptr(l.ID), ipcRmid, 0)
	case wire.LeftoverSem:
		_, _ = sys(syscall.SYS_SEMCTL, uintptr(l.ID), 0, ipcRmid)
	case wire.LeftoverMsg:
		_, _ = sys(syscall.SYS_MSGCTL, uintptr(l.ID), ipcRmid, 0)
	}
}

// removeTree removes a directory of the store. Only the supervisor makes names there, two
// levels deep at most.
func removeTree(parent int, name string) {
	dir, err := syscall.Openat(parent, name, syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	buf := make([]byte, 16<<10)
	for {
		n, _ := syscall.ReadDirent(dir, buf)
		if n <= 0 {
			break
		}
		_, _, names := syscall.ParseDirent(buf[:n], -1, nil)
		for _, entry := range names {
			if syscall.Unlinkat(dir, entry) == syscall.EISDIR {
				removeTree(dir, entry)
			}
		}
	}
	_ = syscall.Close(dir)
	const atRemoveDir = 0x200
	_, _, _ = syscall.Syscall(syscall.SYS_UNLINKAT, uintptr(parent), uintptr(unsafe.Pointer(cString(name))), atRemoveDir)
}
