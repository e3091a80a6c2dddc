// Package proc is a sandbox's init: the process that starts, traces and finally kills
// the guests, and removes what they leave.
//
// Init is the embedding program run again. This package's init function takes the process
// over and never returns. It may import only syscall, unsafe, wire and filelimit. Of the packages whose
// imports are initialised, Go takes the first by import path, and this path sorts before "os".
// So it runs before os does, and before any code of the embedder's that needs os.
//
// Everything happens on the main thread, because ptrace binds tracees to one thread.
package proc

import (
	"syscall"

	"github.com/bvisor/bvisor/internal/init/wire"
)

func init() {
	switch role, _ := syscall.Getenv(wire.EnvVar); role {
	case wire.BeInit:
		run()
	case wire.ExitAtOnce:
		syscall.Exit(0)
	}
}

// tracer is all of init's state.
type tracer struct {
	link      link
	setup     *wire.Setup
	stores    map[string]int // each with the descriptor that holds its flock
	leftovers map[wire.Leftover]bool

	launcher   launcher
	limiter    limiter
	priorities priorities
	filter     []syscall.SockFilter
	alarm      alarm
	lifetime   lifetime
	watch      watch

	running map[*command]bool // the commands whose first process has not ended

	tasks        map[int]*task
	unclaimed    map[int]syscall.WaitStatus // new tasks that reported before their parent's fork event
	zombies      map[int]bool               // ended, but perhaps not yet waited for
	cloning      int                        // tasks inside clone
	sweepPending int                        // turns of the loop since a SIGCHLD that no sweep has followed, or zero
	tickets      uint64
	holdsExecs   bool
}

func run() {
	t := &tracer{
		tasks:     map[int]*task{},
		unclaimed: map[int]syscall.WaitStatus{},
		zombies:   map[int]bool{},
		limiter:   limiter{held: map[*task]bool{}},
		running:   map[*command]bool{},
		stores:    map[string]int{},
		leftovers: map[wire.Leftover]bool{},
	}
	t.link.hangUp, t.link.awaitRoom = t.shutDown, t.awaitRoom
	_, _ = sys(sysCloseRange, wire.SocketFD+1, ^uintptr(0)>>32, 0)
	_, _ = sys(syscall.SYS_PRCTL, syscall.PR_SET_NAME, addr(cString("bvisor-init")))
	_, _ = sys(syscall.SYS_PRCTL, prSetChildSubreaper, 1)
	if slack, errno := sys(syscall.SYS_PRCTL, syscall.PR_GET_TIMERSLACK); errno == 0 && slack > wire.RuntimeSlack {
		_, _ = sys(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, slack-wire.RuntimeSlack)
	}
	syscall.Umask(0)
	watchSIGCHLD()

	t.start(t.link.await().(*wire.Setup))
	_ = syscall.Dup3(syscall.Stdout, syscall.Stderr, 0) // nobody reads it now; the runtime opened /dev/null as Stdout
	for {
		// Sending an event can buffer requests, so look there before sleeping.
		for r := t.link.next(); r != nil; r = t.link.next() {
			t.serve(r)
		}
		signalled, timedOut := t.sleep(pollIn, t.pollTimeout())
		t.takeReports(signalled, timedOut)
		t.retryAutogroups()
	}
}

// sleep waits for the socket, SIGCHLD or the alarm, as poll does. It reads requests, and does all that
// must not wait for the supervisor, which may be stopped.
func (t *tracer) sleep(socketEvents int16, limit int64) (signalled, timedOut bool) {
	fds := [3]pollFd{
		{fd: wire.SocketFD, events: socketEvents}, {fd: int32(sigchldFD), events: pollIn}, {fd: int32(t.alarm.fd), events: pollIn},
	}
	timedOut = !poll(fds[:], limit)
	if fds[0].revents != 0 {
		t.link.fill()
	}
	if fds[2].revents != 0 {
		t.ring()
	}
	if signalled = fds[1].revents != 0; signalled {
		var count [8]byte
		_, _ = syscall.Read(int(sigchldFD), count[:])
		t.checkAllowance()
	}
	return signalled, timedOut
}

// awaitRoom waits while the socket is full. Reports cannot be taken meanwhile, since each may need an event.
func (t *tracer) awaitRoom() {
	t.noteEnds()
	if signalled, _ := t.sleep(pollIn|pollOut, 0); signalled {
		t.sweepPending = len(t.tasks) + 1
	}
}

func (t *tracer) serve(request wire.Request) {
	switch r := request.(type) {
	case *wire.Spawn:
		t.spawn(r)
	case *wire.ExecPlan:
		t.applyPlan(r)
	case *wire.HoldExecs:
		t.holdsExecs = true
	case *wire.Signal:
		t.signal(r)
	case *wire.KillCommand:
		t.killCommand(r.Command)
	case *wire.Interrupt:
		t.interrupt(r)
	case *wire.Detain:
		t.detain(r.Pid)
	case *wire.Perform:
		t.perform(r)
	case *wire.Release:
		t.endDetention(r.Pid)
	case *wire.JoinCgroups:
		t.limiter.cgroups = r.Cgroups
	case *wire.Throttle:
		t.throttle(r)
	case *wire.Deprioritise:
		t.deprioritise(r.Tids)
	case *wire.KeepAffinity:
		t.keepAffinity()
	case *wire.Expire:
		t.lifetime.end = after(now(), r.After)
		t.resetAlarm()
	case *wire.Sampled:
		t.sampled(r)
	case *wire.Leftover:
		t.recordLeftover(*r)
	}
}
