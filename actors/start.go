package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/init/ctl"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/layers"
	"github.com/bvisor/bvisor/internal/store"
	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/procfs"
	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/kernel"
	"github.com/bvisor/bvisor/vfs/view"
)

const hostname = "bvisor"

// Use says whether a sandbox has a layer.
type Use uint8

// The uses of a layer.
const (
	IfAvailable Use = iota
	Never
	Required
)

// Options configures a sandbox.
type Options struct {
	ID     string // for the log
	Engine Engine
	Policy view.Policy
	// Cred is the sandbox's user, and Real who the guests are to the kernel: either the same, or the caller.
	Cred, Real                    *cred.Cred
	StoreDir                      string
	Landlock, Namespaces, Cgroups Use
	Lifetime                      time.Duration
	Network                       NetworkOptions
	Limits                        LimitsOptions
	// Watched names native calls that an Interceptor is to see too.
	Watched []string
	Log     zerolog.Logger
	Hooks   Hooks
	Metrics metric.MeterProvider

	snapshot vfs.Snapshot // for a fork
	// A fork has its parent's family and choice.
	family *changes.Family
	choice Choice
}

// Start makes a sandbox. ctx bounds only the start.
func Start(ctx context.Context, options *Options) (*Sandbox, error) {
	if options.snapshot != nil {
		return startChosen(ctx, options)
	}
	chosen, known := *options, options.circumstances()
	for {
		var err error
		if chosen.choice, err = choose(options.Engine, known); err != nil {
			return nil, err
		}
		s, err := startChosen(ctx, &chosen)
		var refused bool
		if known.Obstacle, refused = obstacleIn(err); !refused {
			return s, err
		}
	}
}

// maxReplans bounds the new starts after the host has removed a directory between the plan and its mount.
const maxReplans = 8

func startChosen(ctx context.Context, options *Options) (*Sandbox, error) {
	s, err := start(ctx, options)
	for try := 0; try < maxReplans && kernel.HostChanged(err); try++ {
		s, err = start(ctx, options)
	}
	// A kernel that has Landlock can still refuse a ruleset. The filter depends on the layers, so start again.
	if f, failed := errors.AsType[*layers.Failure](err); failed && f.Stage == wire.StageLandlock && options.Landlock == IfAvailable {
		without := *options
		without.Landlock = Never
		return start(ctx, &without)
	}
	return s, err
}

func start(ctx context.Context, options *Options) (*Sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	parent, err := store.Parent(options.StoreDir, options.Limits.Memory > 0 && options.choice.Engine != Kernel)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{log: options.Log.With().Str("sandbox", options.ID).Logger(), directory: newDirectory(), done: make(chan struct{})}
	s.options, s.Choice = *options, options.choice
	if s.options.snapshot = nil; options.family == nil {
		s.options.family = changes.NewFamily()
	}
	if s.metrics, err = newMetrics(options.Metrics); err != nil {
		return nil, err
	}
	if s.init, err = ctl.Start(); err != nil {
		return nil, err
	}
	s.storePath = store.Reserve(parent)
	stop := context.AfterFunc(ctx, s.init.HangUp)
	err = s.build(options, parent)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = s.release() // the first error is the one that helps
		return nil, err
	}
	if options.Lifetime > 0 {
		s.expiry = s.afterLifetime(options.Lifetime, s.expire)
	}
	s.log.Debug().Str("store", s.storePath).Bool("namespaces", s.env.Layers.Namespaces).
		Str("engine", string(s.Choice.Engine)).Msg("sandbox started")
	s.installHooks(options.Hooks)
	s.metrics.sandboxes(+1)
	s.options.family.Join(s.Changes())
	go s.drive()
	return s, nil
}

func (s *Sandbox) build(options *Options, storeParent string) error {
	// The services prepare the start before their actors are spawned.
	s.env.Hostname, s.vfs.sandbox, s.network.sandbox, s.limits.sandbox = hostname, s, s, s
	setup, err := s.prepare(options)
	if err != nil {
		return err
	}
	mounts := s.Choice.Engine == Kernel
	if !mounts {
		if err := s.setUp(options.Watched, setup); err != nil {
			return err
		}
	}
	// Init takes a millisecond or two, so do the slow things meanwhile.
	rules, viewErr := s.compileView(options) // what the host lacks is the better error
	if mounts {
		if viewErr != nil {
			return viewErr
		}
		if err := s.setUpMounts(options, rules, setup); err != nil {
			return err
		}
	}
	system()
	store.Sweep(storeParent)

	var ready ctl.Ready
	if mounts {
		ready, err = s.vfs.mount(s.init)
	} else {
		ready, err = s.init.AwaitReady()
	}
	if err != nil {
		return err
	}
	env := &s.env
	s.reader.tasks = threads.NewTable(ready.Launcher, ready.Namespaced)
	env.Listener, env.Layers.Namespaces = notif.NewListener(ready.Listener), ready.Namespaced
	env.Layers.HostnameUnset = ready.HostnameUnset
	env.Init, env.Threads, env.Mail = s.init, s.reader.tasks.View, mail{s}
	s.vfs.adopt(ready.Store)
	s.network.adopt(ready.UDPSocket)
	s.limits.adopt(ready.SegmentTable)
	if err := cmp.Or(layers.Probe(ready.Launcher), viewErr); err != nil {
		return err
	}
	if options.Namespaces == Required && !ready.Namespaced {
		return fmt.Errorf("namespaces are required, but cannot be made here: %w; allow user namespaces, or do not require them",
			ready.WhyNoNamespaces)
	}
	if s.poller, err = newPoller(ready.Listener, s.init.FD()); err != nil {
		return err
	}
	s.spawnServices()
	if err := s.network.start(ready.Store); err != nil {
		return err
	}
	if s.Warnings, s.Places = rules.Warnings(), rules.Places(); mounts {
		err = s.vfs.mounts.Mounted(ready.Launcher, ready.Kept, ready.Listener)
	} else {
		err = s.startFiles(options, rules)
	}
	if err != nil {
		return err
	}
	return s.limits.start()
}

