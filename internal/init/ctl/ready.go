package ctl

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/internal/layers"
)

// Ready describes a sandbox that has started. The caller owns its descriptors.
type Ready struct {
	Listener int // the seccomp listener
	Store    int // the store's directory
	Launcher int // the launcher's pid on the host

	Namespaced, HostnameUnset bool
	// WhyNoNamespaces is set if Setup asked for namespaces and there are none.
	WhyNoNamespaces unix.Errno

	// UDPSocket and SegmentTable are the descriptors that Setup asked for, or -1.
	UDPSocket, SegmentTable int
	// Kept has the numbers, in init, of the descriptors that the calls of a MakeRoot have made. See Borrow.
	Kept []int
}

// maxReadyFDs is how many descriptors a Ready has.
const maxReadyFDs = 4

// SetUp sends the first request.
func (c *Client) SetUp(setup *wire.Setup) error {
	err := c.Send(setup)
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return c.explainEarlyEnd()
	}
	return err
}

// AwaitReady waits for the answer to Setup. If a stage of the start failed, the error is a *layers.Failure.
func (c *Client) AwaitReady() (Ready, error) {
	e, fds, err := c.receiveWithFDs()
	if err != nil {
		return Ready{}, err
	}
	if c.closeStderr(); e.Kind == wire.Failed {
		return Ready{}, explain(&e)
	}
	take := func(sent bool) (fd int) {
		if !sent {
			return -1
		}
		fd, fds = fds[0], fds[1:]
		return fd
	}
	return Ready{
		Listener: take(true), Store: take(true), UDPSocket: take(e.HasUDPSocket), SegmentTable: take(e.HasSegmentTable),
		Launcher: int(e.Tid), Namespaced: e.Namespaced, HostnameUnset: e.HostnameUnset, WhyNoNamespaces: unix.Errno(e.Errno),
		Kept: e.Kept(),
	}, nil
}

// AwaitMounting comes before AwaitReady, if Setup has Mounts. It returns the launcher's pid, and the number that
// its next descriptor will get.
func (c *Client) AwaitMounting() (launcher, freeFD int, err error) {
	e, _, err := c.receiveWithFDs()
	if err == nil && e.Kind == wire.Failed {
		err = explain(&e)
	}
	return int(e.Tid), int(e.Caller), err
}

// MountError says that the launcher failed in one of the calls of a Setup's Mounts or of a MakeRoot.
type MountError struct {
	Call  int // counted through both
	Errno unix.Errno
}

func (e *MountError) Error() string { return fmt.Sprintf("mount call %d failed: %v", e.Call, e.Errno) }

func explain(failed *wire.Event) error {
	if failed.Stage == wire.StageMounts {
		return &MountError{int(failed.Ticket), unix.Errno(failed.Errno)}
	}
	return layers.Explain(failed.Stage, unix.Errno(failed.Errno))
}

// Borrow returns a copy of one of init's descriptors.
func (c *Client) Borrow(fd int) (int, error) { return unix.PidfdGetfd(c.pidfd, fd, 0) }

func (c *Client) receiveWithFDs() (e wire.Event, fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxReadyFDs))
	var n, controlLen, flags int
	for err = unix.EINTR; err == unix.EINTR; {
		n, controlLen, flags, _, err = unix.Recvmsg(c.socket, e.Bytes(), control, unix.MSG_WAITALL|unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil || n < wire.EventSize {
		return e, nil, c.explainEarlyEnd()
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlLen]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if flags&unix.MSG_CTRUNC != 0 {
		for _, fd := range fds {
			_ = unix.Close(fd)
		}
		return e, nil, fmt.Errorf("receive the sandbox's descriptors: %w", unix.EMFILE)
	}
	if e.Kind != wire.Failed { // the other answers to Setup name the launcher
		c.launcher = int(e.Tid)
	}
	return e, fds, nil
}
