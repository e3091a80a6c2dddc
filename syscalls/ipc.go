package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/ipc"
	"github.com/bvisor/bvisor/notif"
)

// IPC is the state of the System V IPC and message queue calls. The zero value is ready for use.
type IPC struct {
	space *ipc.Space // nil until needed
}

// Close releases what the calls hold.
func (i *IPC) Close() {
	if i.space != nil {
		i.space.Close()
	}
}

func ipcRows() []row {
	const note = "only the sandbox's own objects"
	private := func(names string, handler func(ResourceCall) Verdict) row {
		return virtual(names, handler).inNamespaces(notif.Allow).noted(note)
	}
	return []row{
		private("shmget", func(c ResourceCall) Verdict { return c.ipcGet(ipc.Shm, c.Args[1], c.int(2)) }),
		private("semget", func(c ResourceCall) Verdict { return c.ipcGet(ipc.Sem, uint64(c.int(1)), c.int(2)) }),
		private("msgget", func(c ResourceCall) Verdict { return c.ipcGet(ipc.Msg, 0, c.int(1)) }),
		private("shmctl", ipcControl(ipc.Shm, 1)).mayContinue(idInRegister),
		private("semctl", ipcControl(ipc.Sem, 2)).mayContinue(idInRegister),
		private("msgctl", ipcControl(ipc.Msg, 1)).mayContinue(idInRegister),
		private("shmat", ifOwnObject(ipc.Shm)).mayContinue(idInRegister),
		private("semop semtimedop", ifOwnObject(ipc.Sem)).mayContinue(idInRegister),
		private("msgsnd msgrcv", ifOwnObject(ipc.Msg)).mayContinue(idInRegister),
		// In a namespace too: Landlock would not let a guest open a queue for writing.
		virtual("mq_open", mqOpen).noted(note),
		virtual("mq_unlink", mqUnlink).noted(note),
		native("shmdt mq_timedsend mq_timedreceive mq_notify mq_getsetattr"),
	}
}

func (c ResourceCall) ipcSpace() *ipc.Space {
	if c.IPC.space == nil {
		user, monitor, init := c.Real, c.Monitor, c.Init // the Call is used again
		c.IPC.space = ipc.New(ipc.Options{
			UID: user.UID, GID: user.GID, MaxBytes: monitor.Plan.Memory, Descriptors: c.Descriptors,
			Leftover: func(l wire.Leftover) {
				if l.Kind == wire.LeftoverShm {
					monitor.Segment(l.ID, l.Withdraw)
				}
				_ = init.Send(&l) // if init is gone, Close removes it
			},
		})
	}
	return c.IPC.space
}

func valueOrErrno(n int, errno unix.Errno) Verdict {
	if errno != 0 {
		return Errno(errno)
	}
	return Value(n)
}

func (c ResourceCall) ipcGet(kind ipc.Kind, size uint64, flags int) Verdict {
	who := c.Thread.Cred()
	caller := unix.Ucred{Pid: int32(c.Thread.Process.Pid), Uid: who.Users().Effective, Gid: who.GroupIDs().Effective}
	return valueOrErrno(c.ipcSpace().Get(kind, int32(c.Args[0]), size, flags, caller))
}

// ifOwnObject lets a call continue if its first argument is the id of one of the sandbox's objects.
func ifOwnObject(kind ipc.Kind) func(ResourceCall) Verdict {
	return func(c ResourceCall) Verdict {
		if !c.ipcSpace().Owns(kind, c.int(0)) {
			return Errno(unix.EINVAL)
		}
		return proceeds()
	}
}

// ipcControl serves a control call whose command is followed by a pointer.
func ipcControl(kind ipc.Kind, commandArg int) func(ResourceCall) Verdict {
	return func(c ResourceCall) Verdict {
		if ipc.Native(kind, c.int(commandArg)) {
			return ifOwnObject(kind)(c)
		}
		return valueOrErrno(c.ipcSpace().Control(kind, c.int(0), c.int(commandArg), ipcBuffer{c.Call, c.Args[commandArg+1]}))
	}
}

type ipcBuffer struct {
	call *Call
	addr uint64
}

func (b ipcBuffer) Read(into []byte) unix.Errno  { return b.call.read(b.addr, into) }
func (b ipcBuffer) Write(from []byte) unix.Errno { return b.call.write(b.addr, from) }

func mqOpen(c ResourceCall) Verdict {
	var attributes *ipc.QueueAttributes
	name, errno := c.text(c.Args[0], unix.PathMax)
	if errno == 0 && c.Args[3] != 0 {
		attributes = new(ipc.QueueAttributes)
		errno = c.read(c.Args[3], notif.Bytes(attributes))
	}
	if errno == 0 && c.lacksDescriptor(c.int(1)) {
		errno = unix.EMFILE
	}
	if errno != 0 {
		return Errno(errno)
	}
	fd, errno := c.ipcSpace().OpenQueue(name, c.int(1), uint32(c.Args[2])&^c.Thread.Umask(), attributes)
	if errno != 0 {
		return Errno(errno)
	}
	return gives(fd, true)
}

func mqUnlink(c ResourceCall) Verdict {
	name, errno := c.text(c.Args[0], unix.PathMax)
	if errno != 0 {
		return Errno(errno)
	}
	return Errno(c.ipcSpace().UnlinkQueue(name))
}
