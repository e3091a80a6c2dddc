package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// The suites signal every process, rename the machine and write to /proc/sys, and the sandbox
// under test may be broken. So every run, native or not, gets a throwaway set of namespaces with
// only loopback, a few devices and a read-only view of the host.

// isolateArg0 marks the copy of this program that is the first process of those namespaces.
const isolateArg0 = "conformance-isolate"

// isolateFailed is that process's status when it could not start the command.
const isolateFailed = 120

// isolated prepares argv to run in dir, in the named setting. Only own, an empty directory, is
// left writable, and with cgroups also the cgroup tree, so that a sandbox has all its layers.
func isolated(name, own, dir string, cgroups bool, argv []string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe",
		Args: append([]string{isolateArg0, name, own, dir, fmt.Sprint(cgroups)}, argv...),
		Env:  []string{"PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8"},
		// A sandbox's input is always a pipe, so the native one must be too.
		Stdin: strings.NewReader(""),
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWNET,
			Setsid:     true,
		},
	}
}

// isolate returns at once, except in the copy of the program that isolated starts.
func isolate() {
	if os.Args[0] != isolateArg0 {
		return
	}
	runtime.LockOSThread() // The bounding set belongs to the thread that forks.
	status, err := runIsolated(os.Args[1], os.Args[2], os.Args[3], os.Args[4] == "true", os.Args[5:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "isolate the run:", err)
		status = isolateFailed
	}
	os.Exit(status)
}

func runIsolated(name, own, dir string, cgroups bool, argv []string) (int, error) {
	if os.Getpid() != 1 {
		return 0, errors.New("this is not a new PID namespace")
	}
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return 0, err
	}
	unix.Umask(0)
	if err := mountPrivately(own, cgroups); err != nil {
		return 0, err
	}
	unix.Umask(0o022)
	if err := raiseLoopback(); err != nil {
		return 0, fmt.Errorf("bring up loopback: %w", err)
	}
	// No namespace confines these.
	for _, capability := range []uintptr{unix.CAP_SYS_TIME, unix.CAP_SYS_MODULE, unix.CAP_SYS_BOOT, unix.CAP_SYS_RAWIO, unix.CAP_SYSLOG} {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return 0, fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	cmd, err := setting.Command(name, own, argv...)
	if err != nil {
		return 0, err
	}
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for { // Orphans come here, and some cases wait for them to vanish.
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && err != unix.EINTR:
			return 0, err
		case pid == cmd.Process.Pid && status.Signaled():
			return 128 + int(status.Signal()), nil
		case pid == cmd.Process.Pid:
			return status.ExitStatus(), nil
		}
	}
}

// mounter makes mounts until one fails.
type mounter struct{ err error }

func (m *mounter) do(what string, step func() error) {
	if m.err == nil {
		if err := step(); err != nil {
			m.err = fmt.Errorf("set up %s: %w", what, err)
		}
	}
}

func (m *mounter) fresh(kind, target, options string) {
	m.do(target, func() error { return os.MkdirAll(target, 0o755) })
	m.do(target, func() error { return unix.Mount(kind, target, kind, 0, options) })
}

func (m *mounter) bind(source, target string) {
	m.do(target, func() error { return unix.Mount(source, target, "", unix.MS_BIND, "") })
}

func (m *mounter) change(target string, attr unix.MountAttr) {
	m.do(target, func() error { return unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &attr) })
}

func mountPrivately(own string, cgroups bool) error {
	readOnly, writable := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	var m mounter
	m.change("/", unix.MountAttr{Propagation: unix.MS_PRIVATE})
	m.bind(own, own)
	m.change("/", readOnly)
	m.change(own, writable)
	if cgroups && m.err == nil {
		_ = unix.MountSetattr(unix.AT_FDCWD, "/sys/fs/cgroup", unix.AT_RECURSIVE, &writable) // The layer is optional.
	}

	m.fresh("proc", "/proc", "")
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"} {
		if _, err := os.Stat(path); err == nil {
			m.bind(path, path)
			m.change(path, readOnly)
		}
	}

	// Names are looked up on loopback, where nothing answers, and not through a daemon in /run.
	resolver, tmp := filepath.Join(own, "resolv.conf"), filepath.Join(own, "tmp")
	m.do(resolver, func() error { return os.WriteFile(resolver, []byte("nameserver 127.0.0.1\n"), 0o644) })
	if _, err := os.Stat("/etc/resolv.conf"); err == nil {
		m.bind(resolver, "/etc/resolv.conf")
	}
	m.fresh("tmpfs", "/run", "mode=755")
	m.do(tmp, func() error { return unix.Mkdir(tmp, 0o1777) })
	m.bind(tmp, "/tmp")

	m.fresh("tmpfs", "/dev", "mode=755")
	m.fresh("tmpfs", "/dev/shm", "mode=1777")
	m.fresh("devpts", "/dev/pts", "newinstance,ptmxmode=666,mode=620,gid=5")
	for name, number := range map[string][2]uint32{
		"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}, "ptmx": {5, 2},
	} {
		m.do("/dev/"+name, func() error {
			return unix.Mknod("/dev/"+name, unix.S_IFCHR|0o666, int(unix.Mkdev(number[0], number[1])))
		})
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		m.do("/dev/"+name, func() error { return os.Symlink("/proc/self/fd"+target, "/dev/"+name) })
	}
	return m.err
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
