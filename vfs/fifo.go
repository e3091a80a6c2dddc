package vfs

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Rendezvous is an open of a FIFO that waits for the other end.
//
// It holds no descriptor until that comes. A fork elsewhere in the embedder would copy one, and
// the copy could pass for a reader after the real one had gone.
type Rendezvous struct {
	node   Node
	flags  int
	met    bool
	opened Opened
	errno  unix.Errno
}

// openFIFO opens the sandbox's own FIFO; one of the host's gets a private stand-in.
func (fs *FS) openFIFO(n Node, flags int) (Opened, unix.Errno) {
	mode, blocks := flags&unix.O_ACCMODE, flags&unix.O_NONBLOCK == 0
	if mode == unix.O_ACCMODE {
		return Opened{}, unix.EINVAL
	}
	if errno := fs.materialise(&n, 0); errno != 0 {
		return Opened{}, errno
	}
	// The kernel opens a write end only after a read end.
	if mode != unix.O_RDONLY {
		fs.meet(&n, unix.O_RDONLY)
	}
	opened, errno := fs.openEnd(&n, flags)
	if errno == 0 && mode != unix.O_WRONLY {
		fs.meet(&n, unix.O_WRONLY)
	}
	switch {
	case !blocks || errno != 0 && errno != unix.ENXIO:
		return opened, errno
	case errno == 0 && (mode != unix.O_RDONLY || hasWriter(opened.FD)):
		return opened, 0
	case errno == 0:
		closeFD(opened.FD)
	}
	r := &Rendezvous{node: n.Keep(), flags: flags}
	n.in.waiting = append(n.in.waiting, r)
	return Opened{FD: -1, Rendezvous: r}, 0
}

func (fs *FS) openEnd(n *Node, flags int) (Opened, unix.Errno) {
	fd, errno := fs.openBlob(n, flags&passedFlags|unix.O_NONBLOCK)
	if errno != 0 {
		return Opened{}, errno
	}
	setStatusFlags(fd, flags)
	return Opened{FD: fd, File: &File{node: n.Keep(), real: n.in.blob.id, flags: flags}}, 0
}

// meet completes the opens that wait with an access mode.
func (fs *FS) meet(n *Node, mode int) {
	n.in.waiting = slices.DeleteFunc(n.in.waiting, func(r *Rendezvous) bool {
		if r.met = r.flags&unix.O_ACCMODE == mode; r.met {
			r.opened, r.errno = fs.openEnd(n, r.flags)
		}
		return r.met
	})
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

// Met reports whether the other end has come.
func (r *Rendezvous) Met() bool { return r.met }

// Result is the outcome of the open, once Met.
func (r *Rendezvous) Result() (Opened, unix.Errno) { return r.opened, r.errno }

// Abandon gives up waiting.
func (r *Rendezvous) Abandon() {
	if r.met && r.errno == 0 {
		closeFD(r.opened.FD)
	}
	r.node.in.waiting = slices.DeleteFunc(r.node.in.waiting, func(other *Rendezvous) bool { return other == r })
}

// HasOtherEnd reports whether the file is a FIFO or a terminal, whose other end sees it close.
func (f *File) HasOtherEnd() bool {
	const memoryDevices = 1 // the major number of /dev/null and its kin
	in := f.node.in
	return f.node.kind == unix.S_IFIFO || in != nil && in.device != nil && in.device.major != memoryDevices
}
