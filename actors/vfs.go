package actors

import (
	"cmp"
	"errors"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/errand"
	"github.com/bvisor/bvisor/internal/follow"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/kernel"
	"github.com/bvisor/bvisor/vfs/locks"
	"github.com/bvisor/bvisor/vfs/portable"
)

// copyPause is how often the API asks again while a large file is being copied up.
const copyPause = 2 * time.Millisecond

// vfsActor owns the filesystem and the file locks, so no guest can race one of its lookups.
type vfsActor struct {
	vital
	engine vfs.Engine
	// One of these is the same engine, as guests' calls need it.
	calls  *portable.FS
	mounts *kernel.Engine
	locks  *locks.Set
	store  *int // the descriptor from init, until the portable engine has it

	// These are nil under the kernel engine.
	errands  *errand.Runner
	follower *follow.Follower
	// This is empty under the portable one.
	mappings kernel.Mappings
}

// adopt takes over the descriptor of the store that init has made.
func (v *vfsActor) adopt(store int) { v.store = &store }

// start runs before the driver does. It fills in the options that connect the engine to this actor.
func (v *vfsActor) start(options vfs.Options) error {
	options.StoreFD, v.store = *v.store, nil
	options.Post = func(work func()) { v.sandbox.post(&v.node, work) }
	v.startErrands(options.Post)
	options.Follow = v.follower.Start
	engine, err := portable.New(options)
	if err != nil {
		return err
	}
	v.engine, v.calls, v.locks = engine, engine, locks.NewSet(maps.Keys(v.sandbox.tables))
	return nil
}

func (v *vfsActor) receive(message any) {
	switch m := message.(type) {
	case *syscalls.Call:
		v.handle(m)
	case *wire.Event:
		v.handleEvent(m)
	case forked:
		v.forked(m)
	case *notif.Notification:
		v.errands.Answer(m)
	case commandEnded:
		if v.mounts != nil {
			v.mounts.AfterCommand()
			for _, p := range v.mappings.Of(m.command) {
				v.checkMappings(p)
			}
		} else if v.calls != nil && v.sandbox.env.Threads.Count() == 0 {
			v.calls.GuestsGone()
		}
	case tableEnded:
		v.locks.TableEnded(m.table)
	}
}

func (v *vfsActor) handle(call *syscalls.Call) {
	if v.mounts != nil {
		v.answer(call, syscalls.MountCall{Call: call, FS: v.mounts.For(call.Caller()), Locks: v.locks, Mappings: &v.mappings}.Handle())
		return
	}
	op := v.calls.Begin(call.Caller())
	defer op.End() // after the answer, so that the guest does not wait for it
	v.answer(call, syscalls.FileCall{Call: call, FS: op, Locks: v.locks, Errands: v.errands}.Handle())
}

func (v *vfsActor) answer(call *syscalls.Call, verdict syscalls.Verdict) {
	if added := call.Answer(verdict); added.File != nil {
		table := call.Thread.Files()
		v.locks.Opened(table, added.FD, added.File)
		v.sandbox.tables[table].send(added)
	}
}

// do is for another actor that needs an operation on the files.
func (v *vfsActor) do(caller vfs.Caller, operation func(vfs.Files) error) (err error) {
	err = unix.EIO // unless it runs to its end
	v.ask(func() { err = v.engine.Do(caller, operation) })
	return err
}

// beforeCommand is do for the search for a command's directory and program.
func (v *vfsActor) beforeCommand(user *cred.Cred, search func(vfs.Files) error) (err error) {
	err = unix.EIO
	v.ask(func() { err = v.engine.BeforeCommand(vfs.Caller{Cred: user}, search) })
	return err
}

// reset runs as the actor, when there are no guests.
func (v *vfsActor) reset() error {
	v.locks = locks.NewSet(maps.Keys(v.sandbox.tables))
	return v.engine.Reset()
}

// close runs once the guests are dead, or when the start has failed at any point.
func (v *vfsActor) close() {
	v.errands.Close()
	v.follower.Close()
	if v.engine != nil {
		v.engine.Close()
	}
	if v.store != nil {
		sys.UnlockAndClose(*v.store) // a killed init has not unlocked it
	}
}

// User returns who the API acts as, and commands by default.
func (s *Sandbox) User() *cred.Cred { return s.options.Cred }

// Files runs an operation on the sandbox's files, as its user. It may be run more than once.
func (s *Sandbox) Files(operation func(vfs.Files) error) error { return s.FilesAs(nil, operation) }

// FilesAs is Files as another user, unless that is nil.
func (s *Sandbox) FilesAs(user *cred.Cred, operation func(vfs.Files) error) error {
	return s.withEngine(func(engine vfs.Engine) error {
		if err := s.Expiring(); err != nil {
			return err
		}
		return engine.Do(vfs.Caller{Cred: cmp.Or(user, s.options.Cred)}, operation)
	})
}

// withEngine runs work as the VFS actor, and again for as long as it has to wait for a copy.
func (s *Sandbox) withEngine(work func(vfs.Engine) error) error {
	for {
		var failure error
		err := s.do(&s.vfs.node, func() { failure = work(s.vfs.engine) })
		switch {
		case err != nil || failure == nil:
			return err
		case s.Err() != nil: // init may have removed the store from under the operation
			return s.Err()
		case !errors.Is(failure, vfs.ErrCopyInProgress):
			return failure
		}
		time.Sleep(copyPause)
	}
}
