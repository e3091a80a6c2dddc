package actors

import (
	"time"

	"github.com/bvisor/bvisor/internal/initwire"
	"github.com/bvisor/bvisor/procfs"
	"github.com/bvisor/bvisor/vfs"
)

// LimitsOptions configures a sandbox's limits.
type LimitsOptions struct{}

// limitsActor accounts for what the guests use.
type limitsActor struct{ vital }

// The messages that the reader sends it.
type (
	// processStarted: the process may be running already.
	processStarted struct {
		command *Command
		pid     int
	}
	// processEnded comes before the command's outcome is settled.
	processEnded struct {
		command *Command
		event   initwire.Event
	}
	cloneRefused struct{ command *Command }
)

// prepare checks the options, and adds to what init is asked for.
func (*limitsActor) prepare(_ *Options, setup *initwire.Setup) error {
	setup.MaxTasks = 2048
	return nil
}

// describe tells the filesystem of the limits.
func (*limitsActor) describe(*vfs.Options, *procfs.Options) {}

// start runs before the driver does, once the rest of the sandbox exists.
func (*limitsActor) start() error { return nil }

func (*limitsActor) receive(message any) {
	switch m := message.(type) {
	case processEnded:
		if c := m.command; int(m.event.Tid) == c.pid {
			c.outcome.CPUTime, c.outcome.PeakMemory = time.Duration(m.event.Args[0]), int64(m.event.Args[1])
		}
	case cloneRefused:
		m.command.outcome.Limit = "pids"
	}
}

// close runs once the guests are dead, or when the start has failed at any point.
func (*limitsActor) close() error { return nil }
