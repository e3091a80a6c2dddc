package doctor

import "strings"

// The names of the engines that are tried, as in bvisor.Engine.
const (
	kernel = "kernel"
	auto   = "auto"
)

// A Trial describes a sandbox to try.
type Trial struct {
	// Layer is required, and is its only layer. Engine, if it is set, is asked for with the usual layers instead.
	Layer, Engine string
}

// Choice is the engine that a tried sandbox had, and why.
type Choice struct{ Engine, Why string }

func kernelFeature(err error) Feature {
	f := Feature{
		Name: "kernel-engine", Detail: "overlayfs can serve guests' files; the disk limit is then hard",
		Cost:   "only the portable engine runs, which is slower at work on many files",
		Remedy: "run as root with CAP_SYS_ADMIN, or allow user namespaces; keep the store in memory, as in /dev/shm",
	}
	f = f.withOutcome(err)
	f.Detail = strings.TrimPrefix(f.Detail, "the kernel engine cannot be used: ")
	return f
}

// autoFeature is present if auto takes the kernel engine, which canRun says that the host has.
func autoFeature(choice Choice, err error, canRun bool) Feature {
	f := Feature{
		Name: "auto-takes-kernel", Cost: "auto is no quicker than the default",
		Remedy: "see kernel-engine, above",
	}
	if err != nil {
		return f.withOutcome(err)
	}
	f.Detail = "auto chooses the " + choice.Engine + " engine: " + choice.Why
	if choice.Engine == kernel {
		return f.withOutcome(nil)
	}
	if canRun {
		f.Remedy = "ask for the kernel engine by name, if that difference does not matter to your programs"
	}
	return f
}

// withKernelEngine amends the disk limit's feature, which is about the portable engine.
func (f Feature) withKernelEngine() Feature {
	if !f.Present {
		f.Detail = "under the portable engine, " + f.Detail + "; under the kernel engine it is hard"
		f.Remedy = "use the kernel engine, or " + f.Remedy
	}
	return f
}
