package network

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network/policy"
	"github.com/bvisor/bvisor/internal/sys"
)

const (
	inboundBatch = 16
	inboundPause = 10 * time.Millisecond
)

type mappedPort struct {
	Mapping
	fd int
}

// inbound brings connections into the sandbox, from mapped ports and from Dial.
type inbound struct {
	bg       *background
	handles  *handles
	poller   *poller
	sockets  *socketTable
	sweeper  *sweeper
	queues   *acceptQueues
	ports    *portTable
	attempts *attempts
	tcp      *tcpConnector

	mapped      []*mappedPort
	mappedMutex sync.Mutex // held to add to mapped, and to read it off the driver
}

func (in *inbound) openPorts(list []string) error {
	for _, text := range policy.SplitList(list) {
		m, err := parseMapping(text)
		if err == nil {
			err = in.openPort(m)
		}
		if err != nil {
			return fmt.Errorf("port mapping %q: %w", text, err)
		}
	}
	return nil
}

func (in *inbound) openPort(m Mapping) error {
	port, err := listenFor(m)
	if err == nil {
		in.add(port)
	}
	return err
}

func (in *inbound) add(port *mappedPort) {
	in.mappedMutex.Lock()
	defer in.mappedMutex.Unlock()
	in.mapped = append(in.mapped, port)
}

func listenFor(m Mapping) (*mappedPort, error) {
	family := familyOf(m.Host.Addr())
	fd, err := unix.Socket(family, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err == nil {
		err = unix.Bind(fd, sockaddrOf(family, m.Host))
	}
	if err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		sys.Close(fd)
		return nil, fmt.Errorf("listen on %s: %w; choose another, or port 0 for a free one", m.Host, err)
	}
	return &mappedPort{Mapping{realAddress(fd), m.Guest}, fd}, nil
}

func (in *inbound) mappings() []Mapping {
	in.mappedMutex.Lock()
	defer in.mappedMutex.Unlock()
	var list []Mapping
	for _, m := range in.mapped {
		list = append(list, m.Mapping)
	}
	return list
}

func (in *inbound) start() error {
	for _, m := range in.mapped {
		if errno := in.watchPort(m); errno != 0 {
			return errno
		}
	}
	return nil
}

func (in *inbound) close() {
	for _, m := range in.mapped {
		sys.Close(m.fd)
	}
}

func (in *inbound) watchPort(m *mappedPort) unix.Errno {
	return in.poller.watch(m.fd, unix.EPOLLIN, func() { in.servePort(m) })
}

func (in *inbound) servePort(m *mappedPort) {
	var errno unix.Errno
	for i := 0; i < inboundBatch && errno == 0; i++ {
		errno = in.acceptOne(m)
	}
	if errno != 0 && errno != unix.EAGAIN || in.watchPort(m) != 0 {
		// Out of descriptors: the connections wait in the port's backlog.
		time.AfterFunc(inboundPause, func() { in.bg.post(func() { in.servePort(m) }) })
	}
}

// acceptOne accepts a connection on a mapped port. It then connects to the guest's listener, to
// make that ready; when the guest accepts, it gets the outside connection instead.
func (in *inbound) acceptOne(m *mappedPort) unix.Errno {
	// Outside clients wait unless the handles could still double, so that they cannot use up the guests'.
	if in.sweeper.makeRoom() != 0 || in.queues.count > 0 && !in.handles.hasRoom(in.handles.count) {
		return unix.ENFILE
	}
	fd, from, err := unix.Accept4(m.fd, unix.SOCK_CLOEXEC)
	if err != nil {
		return sys.Errno(err)
	}
	peer := addrPortOf(from)
	listener, to := in.ports.listenerOn(loopbackFor(peer.Addr()), m.Guest)
	if listener == nil {
		resetAndClose(fd)
		return 0
	}
	in.handles.add(1)
	a := &pendingConn{fd: fd, peer: peer}
	if a.peer.Addr().Is4() != to.Addr().Is4() {
		a.peer = netip.AddrPortFrom(otherFamily(a.peer.Addr()), a.peer.Port())
	}
	// The FIN of the supervisor's connection also satisfies TCP_DEFER_ACCEPT.
	if in.connectInternal(listener, to, a, nil) != 0 {
		in.handles.release(&a.fd)
	}
	return 0
}

// otherFamily is how a peer appears to a listener of the other family. A remote
// one must not look local.
func otherFamily(peer netip.Addr) netip.Addr {
	switch {
	case peer.IsLoopback() && peer.Is4():
		return loopback6
	case peer.IsLoopback():
		return loopback4
	case peer.Is4():
		return peer
	default:
		return guest4.Addr().Prev()
	}
}

// connectInternal connects a new socket of the supervisor's to a listener. Unless it returns an
// error, it calls done with that socket, or with nil if the handshake fails.
func (in *inbound) connectInternal(listener *socket, to netip.AddrPort, a *pendingConn, done func(*socket)) unix.Errno {
	fd, errno := in.handles.open(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK)
	if errno != 0 {
		return errno
	}
	k := in.sockets.add(fd, roleTCP, unix.AF_INET, unix.SOCK_STREAM)
	k.fd, k.internal = fd, true
	if errno := in.tcp.beginLocal(k, to, listener, a); errno != 0 {
		in.sockets.remove(k)
		return errno
	}
	if done != nil {
		k.attempt.done = func(ok bool) {
			if ok {
				done(k)
			} else {
				done(nil)
			}
		}
	}
	_ = in.attempts.follow(k) // a failure is passed to done
	return 0
}
