package vfs

import "golang.org/x/sys/unix"

// fifoOpens counts how often each end of a FIFO has been opened. An open that waits is over
// once the other count moves, even if that end has closed again.
type fifoOpens struct{ readers, writers uint32 }

// Rendezvous is an open of a FIFO that waits for the other end, without blocking a thread.
type Rendezvous struct {
	in     *inode
	opened Opened
	flags  int
	before fifoOpens
}

// openFIFO opens the sandbox's own FIFO; one of the host's gets a private stand-in.
func (fs *FS) openFIFO(n Node, flags int) (Opened, unix.Errno) {
	if flags&unix.O_ACCMODE == unix.O_ACCMODE {
		return Opened{}, unix.EINVAL
	}
	if errno := fs.materialise(&n, 0); errno != 0 {
		return Opened{}, errno
	}
	in := n.in
	real := flags&passedFlags | unix.O_NONBLOCK
	fd, errno := fs.openBlob(&n, real)
	met := errno == 0
	if errno == unix.ENXIO && flags&unix.O_NONBLOCK == 0 {
		fd, errno = fs.openWriterEarly(&n, real)
	}
	if errno != 0 {
		return Opened{}, errno
	}
	mode := flags & unix.O_ACCMODE
	if mode != unix.O_WRONLY {
		in.fifo.readers++
	}
	if mode != unix.O_RDONLY {
		in.fifo.writers++
	}
	result := Opened{FD: fd, File: &File{node: n.Keep(), real: in.blob.id, flags: flags}}
	if flags&unix.O_NONBLOCK != 0 {
		return result, 0
	}
	setStatusFlags(fd, flags)
	if mode == unix.O_RDWR || met && (mode == unix.O_WRONLY || hasWriter(fd)) {
		return result, 0
	}
	return Opened{FD: -1, Rendezvous: &Rendezvous{in: in, opened: result, flags: flags, before: in.fifo}}, 0
}

// openWriterEarly opens the write end before there is a reader, so that readers find a writer
// as they would if it were blocked in the kernel.
func (fs *FS) openWriterEarly(n *Node, flags int) (int, unix.Errno) {
	reader, errno := fs.openBlob(n, unix.O_RDONLY|unix.O_NONBLOCK)
	if errno != 0 {
		return -1, errno
	}
	defer closeFD(reader)
	return fs.openBlob(n, flags)
}

// hasWriter reports whether a read would find data or have to wait for it, not end of file.
func hasWriter(reader int) bool {
	var probe [2]int
	if unix.Pipe2(probe[:], unix.O_CLOEXEC) != nil {
		return false
	}
	defer closeFD(probe[0])
	defer closeFD(probe[1])
	n, err := unix.Tee(reader, probe[1], 1, unix.SPLICE_F_NONBLOCK)
	return n > 0 || err == unix.EAGAIN
}

// Met returns the open file once the other end has been opened.
func (r *Rendezvous) Met() (Opened, bool) {
	if r.flags&unix.O_ACCMODE == unix.O_RDONLY {
		return r.opened, r.in.fifo.writers != r.before.writers
	}
	return r.opened, r.in.fifo.readers != r.before.readers
}

// Abandon gives up waiting.
func (r *Rendezvous) Abandon() { closeFD(r.opened.FD) }
