// Package ctl is the supervisor's side of a sandbox's init: it starts the process, talks to
// it and ends it.
package ctl

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/spawn"
	"github.com/bvisor/bvisor/internal/init/wire"
)

// Client is a running init. Send and HangUp are safe for concurrent use.
type Client struct {
	pidfd  int
	socket int
	stderr int // -1 once init is ready

	launcher int // its pid, once init has reported it

	fileLimit syscall.Rlimit // the embedder's, when it started init

	closing sync.RWMutex // held for writing only to close the socket
	closed  bool
	sending sync.Mutex

	buf        [32 * wire.EventSize]byte
	start, end int
}

// Start runs the embedding program again, as an init that waits for a Setup.
func Start() (*Client, error) {
	p, err := spawn.Start()
	if err != nil {
		return nil, fmt.Errorf("run /proc/self/exe as the sandbox's init: %w", err)
	}
	return &Client{socket: p.Socket, pidfd: p.PidFD, stderr: p.Stderr, fileLimit: p.FileLimit}, nil
}

// NewFileLimit returns the embedder's RLIMIT_NOFILE if that has changed since init started, and otherwise zero.
func (c *Client) NewFileLimit() (limit syscall.Rlimit) {
	if _ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); limit == c.fileLimit {
		return syscall.Rlimit{}
	}
	return limit
}

// FD returns the descriptor that is readable when init has sent an event or has gone.
func (c *Client) FD() int { return c.socket }

// Send delivers a request, with copies of fds. It waits at most briefly: init never stops reading.
func (c *Client) Send(r wire.Request, fds ...int) error {
	frame := wire.Encode(r)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	c.closing.RLock()
	defer c.closing.RUnlock()
	c.sending.Lock()
	defer c.sending.Unlock()
	for !c.closed && len(frame) > 0 {
		n, err := unix.SendmsgN(c.socket, frame, rights, nil, unix.MSG_NOSIGNAL)
		if err == nil {
			frame, rights = frame[n:], nil
		} else if err != unix.EINTR {
			return fmt.Errorf("write to the sandbox's init: %w", err)
		}
	}
	if c.closed {
		return io.ErrClosedPipe
	}
	return nil
}

// Next fills e with an event that has arrived. It reports false if there is none, and gives io.EOF
// when init has gone.
func (c *Client) Next(e *wire.Event) (bool, error) {
	for c.end-c.start < wire.EventSize {
		c.end, c.start = copy(c.buf[:], c.buf[c.start:c.end]), 0
		n, _, err := unix.Recvfrom(c.socket, c.buf[c.end:], unix.MSG_DONTWAIT)
		switch {
		case err == unix.EAGAIN:
			return false, nil
		case err == unix.EINTR:
		case err != nil || n == 0:
			return false, io.EOF
		default:
			c.end += n
		}
	}
	c.start += copy(e.Bytes(), c.buf[c.start:c.end])
	return true, nil
}

// HangUp makes init kill every guest, clean up and exit, just as the embedder's death would.
func (c *Client) HangUp() {
	c.closing.RLock()
	defer c.closing.RUnlock()
	if !c.closed {
		_ = unix.Shutdown(c.socket, unix.SHUT_RDWR)
	}
}

// removalTimeout is how long init gets to remove the store, which on a disk can be slow.
const removalTimeout = 10 * time.Minute

// Close hangs up and waits for init to exit. After timeout it kills init, and so every guest,
// unless guestsGone says that init has only the store left to remove.
func (c *Client) Close(timeout time.Duration, guestsGone func() bool) (err error) {
	c.HangUp()
	c.closing.Lock()
	c.closed = true
	_ = unix.Close(c.socket)
	c.closing.Unlock()
	c.closeStderr()
	defer func() { _ = unix.Close(c.pidfd) }()
	if done := exitsWithin(c.pidfd, timeout) || guestsGone() && exitsWithin(c.pidfd, removalTimeout); !done {
		_ = unix.PidfdSendSignal(c.pidfd, unix.SIGKILL, nil, 0)
		err = errors.New("the sandbox's init did not finish in time, and was killed")
		exitsWithin(c.pidfd, timeout)
	}
	// This fails if the embedder reaps all its children, and has taken this one.
	var info unix.Siginfo
	if unix.Waitid(unix.P_PIDFD, c.pidfd, &info, unix.WEXITED|unix.WNOHANG, nil) != nil || statusOf(&info) != 0 {
		c.awaitLauncher()
	}
	return err
}

// launcherTimeout is short because the launcher's pid may be another process's by now.
const launcherTimeout = time.Second

// awaitLauncher waits for a launcher that has outlived init. It shares init's descriptors, and so its locks on stores.
func (c *Client) awaitLauncher() {
	if pidfd, err := unix.PidfdOpen(c.launcher, 0); err == nil {
		exitsWithin(pidfd, launcherTimeout)
		_ = unix.Close(pidfd)
	}
}

func exitsWithin(pidfd int, timeout time.Duration) bool {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(time.Until(deadline).Milliseconds())+1)
		if n > 0 {
			return true
		}
	}
	return false
}

// Buffered reports whether Next has an event that a poll of FD would not show.
func (c *Client) Buffered() bool { return c.end-c.start >= wire.EventSize }

// HasReaped reports whether a guest whose exit has yet to be read is gone. Its event is then on the way.
func (c *Client) HasReaped(pid int) bool { return unix.Kill(pid, 0) == unix.ESRCH }
