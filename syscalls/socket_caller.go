package syscalls

import (
	"cmp"

	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
)

// socketCaller is a call's thread, as the network sees it.
type socketCaller struct{ SocketCall }

func (c socketCaller) TID() int { return c.Tid }

func (c socketCaller) Credentials() unix.Ucred {
	who := c.Thread.Cred()
	return unix.Ucred{Pid: int32(c.Threads.GuestID(c.Thread.Process.Pid)), Uid: who.Users().Effective, Gid: who.GroupIDs().Effective}
}

func (c socketCaller) Replace(fd, with int, closeOnExec bool) unix.Errno {
	return c.Listener.SetFD(c.id, with, fd, closeOnExec)
}

// Reporter returns a function that may be called long after the call has been answered, when its Call
// is another's.
func (c socketCaller) Reporter() func(network.Denial) {
	call, record, mail, command := c.Call, c.record, c.Mail, c.Thread.Process.Command
	return func(d network.Denial) {
		if d.Kind == "" && record != nil && call.record == record && !call.answered {
			record.Rule = d.Rule
		}
		mail.Deny(command, cmp.Or(d.Kind, "network"), d.Target, d.Rule)
	}
}

func (c socketCaller) CreateNode(name string, mode uint32) (any, unix.Errno) {
	return c.socketFile(func(files vfs.Files) (vfs.Node, unix.Errno) {
		return files.MakeSocket(vfs.Path{From: c.Thread.Cwd(), Name: name}, mode&^c.Thread.Umask())
	})
}

func (c socketCaller) FindNode(name string) (any, unix.Errno) {
	return c.socketFile(func(files vfs.Files) (vfs.Node, unix.Errno) {
		n, errno := files.Lookup(vfs.Path{From: c.Thread.Cwd(), Name: name, Follow: true})
		if errno == 0 && n.Kind() == unix.S_IFSOCK {
			errno = files.Access(n, unix.W_OK)
		}
		return n, errno
	})
}

// socketFile returns the identity of a file that the VFS actor finds or makes. That of a host file is
// nil, which no socket has.
func (c socketCaller) socketFile(find func(vfs.Files) (vfs.Node, unix.Errno)) (identity any, errno unix.Errno) {
	err := c.AskVFS(c.Caller(), func(files vfs.Files) error {
		n, errno := find(files)
		if errno == 0 {
			identity = n.Private()
		}
		return sys.Err(errno)
	})
	return identity, sys.Errno(err)
}

// socketAddress copies in the address at an argument, whose length is the next.
func (c *Call) socketAddress(arg int) ([]byte, unix.Errno) {
	size := c.int(arg + 1)
	if size <= 0 || size > network.MaxAddress {
		return nil, unix.EINVAL
	}
	address := make([]byte, size)
	return address, c.read(c.Args[arg], address)
}

// putSized copies a value out to the buffer at an argument, whose size is at the next. That
// becomes the value's whole size, or else the size that was copied.
func (c *Call) putSized(arg int, value []byte, whole bool) unix.Errno {
	var word [4]byte
	if errno := c.read(c.Args[arg+1], word[:]); errno != 0 {
		return errno
	}
	room := int(int32(binary.NativeEndian.Uint32(word[:])))
	if room < 0 {
		return unix.EINVAL
	}
	size := min(room, len(value))
	if size > 0 {
		if errno := c.write(c.Args[arg], value[:size]); errno != 0 {
			return errno
		}
	}
	if whole {
		size = len(value)
	}
	if size == room {
		return 0
	}
	return c.putInt(c.Args[arg+1], size)
}

func (c *Call) putInt(addr uint64, n int) unix.Errno {
	return c.write(addr, binary.NativeEndian.AppendUint32(nil, uint32(n)))
}
