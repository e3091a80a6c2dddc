// Package kernel is the engine that leaves path calls to the kernel. The guests have a mount namespace, in which
// overlayfs shows the host's files beneath a tmpfs of their changes.
//
// Package plan says what to mount, and the launcher mounts it. After that the engine keeps the masks up to date, reads
// the changes out of the upper layers, and does the few operations that the API and the other actors need.
//
// Errors are errnos, and zero is success, as in package vfs.
package kernel

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/kernel/plan"
	"github.com/bvisor/bvisor/vfs/kernel/store"
	"github.com/bvisor/bvisor/vfs/view"
)

const (
	// maxInodes bounds a sandbox's files, each of which takes about a kibibyte of the kernel's memory.
	maxInodes = 1 << 20
	// minInodes is what the smallest disk limit allows.
	minInodes = 4096
	// bytesPerInode is how much of a disk limit allows one more.
	bytesPerInode = 1 << 10
	// noLimit is more bytes than any tmpfs can hold. One that was mounted with a size cannot lose it.
	noLimit = 1 << 50
)

// Privileged reports whether this process can mount without a user namespace.
var Privileged = sync.OnceValue(func() bool {
	const firstUserNamespace = 0xeffffffd
	var sets [2]unix.CapUserData
	st, errno := host.StatAt(unix.AT_FDCWD, hostproc.Self.Path("ns/user"), 0)
	return unix.Geteuid() == 0 && (errno == unix.ENOENT || errno == 0 && st.Ino == firstUserNamespace) &&
		unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil &&
		sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
})

// Options configures an engine. Of vfs.Options it does not use StoreFD, Listener, Proc or the quota's meter.
type Options struct {
	vfs.Options
	// Dir is the working directory, and Workplaces are all those in which guests are likely to write.
	Dir        string
	Workplaces []string
	// Exact refuses a plan under which some of the host's files would behave differently.
	Exact bool
	// ProcFiles returns the files that take the place of those at the top of /proc, by name.
	ProcFiles func() map[string][]byte
	// ProcessOne has the files that are shown in place of the launcher's, by their path in /proc/1.
	ProcessOne map[string][]byte
	// Running reports whether the sandbox has any guest.
	Running func() bool
	// Borrow returns a copy of one of init's descriptors.
	Borrow func(fd int) (int, error)
}

// Engine is one sandbox's filesystem. It implements vfs.Engine once it has been through the steps of a start:
// New, Begin, MakeRoot and Mounted.
type Engine struct {
	options    Options
	privileged bool
	fixedIDs   string // see WhyFixedIDs
	host       *host.Tree
	planner    *plan.Planner
	plan       *plan.Plan
	drift      *plan.Drift
	script     *plan.Script

	store *store.Store
	// overhead is what the masks take of the tmpfs.
	overhead int64
	root     int   // the guests' root directory
	contexts []int // in init, a descriptor that reconfigures each overlay
	procDev  uint64
	// forGuests is where host files that the embedder may lock are opened, on their way to a guest.
	forGuests *hostfile.Table

	history history
	// changed is set when the upper layers may have changed since history was last brought up to date.
	changed bool
	pins    pins
	// unsettled is the last rename that was left to the kernel, until its outcome has been looked at.
	unsettled *move
	// While moves are paused, shownAt keeps the answer of movedDirs.
	movesPaused bool
	shownAt     map[string]string
	resets      *atomic.Uint64
	// lent are the files that the API has been given. Each keeps part of an overlay in the kernel's cache.
	lent []*hostfile.File
}

// New plans the mounts. If the view cannot be enforced with them, the error wraps ErrUnfit.
func New(options Options) (*Engine, error) {
	e := &Engine{options: options, privileged: Privileged(), root: -1, history: newHistory(), resets: new(atomic.Uint64)}
	if options.User.Foreign && !e.privileged {
		return nil, plan.Unfit("running as another user takes CAP_SYS_ADMIN")
	}
	e.fixedIDs = e.whyNotRoot()
	var err error
	if e.host, err = options.View.Places().NewTree(); err != nil {
		return nil, err
	}
	e.planner, err = plan.NewPlanner(plan.Options{
		View: options.View, User: options.User, Privileged: e.privileged, Provided: e.provided(),
		Workplaces: realPaths(options.View.Places(), options.Workplaces), StoreParents: plan.StoreParents(path.Dir(options.Store)),
	})
	if err == nil {
		e.plan, err = e.planner.Plan(e.host)
	}
	if err == nil {
		err = e.planUsers()
	}
	if err == nil && options.Exact && e.plan.Compromise != "" {
		err = plan.Unfit("%s", e.plan.Compromise)
	}
	if err != nil {
		e.host.Close()
		return nil, err
	}
	e.drift = plan.NewDrift(e.planner, options.View.Places().RealPath(options.Dir))
	return e, nil
}

