package portable

import (
	"cmp"
	"path"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/portable/overlay"
)

const generatedRootIno = 1

// generated is the backend of /proc. A file that is opened for reading is a memfd with its content at
// that moment.
type generated struct {
	fixedEntries
	op *Op
}

func (g generated) stat(n Node) (vfs.Stat, unix.Errno) {
	entry := n.entry
	if entry == nil { // a directory that was reached by ".."
		entry = inodeNode(n.mount).entry
		if found, errno := g.op.fs.proc.Lookup(g.op.Viewer(), n.rel); n.rel != "" && errno == 0 {
			entry = &found
		}
	}
	st := newStat(cred.Attributes{Mode: entry.Mode}, host.ID{Dev: n.mount.ID.Dev, Ino: entry.Ino})
	if entry.OwnedByGuest {
		owner := cmp.Or(entry.Owner, g.op.fs.user)
		st.Uid, st.Gid = owner.Users().Effective, owner.GroupIDs().Effective
	}
	st.Nlink, st.Blksize = max(1, entry.Nlink), 1024
	st.Atime, st.Mtime, st.Ctime = n.mount.Btime, n.mount.Btime, n.mount.Btime
	return st, 0
}

func (g generated) readlink(n Node) (string, unix.Errno) {
	if n.entry.Jump != nil {
		return g.op.LinkText(NodeOf(n.entry.Jump)), 0
	}
	return n.entry.Target, 0
}

func (generated) xattrs(Node) (map[string]string, unix.Errno) { return nil, 0 }

func (g generated) path(n Node) (string, bool) {
	top, removed := g.op.overlay.PathOf(n.mount, "")
	return path.Join(top, n.rel), removed
}

func (g generated) child(dir Node, name string) (Node, unix.Errno) {
	rel := path.Join(dir.rel, name)
	entry, errno := g.op.fs.proc.Lookup(g.op.Viewer(), rel)
	if errno != 0 {
		return Node{}, errno
	}
	return Node{kind: entry.Mode & unix.S_IFMT, mount: dir.mount, rel: rel, entry: &entry}, 0
}

func (generated) parent(dir Node) Node {
	if dir.rel == "" {
		return inodeNode(dir.mount.Parent())
	}
	return Node{kind: unix.S_IFDIR, mount: dir.mount, rel: path.Dir("/" + dir.rel)[1:]}
}

func (g generated) list(dir Node, visit func(vfs.Dirent) bool) unix.Errno {
	entries, errno := g.op.fs.proc.List(g.op.Viewer(), dir.rel)
	for _, entry := range entries {
		if !visit(entry) {
			break
		}
	}
	return errno
}

func (generated) checkWrite(n Node) unix.Errno {
	if n.entry == nil || n.entry.Mode&(unix.S_IFMT|unix.S_IWUSR) != unix.S_IFREG|unix.S_IWUSR {
		return unix.EACCES
	}
	return 0
}

func (generated) statfs(Node) (unix.Statfs_t, unix.Errno) {
	return unix.Statfs_t{Type: unix.PROC_SUPER_MAGIC, Bsize: blockSize, Frsize: blockSize, Namelen: overlay.MaxName}, 0
}

func (g generated) open(n Node, flags int) (Opened, error) {
	if errno := g.op.Access(n, accessFor(flags)); errno != 0 {
		return Opened{}, errno
	}
	open := g.openSnapshot
	if flags&unix.O_ACCMODE != unix.O_RDONLY {
		open = func(rel string, flags int) (int, unix.Errno) {
			return g.op.fs.proc.OpenForWriting(g.op.Viewer(), rel, flags)
		}
	}
	fd, errno := open(n.rel, flags&passedFlags)
	if errno != 0 {
		return Opened{}, errno
	}
	return openedUnknown(fd, n, flags)
}

func (g generated) openSnapshot(rel string, flags int) (int, unix.Errno) {
	content, errno := g.op.fs.proc.Read(g.op.Viewer(), rel)
	if errno != 0 {
		return -1, errno
	}
	memfd, err := unix.MemfdCreate("proc", unix.MFD_CLOEXEC)
	if err != nil {
		return -1, sys.Errno(err)
	}
	defer sys.Close(memfd)
	if errno := host.WriteAll(memfd, content); errno != 0 {
		return -1, errno
	}
	return g.op.fs.host.Reopen(memfd, flags)
}

// regenerate brings an open file's content up to date. Programs such as top rewind a file to read it anew.
func (g generated) regenerate(n Node) {
	content, errno := g.op.fs.proc.Read(g.op.Viewer(), n.rel)
	if errno != 0 {
		return
	}
	if fd, errno := g.op.reopenOwn(&Node{via: n.via, real: n.real}, unix.O_WRONLY|unix.O_TRUNC); errno == 0 {
		_ = host.WriteAll(fd, content) // short content is all that can be done
		sys.Close(fd)
	}
}

func (generated) openProgram(Node) (Program, error) { return Program{}, unix.EACCES }

func (g generated) prepareTruncate(n Node, length int64) error {
	return sys.Err(cmp.Or(g.op.checkFileSize(length), g.op.Access(n, unix.W_OK)))
}

func (generated) editor(Node) (editor, cred.Attributes, unix.Errno) {
	return nil, cred.Attributes{}, unix.EPERM
}

func (generated) canLink(Node) bool { return false }
