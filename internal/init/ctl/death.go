package ctl

import (
	"bytes"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxLastWords is how many bytes of init's standard error go into an error.
const maxLastWords = 1024

// explainEarlyEnd returns the error for an init that hung up before it was ready.
func (c *Client) explainEarlyEnd() error {
	var said [maxLastWords]byte
	ending := c.ending()
	if n, _ := unix.Pread(c.stderr, said[:], 0); n > 0 {
		ending += fmt.Sprintf(", and said %q", bytes.TrimSpace(said[:n]))
	}
	return fmt.Errorf("the sandbox's init ended before it was ready%s; init is this program run again from /proc/self/exe, "+
		"so the program and its libraries must be able to start with no variables but the dynamic loader's", ending)
}

// ending says how init ended. It is empty if the embedder has reaped init, or init is still running.
func (c *Client) ending() string {
	const exited = 1 // CLD_EXITED
	var info unix.Siginfo
	if !exitsWithin(c.pidfd, time.Second) || unix.Waitid(unix.P_PIDFD, c.pidfd, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
		return ""
	}
	status := statusOf(&info)
	if info.Code == exited {
		return fmt.Sprintf(", with exit status %d", status)
	}
	return fmt.Sprintf(", killed by signal %d (%v)", status, unix.Signal(status))
}

// statusOf returns the exit status or the signal that waitid has reported.
func statusOf(info *unix.Siginfo) int32 {
	return (*struct {
		_      [6]int32
		status int32
	})(unsafe.Pointer(info)).status
}

func (c *Client) closeStderr() {
	if c.stderr >= 0 {
		_ = unix.Close(c.stderr)
		c.stderr = -1
	}
}
