package portable

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
)

// hostReader reads the host's objects, as far as the view shows them. It also serves for what shows
// through an inode of the overlay.
type hostReader struct{ op *Op }

func (r hostReader) stat(n Node) (vfs.Stat, unix.Errno) {
	st, errno := r.op.realStat(&n)
	if errno != 0 {
		return vfs.Stat{}, errno
	}
	return *st, 0
}

func (r hostReader) readlink(n Node) (string, unix.Errno) {
	o, errno := r.op.real(&n)
	if errno != 0 {
		return "", errno
	}
	return host.ReadlinkAt(o.FD, "")
}

func (r hostReader) xattrs(n Node) (map[string]string, unix.Errno) {
	if n.kind != unix.S_IFREG && !n.IsDir() {
		return nil, 0
	}
	o, errno := r.op.real(&n)
	if errno != 0 || !r.op.mayRead(o) {
		return nil, 0 // it has left the host since it was found, or is not the sandbox's to read
	}
	return o.KeptXattrs()
}

// path starts from the nearest directory above that the overlay holds, since that may have been renamed.
func (r hostReader) path(n Node) (string, bool) {
	above := path.Dir(n.host)
	for r.op.overlay.ByHost[above] == nil {
		above = path.Dir(above)
	}
	dir, removed := r.op.overlay.PathOf(r.op.overlay.ByHost[above], "")
	return host.Join(dir, strings.TrimPrefix(n.host[len(above):], "/")), removed
}

func (r hostReader) child(dir Node, name string) (Node, unix.Errno) {
	below := host.Join(dir.hostPath(), name)
	access := r.op.fs.view.Check(below)
	if !access.Visible {
		r.reportHidden(below, access.Rule)
		return Node{}, unix.ENOENT
	}
	var o host.Object
	errno := r.op.rights.Reach(below)
	if errno == 0 {
		o, errno = r.op.finder.FindEntry(below)
	}
	if errno == unix.EACCES && r.op.showsEmpty(dir, unix.X_OK) {
		errno = unix.ENOENT
	}
	if errno != 0 {
		return Node{}, errno
	}
	r.op.rights.Found(below, o.Stat)
	return r.node(below, access.Shared, o.Stat), 0
}

// descendant finds several components with one syscall. ELOOP means that they must be taken one at a time.
func (r hostReader) descendant(dir *Node, rel string) (Node, unix.Errno) {
	below := host.Join(dir.hostPath(), rel)
	access := r.op.fs.view.Check(below)
	if !access.Visible {
		return Node{}, unix.ELOOP
	}
	o, errno := r.op.finder.Find(below)
	if errno == unix.EACCES {
		errno = unix.ELOOP // the directory in the way may be one that is shown empty
	}
	if errno != 0 {
		return Node{}, errno
	}
	return r.node(below, access.Shared, o.Stat), 0
}

func (r hostReader) node(path string, shared bool, st *vfs.Stat) Node {
	n := r.op.fs.hostNode(host.KindOf(st), path, shared)
	if st.Nlink > 1 && !n.IsDir() && !shared && !n.readOnly {
		n.in = r.op.overlay.ByLink[host.IDOf(st)] // the overlay may hold it by another name
	}
	if n.in == nil {
		n.st = st
	}
	return n
}

func (r hostReader) reportHidden(path, rule string) {
	if rule == "" || r.op.refusals == nil {
		return
	}
	if fd, errno := host.Open(r.op.fs.view.Places().Host(path)); errno == 0 {
		sys.Close(fd)
		r.op.refusals.Hidden(path, rule)
	}
}

func (r hostReader) parent(n Node) Node {
	dir := path.Dir(n.host)
	above := r.op.fs.hostNode(unix.S_IFDIR, dir, n.shared && r.op.fs.view.Check(dir).Shared)
	r.op.fs.refresh(&above)
	return above
}

func (r hostReader) list(dir Node, visit func(vfs.Dirent) bool) unix.Errno {
	if errno := r.op.mayList(&dir); errno != 0 {
		return errno
	}
	return r.op.finder.EachEntry(dir.hostPath(), visit)
}
