package account

import (
	"io"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs/host"
)

// ChooseIn is Choose among the users of the directory that is to be a sandbox's root. For the caller's ids it
// returns the caller's account, with the name and home that the root has for them. Only then is isCaller set.
func ChooseIn(root, wanted string) (a Account, isCaller bool, err error) {
	self := Caller()
	if wanted == "" {
		wanted = strconv.Itoa(int(self.UID)) + ":" + strconv.Itoa(int(self.GID))
	}
	if a, err = Find(wanted, readIn(root, UsersFile), readIn(root, GroupsFile)); err == nil && a.UID == self.UID && a.GID == self.GID {
		self.User = a.User
		return self, true, nil
	}
	return a, false, err
}

// readIn returns the start of a regular file of a root, or nothing.
func readIn(root, name string) []byte {
	top, errno := host.OpenAt(unix.AT_FDCWD, root, unix.O_PATH|unix.O_DIRECTORY, 0)
	if errno != 0 {
		return nil
	}
	defer sys.Close(top)
	fd, errno := host.OpenResolving(top, name, unix.O_PATH, unix.RESOLVE_IN_ROOT|unix.RESOLVE_NO_MAGICLINKS)
	if errno != 0 {
		return nil
	}
	defer sys.Close(fd)
	if st, errno := host.StatFD(fd); errno != 0 || host.KindOf(st) != unix.S_IFREG {
		return nil
	}
	file, errno := hostfile.Open(sys.FDPath(fd))
	if errno != 0 {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, MaxDatabase))
	return content
}
