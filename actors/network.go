package actors

import (
	"github.com/bvisor/bvisor/internal/initwire"
	"github.com/bvisor/bvisor/syscalls"
)

// NetworkOptions configures a sandbox's network.
type NetworkOptions struct{}

// networkActor answers the socket calls.
type networkActor struct{ vital }

// prepare checks the options, and adds to what init is asked for.
func (*networkActor) prepare(*Options, *initwire.Setup) error { return nil }

// adopt takes over the sockets that Setup.Sockets asked for, if there is a network namespace.
func (*networkActor) adopt([]int) {}

// start runs before the driver does, once the rest of the sandbox exists.
func (*networkActor) start() error { return nil }

func (n *networkActor) receive(message any) { n.handle(message.(*syscalls.Call)) }

// close runs once the guests are dead, or when the start has failed at any point.
func (*networkActor) close() error { return nil }