func realPaths(places *view.Places, paths []string) (real []string) {
	if !Privileged() { // no other plan uses them
		for _, name := range paths {
			real = append(real, places.RealPath(name))
		}
	}
	return real
}

// ShowsHostObjects reports whether any of the host's own files is mounted, so that a lock or a mode would be real.
func (e *Engine) ShowsHostObjects() bool {
	return slices.ContainsFunc(e.plan.Mounts, func(m *plan.Node) bool {
		return m.Mount == plan.Shared || m.Mount == plan.ReadOnly && !host.Within(m.Path, "/sys")
	})
}

// Shares reports whether guests can change any of the host's files.
func (e *Engine) Shares() bool {
	return slices.ContainsFunc(e.plan.Mounts, func(m *plan.Node) bool { return m.Mount == plan.Shared })
}

// Begin returns what init needs for its Setup.
func (e *Engine) Begin() wire.Mounts {
	e.script = plan.Begin(e.options.Store)
	capabilities := e.options.User.Sets().Permitted
	if e.fixedIDs != "" {
		capabilities &= cred.FileCapabilities
	}
	if e.Shares() { // with this one, a write would not clear a host file's setuid bit
		capabilities &^= 1 << unix.CAP_FSETID
	}
	return wire.Mounts{First: e.script.Calls, UserNamespace: !e.privileged, Capabilities: capabilities}
}

