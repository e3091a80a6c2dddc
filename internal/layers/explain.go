package layers

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/initwire"
)

// Explain turns init's report of a failed start into an error with the cause and the remedy.
func Explain(stage initwire.Stage, errno unix.Errno) error {
	switch {
	case stage == initwire.StageStore:
		return fmt.Errorf("cannot create the store: %w; choose another store directory", errno)
	case stage == initwire.StageTrace:
		return fmt.Errorf("cannot trace the sandbox's processes: %w; ptrace must be allowed (kernel.yama.ptrace_scope 0 or 1), "+
			"and this program must not be traced with its children", errno)
	case stage == initwire.StageCredentials:
		return fmt.Errorf("cannot set the guests' user and capabilities: %w", errno)
	case stage == initwire.StageLandlock:
		return fmt.Errorf("cannot apply Landlock: %w; run without the landlock layer", errno)
	case stage == initwire.StageFilter && errno == unix.EBUSY:
		return fmt.Errorf("cannot install the seccomp filter: %w; this process is already under a seccomp listener, "+
			"and Linux allows only one: run it outside that sandbox", errno)
	case stage == initwire.StageFilter:
		return fmt.Errorf("cannot install the seccomp filter: %w; Linux 5.19 or later is needed, with seccomp allowed", errno)
	}
	return fmt.Errorf("cannot start the sandbox's first process: %w", errno)
}
