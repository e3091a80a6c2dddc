package actors

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/internal/network/egress"
	"github.com/bvisor/bvisor/internal/network/policy"
	"github.com/bvisor/bvisor/procfs"
	"github.com/bvisor/bvisor/syscalls"
)

// revokeTimeout is how long connections get to close after a change of rules.
const revokeTimeout = time.Second

var errUDPStaysInside = errors.New("this sandbox's UDP cannot leave its network namespace; start the sandbox with an allow rule that ends in /udp")

// NetworkOptions configures a sandbox's network.
type NetworkOptions = network.Settings

// networkActor answers the socket calls. It owns the stack, and is the stack's Driver.
type networkActor struct {
	vital
	stack *network.Stack
	udp   *int // the socket from init, until the stack has it

	tables netTables
}

// prepare checks the options, and adds to what init is asked for.
func (n *networkActor) prepare(options *Options, setup *wire.Setup) (err error) {
	settings := options.Network
	outbound := settings.Policy.AllowsUDP()
	n.sandbox.env.Layers.OutboundUDP, setup.UDPSocket = outbound, !outbound
	n.guardHooks(&settings.Egress)
	n.stack, err = network.New(settings)
	return err
}

// adopt takes over the socket that Setup.UDPSocket asked for, which is -1 without a network namespace.
func (n *networkActor) adopt(udp int) {
	if udp >= 0 {
		n.udp = &udp
	}
}

// start runs before the driver does. The stack keeps the files of unix sockets in the directory store.
func (n *networkActor) start(store int) error {
	host := network.Host{Driver: n, Directory: store, UDP: -1, UnixDatagrams: n.sandbox.env.Layers.ScopedUnix}
	host.Descriptors, host.CarryUDP = &n.sandbox.descriptors, n.sandbox.env.Layers.CarriesUDP()
	if n.udp != nil {
		host.UDP, n.udp = *n.udp, nil
	}
	return n.stack.Start(host)
}

// files returns the files that tell guests about their network, by path.
func (n *networkActor) files() map[string][]byte {
	files := procfs.InterfaceFiles()
	files["/etc/resolv.conf"], files["/etc/hosts"] = n.stack.ResolvConf(), network.Hosts(n.sandbox.env.Hostname)
	if authority := n.authority(); authority != nil {
		maps.Copy(files, authority.Files)
	}
	return files
}

func (n *networkActor) receive(message any) {
	call := message.(*syscalls.Call)
	call.Answer(syscalls.SocketCall{Call: call, Sockets: n.stack, AskVFS: n.sandbox.vfs.do}.Handle())
}

// close runs once the guests are dead, or when the start has failed at any point.
func (n *networkActor) close() error {
	if n.tables.stop(); n.stack != nil {
		n.stack.Close()
	}
	if n.udp != nil {
		return unix.Close(*n.udp)
	}
	return nil
}

func (n *networkActor) Post(f func()) { n.sandbox.post(&n.node, f) }

func (n *networkActor) Wake() { n.sandbox.wake() }

func (n *networkActor) Kill(tid int) {
	if thread := n.sandbox.threads[tid]; thread != nil {
		n.sandbox.request(&wire.Signal{Pid: thread.thread.Process.Pid, Signal: unix.SIGKILL})
	}
}

func (n *networkActor) Tables() (tables [][]int) {
	s := n.sandbox
	for table := range s.tables {
		tables = append(tables, table.Users())
	}
	// An event that has not been read may be the fork of a daemon, which alone holds its listener.
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.init.FD()), Events: unix.POLLIN}}, 0); ready != 0 || s.init.Buffered() {
		tables = append(tables, n.newcomers()...)
	}
	return tables
}

// newcomers asks the kernel for the threads that the tree does not have yet, by process.
func (n *networkActor) newcomers() (found [][]int) {
	known := n.sandbox.env.Threads
	visited := map[int]bool{}
	// The launcher is read twice, since it adopts the children of a process that exits meanwhile.
	for range 2 {
		delete(visited, known.Launcher)
		for queue := []int{known.Launcher}; len(queue) > 0; queue = queue[1:] {
			if pid := queue[0]; !visited[pid] {
				visited[pid] = true
				threads, children := familyOf(pid)
				queue = append(queue, children...)
				found = append(found, slices.DeleteFunc(threads, func(tid int) bool { return pid == known.Launcher || known.Thread(tid) != nil }))
			}
		}
	}
	return found
}

// familyOf returns a process's threads and children. One that has gone stands for its own thread.
func familyOf(pid int) (threads, children []int) {
	process := hostproc.Of(pid)
	if threads = process.Threads(); len(threads) == 0 {
		return []int{pid}, nil
	}
	for _, tid := range threads {
		children = append(children, process.Thread(tid).Children()...)
	}
	return threads, children
}

// SetNetworkPolicy changes the rules, and ends the connections that they refuse.
func (s *Sandbox) SetNetworkPolicy(ctx context.Context, rules *policy.Policy) error {
	n := &s.network
	if rules.HasHTTPRules() && n.authority() == nil {
		return egress.ErrNoAuthority
	}
	if rules.AllowsUDP() && !s.env.Layers.CarriesUDP() {
		return errUDPStaysInside
	}
	n.stack.SetPolicy(rules)
	if err := n.reviewGateway(ctx); err != nil {
		return err
	}
	deadline := time.Now().Add(revokeTimeout)
	for pause := time.Millisecond; ; pause *= 2 {
		var left int
		if err := s.do(&n.node, func() { left = n.stack.Revoke() }); err != nil || left == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the new network rules apply, but connections that they refuse are still open (%d); close the sandbox to end them", left)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Mappings returns the mapped ports.
func (s *Sandbox) Mappings() []network.Mapping { return s.network.stack.Mappings() }

// Dial connects to a guest's listener on a port, preferring the one at the given address.
func (s *Sandbox) Dial(ctx context.Context, preferred netip.Addr, port uint16) (net.Conn, error) {
	conn, err := s.network.stack.Dial(ctx, preferred, port)
	if err != nil && s.Err() != nil {
		return nil, s.Err()
	}
	return conn, err
}
