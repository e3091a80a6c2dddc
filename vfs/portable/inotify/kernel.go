package inotify

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// dataEvents happen through descriptors, where the supervisor does not see them.
const dataEvents = unix.IN_ACCESS | unix.IN_MODIFY | unix.IN_OPEN | unix.IN_CLOSE

// maxDrainReads keeps a guest that writes without pause from holding up its sandbox.
const maxDrainReads = 16

// HostObject is a host file or directory that a guest watches.
type HostObject struct {
	host.Object // needed only while the watch is being added
	// Shows reports whether guests still see the host's entry of this name or, for "", the object itself.
	Shows func(name string) bool
}

// kernelWatches is a sandbox's one real inotify instance. It watches the store, for what guests
// do to their files, and the host objects that guests watch, for what the host does.
type kernelWatches struct {
	file      *os.File
	fd        int
	storeWD   int32
	storeMask uint32
	byWD      map[int32]hostWatch
	byTarget  map[host.ID]int32
	buf       []byte
	stop      chan struct{}
	waiter    sync.WaitGroup
}

type hostWatch struct {
	target host.ID
	shows  func(name string) bool
}

// startKernelWatches posts drain whenever there are events to read.
func startKernelWatches(post func(func()), drain func()) (*kernelWatches, unix.Errno) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, sys.Errno(err)
	}
	k := &kernelWatches{
		file: os.NewFile(uintptr(fd), "inotify"), fd: fd, buf: make([]byte, 16<<10),
		byWD: map[int32]hostWatch{}, byTarget: map[host.ID]int32{}, stop: make(chan struct{}),
	}
	raw, err := k.file.SyscallConn()
	if err != nil {
		_ = k.file.Close()
		return nil, unix.EIO
	}
	readable := func(fd uintptr) bool {
		n, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return n > 0
	}
	k.waiter.Go(func() {
		for raw.Read(readable) == nil {
			drained := make(chan struct{})
			post(func() {
				drain()
				close(drained)
			})
			select {
			case <-drained:
			case <-k.stop:
				return
			}
		}
	})
	return k, 0
}

func (k *kernelWatches) watchStore(storeFD int, mask uint32) unix.Errno {
	want := k.storeMask | mask&dataEvents
	if want == k.storeMask {
		return 0
	}
	wd, err := unix.InotifyAddWatch(k.fd, sys.FDPath(storeFD), want)
	if err == nil {
		k.storeWD, k.storeMask = int32(wd), want
	}
	return sys.Errno(err)
}

func (k *kernelWatches) watchHost(o *HostObject, target host.ID, mask uint32) unix.Errno {
	if mask&unix.IN_ALL_EVENTS == 0 {
		return 0
	}
	wd, err := unix.InotifyAddWatch(k.fd, o.Path(), mask&unix.IN_ALL_EVENTS|unix.IN_MASK_ADD)
	if err == nil {
		k.byWD[int32(wd)], k.byTarget[target] = hostWatch{target, o.Shows}, int32(wd)
	}
	return sys.Errno(err)
}

func (k *kernelWatches) unwatchHost(target host.ID) {
	if wd, ok := k.byTarget[target]; ok {
		_, _ = unix.InotifyRmWatch(k.fd, uint32(wd)) // the kernel may have ended it already
		delete(k.byWD, wd)
		delete(k.byTarget, target)
	}
}

func (k *kernelWatches) close() {
	close(k.stop)
	_ = k.file.Close()
	k.waiter.Wait()
}

// Drain passes on what the kernel has reported. It comes before every event of the overlay's own,
// to keep the two in order.
func (w *Watcher) Drain() {
	k := w.kernel
	if k == nil {
		return
	}
	defer w.flush()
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

func (w *Watcher) forward(wd int32, mask, cookie uint32, name string) {
	watched, onHost := w.kernel.byWD[wd]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		for _, i := range w.instances {
			i.overflow()
		}
	case wd == w.kernel.storeWD:
		if o := w.options.Stored(name); o != nil {
			w.emitAround(o, mask)
		}
	case onHost && watched.shows(name):
		w.emit(watched.target, mask, cookie, name)
	}
}
