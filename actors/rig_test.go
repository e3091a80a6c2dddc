package actors

import (
	"slices"
	"syscall"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/locks"
)

// These tests play both init and the driver, so they choose the order of events, which a real sandbox
// leaves to chance. e2e/supervision stops the actors of real guests.

// firstID is above every real pid, so that nothing here can name a host process.
const firstID = 1 << 23

const (
	asProcess      = 0
	sharingFiles   = unix.CLONE_FILES
	asThread       = unix.CLONE_THREAD | unix.CLONE_VM | unix.CLONE_FS | unix.CLONE_FILES
	asThreadUnique = asThread &^ unix.CLONE_FILES
)

// fakeInit records what it is asked to kill.
type fakeInit struct {
	initClient
	processes []int
	commands  []uint64
	hungUp    bool
	reaped    []int
}

func (f *fakeInit) HasReaped(pid int) bool { return slices.Contains(f.reaped, pid) }

func (f *fakeInit) HangUp() { f.hungUp = true }

func (f *fakeInit) Send(r wire.Request, _ ...int) error {
	switch r := r.(type) {
	case *wire.Signal:
		if r.Signal == unix.SIGKILL {
			f.processes = append(f.processes, r.Pid)
		}
	case *wire.KillCommand:
		f.commands = append(f.commands, r.Command)
	}
	return nil
}

type rig struct {
	*Sandbox
	t      *testing.T
	fake   *fakeInit
	lastID int
}

func newRig(t *testing.T) *rig {
	fake := new(fakeInit)
	s := &Sandbox{log: zerolog.Nop(), init: fake, directory: newDirectory(), poller: &poller{wakeFD: -1}}
	s.options.Cred = new(cred.Cred)
	s.reader.tasks = threads.NewTable(firstID, false)
	s.env.Threads, s.env.Mail = s.reader.tasks.View, mail{s}
	s.vfs.locks = locks.NewSet(nil)
	s.limits.monitor = limits.New(limits.Options{Send: s.request})
	s.spawnServices()
	t.Cleanup(func() {
		s.root.retire()
		_ = s.limits.close()
	})
	return &rig{s, t, fake, firstID}
}

func (r *rig) report(e wire.Event) { r.reader.send(&e) }

// run starts a command, and returns it and its first process.
func (r *rig) run() (*Command, int) {
	c := &Command{started: make(chan struct{}), done: make(chan struct{})}
	r.spawn(&c.node, &r.root.node, KindCommand, c)
	r.commands[c.serial] = c
	r.lastID++
	r.report(wire.Event{Kind: wire.Spawned, Command: c.serial, Tid: int32(r.lastID)})
	return c, r.lastID
}

func (r *rig) clone(parent int, flags uint64) int {
	r.lastID++
	r.report(wire.Event{Kind: wire.Forked, Caller: int32(parent), Tid: int32(r.lastID), CloneFlags: flags})
	return r.lastID
}

func (r *rig) exec(caller int) {
	r.report(wire.Event{Kind: wire.Execed, Caller: int32(caller), Tid: int32(r.threads[caller].thread.Process.Pid)})
}

func (r *rig) exit(status syscall.WaitStatus, tids ...int) {
	for _, tid := range tids {
		r.report(wire.Event{Kind: wire.Exited, Tid: int32(tid), Status: status})
	}
}

// wantKilled checks that init has been asked to kill just these processes, and that the sandbox goes on.
func (r *rig) wantKilled(pids ...int) {
	r.t.Helper()
	got := slices.Compact(slices.Sorted(slices.Values(r.fake.processes)))
	if want := slices.Sorted(slices.Values(pids)); !slices.Equal(got, want) {
		r.t.Errorf("killed %v, want %v", got, want)
	}
	if err := r.Err(); err != nil || r.fake.hungUp {
		r.t.Errorf("the sandbox has ended: %v", err)
	}
}

// wantEmpty checks that only the sandbox's single actors are left.
func (r *rig) wantEmpty() {
	r.t.Helper()
	if left := len(r.commands) + len(r.threads) + len(r.tables) + r.env.Threads.Count(); left != 0 || len(r.root.children) != 4 || r.Err() != nil {
		r.t.Errorf("left: %v, and %d children of the root; the sandbox's error is %v", r.directory, len(r.root.children), r.Err())
	}
}

func isDone(c *Command) bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// bothWays runs a test for an actor that is stopped, and for one that panics.
func bothWays(t *testing.T, test func(r *rig, end func(*node))) {
	for name, fault := range map[string]func(id string) Fault{
		"stop": func(id string) Fault { return Fault{Stop: id} }, "panic": func(id string) Fault { return Fault{Panic: id} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(r, func(n *node) {
				if !r.strike(fault(n.id)) {
					t.Fatalf("%s is not in the tree", n.id)
				}
			})
		})
	}
}
