package bvisor

import (
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
)

// fileCopy is where a File that only reads finds its data, once the sandbox has copied that in order to write to it.
type fileCopy struct {
	checked atomic.Uint64 // how many copies the sandbox had made when the File last looked
	mutex   sync.RWMutex  // held for reading while data is in use
	data    *hostfile.File
}

// withData calls use with the file's present data.
func withData[T any](f *File, use func(*hostfile.File) (T, error)) (T, error) {
	if copies := f.sandbox.tree.Copies(); copies != f.copy.checked.Load() && !f.writes {
		f.follow(copies)
	}
	f.copy.mutex.RLock()
	defer f.copy.mutex.RUnlock()
	return use(f.presentData())
}

func (f *File) presentData() *hostfile.File {
	if f.copy.data != nil {
		return f.copy.data
	}
	return f.data
}

// follow opens the file again, and moves to its copy if it has one. A file that has been removed has no writer to follow.
func (f *File) follow(copies uint64) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.copy.mutex.Lock()
	defer f.copy.mutex.Unlock()
	defer f.copy.checked.Store(copies)
	_ = f.sandbox.tree.Files(func(files vfs.Files) error {
		if f.closed || f.sandbox.resets.Load() != f.resets {
			return nil
		}
		data, n, err := files.Open(vfs.Path{From: f.node}, os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		if st, _ := files.Stat(n); !n.InStore() || host.IDOf(&st) != host.IDOf(&f.opened.st) || sameData(data, f.presentData()) {
			return data.Close()
		}
		position, _ := f.presentData().Seek(0, io.SeekCurrent)
		_ = f.copy.data.Close()
		f.copy.data = data
		runtime.AddCleanup(f, func(data *hostfile.File) { _ = data.Close() }, data)
		_, err = data.Seek(position, io.SeekStart)
		return err
	})
}

func sameData(a, b *hostfile.File) bool {
	first, errno := a.Stat()
	second, errno2 := b.Stat()
	return errno == 0 && errno2 == 0 && host.IDOf(first) == host.IDOf(second)
}
