package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/e2e/harness/setting"
	"github.com/bvisor/bvisor/e2e/vm/wire"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// These are laid out as systemd does for a service with Delegate= and DelegateSubgroup=.
	delegated     = cgroupRoot + "/delegated"
	delegatedLeaf = delegated + "/main"
)

// boot leaves the machine as a Debian host would be, with the root disk at /.
func boot(modules []string) error {
	for _, step := range []func() error{
		func() error { return loadModules(modules) }, switchRoot, mountKernelFilesystems, namePorts, setUpCgroups, configure,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func loadModules(paths []string) error {
	for _, path := range paths {
		image, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(image, "")
		}
		if err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return os.NewSyscallError("mount "+target, unix.Mount(source, target, kind, flags, options))
}

// retry waits for a device, which its driver announces some time after it is loaded.
func retry(try func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func switchRoot() error {
	const disk = "/disk"
	if err := mount("dev", "/dev", "devtmpfs", 0, ""); err != nil {
		return err
	}
	if err := retry(func() error { return mount("/dev/vda", disk, "ext4", 0, "noinit_itable") }); err != nil {
		return err
	}
	return errors.Join(
		os.CopyFS(disk+wire.Payload, os.DirFS(wire.Payload)),
		os.Chdir(disk), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."),
	)
}

func mountKernelFilesystems() error {
	const safe = unix.MS_NOSUID | unix.MS_NODEV
	return errors.Join(
		mount("proc", "/proc", "proc", safe|unix.MS_NOEXEC, ""),
		mount("sysfs", "/sys", "sysfs", safe|unix.MS_NOEXEC, ""),
		mount("cgroup2", cgroupRoot, "cgroup2", safe|unix.MS_NOEXEC, "nsdelegate"),
		mount("udev", "/dev", "devtmpfs", unix.MS_NOSUID, ""),
		mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=000"),
		mount("tmpfs", "/dev/shm", "tmpfs", safe, ""),
		mount("tmpfs", "/run", "tmpfs", safe|unix.MS_NOEXEC, "mode=755"),
		os.MkdirAll("/mnt", 0o755),
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
	)
}

// namePorts links each serial port to /dev/NAME, for every account.
func namePorts() error {
	link := func(port string) error {
		files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, file := range files {
			if name, _ := os.ReadFile(file); strings.TrimSpace(string(name)) == port {
				device := "/dev/" + filepath.Base(filepath.Dir(file))
				return errors.Join(os.Chmod(device, 0o666), os.Symlink(device, "/dev/"+port))
			}
		}
		return fmt.Errorf("no serial port is called %s", port)
	}
	return errors.Join(
		retry(func() error { return link(wire.EventPort) }),
		retry(func() error { return link(wire.CompilerPort) }),
	)
}

func setUpCgroups() error {
	err := os.MkdirAll(delegatedLeaf, 0o755)
	err = errors.Join(err, os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte("+cpu +memory +pids"), 0))
	for _, name := range []string{"", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"} {
		err = errors.Join(err, os.Chown(filepath.Join(delegated, name), setting.UserID, setting.UserID))
	}
	return err
}

func configure() error {
	return errors.Join(
		os.WriteFile("/proc/sys/kernel/yama/ptrace_scope", []byte("1"), 0),
		unix.Sethostname([]byte("vm")),
		// What systemd gives a session.
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: 524288}),
		exec.Command("/usr/sbin/ldconfig").Run(),
		exec.Command("/usr/bin/ip", "link", "set", "lo", "up").Run(),
	)
}