// spawnServices starts the root, and the actors that the sandbox has one of.
func (s *Sandbox) spawnServices() {
	s.spawn(&s.root.node, nil, KindSandbox, &s.root)
	s.spawn(&s.reader.node, &s.root.node, KindReader, &s.reader)
	s.spawn(&s.vfs.node, &s.root.node, KindVFS, &s.vfs)
	s.spawn(&s.network.node, &s.root.node, KindNetwork, &s.network)
	s.spawn(&s.limits.node, &s.root.node, KindLimits, &s.limits)
}

func (s *Sandbox) startFiles(options *Options, rules *view.View) error {
	if options.snapshot != nil {
		if err := s.borrowStores(options.snapshot); err != nil {
			return err
		}
	}
	files := s.fileOptions(options, rules)
	machine := s.limits.machine()
	for _, m := range rules.Places().Mounts() {
		machine.Mounts = append(machine.Mounts, procfs.Mount{Point: m.Target, ReadOnly: m.Mode == view.ReadOnly})
	}
	files.Listener, files.Proc = int(s.env.Listener), procfs.New(machine)
	return s.vfs.start(files)
}

// fileOptions returns the options that either engine takes.
func (s *Sandbox) fileOptions(options *Options, rules *view.View) vfs.Options {
	provided := s.network.files()
	maps.Copy(provided, procfs.SysFiles(s.limits.machine()))
	if places := rules.Places(); places != nil {
		placed := make(map[string][]byte, len(provided))
		for name, content := range provided {
			placed[path.Join(places.RealPath(path.Dir(name)), path.Base(name))] = content
		}
		provided = placed
	}
	return vfs.Options{
		View: rules, User: options.Cred, Real: options.Real, Store: s.storePath, Quota: s.limits.quota(),
		Descriptors: &s.descriptors, Provided: provided, From: options.snapshot,
	}
}

// setUpMounts is setUp for the kernel engine, whose filter depends on what it mounts.
func (s *Sandbox) setUpMounts(options *Options, rules *view.View, setup *wire.Setup) error {
	if err := s.vfs.planMounts(s.fileOptions(options, rules), setup); err != nil {
		return err
	}
	l := &s.env.Layers
	l.Mounts, l.HostObjects, l.Shares = true, s.vfs.mounts.ShowsHostObjects(), s.vfs.mounts.Shares()
	l.RealIDs = s.vfs.mounts.WhyFixedIDs() == ""
	watched := options.Watched
	if options.Hooks.Trace != nil {
		watched = append(slices.Clone(watched), syscalls.EveryCall)
	}
	l.SeesExec = options.Hooks.Exec != nil ||
		slices.ContainsFunc(watched, func(name string) bool { return name == syscalls.EveryCall || strings.HasPrefix(name, "execve") })
	// No socket of the host's can be reached through an overlay.
	l.ScopedUnix = !l.Shares
	s.env.Table, setup.Mounts.UnplannedExec = syscalls.TableFor(*l), !l.SeesExec
	setup.Landlock = layers.Landlock(setup.Landlock).WithoutFiles()
	return s.setUp(watched, setup)
}

// setUp adds the filters to a Setup, and sends it.
func (s *Sandbox) setUp(watched []string, setup *wire.Setup) error {
	with := s.env.Layers
	if !with.Mounts {
		setup.Filter = syscalls.Filter(with, watched)
	}
	if with.Namespaces = true; setup.Namespaces {
		setup.NSFilter = syscalls.Filter(with, watched)
	}
	return s.init.SetUp(setup)
}

func (s *Sandbox) compileView(options *Options) (*view.View, error) {
	if options.snapshot != nil {
		return options.snapshot.View(), nil
	}
	policy := options.Policy
	policy.Store, policy.KeepMounts = s.storePath, s.Choice.Engine == Kernel
	return view.New(policy)
}

// prepare works out what init must do.
func (s *Sandbox) prepare(options *Options) (*wire.Setup, error) {
	user := options.Real
	s.env.Real = user
	setup := &wire.Setup{
		Store: s.storePath, Hostname: hostname, Namespaces: options.Namespaces != Never,
		SwitchUser: user.Foreign, UID: user.UID, GID: user.GID, Groups: user.Groups,
	}
	if options.Landlock != Never {
		ruleset := layers.LandlockFor(layers.LandlockABI())
		setup.Landlock, s.env.Layers = ruleset, syscalls.Under(ruleset)
	}
	if options.Landlock == Required && layers.LandlockABI() == 0 {
		return nil, fmt.Errorf("landlock is required, but this kernel lacks it: %w; add landlock to its lsm= list, or do not require it",
			unix.ENOSYS)
	}
	if err := s.network.prepare(options, setup); err != nil {
		return nil, err
	}
	return setup, s.limits.prepare(options, setup)
}
