package actors

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/vfs"
)

// vfsActor is the sole owner of the overlay, so no guest can race one of its lookups.
type vfsActor struct{ vital }

func (v *vfsActor) receive(message any) { v.handle(message.(*syscalls.Call)) }

func (v *vfsActor) denied(path, rule string) {
	if call := v.sandbox.current; call != nil {
		v.sandbox.deny(call.Thread.Process.Command, "path", path, rule)
	}
}

// copyPause is how often the API asks again while a large file is being copied up.
const copyPause = 2 * time.Millisecond

// Files runs an operation as the owner of the filesystem. It may be run more than once.
func (s *Sandbox) Files(operation func(*vfs.FS) unix.Errno) error {
	for {
		var errno unix.Errno
		err := s.do(&s.vfs.node, func() { errno = operation(s.world.FS) })
		switch {
		case err != nil || errno == 0:
			return err
		case s.Err() != nil: // init may have removed the store from under the operation
			return s.Err()
		case errno != vfs.ErrCopying:
			return errno
		}
		time.Sleep(copyPause)
	}
}
