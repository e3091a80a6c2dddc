package notif

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Notification is a guest thread's call, waiting for an answer. It is struct seccomp_notif.
type Notification struct {
	ID     uint64
	Tid    uint32 // in the supervisor's PID namespace
	_      uint32
	Number int32
	_      uint32
	_      uint64
	Args   [6]uint64
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

type addFD struct {
	id                             uint64
	flags, source, target, fdFlags uint32
}

// Listener is the descriptor on which a sandbox's notifications arrive.
type Listener int

// NewListener takes over a listener descriptor.
func NewListener(fd int) Listener {
	// A guest sleeps while the supervisor serves it, so ask for both to run on one CPU. Kernels before 6.6 refuse,
	// and are slower.
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return Listener(fd)
}

// ioctlNoSleep makes a request that does not sleep.
func (l Listener) ioctlNoSleep(request uintptr, arg unsafe.Pointer) unix.Errno {
	for {
		if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(arg)); errno != unix.EINTR {
			return errno
		}
	}
}

// Receive takes the next notification, or reports false if its thread has withdrawn it. Call
// it only after a poll has found the listener readable: otherwise it blocks.
func (l Listener) Receive(n *Notification) bool {
	*n = Notification{}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(n)))
	return errno == 0
}

// Deserted reports whether every process under the filter has gone.
func (l Listener) Deserted() bool {
	fds := []unix.PollFd{{Fd: int32(l)}}
	for {
		if _, err := unix.Poll(fds, 0); err != unix.EINTR {
			return fds[0].Revents&unix.POLLHUP != 0
		}
	}
}

// Valid reports whether the call still waits, which proves that its thread id has not been
// reused since Receive.
func (l Listener) Valid(id uint64) bool {
	return l.ioctlNoSleep(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id)) == 0
}

// Reply answers a call. The only possible failure is that the thread has been killed.
func (l Listener) Reply(id uint64, value int64, errno unix.Errno) {
	_ = l.ioctlNoSleep(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: id, value: value, errno: -int32(errno)}))
}

// Continue lets the kernel run the call.
func (l Listener) Continue(id uint64) {
	_ = l.ioctlNoSleep(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
}

// ReplyFD gives the guest a copy of fd and answers the call with its number. If it fails,
// the call is still unanswered.
func (l Listener) ReplyFD(id uint64, fd int, closeOnExec bool) (int, unix.Errno) {
	// A signal during the wait can leave the call answered with 0 and no descriptor.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all, saved := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &saved)
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &saved, nil) }()
	return l.add(addFD{id: id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd)}, closeOnExec)
}

// Table is another descriptor table, which has the listener under the same number. Its thread takes no signals.
type Table interface {
	Ioctl(fd int, request uintptr, arg unsafe.Pointer) (int, unix.Errno)
}

// ReplyFDFrom is ReplyFD for a descriptor in another table.
func (l Listener) ReplyFDFrom(table Table, id uint64, fd int, closeOnExec bool) (int, unix.Errno) {
	request := addFD{id: id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd)}
	if closeOnExec {
		request.fdFlags = unix.O_CLOEXEC
	}
	return table.Ioctl(int(l), unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
}

// AddFD gives the guest a copy of fd and returns its number, without answering the call.
func (l Listener) AddFD(id uint64, fd int, closeOnExec bool) (int, unix.Errno) {
	return l.add(addFD{id: id, source: uint32(fd)}, closeOnExec)
}

// SetFD puts a copy of fd at the guest's number target, as dup2 would.
func (l Listener) SetFD(id uint64, fd, target int, closeOnExec bool) unix.Errno {
	_, errno := l.add(addFD{id: id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD, source: uint32(fd), target: uint32(target)}, closeOnExec)
	return errno
}

func (l Listener) add(request addFD, closeOnExec bool) (int, unix.Errno) {
	if closeOnExec {
		request.fdFlags = unix.O_CLOEXEC
	}
	for {
		fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&request)))
		if errno != unix.EINTR { // which says that the request was withdrawn before the guest saw it
			return int(fd), errno
		}
	}
}
