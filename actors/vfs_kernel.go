package actors

import (
	"errors"
	"maps"

	"github.com/bvisor/bvisor/internal/init/ctl"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/layers"
	"github.com/bvisor/bvisor/procfs"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/kernel"
	"github.com/bvisor/bvisor/vfs/locks"
)

// This file is the VFS actor's part in the start of a sandbox under the kernel engine. It runs before the driver does.

// planMounts makes the engine, and adds to what init is asked for.
func (v *vfsActor) planMounts(files vfs.Options, setup *wire.Setup) (err error) {
	s := v.sandbox
	options, machine := &s.options, s.limits.machine()
	v.mounts, err = kernel.New(kernel.Options{
		Options: files, Dir: options.Policy.Dir, Workplaces: options.workplaces(), Exact: options.Engine == Auto && files.From == nil,
		ProcFiles:  func() map[string][]byte { return procfs.LimitFiles(machine) },
		ProcessOne: procfs.ProcessOneFiles(),
		Running:    func() bool { return len(s.commands) > 0 },
		Borrow:     s.init.Borrow,
	})
	if err != nil {
		return err
	}
	v.engine, v.locks, setup.Mounts = v.mounts, locks.NewSet(maps.Keys(s.tables)), v.mounts.Begin()
	return nil
}

// mount takes the launcher from its first mounts to the end of its start.
func (v *vfsActor) mount(init initClient) (ctl.Ready, error) {
	launcher, freeFD, err := init.AwaitMounting()
	if err != nil {
		return ctl.Ready{}, v.explain(err)
	}
	rest, err := v.mounts.MakeRoot(launcher, freeFD)
	if err == nil {
		err = init.Send(rest)
	}
	if err != nil {
		return ctl.Ready{}, err
	}
	ready, err := init.AwaitReady()
	return ready, v.explain(err)
}

// explain turns the refusal of a namespace or a mount into a reason against the engine.
func (v *vfsActor) explain(err error) error {
	if failed, found := errors.AsType[*ctl.MountError](err); found {
		return v.mounts.Explain(failed.Call, failed.Errno)
	}
	failed, found := errors.AsType[*layers.Failure](err)
	if found && (failed.Stage == wire.StageNamespaces || failed.Stage == wire.StageCredentials) {
		return &kernel.UnfitError{Cause: failed}
	}
	return err
}
