package actors

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hotWindow is how long after its last work a driver may keep a thread.
const hotWindow = 10 * time.Millisecond

// callsPerTurn is how much work a driver with no thread of its own does before it lets others run. While a crowd of
// drivers wait for their turns, each takes only one call.
const callsPerTurn, crowd = 4, 8

// yielding counts the drivers that wait for a turn.
var yielding atomic.Int32

// yieldInterval is how often a driver with a thread passes through Go's scheduler. The runtime preempts a goroutine that
// has not done so for 10 ms. That moves it to another thread, and has the runtime's monitor poll some sixty times.
const yieldInterval = 4 * time.Millisecond

// hotDrivers counts the drivers that wait on a thread of their own. Each holds one of Go's Ps
// meanwhile, so one is always left for everything else.
var hotDrivers atomic.Int32

// poller waits for a sandbox's three sources of work.
//
// A busy driver blocks in poll(2), from which the kernel hands the CPU straight back and forth
// between guest and supervisor. An idle one waits in Go's netpoller and holds no thread.
type poller struct {
	fds    [3]unix.PollFd // the listener first: see drive
	epoll  *os.File
	raw    syscall.RawConn
	hot    bool
	streak int // calls since it last let others run

	wakeFD   int
	epollFD  int
	deadline time.Time
	yielded  time.Time
}

const (
	sourceListener = iota
	sourceInit
	sourcePosted
)

type readiness struct{ call, events, posted, hungUp bool }

func newPoller(listener, init int) (*poller, error) {
	wakeFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	p := &poller{wakeFD: wakeFD}
	for i, fd := range [...]int{listener, init, wakeFD} {
		p.fds[i] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	}
	if p.epollFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err == nil {
		_ = unix.SetNonblock(p.epollFD, true) // so that NewFile gives it to the netpoller
		p.epoll = os.NewFile(uintptr(p.epollFD), "epoll")
		p.raw, err = p.epoll.SyscallConn()
	}
	if err == nil {
		err = p.epoll.SetReadDeadline(time.Time{}) // fails if the netpoller did not take it
	}
	if err == nil {
		err = p.watch(unix.EPOLL_CTL_ADD, unix.EPOLLIN)
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("make an epoll instance: %w", err)
	}
	return p, nil
}

func (p *poller) watch(op int, events uint32) error {
	for _, source := range p.fds {
		if err := unix.EpollCtl(p.epollFD, op, int(source.Fd), &unix.EpollEvent{Events: events}); err != nil {
			return err
		}
	}
	return nil
}

// setHot changes how the driver waits. While hot the epoll instance is muted, or every call would
// wake the netpoller too.
func (p *poller) setHot(hot bool) {
	if p.hot = hot; hot {
		p.yielded = time.Now()
		_ = p.watch(unix.EPOLL_CTL_MOD, 0)
		return
	}
	hotDrivers.Add(-1)
	_ = p.watch(unix.EPOLL_CTL_MOD, unix.EPOLLIN) // changing an entry cannot fail
}

// wait returns when there is work, or at the deadline if that is not zero.
func (p *poller) wait(deadline time.Time) readiness {
	if p.hot {
		if time.Since(p.yielded) > yieldInterval {
			runtime.Gosched()
			p.yielded = time.Now()
		}
		wait := hotWindow
		if !deadline.IsZero() {
			wait = max(0, min(wait, time.Until(deadline)))
		}
		if ready := p.poll(wait); ready || wait < hotWindow {
			return p.readiness()
		}
		p.setHot(false)
	}
	// A guest that calls without pause would otherwise keep its driver running for Go's whole time
	// slice, and a quiet sandbox would wait behind one slice for every such guest.
	if p.streak++; p.streak >= callsPerTurn || yielding.Load() >= crowd {
		p.streak = 0
		yielding.Add(1)
		runtime.Gosched()
		yielding.Add(-1)
	}
	if !deadline.Equal(p.deadline) {
		p.deadline = deadline
		_ = p.epoll.SetReadDeadline(deadline)
	}
	if p.raw.Read(func(uintptr) bool { return p.poll(0) }) != nil {
		p.poll(0) // past the deadline, Read does not even look
	}
	if p.fds[sourceListener].Revents != 0 && hotDrivers.Load() < maxHot() {
		if hotDrivers.Add(1) <= maxHot() {
			p.setHot(true)
		} else {
			hotDrivers.Add(-1)
		}
	}
	return p.readiness()
}

var maxHot = sync.OnceValue(func() int32 { return int32(runtime.GOMAXPROCS(0) - 1) })

func (p *poller) poll(limit time.Duration) bool {
	timeout := unix.NsecToTimespec(int64(limit))
	for {
		if n, err := unix.Ppoll(p.fds[:], &timeout, nil); err != unix.EINTR {
			return n > 0
		}
	}
}

func (p *poller) readiness() readiness {
	listener := p.fds[sourceListener].Revents
	return readiness{
		call: listener&unix.POLLIN != 0, hungUp: listener&unix.POLLHUP != 0,
		events: p.fds[sourceInit].Revents != 0, posted: p.fds[sourcePosted].Revents != 0,
	}
}

// wake makes wait return. Any goroutine may call it.
func (p *poller) wake() { _, _ = unix.Write(p.wakeFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

// clearWake undoes wake.
func (p *poller) clearWake() {
	var count [8]byte
	_, _ = unix.Read(p.wakeFD, count[:])
}

func (p *poller) close() {
	if p == nil {
		return
	}
	if p.hot {
		hotDrivers.Add(-1)
	}
	if p.epoll != nil {
		_ = p.epoll.Close()
	}
	_ = unix.Close(p.wakeFD)
}
