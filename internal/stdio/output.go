package stdio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

type copyBuffer = [32 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// output copies one of a command's streams to the caller.
type output struct {
	from      *os.File
	to        io.Writer
	writing   *sync.Mutex // held during a write, if another output may have the same writer
	delivered chan struct{}
	err       error
	writes    atomic.Uint64 // counts each write's start and end, so it is odd during one
}

// run copies until the stream ends or its read deadline passes. If the caller's writer fails, the
// pipe is closed, so the command gets SIGPIPE.
func (o *output) run(drains *Drains) {
	if o.copyUntilDeadline() {
		close(o.delivered)
		drains.discard(o.from)
		return
	}
	closeFiles(o.from)
	close(o.delivered)
}

// copyUntilDeadline reports whether it was the read deadline that ended the copy.
func (o *output) copyUntilDeadline() bool {
	if !errors.Is(o.copy(o.from), os.ErrDeadlineExceeded) {
		return false
	}
	// A background process holds the stream. The command itself may have written what is in it now.
	var pending int
	_ = withFD(o.from, func(fd int) (err error) {
		pending, err = unix.IoctlGetInt(fd, unix.TIOCINQ)
		return err
	})
	_ = o.from.SetReadDeadline(time.Time{})
	_ = o.copy(io.LimitReader(available{o.from}, int64(max(pending, maxTerminalBacklog))))
	return true
}

// maxTerminalBacklog is more than a pty can hold; FIONREAD reports only part of that.
const maxTerminalBacklog = 128 << 10

// copy returns the reader's error, and leaves the writer's in o.err.
func (o *output) copy(from io.Reader) error {
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	for o.err == nil {
		n, err := from.Read(buf[:])
		if n > 0 && o.to != nil {
			o.write(buf[:n])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *output) write(data []byte) {
	o.writes.Add(1)
	defer o.writes.Add(1)
	if o.writing != nil {
		o.writing.Lock()
		defer o.writing.Unlock()
	}
	if _, err := o.to.Write(data); err != nil {
		o.err = writeError(err)
	}
}

func writeError(err error) error { return fmt.Errorf("write the command's output: %w", err) }

// available reads a non-blocking file until it would have to wait.
type available struct{ file *os.File }

func (a available) Read(p []byte) (n int, err error) {
	if withFD(a.file, func(fd int) error { n, err = unix.Read(fd, p); return nil }) != nil || n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}
