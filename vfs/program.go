package vfs

import (
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// Program is a file that the kernel can be asked to run.
type Program struct {
	FD int // open for reading; the caller closes it
	ID ID  // of the real file
	// Path leads the kernel to the real file.
	Path string
	// OnHost is set for a host file that no guest can change.
	OnHost bool
}

// OpenProgram checks that n may be executed, and finds the real file to run.
func (fs *FS) OpenProgram(n Node) (Program, unix.Errno) {
	switch fs.refresh(&n); {
	case n.kind == unix.S_IFLNK:
		return Program{}, unix.ELOOP
	case n.kind != unix.S_IFREG || n.mount != nil:
		return Program{}, unix.EACCES
	}
	if errno := fs.Access(n, unix.X_OK); errno != 0 {
		return Program{}, errno
	}
	if n.nameless() || n.in == nil || n.in.blob == nil && n.in.host != "" {
		fd, errno := fs.openReal(&n, unix.O_RDONLY)
		if errno != 0 {
			return Program{}, errno
		}
		st := fs.lookedUp.st
		if n.nameless() {
			return Program{FD: fd, ID: idOf(st), Path: n.via}, 0
		}
		if n.shared || fs.kernelMayRun(n.hostPath(), st) {
			return Program{FD: fd, ID: idOf(st), Path: n.hostPath(), OnHost: !n.shared}, 0
		}
		closeFD(fd)
	}
	if errno := fs.materialise(&n, -1); errno != 0 {
		return Program{}, errno
	}
	fd, errno := fs.openBlob(&n, unix.O_RDONLY)
	program := Program{FD: fd, ID: n.in.blob.id, Path: join(fs.storeOf(n.in.blob), n.in.blob.name)}
	if n.in.blob.unlinked {
		program.Path = n.via
	}
	return program, errno
}

// kernelMayRun reports whether the kernel would let a guest execute the host file. It need not,
// though the FS does: a chmod may be in the overlay only, and a root guest has no capabilities.
func (fs *FS) kernelMayRun(host string, st *Stat) bool {
	if fs.Cred.bits(attributesOf(st))&unix.X_OK == 0 || len(host) >= unix.PathMax {
		return false
	}
	if fs.Cred.UID != 0 {
		return true
	}
	l := &fs.launch
	if l.reachable == nil || len(l.reachable) > maxLaunchLinks {
		l.reachable = map[string]bool{"/": true}
	}
	var reach func(dir string) bool
	reach = func(dir string) bool {
		ok, known := l.reachable[dir]
		if !known {
			st, errno := statAt(unix.AT_FDCWD, dir, 0)
			ok = errno == 0 && fs.Cred.bits(attributesOf(st))&unix.X_OK != 0 && reach(path.Dir(dir))
			l.reachable[dir] = ok
		}
		return ok
	}
	return reach(path.Dir(host))
}

// maxLaunchLinks is how many links are kept. An exec uses its link at once, long before that
// many others are made.
const maxLaunchLinks = 1024

type launchKey struct{ target, name string }

// launchLinks are symlinks in the store by which programs are run.
type launchLinks struct {
	paths     map[launchKey]string
	ring      []launchKey
	made      int
	reachable map[string]bool // host directories that a root guest can search
}

// LaunchPath returns a short real path that leads to target and ends in name, from which the
// kernel takes the process's name.
func (fs *FS) LaunchPath(target, name string) (string, unix.Errno) {
	if path.Base(target) == name && len(target) <= 128 {
		return target, 0
	}
	l, key := &fs.launch, launchKey{target, name}
	if known, ok := l.paths[key]; ok {
		return known, 0
	}
	slot := l.made % maxLaunchLinks
	dir := "x" + strconv.Itoa(slot)
	if slot < len(l.ring) {
		_ = unix.Unlinkat(fs.StoreFD, join(dir, l.ring[slot].name), 0)
		delete(l.paths, l.ring[slot])
	} else if errno := fs.makeStoreDir(dir); errno != 0 {
		return "", errno
	}
	if err := unix.Symlinkat(target, fs.StoreFD, join(dir, name)); err != nil {
		return "", errnoOf(err)
	}
	if slot == len(l.ring) {
		l.ring = append(l.ring, key)
	}
	if l.paths == nil {
		l.paths = map[launchKey]string{}
	}
	l.made++
	l.ring[slot], l.paths[key] = key, join(fs.Store, join(dir, name))
	return l.paths[key], 0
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
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return false
	}
	defer closeFD(fd)
	st, errno := statFD(fd)
	return errno == 0 && idOf(st) == p.ID
}
