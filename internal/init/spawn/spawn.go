// Package spawn runs the program again as a sandbox's init. Like package proc, it does not
// depend on os, so that it can be used before the rest of the program is initialised.
package spawn

import (
	"runtime"
	"sync/atomic"
	"syscall"
	"unsafe"

	_ "github.com/bvisor/bvisor/internal/init/proc" // makes every embedder able to be an init
	"github.com/bvisor/bvisor/internal/init/wire"
)

// Process is an init that waits for its Setup. It exits if Socket closes first.
type Process struct {
	Socket, PidFD int
	// Stderr is a file that has what init writes to its standard error until it is ready, or -1.
	Stderr int
	// FileLimit is this process's RLIMIT_NOFILE when it started init.
	FileLimit syscall.Rlimit
}

var spare atomic.Pointer[Process]

// Ahead starts an init for the next Start to return. It is for a program that knows that it will
// need one. If it fails, Start tries again and reports the error.
func Ahead() {
	if p, err := Start(); err == nil {
		spare.Store(&p)
	}
}

// Start returns a new init.
func Start() (Process, error) {
	if p := spare.Swap(nil); p != nil {
		return *p, nil
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return Process{}, err
	}
	defer func() { _ = syscall.Close(pair[1]) }()
	p := Process{Socket: pair[0], Stderr: memoryFile()}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &p.FileLimit) // it cannot fail with these arguments
	const none = ^uintptr(0)
	defer addTimerSlack()()
	_, err = syscall.ForkExec("/proc/self/exe", []string{"bvisor-init"}, &syscall.ProcAttr{
		Dir: "/", Env: environment, Files: []uintptr{none, none, uintptr(p.Stderr), wire.SocketFD: uintptr(pair[1])},
		Sys: &syscall.SysProcAttr{Setsid: true, PidFD: &p.PidFD},
	})
	if err != nil {
		_ = syscall.Close(p.Socket)
		_ = syscall.Close(p.Stderr)
	}
	return p, err
}

// addTimerSlack adds wire.RuntimeSlack to the calling thread's timer slack, for init to inherit.
func addTimerSlack() (restore func()) {
	runtime.LockOSThread()
	slack, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_GET_TIMERSLACK, 0, 0)
	if errno != 0 || slack == 0 { // zero cannot be set again
		return runtime.UnlockOSThread
	}
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, slack+wire.RuntimeSlack, 0)
	return func() {
		_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, slack, 0)
		runtime.UnlockOSThread()
	}
}

// memoryFile returns a new memfd, or -1. Unlike a pipe, it never makes its writer wait.
func memoryFile() int {
	const closeOnExec = 1
	nr := uintptr(319) // package syscall lacks memfd_create for amd64
	if runtime.GOARCH == "arm64" {
		nr = 279
	}
	name := []byte("bvisor-init\x00")
	fd, _, _ := syscall.RawSyscall(nr, uintptr(unsafe.Pointer(&name[0])), closeOnExec, 0)
	return int(fd)
}
