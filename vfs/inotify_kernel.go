package vfs

import (
	"bytes"
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// dataEvents happen through descriptors, where the supervisor does not see them.
const dataEvents = unix.IN_ACCESS | unix.IN_MODIFY | unix.IN_OPEN | unix.IN_CLOSE

// kernelWatches is a sandbox's one real inotify instance. It watches the store, for what guests
// do to their files, and the host objects that guests watch, for what the host does.
type kernelWatches struct {
	file      *os.File
	fd        int
	store     int32
	storeMask uint32
	byWD      map[int32]hostWatch
	byTarget  map[ID]int32
	buf       []byte
	stop      chan struct{}
}

type hostWatch struct {
	node   Node
	target ID
}

func (w *watcher) startKernel() unix.Errno {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return errnoOf(err)
	}
	k := &kernelWatches{
		file: os.NewFile(uintptr(fd), "inotify"), fd: fd, buf: make([]byte, 16<<10),
		byWD: map[int32]hostWatch{}, byTarget: map[ID]int32{}, stop: make(chan struct{}),
	}
	raw, err := k.file.SyscallConn()
	if err != nil {
		_ = k.file.Close()
		return unix.EIO
	}
	w.kernel = k
	readable := func(fd uintptr) bool {
		n, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return n > 0
	}
	w.fs.workers.Go(func() {
		for raw.Read(readable) == nil {
			drained := make(chan struct{})
			w.fs.Post(func() {
				w.drain()
				close(drained)
			})
			select {
			case <-drained:
			case <-k.stop:
				return
			}
		}
	})
	return 0
}

func (k *kernelWatches) add(fs *FS, n Node, target ID, mask uint32) unix.Errno {
	if want := k.storeMask | mask&dataEvents; want != k.storeMask {
		wd, err := unix.InotifyAddWatch(k.fd, selfPath(fs.StoreFD), want)
		if err != nil {
			return errnoOf(err)
		}
		k.store, k.storeMask = int32(wd), want
	}
	if fs.refresh(&n); n.hostPath() == "" || n.in != nil && n.in.blob != nil || mask&unix.IN_ALL_EVENTS == 0 {
		return 0
	}
	if access := fs.View.check(n.hostPath()); !access.visible || access.passage {
		return 0
	}
	path, errno := fs.handlePath(&n)
	if errno != 0 {
		return 0 // only the overlay has it now
	}
	wd, err := unix.InotifyAddWatch(k.fd, path, mask&unix.IN_ALL_EVENTS|unix.IN_MASK_ADD)
	if err != nil {
		return errnoOf(err)
	}
	k.byWD[int32(wd)], k.byTarget[target] = hostWatch{n.Keep(), target}, int32(wd)
	return 0
}

func (k *kernelWatches) remove(target ID) {
	if wd, ok := k.byTarget[target]; ok {
		_, _ = unix.InotifyRmWatch(k.fd, uint32(wd)) // the kernel may have ended it already
		delete(k.byWD, wd)
		delete(k.byTarget, target)
	}
}

func (k *kernelWatches) close() {
	close(k.stop)
	_ = k.file.Close()
}

// maxDrainReads keeps a guest that writes without pause from holding up its sandbox.
const maxDrainReads = 16

// drain passes on what the kernel has reported. It comes before every event of the overlay's
// own, to keep the two in order.
func (w *watcher) drain() {
	if w == nil {
		return
	}
	k := w.kernel
	for range maxDrainReads {
		size, _ := unix.Read(k.fd, k.buf)
		if size <= 0 {
			return
		}
		for rest := k.buf[:size]; len(rest) > 0; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			end := unix.SizeofInotifyEvent + int(field(3))
			w.forward(int32(field(0)), field(1), field(2), string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")))
			rest = rest[end:]
		}
	}
}

func (w *watcher) forward(wd int32, mask, cookie uint32, name string) {
	host, onHost := w.kernel.byWD[wd]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		for _, i := range w.instances {
			w.send(i, encodeEvent(-1, unix.IN_Q_OVERFLOW, 0, ""))
		}
	case wd == w.kernel.store:
		if in := w.fs.blobs[name]; in != nil {
			w.emitAround(in, mask)
		}
	case onHost:
		n := host.node
		w.fs.refresh(&n)
		if name == "" && (n.in == nil || !n.in.changed) ||
			name != "" && n.passesToHost(name) && w.fs.View.check(join(n.hostPath(), name)).visible {
			w.emit(host.target, mask, cookie, name)
		}
	}
}
