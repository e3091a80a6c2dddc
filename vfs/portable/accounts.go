package portable

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

// su and sudo give up without the shadow file, which is hidden, and sudo without its rules, which only root can read. So a
// setuid program that cannot have the host's reads a stand-in. It has no name, and so is never among the changes.

func isAccountFile(name string) bool {
	return name == account.ShadowFile || name == account.SudoersFile
}

// openAccountFile is Open for a setuid program that wants to read one of those.
func (op *Op) openAccountFile(p Path, flags int) (Opened, error) {
	op.refusals = nil // nothing will have been refused
	p.Follow = true
	n, errno := op.Lookup(p)
	if errno == 0 {
		if file, err := op.openExisting(n, flags); err != unix.EACCES { //nolint:errorlint // an errno is never wrapped here
			return file, err
		}
	} else if errno != unix.ENOENT || p.Name != account.ShadowFile {
		return Opened{}, errno
	}
	content := account.Sudoers(op.fs.user.UID)
	if p.Name == account.ShadowFile {
		content = account.Shadow(op.readUsers())
	}
	memfd, err := unix.MemfdCreate("accounts", unix.MFD_CLOEXEC)
	if err != nil {
		return Opened{}, err
	}
	defer sys.Close(memfd)
	fd := -1
	if errno = host.WriteAll(memfd, content); errno == 0 {
		fd, errno = op.fs.host.Reopen(memfd, flags&passedFlags)
	}
	if errno != 0 {
		return Opened{}, errno
	}
	return openedUnknown(fd, inodeNode(&overlay.Inode{
		Attributes: cred.Attributes{Mode: unix.S_IFREG | 0o440}, Changed: true, ReadOnly: true, Seed: content,
		Last: overlay.Link{Dir: op.overlay.Root, Name: p.Name[1:]},
	}), flags)
}

// readUsers returns as much of the sandbox's list of users as can be read.
func (op *Op) readUsers() []byte {
	n, errno := op.Lookup(Path{Name: account.UsersFile, Follow: true})
	if errno != 0 || n.kind != unix.S_IFREG {
		return nil
	}
	tid := op.tid
	op.tid = 0 // it is not on its way to the guest
	file, err := op.openExisting(n, unix.O_RDONLY)
	if op.tid = tid; err != nil {
		return nil
	}
	defer file.Real.Close()
	users, _ := io.ReadAll(io.LimitReader(file.Real, account.MaxDatabase))
	return users
}
