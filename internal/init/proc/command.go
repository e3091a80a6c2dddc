package proc

import (
	"syscall"

	"github.com/bvisor/bvisor/internal/init/filelimit"
	"github.com/bvisor/bvisor/internal/init/wire"
)

// command is one Spawn and everything descended from it.
type command struct {
	id     uint64
	stdio  []int
	script *script // what its first process runs; nil once that has exec'd
	stack  uintptr
	killed bool
	timing
}

func (t *tracer) spawn(r *wire.Spawn) {
	if len(t.link.fds) < 3 { // the kernel drops descriptors that init has no room for
		closeAll(t.link.fds)
		t.link.fds = nil
		t.link.send(wire.Event{Kind: wire.Spawned, Command: r.Command, Errno: uint32(syscall.EMFILE)})
		return
	}
	s := new(script)
	c := &command{id: r.Command, stdio: t.link.fds[:3], script: s, stack: s.stack()}
	t.link.fds = t.link.fds[3:]
	t.startTiming(c, r.Timeout)

	s.must(syscall.SYS_RT_SIGACTION, uintptr(syscall.SIGCHLD), ref(s, new(sigaction)), 0, sigsetSize)
	s.must(syscall.SYS_SETSID)
	for i, fd := range c.stdio {
		s.must(syscall.SYS_DUP3, uintptr(fd), uintptr(i), 0)
	}
	s.must(sysCloseRange, 3, ^uintptr(0)>>32, 0)
	if limit := fileLimit(r.FileLimit); limit.Max != 0 {
		// The launcher cannot take this limit for all commands: it shares init's many descriptors.
		s.try(syscall.SYS_PRLIMIT64, 0, syscall.RLIMIT_NOFILE, ref(s, &limit), 0)
	}
	if r.Terminal >= 0 {
		s.must(syscall.SYS_IOCTL, uintptr(r.Terminal), syscall.TIOCSCTTY, 0)
	}
	if r.SwitchUser { // the capability that it keeps hides it, and init's memory, from guests with those ids
		addSwitch(s, r.UID, r.GID, r.Groups, true)
	}
	if r.Dir != "" {
		s.must(syscall.SYS_CHDIR, ref(s, cString(r.Dir)))
	}
	s.must(syscall.SYS_RT_SIGPROCMASK, sigSetMask, ref(s, new(uint64)), 0, sigsetSize)
	s.must(syscall.SYS_EXECVE, ref(s, cString(r.Path)), s.vector(r.Args), s.vector(r.Env))

	if t.launcher.queue = append(t.launcher.queue, c); len(t.launcher.queue) == 1 {
		t.launcher.cloneNext()
	}
}

// fileLimit returns a command's RLIMIT_NOFILE: the one that a child of the embedder would get. Package
// syscall gave init that limit, and then raised it in init as in any Go program.
func fileLimit(changed syscall.Rlimit) syscall.Rlimit {
	inherited := syscall.Rlimit(filelimit.AtStart)
	if changed.Max == 0 {
		return inherited
	}
	return syscall.Rlimit{Cur: min(changed.Cur, inherited.Max), Max: min(changed.Max, inherited.Max)}
}

// cloneNext has the launcher clone the command at the head of the queue.
func (l *launcher) cloneNext() {
	c := l.queue[0]
	l.clone.onZero, l.clone.args[1] = c.script.steps[0], c.stack
	l.wake()
}

// launched reports the outcome of the launcher's clone.
func (t *tracer) launched(tid int, errno syscall.Errno) {
	l := &t.launcher
	c := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	closeAll(c.stdio)
	if c.pid = tid; errno != 0 {
		t.stopTiming(c)
	}
	t.link.send(wire.Event{Kind: wire.Spawned, Tid: int32(tid), Command: c.id, Errno: uint32(errno)})
	if len(l.queue) > 0 {
		l.cloneNext()
	}
}

func (t *tracer) killCommand(id uint64) {
	for _, c := range t.launcher.queue {
		c.killed = c.killed || c.id == id
	}
	for _, task := range t.tasks {
		if task.command.id == id {
			task.command.killed = true
			task.kill()
		}
	}
}

func (t *tracer) signal(r *wire.Signal) {
	if t.tasks[r.Pid] == nil || r.Pid == t.launcher.pid {
		return
	}
	target := r.Pid
	if group, err := syscall.Getpgid(r.Pid); r.Group && err == nil && group != syscall.Getpgrp() {
		target = -group
	}
	_ = syscall.Kill(target, r.Signal)
}
