package proc

import (
	"syscall"
	"unsafe"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// This file has the launcher make the guests' root, by the calls that the supervisor has planned.

// mounting is the state of that work.
type mounting struct {
	calls  []wire.Call // Setup's, then MakeRoot's
	steps  []*step     // one for each
	resume *step       // where the launcher goes on after its pause
	paused bool
}

func (t *tracer) hasMounts() bool { return len(t.setup.Mounts.First) > 0 }

// addFirstMounts adds Setup's calls, and a pause in which the supervisor fills what they have made.
func (t *tracer) addFirstMounts(s *script) {
	m := &t.launcher.mounting
	s.stage = wire.StageMounts
	m.add(s, t.setup.Mounts.First)
	s.must(syscall.SYS_TKILL, 1, uintptr(syscall.SIGSTOP))
	m.resume = s.must(syscall.SYS_GETPID)
}

func (m *mounting) add(s *script, calls []wire.Call) {
	for _, c := range calls {
		args := make([]uintptr, len(c.Args))
		for i, arg := range c.Args {
			if args[i] = arg.Value; arg.Text != "" {
				args[i] = ref(s, cString(arg.Text))
			}
		}
		next := s.must(c.Nr, args...)
		if c.Optional {
			next.onError = nil
		}
		m.calls, m.steps = append(m.calls, c), append(m.steps, next)
	}
}

// finishMounts runs during the pause. It asks for the rest of the calls, and puts them next in the script.
func (t *tracer) finishMounts() {
	l := &t.launcher
	l.mounting.paused = true
	defer func() { l.mounting.paused = false }()
	free, _ := syscall.Dup(l.wakeFD) // if this fails, so does the first call that needs a descriptor
	closeAll([]int{free})
	t.link.send(wire.Event{Kind: wire.Mounting, Tid: int32(l.pid), Caller: int32(free)})
	rest := &script{stage: wire.StageMounts}
	l.mounting.add(rest, t.link.await().(*wire.MakeRoot).Calls)
	rest.must(syscall.SYS_GETPID).onPositive = l.mounting.resume.onPositive
	l.mounting.resume.onPositive = rest.steps[0]
	l.script.steps, l.script.data = append(l.script.steps, rest.steps...), append(l.script.data, rest)
}

// failed returns the index of the call that ended the launcher, or else their count.
func (m *mounting) failed() int {
	for i, s := range m.steps {
		if s.result < 0 && !m.calls[i].Optional {
			return i
		}
	}
	return len(m.steps)
}

// report tells the supervisor of the descriptors that were kept, and forgets the calls.
func (m *mounting) report(ready *wire.Event) {
	for i, s := range m.steps {
		if m.calls[i].Keep && s.descriptor() >= 0 {
			ready.Keep(s.descriptor())
		}
	}
	*m = mounting{}
}

const (
	capSetPCap = 8
	// lastCapability is beyond any that Linux has.
	lastCapability = 47
)

// addGuestCapabilities takes the place of addPrivilegeDrop's capset where the guests have a root of their own.
//
// The launcher keeps one capability more than they get, though not in its effective set. The kernel then
// keeps it out of their /proc, and so too each command until its exec, which drops that capability. Both
// have init's memory.
func (t *tracer) addGuestCapabilities(s *script) {
	kept := t.setup.Mounts.Capabilities
	if !t.setup.Mounts.UserNamespace {
		kept &= permittedCapabilities()
	}
	s.must(syscall.SYS_CAPSET, ref(s, &[2]uint32{capabilityVersion3}), ref(s, &[6]uint32{kept, kept | 1<<capSetPCap}))
}

// addBoundingSet limits what an exec gives a root guest. The guests' mounts are all nosuid, so the kernel
// ignores file capabilities there, and does not refuse a program for having one outside the set.
func (t *tracer) addBoundingSet(s *script) {
	for c := range uintptr(lastCapability + 1) {
		switch {
		case c == capSetPCap: // the one that an exec could otherwise keep
			s.must(syscall.SYS_PRCTL, syscall.PR_CAPBSET_DROP, c)
		case c >= 32 || t.setup.Mounts.Capabilities&(1<<c) == 0:
			s.try(syscall.SYS_PRCTL, syscall.PR_CAPBSET_DROP, c)
		}
	}
}

func permittedCapabilities() uint32 {
	sets := new([6]uint32)
	_, _ = sys(syscall.SYS_CAPGET, addr(&[2]uint32{capabilityVersion3}), addr(sets))
	return sets[1]
}

// runsInit reports whether a command's first exec has gone through its own /proc/self/exe. That is the embedder's
// file on the host's mount, and a guest could then change its mode through the same link.
func runsInit(pid int) bool {
	own := mountOf("/proc/self/exe")
	return own == 0 || own == mountOf(procPath(pid, "exe"))
}

// mountOf returns the id of the mount that a path leads to, or zero.
func mountOf(path string) uint64 {
	const wantMountID, mountIDAt = 0x1000, 18
	var status [32]uint64
	dir := atFDCWD
	_, _, _ = syscall.RawSyscall6(sysStatx, uintptr(dir), uintptr(unsafe.Pointer(cString(path))), 0, wantMountID, uintptr(unsafe.Pointer(&status)), 0)
	return status[mountIDAt]
}
