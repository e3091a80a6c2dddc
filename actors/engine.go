package actors

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/bvisor/bvisor/internal/store"
	"github.com/bvisor/bvisor/vfs/kernel"
)

// Engine names what serves a sandbox's filesystem.
type Engine string

// The engines, and the request for whichever suits.
const (
	Portable Engine = "portable"
	Kernel   Engine = "kernel"
	Auto     Engine = "auto"
)

// Choice is the engine that a sandbox has, and why.
type Choice struct {
	Engine Engine
	Why    string
}

// ErrEngine is wrapped by the errors that say why the kernel engine cannot be used.
var ErrEngine = kernel.ErrUnfit

// circumstances are all that the choice of an engine depends on.
type circumstances struct {
	// Privileged says that mounts take no user namespace.
	Privileged bool
	// NoUserXattrs says that a tmpfs cannot have user.* attributes.
	NoUserXattrs bool
	// Obstacle is why a start under the kernel engine has failed, if one has been tried.
	Obstacle string

	NoNamespaces, StoreOnDisk bool
	// OtherUser says that the sandbox's user is not the caller, and EmulatedUser that guests cannot really be that user.
	OtherUser, EmulatedUser bool
	TraceHook, Faults       bool
	Shares, Limited         bool
}

// choose decides on an engine. A request for the kernel engine that cannot be met is an error.
func choose(wanted Engine, c circumstances) (Choice, error) {
	var obstacle string
	switch {
	case wanted == "":
		return Choice{Portable, "it is the default"}, nil
	case wanted == Portable:
		return Choice{Portable, "it was asked for"}, nil
	case c.NoNamespaces:
		obstacle = "it needs the namespaces layer, which is turned off"
	case c.EmulatedUser:
		obstacle = "it needs guests that really are the chosen user, which takes root with CAP_SYS_PTRACE"
	case c.StoreOnDisk:
		obstacle = "it keeps changed files in memory, and the store directory is on a disk"
	default:
		obstacle = c.Obstacle
	}
	if wanted == Kernel && obstacle != "" {
		return Choice{}, fmt.Errorf("%w: %s; use the portable engine, or auto", ErrEngine, obstacle)
	}
	why := ""
	switch {
	case wanted == Kernel:
		return Choice{Kernel, "it was asked for"}, nil
	case obstacle != "":
		why = fmt.Sprintf("%v: %s", ErrEngine, obstacle)
	case c.TraceHook:
		why = "a trace hook is to see every call"
	case c.Faults:
		why = "faults are to be put in the way of calls"
	case !c.Privileged:
		why = "without CAP_SYS_ADMIN, the kernel engine would show other users' files as nobody's"
	case c.NoUserXattrs:
		why = "under the kernel engine, changed files might have no user.* attributes, which take Linux 6.6"
	case c.OtherUser:
		why = "under the kernel engine, guests that start as another user could not become root"
	case c.Shares:
		why = "under the kernel engine, guests and the host could use each other's new FIFOs in a shared path"
	case c.Limited:
		why = "under the kernel engine, runtimes could not read the memory and CPU limits, and files would count as memory"
	default:
		return Choice{Kernel, "this host can mount overlays, and no setting needs the portable engine"}, nil
	}
	return Choice{Portable, why}, nil
}

func (o *Options) circumstances() circumstances {
	if o.Engine == "" || o.Engine == Portable {
		return circumstances{} // spare the default the system calls
	}
	return circumstances{
		Privileged: kernel.Privileged(), NoUserXattrs: !kernel.HasUserXattrs(), NoNamespaces: o.Namespaces == Never,
		StoreOnDisk: o.snapshot == nil && o.StoreDir != "" && store.OnDisk(o.StoreDir),
		OtherUser:   o.Cred.Foreign, EmulatedUser: o.Cred != o.Real,
		TraceHook: o.Hooks.Trace != nil, Faults: len(o.Watched) > 0,
		Shares: o.Policy.Shares(), Limited: o.Limits.Memory > 0 || o.Limits.CPUs > 0,
	}
}

// obstacleIn returns why an error keeps the kernel engine from being used, if it does.
func obstacleIn(err error) (obstacle string, found bool) {
	unfit, found := errors.AsType[*kernel.UnfitError](err)
	if !found {
		return "", false
	}
	return unfit.Reason(), true
}

// workplaces returns the directories in which guests are likely to write.
func (o *Options) workplaces() []string {
	p := &o.Policy
	places := append([]string{p.Dir, "/var/tmp"}, p.Expose...)
	if filepath.IsAbs(p.GuestHome) {
		places = append(places, filepath.Clean(p.GuestHome))
	}
	return places
}
