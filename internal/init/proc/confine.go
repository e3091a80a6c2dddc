package proc

import (
	"syscall"
	"unsafe"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// This file has the steps by which the launcher confines itself.

const (
	seccompSetModeFilter    = 1
	seccompNewListener      = 1 << 3
	seccompWaitKillableRecv = 1 << 5

	capabilityVersion3 = 0x20080522
	secureNoRoot       = 1 << 0
	secureNoRootLocked = 1 << 1
)

// addNamespaceSetup returns the steps that make descriptors inside the namespaces. Those that Setup
// does not ask for are nil.
func (t *tracer) addNamespaceSetup(s *script, setHostname bool) (loopbackSocket, udpSocket, segmentTable *step) {
	if setHostname {
		s.stage = wire.StageHostname
		s.must(syscall.SYS_SETHOSTNAME, ref(s, cString(t.setup.Hostname)), uintptr(len(t.setup.Hostname)))
	}
	s.stage = wire.StageNamespaces
	// A socket of any family can bring up an interface, and a service may be allowed no other than this.
	loopbackSocket = s.try(syscall.SYS_SOCKET, syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC)
	if t.setup.UDPSocket {
		udpSocket = s.try(syscall.SYS_SOCKET, syscall.AF_INET, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC)
	}
	if t.setup.SegmentTable {
		dir := atFDCWD // a kernel without System V IPC has no such file
		segmentTable = s.try(syscall.SYS_OPENAT, uintptr(dir), ref(s, cString("/proc/sysvipc/shm")), syscall.O_CLOEXEC)
	}
	return loopbackSocket, udpSocket, segmentTable
}

func (t *tracer) addPrivilegeDrop(s *script, inUserNamespace bool) {
	s.stage = wire.StageCredentials
	// A core dump is written by the kernel, past the filter. Only a limit of exactly 1 also
	// stops one that is piped to a handler.
	s.try(syscall.SYS_PRLIMIT64, 0, syscall.RLIMIT_CORE, ref(s, &syscall.Rlimit{Cur: 1, Max: 1}), 0)
	if size := t.setup.MaxFileSize; size != 0 {
		// This fails only if the limit is lower already.
		s.try(syscall.SYS_PRLIMIT64, 0, syscall.RLIMIT_FSIZE, ref(s, &syscall.Rlimit{Cur: size, Max: size}), 0)
	}
	// The bounding set stays, because the kernel refuses to run a program whose file capabilities are
	// outside it. Under no_new_privs an exec grants only what the process had, which is nothing. For root,
	// these bits are a second defence; they need CAP_SETPCAP.
	switch {
	case t.setup.UID == 0 && t.hasMounts():
		t.addBoundingSet(s)
	case t.setup.UID == 0:
		s.try(syscall.SYS_PRCTL, syscall.PR_SET_SECUREBITS, secureNoRoot|secureNoRootLocked)
	}
	if t.setup.SwitchUser {
		addSwitch(s, t.setup.UID, t.setup.GID, t.setup.Groups, t.hasMounts())
	}
	if t.hasMounts() {
		t.addGuestCapabilities(s)
	} else if inUserNamespace || hasCapabilities() { // a service that has none may be forbidden the call
		s.must(syscall.SYS_CAPSET, ref(s, &[2]uint32{capabilityVersion3}), ref(s, new([6]uint32)))
	}
	s.must(syscall.SYS_PRCTL, prSetNoNewPrivs, 1)
}

// hasCapabilities reports false only if init's sets are known to be empty.
func hasCapabilities() bool {
	sets := new([6]uint32)
	_, errno := sys(syscall.SYS_CAPGET, addr(&[2]uint32{capabilityVersion3}), addr(sets))
	return errno != 0 || *sets != [6]uint32{}
}

// addLandlock returns the ruleset, or -1. The caller closes it once the script has run.
func (t *tracer) addLandlock(s *script) (int, syscall.Errno) {
	if t.setup.Landlock == [3]uint64{} {
		return -1, 0
	}
	s.stage = wire.StageLandlock
	// A ruleset with no rules denies every right that it handles.
	ruleset, errno := sys(sysLandlockCreateRuleset, ref(s, &t.setup.Landlock), unsafe.Sizeof(t.setup.Landlock), 0)
	s.must(sysLandlockRestrictSelf, ruleset, 0)
	return int(ruleset), errno
}

// addFilter returns the step whose result is the listener.
func (t *tracer) addFilter(s *script, inNamespaces, hostnameSet bool) *step {
	s.stage = wire.StageFilter
	code := t.setup.Filter
	if inNamespaces {
		code = t.setup.NSFilter
	}
	t.filter = unsafe.Slice((*syscall.SockFilter)(unsafe.Pointer(&code[0])), len(code)/syscall.SizeofSockFilter)
	if inNamespaces && !hostnameSet {
		t.filter = notifying(syscall.SYS_UNAME, t.filter)
	}
	program := &syscall.SockFprog{Len: uint16(len(t.filter)), Filter: &t.filter[0]}
	return s.must(sysSeccomp, seccompSetModeFilter, seccompNewListener|seccompWaitKillableRecv, ref(s, program))
}

// mapCallerIDs lets the guests keep the caller's ids inside the user namespace.
func mapCallerIDs(pid int) syscall.Errno {
	same := func(id int) string { return itoa(id) + " " + itoa(id) + " 1" }
	for _, file := range [][2]string{
		{"uid_map", same(syscall.Geteuid())}, {"setgroups", "deny"}, {"gid_map", same(syscall.Getegid())},
	} {
		if errno := writeFile(procPath(pid, file[0]), file[1]); errno != 0 {
			return errno
		}
	}
	return 0
}

// raiseLoopback brings up lo in the socket's network namespace.
func raiseLoopback(socket int) syscall.Errno {
	request := &struct {
		name  [syscall.IFNAMSIZ]byte
		flags uint16
		_     [22]byte
	}{name: [syscall.IFNAMSIZ]byte{'l', 'o'}, flags: syscall.IFF_UP}
	_, errno := sys(syscall.SYS_IOCTL, uintptr(socket), syscall.SIOCSIFFLAGS, addr(request))
	return errno
}
