package proc

import (
	"syscall"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// launcher is the confined process from which every command is cloned.
//
// It enters the namespaces (as their PID 1), drops privilege and installs Landlock and the
// filter once, so that a command inherits all of them at the cost of one clone. It shares
// init's memory and descriptors; a guest can neither signal nor inspect it.
type launcher struct {
	pid    int
	script *script
	wakeFD int   // an eventfd on which it waits before each clone
	clone  *step // its onZero is the next command's script
	queue  []*command

	mounting mounting
}

const (
	namespaceFlags = syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS | syscall.CLONE_NEWNET

	traceOptions = syscall.PTRACE_O_TRACECLONE | syscall.PTRACE_O_TRACEFORK | syscall.PTRACE_O_TRACEVFORK |
		syscall.PTRACE_O_TRACEEXEC | syscall.PTRACE_O_TRACESYSGOOD | ptraceOTraceSeccomp | ptraceOExitKill

	lastSignal = 64
)

// start makes the store and the launcher, and reports Ready or Failed.
func (t *tracer) start(setup *wire.Setup) {
	t.setup = setup
	if errno := t.alarm.open(); errno != 0 {
		t.fail(wire.StageLauncher, errno)
	}
	store, errno := t.makeStore()
	if errno != 0 {
		t.fail(wire.StageStore, errno)
	}
	var stage wire.Stage
	for _, namespaces := range t.namespaceChoices() {
		whyNoNamespaces := errno
		var made launcherFDs
		made, stage, errno = t.launch(namespaces, true)
		hostnameUnset := stage == wire.StageHostname // as in Podman
		if hostnameUnset {
			made, stage, errno = t.launch(namespaces, false)
		}
		if errno != 0 {
			continue
		}
		ready := wire.Event{
			Kind: wire.Ready, Tid: int32(t.launcher.pid), Namespaced: namespaces != 0, HostnameUnset: hostnameUnset,
			HasUDPSocket: made.udpSocket >= 0, HasSegmentTable: made.segmentTable >= 0,
		}
		if !ready.Namespaced {
			ready.Errno = uint32(whyNoNamespaces)
		}
		t.launcher.mounting.report(&ready)
		fds := []int{made.listener, store}
		if ready.HasUDPSocket {
			fds = append(fds, made.udpSocket)
		}
		if ready.HasSegmentTable {
			fds = append(fds, made.segmentTable)
		}
		t.link.send(ready, fds...)
		closeAll([]int{made.listener, made.udpSocket, made.segmentTable})
		return
	}
	t.fail(stage, errno)
}

// namespaceChoices returns the clone flags to try, best first.
func (t *tracer) namespaceChoices() []uintptr {
	const withMounts = namespaceFlags | syscall.CLONE_NEWNS | syscall.CLONE_NEWCGROUP
	switch {
	case t.hasMounts() && t.setup.Mounts.UserNamespace:
		return []uintptr{withMounts | syscall.CLONE_NEWUSER}
	case t.hasMounts():
		return []uintptr{withMounts}
	case !t.setup.Namespaces:
		return []uintptr{0}
	case t.setup.SwitchUser:
		return []uintptr{namespaceFlags, 0}
	}
	return []uintptr{namespaceFlags, namespaceFlags | syscall.CLONE_NEWUSER, 0}
}

func (t *tracer) fail(stage wire.Stage, errno syscall.Errno) {
	t.link.send(wire.Event{Kind: wire.Failed, Stage: stage, Errno: uint32(errno), Ticket: uint64(t.launcher.mounting.failed())})
	t.shutDown()
}

// launcherFDs are the descriptors that the launcher makes for the supervisor. One that was not made is -1.
type launcherFDs struct{ listener, udpSocket, segmentTable int }

// launch tries to start the launcher in the given namespaces. Unless setHostname is true, a UTS namespace
// keeps the host's name, and the supervisor answers uname as it does without one.
func (t *tracer) launch(namespaces uintptr, setHostname bool) (fds launcherFDs, stage wire.Stage, errno syscall.Errno) {
	wakeFD, errno := sys(syscall.SYS_EVENTFD2, 0, syscall.O_CLOEXEC)
	if errno != 0 {
		return fds, wire.StageLauncher, errno
	}
	s := &script{stage: wire.StageLauncher}
	l := &t.launcher
	*l = launcher{script: s, wakeFD: int(wakeFD)}
	s.must(syscall.SYS_PRCTL, syscall.PR_SET_PDEATHSIG, uintptr(syscall.SIGKILL))
	clone := &step{nr: syscall.SYS_CLONE, onZero: s.steps[0]}
	clone.args[0] = syscall.CLONE_VM | syscall.CLONE_FILES | uintptr(syscall.SIGCHLD) | namespaces
	clone.args[1] = s.stack()

	l.addWait()
	addSignalReset(s)
	var loopbackSocket, udpSocket, segmentTable *step
	if namespaces != 0 {
		loopbackSocket, udpSocket, segmentTable = t.addNamespaceSetup(s, setHostname)
	}
	if t.hasMounts() {
		t.addFirstMounts(s)
	}
	t.addPrivilegeDrop(s, namespaces&syscall.CLONE_NEWUSER != 0)
	ruleset, errno := t.addLandlock(s)
	if errno != 0 {
		_ = syscall.Close(l.wakeFD)
		return fds, wire.StageLandlock, errno
	}
	defer closeAll([]int{ruleset})
	listener := t.addFilter(s, namespaces != 0, setHostname)
	l.addServeLoop()

	// The launcher must never run one of Go's signal handlers.
	blocked, saved := ref(s, new(^uint64(0))), ref(s, new(uint64))
	_, _ = sys(syscall.SYS_RT_SIGPROCMASK, sigSetMask, blocked, saved, sigsetSize)
	runSteps(clone)
	_, _ = sys(syscall.SYS_RT_SIGPROCMASK, sigSetMask, saved, 0, sigsetSize)
	if clone.result < 0 {
		if _ = syscall.Close(l.wakeFD); namespaces != 0 {
			return fds, wire.StageNamespaces, syscall.Errno(-clone.result)
		}
		return fds, wire.StageLauncher, syscall.Errno(-clone.result)
	}
	l.pid = int(clone.result)
	stage, errno = l.attach(namespaces, t.finishMounts)
	fds = launcherFDs{listener.descriptor(), udpSocket.descriptor(), segmentTable.descriptor()}
	defer closeAll([]int{loopbackSocket.descriptor()})
	if errno == 0 && namespaces != 0 {
		if refusal := raiseLoopback(loopbackSocket.descriptor()); refusal != 0 && !setHostname {
			// Some systems make a user namespace, but grant nothing in it.
			stage, errno = wire.StageNamespaces, refusal
			l.kill()
		} else if refusal != 0 { // UDP would reach nothing, and without it names are looked up over TCP
			closeAll([]int{fds.udpSocket})
			fds.udpSocket = -1
		}
	}
	if errno != 0 {
		closeAll([]int{l.wakeFD, fds.listener, fds.udpSocket, fds.segmentTable})
		return fds, stage, errno
	}
	t.tasks[l.pid] = &task{tid: l.pid, pid: l.pid, space: new(addressSpace), command: new(command)}
	return fds, 0, 0
}

// kill ends a launcher that has been attached, and waits for it.
func (l *launcher) kill() {
	_ = syscall.Kill(l.pid, syscall.SIGKILL)
	for {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(l.pid, &status, syscall.WALL, nil); err != syscall.EINTR && !status.Stopped() {
			l.pid = 0
			return
		}
	}
}

// attach traces the new launcher and waits for it to finish confining itself. It calls paused
// when the launcher stops between its mounts.
func (l *launcher) attach(namespaces uintptr, paused func()) (wire.Stage, syscall.Errno) {
	stage, errno := wire.StageTrace, ptrace(ptraceSeize, l.pid, traceOptions)
	if errno == 0 && namespaces&syscall.CLONE_NEWUSER != 0 {
		stage, errno = wire.StageNamespaces, mapCallerIDs(l.pid)
	}
	if errno != 0 {
		_ = syscall.Kill(l.pid, syscall.SIGKILL)
	}
	l.wake()
	var status syscall.WaitStatus
	for {
		if _, err := syscall.Wait4(l.pid, &status, syscall.WALL, nil); err == syscall.EINTR {
			continue
		}
		if !status.Stopped() {
			break
		}
		if m := &l.mounting; m.resume != nil && status.StopSignal() == syscall.SIGSTOP && paused != nil {
			paused()
			paused = nil
		}
		_ = ptrace(syscall.PTRACE_CONT, l.pid, 0)
		if status.TrapCause() == ptraceEventSeccomp {
			return 0, 0
		}
	}
	l.pid = 0
	if errno == 0 {
		stage, errno = l.script.failure()
	}
	if errno == 0 {
		stage, errno = wire.StageLauncher, syscall.ECHILD
	}
	return stage, errno
}

func (l *launcher) addWait() *step {
	return l.script.must(syscall.SYS_READ, uintptr(l.wakeFD), ref(l.script, new(uint64)), 8)
}

func (l *launcher) wake() { _, _ = syscall.Write(l.wakeFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

// addServeLoop ends the script: tell init that confinement is done, then clone on demand.
func (l *launcher) addServeLoop() {
	l.script.try(syscall.SYS_EXECVE, 0, 0, 0) // fails, but stops in the tracer first
	wait := l.addWait()
	l.clone = l.script.must(syscall.SYS_CLONE, syscall.CLONE_VM|uintptr(syscall.SIGCHLD))
	l.clone.onPositive = wait
	// A failed clone makes no event, so stop in the tracer to say so.
	l.clone.onError = &step{nr: syscall.SYS_EXECVE, onError: wait}
}

// addSignalReset gives commands default signal actions, whatever the embedder ignores.
func addSignalReset(s *script) {
	standard := ref(s, new(sigaction))
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		s.try(syscall.SYS_RT_SIGACTION, sig, standard, 0, sigsetSize)
	}
	// The launcher adopts orphans, and ignoring SIGCHLD reaps them.
	s.must(syscall.SYS_RT_SIGACTION, uintptr(syscall.SIGCHLD), ref(s, &sigaction{handler: sigIgn}), 0, sigsetSize)
	s.must(syscall.SYS_PRCTL, prSetChildSubreaper, 1)
	s.try(syscall.SYS_PRCTL, syscall.PR_SET_NAME, ref(s, cString("bvisor-launcher")))
	s.must(syscall.SYS_UMASK, 0o022)
}

func closeAll(fds []int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = syscall.Close(fd)
		}
	}
}
