package syscalls

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/locks"
)

// lockCall is a call about a lock, under either engine.
type lockCall struct {
	*Call
	Locks *locks.Set
	// file is what its descriptor is open on. key is that object's identity, as guests see it.
	file locks.File
	key  host.ID
	size int64
}

// flock and recordLock take what lockTarget returns.
func flock(c lockCall, errno unix.Errno) Verdict {
	if errno != 0 {
		return Errno(errno)
	}
	types := map[int]int16{unix.LOCK_SH: unix.F_RDLCK, unix.LOCK_EX: unix.F_WRLCK, unix.LOCK_UN: unix.F_UNLCK}
	lockType, known := types[c.int(1)&^unix.LOCK_NB]
	if !known {
		return Errno(unix.EINVAL)
	}
	return c.lock(locks.Lock{Style: locks.WholeFile, Type: lockType, End: locks.EndOfFile}, c.int(1)&unix.LOCK_NB == 0)
}

func recordLock(c lockCall, errno unix.Errno) Verdict {
	if errno != 0 {
		return Errno(errno)
	}
	var request unix.Flock_t
	command := c.int(1)
	errno = c.read(c.Args[2], notif.Bytes(&request))
	want := locks.Lock{Type: request.Type, Table: c.Thread.Files(), File: c.file}
	if errno == 0 {
		want.Start, want.End, errno = c.lockRange(&request)
	}
	if command >= unix.F_OFD_GETLK {
		want.Style, want.Pid = locks.Description, -1
	} else {
		want.Pid = c.Threads.GuestID(c.Thread.Process.Pid)
	}
	asks := command == unix.F_GETLK || command == unix.F_OFD_GETLK
	switch {
	case errno != 0:
		return Errno(errno)
	case want.Type != unix.F_RDLCK && want.Type != unix.F_WRLCK && (want.Type != unix.F_UNLCK || command == unix.F_GETLK),
		want.Style == locks.Description && request.Pid != 0:
		return Errno(unix.EINVAL)
	case asks:
		return c.reportConflict(want, request)
	}
	if want.Type != unix.F_UNLCK {
		if mode := hostproc.Of(c.Tid).AccessMode(c.int(0)); mode != unix.O_RDWR && (mode == unix.O_RDONLY) != (want.Type == unix.F_RDLCK) {
			return Errno(unix.EBADF)
		}
	}
	return c.lock(want, command == unix.F_SETLKW || command == unix.F_OFD_SETLKW)
}

// lockRange returns the first and last byte that a request is for.
func (c lockCall) lockRange(request *unix.Flock_t) (start, end int64, errno unix.Errno) {
	switch request.Whence {
	case unix.SEEK_SET:
	case unix.SEEK_CUR:
		info, _ := hostproc.Of(c.Tid).FDInfo(c.int(0))
		start = info.Position()
	case unix.SEEK_END:
		start = c.size
	default:
		return 0, 0, unix.EINVAL
	}
	if request.Start > math.MaxInt64-start {
		return 0, 0, unix.EOVERFLOW
	}
	switch start += request.Start; {
	case start < 0 || request.Len < 0 && start+request.Len < 0:
		return 0, 0, unix.EINVAL
	case request.Len < 0:
		return start + request.Len, start - 1, 0
	case request.Len == 0:
		return start, locks.EndOfFile, 0
	case request.Len-1 > math.MaxInt64-start:
		return 0, 0, unix.EOVERFLOW
	}
	return start, start + request.Len - 1, 0
}

func (c lockCall) reportConflict(want locks.Lock, reply unix.Flock_t) Verdict {
	find := c.Locks.Conflict
	if reply.Type = unix.F_UNLCK; want.Type == unix.F_UNLCK {
		find = c.Locks.Own
	}
	if holder, found := find(c.key, want); found {
		reply = unix.Flock_t{Type: holder.Type, Start: holder.Start, Pid: int32(holder.Pid)}
		if holder.End != locks.EndOfFile {
			reply.Len = holder.End - holder.Start + 1
		}
	}
	return Errno(c.write(c.Args[2], notif.Bytes(&reply)))
}

func (c lockCall) lock(want locks.Lock, waits bool) Verdict {
	fd, key := c.int(0), c.key
	want.Table, want.File = c.Thread.Files(), c.file
	wait := &Wait{Abandon: func() { c.Locks.StopWaiting(want.Table) }, OnSignal: Restartable}
	wait.Poll = func() Verdict {
		errno := c.Locks.Take(key, fd, want, waits)
		if errno == unix.EAGAIN && waits {
			return Postpone(wait)
		}
		if want.Type != unix.F_WRLCK {
			c.Mail.Wake()
		}
		return Errno(errno)
	}
	if want.Style != locks.Process && want.Type != unix.F_UNLCK {
		for p := c.Thread.Process.Parent(); p != nil && p.Leader.Files().Inherit(fd, c.file); {
			p = p.Parent()
		}
	}
	return wait.Poll()
}
