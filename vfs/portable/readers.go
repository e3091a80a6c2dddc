package portable

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
	"github.com/bvisor/bvisor/vfs/portable/store"
)

// readerBits is the size of the set of files that guests have read.
const readerBits = 1 << 15

// readers has the guests that are reading a file moved to its copy.
type readers struct {
	follow func(*vfs.Move)
	copies atomic.Uint64
	// opened has a bit, by inode number, for each real file that a guest has opened. Most copies then need no search.
	opened *[readerBits / 8]byte
	// moving counts, for each inode, the moves that a writer must wait for.
	moving map[*overlay.Inode]int
}

func (r *readers) note(real host.ID) {
	if r.opened == nil {
		r.opened, r.moving = new([readerBits / 8]byte), map[*overlay.Inode]int{}
	}
	r.opened[real.Ino%readerBits/8] |= 1 << (real.Ino % 8)
}

func (r *readers) mayHave(real host.ID) bool {
	return r.opened != nil && r.opened[real.Ino%readerBits/8]&(1<<(real.Ino%8)) != 0
}

// Copies returns how many files have been copied, so that the API's own readers know when to look for theirs.
// Any goroutine may call it.
func (fs *FS) Copies() uint64 { return fs.readers.copies.Load() }

// moveReaders is for an inode whose data has just been copied to b, which is about to become its blob.
func (fs *FS) moveReaders(in *overlay.Inode, b *store.Blob) unix.Errno {
	r := &fs.readers
	r.copies.Add(1)
	m := &vfs.Move{Old: in.ID, OldPath: fs.view.Places().Host(in.Host), New: b.ID}
	current := fs.overlay.ByHost[in.Host] == in // a reset or an Apply may have come during the copy
	if in.Blob != nil {
		m.Old, m.OldPath, current = in.Blob.ID, fs.store.PathOf(in.Blob), fs.overlay.ByBlob(in.Blob.ID) == in
	}
	if r.follow == nil || !current || in.Kind() != unix.S_IFREG || !r.mayHave(m.Old) {
		return 0
	}
	var errno unix.Errno
	if m.FD, errno = fs.store.Open(b, unix.O_PATH); errno != 0 {
		return errno
	}
	m.Path, _ = fs.overlay.PathOf(in, "")
	m.Retarget = func(record fdtable.File) {
		file := record.(*File)
		file.node.in, file.real = in, b.ID
	}
	m.Safe = func() {
		if r.moving[in]--; r.moving[in] == 0 {
			delete(r.moving, in)
		}
	}
	r.note(b.ID)
	r.moving[in]++
	r.follow(m)
	return 0
}