// MakeRoot fills the tmpfs that the launcher has mounted, and returns the calls that mount the rest. freeFD is the
// number that the launcher's next descriptor will get.
func (e *Engine) MakeRoot(launcher, freeFD int) (*wire.MakeRoot, error) {
	fd, errno := host.OpenAt(unix.AT_FDCWD, hostproc.Of(launcher).Path("cwd"), unix.O_PATH|unix.O_DIRECTORY, 0)
	if errno != 0 {
		return nil, plan.Unfit("the sandbox's tmpfs is out of reach: %w", errno)
	}
	e.store = store.New(fd, e.privileged)
	procFiles := e.options.ProcFiles()
	if err := cmp.Or(e.store.Create(e.plan, e.host), e.writeProcFiles(procFiles), e.store.CreateProcessOne(e.options.ProcessOne)); err != nil {
		return nil, err
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil {
		return nil, err
	}
	e.overhead, _ = e.store.Usage()
	size := cmp.Or(e.options.Quota.Size, noLimit)
	if from, isFork := e.options.From.(*snapshot); isFork {
		if err := e.startFrom(from, size); err != nil {
			return nil, fmt.Errorf("copy the sandbox's files: %w", err)
		}
	}
	first := len(e.script.Calls)
	e.script.Finish(e.plan, plan.Mounting{
		Privileged: e.privileged, FreeFD: freeFD, ProcFiles: slices.Sorted(maps.Keys(procFiles)),
		Bytes: e.overhead + size, Inodes: int64(fs.Files-fs.Ffree) + min(max(size/bytesPerInode, minInodes), maxInodes),
	})
	return &wire.MakeRoot{Calls: e.script.Calls[first:]}, nil
}

// Explain returns the error for one of the launcher's calls that has failed.
func (e *Engine) Explain(call int, errno unix.Errno) error { return e.script.Explain(call, errno) }

// Mounted ends the start. contexts are the descriptors that the calls have left in init, and listener is
// as in vfs.Options.
func (e *Engine) Mounted(launcher int, contexts []int, listener int) error {
	e.forGuests = hostfile.NewTable(listener)
	var errno unix.Errno
	if e.root, errno = host.OpenAt(unix.AT_FDCWD, hostproc.Of(launcher).Path("root"), unix.O_PATH|unix.O_DIRECTORY, 0); errno != 0 {
		return plan.Unfit("the guests' root is out of reach: %w", errno)
	}
	st, errno := host.StatAt(e.root, "proc", 0)
	if errno != 0 {
		return errno
	}
	e.procDev, e.contexts, e.script, e.options.From = host.IDOf(st).Dev, contexts, nil, nil
	e.history.since = time.Now().UnixNano()
	for _, m := range e.overlays() {
		e.take(m.Path, nil, true)
	}
	return nil
}

func (e *Engine) writeProcFiles(files map[string][]byte) error {
	for name, content := range files {
		if err := e.store.WriteFile(plan.Covers+"/"+name, content); err != nil {
			return err
		}
	}
	return nil
}

// ReplaceNetFile changes a file of /proc/net.
func (e *Engine) ReplaceNetFile(name string, content []byte) error {
	return e.store.ReplaceNetFile(name, content)
}

func (e *Engine) overlays() []*plan.Node {
	return slices.DeleteFunc(slices.Clone(e.plan.Mounts), func(m *plan.Node) bool { return m.Mount != plan.Overlay })
}

// upperOf returns where a path of an overlay is in the store, or "" for a path on another kind of mount.
func (e *Engine) upperOf(name string) string {
	m := e.plan.MountOf(name)
	if m == nil || m.Mount != plan.Overlay {
		return ""
	}
	return upperIn(m, name)
}

func upperIn(overlay *plan.Node, name string) string {
	return path.Join(plan.Of(plan.Uppers, overlay.Layer), name[len(overlay.Path):])
}

// Usage returns the bytes that guests have stored, and whether they can store no more. Any goroutine may call
// it, until Close.
func (e *Engine) Usage() (used int64, full bool) {
	used, full = e.store.Usage()
	return max(0, used-e.overhead), full
}

// BeforeCommand implements vfs.Engine. It has the overlays show the host as it is now.
func (e *Engine) BeforeCommand(caller vfs.Caller, search func(vfs.Files) error) error {
	e.beforeChange()
	if err := e.refresh(); err != nil {
		return err
	}
	_ = e.writeProcFiles(e.options.ProcFiles()) // on a full disk the old figures stay
	return search(e.For(caller))
}

// AfterCommand comes when a command's first process has ended, and again when its last has.
func (e *Engine) AfterCommand() {
	e.changed = true
	e.catchUp()
}

// refresh fails, and so keeps a command from starting, for as long as the host has a name for a hidden file that would show, or
// the mounts cannot show what it has.
func (e *Engine) refresh() error {
	if err := e.drift.CheckSecrets(); err != nil {
		return err
	}
	if err := e.showHost(); err != nil {
		return fmt.Errorf("show the host's changes: %w", err)
	}
	return e.drift.CheckMounts(e.plan, e.host)
}

// showHost is for a moment at which a host edit that has already been made must show.
func (e *Engine) showHost() error {
	e.catchUp()
	now := time.Now().UnixNano()
	if e.plan.Outdated() {
		next, err := e.planner.Plan(e.host)
		if err != nil {
			return err
		}
		// On a full disk the old masks stay. They hide no less, and guests must be able to run rm.
		if err = e.store.Update(e.plan, next, e.host); err == nil {
			e.plan = next
		} else if _, full := e.store.Usage(); !full {
			return err
		}
	}
	e.history.since = now
	return e.dropCaches()
}

// dropCaches has each overlay forget what it has looked up, as far as nothing holds that open.
func (e *Engine) dropCaches() error { return e.reconfigure(e.contexts) }

// dropCacheOf is dropCaches for one overlay.
func (e *Engine) dropCacheOf(overlay *plan.Node) error {
	at := slices.Index(slices.DeleteFunc(e.overlays(), func(m *plan.Node) bool { return m.Bare }), overlay)
	if at < 0 {
		return nil
	}
	return e.reconfigure(e.contexts[at : at+1])
}

func (e *Engine) reconfigure(contexts []int) error {
	for _, number := range contexts {
		fd, err := e.options.Borrow(number)
		if err != nil {
			return err
		}
		err = unix.FsconfigReconfigure(fd)
		if sys.Close(fd); err != nil {
			return err
		}
	}
	return nil
}

// Do implements vfs.Engine. The API sees the host as it is now.
func (e *Engine) Do(caller vfs.Caller, operation func(vfs.Files) error) error {
	if caller.Tid != 0 {
		return operation(e.For(caller))
	}
	if err := e.refresh(); err != nil {
		return err
	}
	defer e.catchUp()
	return operation(e.For(caller))
}

// Changes implements vfs.Engine.
func (e *Engine) Changes() changes.Source { return source{e} }

// Import implements vfs.Engine.
func (e *Engine) Import() changes.Target { return newImporter(e) }

// Close implements vfs.Engine. It may come at any step of a start.
func (e *Engine) Close() {
	sys.Close(e.root)
	if e.forGuests != nil {
		e.forGuests.Close()
	}
	if e.store != nil {
		e.store.Close()
	}
	e.host.Close()
}
