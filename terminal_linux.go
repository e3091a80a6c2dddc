package bvisor

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/stdio"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
)

// terminal describes the command's pty, or is nil if it has none.
func (c *Cmd) terminal(owner *cred.Cred) *stdio.Terminal {
	if c.Terminal == nil {
		return nil
	}
	open := func() (master, slave int, err error) {
		err = c.sandbox.tree.FilesAs(owner, func(files vfs.Files) error {
			var errno unix.Errno
			master, slave, errno = files.OpenTerminal()
			return sys.Err(errno)
		})
		return master, slave, err
	}
	return &stdio.Terminal{Open: open, Rows: c.Terminal.Rows, Cols: c.Terminal.Cols, Streams: c.TerminalStreams}
}

// Resize changes the size of the command's terminal, and so sends it SIGWINCH.
func (c *Cmd) Resize(size TerminalSize) error { return c.streams.Resize(size.Rows, size.Cols) }

// TerminalSize is the size of a pty, in characters.
type TerminalSize struct{ Rows, Cols uint16 }
