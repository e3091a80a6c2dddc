package bvisor

// Engine is what serves a sandbox's files. docs/engines.md lists the differences.
type Engine string

// The engines.
const (
	// PortableEngine answers every path call in the supervisor. It works everywhere.
	PortableEngine Engine = "portable"
	// KernelEngine leaves path calls to overlayfs, at nearly native speed. It takes root or user namespaces.
	// Where it cannot run, or cannot honour a setting, New fails with an error that wraps ErrEngine.
	KernelEngine Engine = "kernel"
	// AutoEngine is KernelEngine where programs get the same results from it, and otherwise PortableEngine.
	AutoEngine Engine = "auto"
)

// EngineChoice is the engine that a sandbox has, which is never AutoEngine, and the reason in words.
type EngineChoice struct {
	Engine Engine `json:"engine"`
	Why    string `json:"why"`
}
