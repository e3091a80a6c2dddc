package ipc

import (
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

const (
	ipcInfo = 3

	shmLock, shmUnlock = 11, 12
	// The commands from GETPID to SETALL read and set semaphores.
	semGetPid, semSetAll = 11, 17
)

// Buffer is the structure that a control call points to, in the guest's memory.
type Buffer interface {
	Read(into []byte) unix.Errno
	Write(from []byte) unix.Errno
}

// Native reports whether a control command can be left to the kernel, given an id that the
// sandbox Owns.
func Native(kind Kind, command int) bool {
	return kind == Shm && (command == shmLock || command == shmUnlock) || kind == Sem && command >= semGetPid && command <= semSetAll
}

// Control is shmctl, semctl or msgctl for the commands that are not Native.
func (s *Space) Control(kind Kind, id, command int, buf Buffer) (int, unix.Errno) {
	if id < 0 {
		return 0, unix.EINVAL
	}
	switch numbers := commands[kind]; command {
	case ipcInfo, numbers.info:
		return s.info(kind, command == numbers.info, buf)
	case numbers.stat, numbers.statAny:
		o := s.at(kind, id)
		if o == nil {
			return 0, unix.EINVAL
		}
		return o.id, s.stat(o, command == numbers.statAny, buf)
	}
	switch o := s.byID(kind, id); {
	case o == nil:
	case command == unix.IPC_STAT:
		return 0, s.stat(o, false, buf)
	case command == unix.IPC_SET:
		return 0, s.set(o, buf)
	case command == unix.IPC_RMID:
		return 0, s.remove(o)
	}
	return 0, unix.EINVAL
}

func (s *Space) stat(o *object, anyMode bool, buf Buffer) unix.Errno {
	if !anyMode && o.mode&unix.S_IRUSR == 0 {
		return unix.EACCES
	}
	st, errno := o.kind.status(o.id)
	if errno != 0 {
		return errno
	}
	st.Key, st.Mode = o.key, st.Mode&^permissionBits|o.mode
	st.UID, st.GID, st.CreatorUID, st.CreatorGID = o.uid, o.gid, o.creator.Uid, o.creator.Gid
	if o.kind == Shm {
		st.words[shmPids] = st.words[shmPids]&^math.MaxUint32 | uint64(o.creator.Pid)
	}
	return buf.Write(st.bytes(o.kind))
}

// set records a new owner without telling the kernel, since that would give the host's user of that id access.
func (s *Space) set(o *object, buf Buffer) unix.Errno {
	var wanted status
	if errno := buf.Read(wanted.bytes(o.kind)); errno != 0 {
		return errno
	}
	if wanted.UID == math.MaxUint32 || wanted.GID == math.MaxUint32 {
		return unix.EINVAL
	}
	// The kernel would not hold a privileged supervisor to its limit.
	if o.kind == Msg && wanted.words[msgCapacity] > uint64(hostLimits(Msg)[msgMaxCapacity]) {
		return unix.EPERM
	}
	uid, gid := wanted.UID, wanted.GID
	errno := s.setOwnerAndMode(o, &wanted, wanted.Mode)
	if errno == 0 {
		o.uid, o.gid = uid, gid
	}
	return errno
}

// Indexes in struct seminfo and struct msginfo, which are arrays of int.
const (
	semMaxSets, semMaxTotal, semMaxPerSet, semSetsInUse, semInUse = 1, 2, 4, 7, 9
	semInfoSize                                                   = 10

	msgQueuesInUse, msgMessages, msgMaxCapacity, msgMaxQueues, msgBytesInUse = 0, 1, 3, 4, 6
	msgInfoSize                                                              = 8
)

// hostLimits returns IPC_INFO for semaphores or queues, which says nothing of what is in use.
func hostLimits(kind Kind) (info [semInfoSize]int32) {
	_, _ = kind.control(0, ipcInfo, notif.Bytes(&info)) // zeros allow nothing
	return info
}

// info writes the sandbox's limits or its usage, and returns the highest index in use.
func (s *Space) info(kind Kind, usage bool, buf Buffer) (highest int, errno unix.Errno) {
	page := uint64(os.Getpagesize())
	var pages, messages, queued uint64
	for i := range s.tables[kind] {
		o := s.at(kind, i)
		if o == nil {
			continue
		}
		if highest, pages = i, pages+(o.size+page-1)/page; kind == Msg {
			st, _ := kind.status(o.id)
			messages, queued = messages+st.words[msgCount], queued+st.words[msgBytes]
		}
	}
	count, size := s.usage(kind)
	maxCount, maxSize := s.limits(kind)
	switch {
	case kind == Shm && usage:
		return highest, buf.Write(notif.Bytes(&[6]uint64{uint64(count), pages}))
	case kind == Shm:
		return highest, buf.Write(notif.Bytes(&[9]uint64{maxSize, 1, maxSegments, maxSegments, maxSize / page}))
	}
	info := hostLimits(kind)
	lower := func(index, limit int) { info[index] = min(info[index], int32(limit)) }
	if kind == Sem {
		lower(semMaxSets, maxCount)
		lower(semMaxTotal, maxSemaphores)
		lower(semMaxPerSet, maxSemaphores)
		if usage {
			info[semSetsInUse], info[semInUse] = int32(count), int32(size)
		}
		return highest, buf.Write(notif.Bytes(&info))
	}
	if lower(msgMaxQueues, maxCount); usage {
		info[msgQueuesInUse], info[msgMessages], info[msgBytesInUse] = int32(count), int32(messages), int32(queued)
	}
	return highest, buf.Write(notif.Bytes(&info)[:4*msgInfoSize])
}
