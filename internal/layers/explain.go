package layers

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
)

// Failure is a step of a sandbox's start that the kernel refused.
type Failure struct {
	// Stage is the step that failed, and Lacking the one to blame. They differ on a host that is known to lack a later one.
	Stage, Lacking wire.Stage
	Errno          unix.Errno
	Cause, Remedy  string
}

func (f *Failure) Error() string { return f.Cause + "; " + f.Remedy }

func (f *Failure) Unwrap() error { return f.Errno }

// Explain turns init's report of a failed start into a *Failure.
func Explain(stage wire.Stage, errno unix.Errno) error { return thisHost().explain(stage, errno) }

// host holds the facts that tell one cause of an errno from another.
type host struct {
	release string // of the kernel
	version string // of its build
	yama    int    // kernel.yama.ptrace_scope
	traced  bool
}

func thisHost() host {
	var names unix.Utsname
	_ = unix.Uname(&names)
	h := host{release: unix.ByteSliceToString(names.Release[:]), version: unix.ByteSliceToString(names.Version[:])}
	h.traced = hostproc.Self.Status().Int("TracerPid") != 0
	h.yama, _ = strconv.Atoi(hostproc.Sysctl("kernel/yama/ptrace_scope")) // absent without Yama
	return h
}

// old reports whether the kernel predates SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV. It only words an
// error: a vendor's older kernel may have the flag.
func (h host) old() bool {
	var major, minor int
	n, _ := fmt.Sscanf(h.release, "%d.%d", &major, &minor)
	return n == 2 && (major < 5 || major == 5 && minor < 19)
}

// isGVisor knows gVisor by its release, or by the date that it gives for its build, which is always the same.
func (h host) isGVisor() bool {
	return strings.HasSuffix(h.release, "-gvisor") || h.version == "#1 SMP Sun Jan 10 15:06:54 PST 2016"
}

func (h host) isWSL() bool { return strings.Contains(strings.ToLower(h.release), "microsoft") }

func (h host) explain(stage wire.Stage, errno unix.Errno) *Failure {
	action, reason, remedy := "start the sandbox's first process", "", "check the limits on processes, memory and open files"
	switch stage {
	case wire.StageStore:
		action, remedy = "create the store", "choose another store directory"
	case wire.StageTrace:
		action = "trace the sandbox's processes"
		reason, remedy = h.whyNoTrace()
	case wire.StageNamespaces:
		action = "make namespaces"
		remedy = `allow user namespaces (user.max_user_namespaces, and on Ubuntu an AppArmor profile with "userns"), or in a container clone's namespace flags`
	case wire.StageCredentials:
		action, remedy = "set the guests' user and capabilities", "choose a user that exists in this user namespace, and allow capset"
	case wire.StageLandlock:
		action, remedy = "apply Landlock", "run without the landlock layer"
	case wire.StageFilter:
		action = "install the seccomp filter"
		reason, remedy = h.whyNoFilter(errno)
	case wire.StageOpenat2:
		action, reason = "open files with openat2", "a seccomp filter refuses that call"
		remedy = "in a systemd unit, set RestrictSUIDSGID=no and DynamicUser=no; in a container, allow openat2 in the seccomp profile"
	case wire.StageGuestMemory:
		action = "reach the guests' memory with process_vm_readv and process_vm_writev"
		remedy = "allow both calls in the seccomp or security profile of the container or service (in a systemd unit, SystemCallFilter=@ipc)"
		if errno == unix.ENOSYS {
			remedy += ", and use a kernel built with CONFIG_CROSS_MEMORY_ATTACH"
		}
	}
	lacking := stage
	if h.isGVisor() && stage != wire.StageStore { // whichever step failed first, the filter would too
		lacking = wire.StageFilter
		reason = "this is gVisor, which has no seccomp notification"
		remedy = "use a runtime with a real Linux kernel, such as runc, Kata Containers or a VM"
	}
	cause := fmt.Sprintf("cannot %s: %v", action, errno)
	if reason != "" {
		cause += ", because " + reason
	}
	return &Failure{stage, lacking, errno, cause, remedy}
}

func (h host) whyNoTrace() (reason, remedy string) {
	switch {
	case h.yama >= 3:
		return "kernel.yama.ptrace_scope is 3", "configure it to 1 and reboot, since a running kernel never lowers it from 3"
	case h.traced:
		return "a debugger or another sandbox already traces this program's children", "run it outside that"
	case h.yama == 2:
		return "kernel.yama.ptrace_scope is 2", "set it to 1, or give this program CAP_SYS_PTRACE"
	}
	return "", "allow ptrace in the seccomp or security profile of the container or service, and run outside any other sandbox"
}

func (h host) whyNoFilter(errno unix.Errno) (reason, remedy string) {
	switch {
	case errno == unix.EBUSY && h.isWSL():
		return "this process is already under a seccomp listener, as every process is with WSL's mirrored networking, and Linux allows only one",
			"set networkingMode=nat under [wsl2] in .wslconfig and run wsl --shutdown; if that is set, run outside any other sandbox"
	case errno == unix.EBUSY:
		return "this process is already under a seccomp listener, and Linux allows only one", "run it outside that sandbox or container runtime"
	case h.old():
		return "Linux " + h.release + " is too old", "use Linux 5.19 or later"
	case errno == unix.EINVAL || errno == unix.ENOSYS:
		return "this kernel lacks seccomp notification as of Linux 5.19", "use a real Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER"
	}
	return "", "allow the seccomp call in the profile of the container or service"
}
