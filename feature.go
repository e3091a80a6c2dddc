package bvisor

// Feature is something that sandboxes need or can use, as [Doctor] found it.
type Feature struct {
	// Name is "store", "ptrace", "seccomp", "openat2", "guest-memory", "command", a [Layer],
	// "core-dump-block", "kernel-engine", "auto-takes-kernel", or "hard-" and a limit's name.
	Name string `json:"name"`
	// Required is set if no command runs without the feature.
	Required bool `json:"required"`
	Present  bool `json:"present"`
	// Detail says what was found, or why the feature is absent.
	Detail string `json:"detail"`
	// Cost is what an absence means, and Remedy how to end it. Both are empty if the feature is present.
	Cost   string `json:"cost,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}
