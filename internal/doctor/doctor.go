// Package doctor finds out what this process can give its sandboxes, and says what each absence costs.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/layers"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/internal/store"
)

// Feature has the fields of bvisor.Feature, which documents them.
type Feature struct {
	Name                 string
	Required, Present    bool
	Detail, Cost, Remedy string
}

// The names of the optional layers, as in bvisor.Layer.
const (
	landlock   = "landlock"
	namespaces = "namespaces"
	cgroups    = "cgroups"
)

// Examine does the work of bvisor.Doctor. run starts a sandbox, runs Program in it and closes it.
// If the program fails, run returns a CommandError.
func Examine(ctx context.Context, storeDir string, run func(Trial) (Choice, error)) ([]Feature, error) {
	try := func(layer string) error {
		_, err := run(Trial{Layer: layer})
		return err
	}
	features, err := requiredFeatures(storeDir, func() error { return try("") })
	if err != nil || !features[len(features)-1].Present {
		return features, err
	}
	enforced := limits.Probe()
	features = append(features,
		landlockFeature(layers.LandlockABI()).withOutcome(try(landlock)),
		namespacesFeature.withOutcome(try(namespaces)),
		cgroupsFeature.withOutcome(try(cgroups)),
		coreFeature(),
		userFeature.withOutcome(account.MaySwitch()),
	)
	_, refusal := run(Trial{Engine: kernel})
	choice, err := run(Trial{Engine: auto})
	features = append(features, kernelFeature(refusal), autoFeature(choice, err, refusal == nil))
	for _, e := range enforced {
		f := limitFeature(e)
		if e.Limit == limits.Disk && refusal == nil {
			f = f.withKernelEngine()
		}
		features = append(features, f)
	}
	return features, ctx.Err()
}

// withOutcome completes a feature with the outcome of trying it.
func (f Feature) withOutcome(err error) Feature {
	var failure *layers.Failure
	switch f.Present = err == nil; {
	case f.Present:
		f.Cost, f.Remedy = "", ""
	case errors.As(err, &failure):
		f.Detail, f.Remedy = failure.Cause, failure.Remedy
	default:
		// The error is bvisor.New's. Drop its words about requiring the layer, and its remedy.
		f.Detail = strings.NewReplacer(" are required, but ", " ", " is required, but ", ": ").Replace(err.Error())
		if end := strings.LastIndex(f.Detail, "; "); end > 0 {
			f.Detail = f.Detail[:end]
		}
	}
	return f
}

// requiredFeatures lists them in the order in which a command needs them, up to the first that is absent.
func requiredFeatures(storeDir string, run func() error) (features []Feature, _ error) {
	parent, err := store.Parent(storeDir, false)
	failed, lacking := wire.StageStore, wire.StageStore
	if err == nil {
		var failure *layers.Failure
		if err, failed, lacking = run(), 0, 0; errors.As(err, &failure) {
			failed, lacking = failure.Stage, failure.Lacking
		}
	}
	for _, step := range []struct {
		stage        wire.Stage
		name, detail string
	}{
		{wire.StageStore, "store", fmt.Sprintf("changed files are kept in %q", parent)},
		{wire.StageTrace, "ptrace", "the sandbox's init can trace its guests"},
		{wire.StageFilter, "seccomp", "system calls can be sent to the supervisor"},
		{wire.StageOpenat2, "openat2", "the supervisor can open host files without following symlinks"},
		{wire.StageGuestMemory, "guest-memory", "the supervisor can read and write the arguments of guests' calls"},
	} {
		f := Feature{Name: step.name, Required: true, Detail: step.detail, Cost: "no sandbox can start",
			Remedy: "choose a store directory that is writable and allows exec"}
		if step.stage == lacking {
			return append(features, f.withOutcome(err)), nil
		}
		if failed == 0 || step.stage < failed {
			features = append(features, f.withOutcome(nil))
		}
	}
	if err != nil && !errors.As(err, new(CommandError)) {
		return nil, err
	}
	return append(features, commandFeature.withOutcome(err)), nil
}

func landlockFeature(abi int) Feature {
	detail := fmt.Sprintf("version %d: the kernel itself refuses guests' writes to the host", abi)
	if !layers.LandlockFor(abi).ScopesUnix() {
		detail += "; unix datagram sockets need version 9"
	}
	return Feature{
		Name: landlock, Detail: detail,
		Cost:   "interception alone keeps guests from the host's files, and they get no unix datagram sockets",
		Remedy: "use a kernel with CONFIG_SECURITY_LANDLOCK and landlock in its lsm= list, and allow the landlock calls in any container",
	}
}

var namespacesFeature = Feature{
	Name: namespaces, Detail: "guests have their own PID, IPC, UTS and network namespaces",
	Cost: "guests have the host's process ids, a signal's target is checked just before the call rather than during it, and sendmsg and recvmsg are slower",
	Remedy: "allow user namespaces (user.max_user_namespaces, and on Ubuntu an AppArmor profile with \"userns\"); " +
		"in a container, allow clone with namespace flags",
}

var userFeature = Feature{
	Name: "user-switch", Detail: "--user gives guests that user's real ids",
	Cost:   "--user gives an emulated user: guests keep the caller's ids on the host, with no more rights over its files than both users have",
	Remedy: "run as root with CAP_SYS_PTRACE (docker run --cap-add SYS_PTRACE), or start the whole program as that user",
}

const cgroupRemedy = "set BVISOR_CGROUP to a cgroup v2 that this user may write and that holds no process, " +
	"or in cgroup v1 run in a cgroup that this user may write"

var cgroupsFeature = Feature{
	Name: cgroups, Detail: "a cgroup can be made for each sandbox",
	Cost: "memory and CPU limits are sampled", Remedy: cgroupRemedy,
}

func limitFeature(e limits.Enforcement) Feature {
	f := Feature{Name: "hard-" + e.Limit + "-limit", Present: e.Hard, Detail: e.How}
	if e.Hard {
		return f
	}
	if e.Why != "" {
		f.Detail += " (" + e.Why + ")"
	}
	f.Cost, f.Remedy = "guests can pass the limit until the next sample", cgroupRemedy
	if e.Limit == limits.Disk {
		f.Remedy = "keep the store on a filesystem of its own, or one with a quota"
	}
	return f
}

func coreFeature() Feature {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_CORE, &limit)
	return describeCores(limit.Max, hostproc.Sysctl("kernel/core_pattern")) // if it is masked, assume a file
}

// describeCores says whether a guest's crash can reach a handler on the host. A limit of 1 stops a
// dump to a file or a pipe, 0 only one to a file, and nothing stops one to a socket.
func describeCores(hardLimit uint64, pattern string) Feature {
	f := Feature{
		Name: "core-dump-block", Detail: "a guest that crashes leaves no core dump",
		Cost: "a guest that crashes can make the host's crash handler run and keep its core",
	}
	switch {
	case strings.HasPrefix(pattern, "@"):
		f.Remedy = "have the handler heed the crashed process's RLIMIT_CORE, or set kernel.core_pattern to a file or a pipe"
		return f.withOutcome(errors.New("kernel.core_pattern names a socket, for which the kernel applies no limit"))
	case strings.HasPrefix(pattern, "|") && hardLimit == 0:
		f.Remedy = "start this program with a hard RLIMIT_CORE of at least 1"
		return f.withOutcome(errors.New("kernel.core_pattern names a program, and the hard RLIMIT_CORE is 0"))
	}
	return f.withOutcome(nil)
}
