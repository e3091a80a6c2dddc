package portable

import (
	"bytes"
	"io"
	"path"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostfile"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/store"
)

// maxReachable bounds the directories that a programCache remembers.
const maxReachable = 1024

// Program is a file that the kernel can be asked to run.
type Program struct {
	File *hostfile.File // open for reading; the caller closes it
	ID   host.ID        // of the real file
	// Path leads the kernel to the real file.
	Path string
	// OnHost is set for a host file that no guest can change.
	OnHost bool
}

// OpenProgram checks that n may be executed, and finds the real file to run.
func (op *Op) OpenProgram(n Node) (Program, error) {
	switch {
	case n.kind == unix.S_IFLNK:
		return Program{}, unix.ELOOP
	case n.kind != unix.S_IFREG:
		return Program{}, unix.EACCES
	}
	if errno := op.Access(n, unix.X_OK); errno != 0 {
		return Program{}, errno
	}
	w := op.writer(&n)
	return w.openProgram(n)
}

// LaunchPath returns a short real path that leads to a program and ends in name, from which the kernel
// takes the process's name.
func (op *Op) LaunchPath(p Program, name string) (string, unix.Errno) {
	return op.fs.programs.links.Path(p.Path, name)
}

// KernelFinds reports whether the kernel, given this absolute path, would arrive at the program.
func (p Program) KernelFinds(name string) bool {
	if !p.OnHost || !path.IsAbs(name) {
		return false
	}
	if name == p.Path {
		return true
	}
	// With no magic links, the path means the same to the guest as to the supervisor.
	fd, errno := host.OpenResolving(unix.AT_FDCWD, name, unix.O_PATH, unix.RESOLVE_NO_MAGICLINKS)
	if errno != 0 {
		return false
	}
	defer sys.Close(fd)
	st, errno := host.StatFD(fd)
	return errno == 0 && host.IDOf(st) == p.ID
}

// maxLoader is how much of an ELF loader TakesArgv0 reads.
const maxLoader = 4 << 20

// TakesArgv0 reports whether an ELF loader has the option --argv0. glibc's has had it since 2.33.
func (op *Op) TakesArgv0(loader Node) bool {
	st, _ := op.Stat(loader)
	if c := &op.fs.programs; c.loader != host.VersionOf(&st) {
		program, err := op.OpenProgram(loader)
		if err != nil {
			return true // then it cannot be run either
		}
		defer program.File.Close()
		text, _ := io.ReadAll(io.LimitReader(program.File, maxLoader))
		c.loader, c.takesArgv0 = host.VersionOf(&st), bytes.Contains(text, []byte("--argv0")) || !bytes.Contains(text, []byte("--inhibit-rpath"))
	}
	return op.fs.programs.takesArgv0
}

// programCache is what earlier execs have left for later ones.
type programCache struct {
	links     *store.LaunchLinks
	reachable map[string]bool // whether a guest can search each host directory
	// loader is the last that TakesArgv0 has read.
	loader     host.Version
	takesArgv0 bool
}

// kernelMayRun reports whether the kernel would let a guest with the real ids of user execute a host file.
// It may not, even though the overlay does: a chmod may be in the overlay only, and a root guest has no
// real capabilities. If mounted is set, the guest came by another way than the host's.
func (c *programCache) kernelMayRun(user *cred.Cred, hostPath string, mounted bool, st *vfs.Stat) bool {
	if !user.ModeAllows(cred.AttributesOf(st), unix.X_OK) || len(hostPath) >= unix.PathMax {
		return false
	}
	if user.UID != 0 && (!mounted || !user.Foreign) {
		return true
	}
	if c.reachable == nil || len(c.reachable) > maxReachable {
		c.reachable = map[string]bool{"/": true}
	}
	return c.canReach(user, path.Dir(hostPath))
}

func (c *programCache) canReach(user *cred.Cred, dir string) bool {
	ok, known := c.reachable[dir]
	if !known {
		st, errno := host.StatAt(unix.AT_FDCWD, dir, 0)
		ok = errno == 0 && user.ModeAllows(cred.AttributesOf(st), unix.X_OK) && c.canReach(user, path.Dir(dir))
		c.reachable[dir] = ok
	}
	return ok
}
