// Package procfs is the /proc that guests see.
//
// It is an allow-list: a name that is not in one of this package's tables does not exist. Files
// are made when they are opened, mostly from the host's own with ids and paths translated.
// Only a thread's name is writable. The VFS actor runs it, as part of its engine.
package procfs

import (
	"cmp"
	"hash/fnv"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/internal/sys"
	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs"
)

// maxFile bounds one generated file; opening a larger one fails with EFBIG. Only the smaps of a
// process with some 20,000 mappings comes near it.
const maxFile = 16 << 20

// Options describes the sandbox.
type Options struct {
	Threads  *threads.View
	Hostname string
	// MemoryLimit is in bytes, and CPUs in cores. Zero is no limit.
	MemoryLimit int64
	CPUs        float64
	// MemoryUsed, if set, returns the bytes that count against MemoryLimit. It must not block.
	MemoryUsed func() int64
	Sockets    func() []network.Socket
	// Mounts are the caller's, each after those above it.
	Mounts []Mount
}

type tree struct {
	Options
	tracer int    // the host id that traces every guest; zero until needed
	bootID []byte // nil until needed
}

// New returns the tree for vfs.Options.Proc. It does no I/O.
func New(options Options) vfs.Tree { return &tree{Options: options} }

// request is one operation on the tree.
type request struct {
	*tree
	viewer vfs.Viewer
	caller *threads.Thread // nil for the API
	task   task            // whose directory the path is in, if any
	name   string          // the path's last component
	// ancestor takes the place of task in the directory of a process that is no guest.
	ancestor ancestor

	// These describe the descriptor that the path names in the task's fd or fdinfo.
	fd       int
	opened   vfs.Node
	pathOnly bool
}

// reader makes a file's content.
type reader func(*request) ([]byte, unix.Errno)

// object is a file, link or directory of the tree. Its mode says which functions it has.
type object struct {
	mode uint32
	ino  uint64 // if it does not come from the path
	// private objects of a task show its memory or files.
	private bool

	read reader
	// write opens the file for writing.
	write func(r *request, flags int) (int, unix.Errno)
	link  func(*request) (vfs.Entry, unix.Errno)

	named map[string]*object
	// unlisted finds the entries that no listing shows.
	unlisted func(*request) *object
	// find and numbers are the entries that are named by a number. find may set the request's task.
	find    func(r *request, number int) *object
	numbers func(*request) []int
	each    uint32 // the type of those entries
}

func file(read reader) *object { return &object{mode: unix.S_IFREG | 0o444, read: read} }

func text(content string) *object {
	return file(func(*request) ([]byte, unix.Errno) { return []byte(content), 0 })
}

// refused is a file that exists, so that the error says why it cannot be had.
func refused() *object {
	return &object{mode: unix.S_IFREG | 0o400, read: func(*request) ([]byte, unix.Errno) { return nil, unix.EACCES }}
}

func link(resolve func(*request) (vfs.Entry, unix.Errno)) *object {
	return &object{mode: unix.S_IFLNK | 0o777, link: resolve}
}

func symlink(target string) *object {
	return link(func(*request) (vfs.Entry, unix.Errno) { return vfs.Entry{Target: target}, 0 })
}

func directory(named map[string]*object) *object {
	return &object{mode: unix.S_IFDIR | 0o555, named: named}
}

// put adds an object at a path below a directory.
func (o *object) put(rel string, child *object) {
	name, rest, deeper := strings.Cut(rel, "/")
	if !deeper {
		o.named[name] = child
		return
	}
	if o.named[name] == nil {
		o.named[name] = directory(map[string]*object{})
	}
	o.named[name].put(rest, child)
}

func (t *tree) resolve(v vfs.Viewer, rel string) (*request, *object, unix.Errno) {
	r, at := &request{tree: t, viewer: v, caller: t.Threads.Thread(v.Tid())}, root()
	for rest := rel; rest != ""; {
		if errno := r.permit(at); errno != 0 {
			return nil, nil, errno
		}
		r.name, rest, _ = strings.Cut(rest, "/")
		next := at.named[r.name]
		if n, err := strconv.Atoi(r.name); at.find != nil && err == nil && n >= 0 && strconv.Itoa(n) == r.name {
			next = at.find(r, n)
		}
		if next == nil && at.unlisted != nil {
			next = at.unlisted(r)
		}
		if at = next; at == nil {
			return nil, nil, unix.ENOENT
		}
	}
	return r, at, 0
}

// permit keeps other processes out of one that has asked for that with PR_SET_DUMPABLE.
func (r *request) permit(o *object) unix.Errno {
	if p := r.task.process(); o.private && p != nil && p.Undumpable() && r.caller != nil && r.caller.Process != p {
		return unix.EACCES
	}
	return 0
}

func (t *tree) Lookup(v vfs.Viewer, rel string) (entry vfs.Entry, errno unix.Errno) {
	r, o, errno := t.resolve(v, rel)
	if errno == 0 && o.link != nil {
		if errno = r.permit(o); errno == 0 {
			entry, errno = o.link(r)
		}
	}
	if errno != 0 {
		return vfs.Entry{}, errno
	}
	if entry.Mode == 0 {
		entry.Mode = o.mode
	}
	entry.Ino, entry.OwnedByGuest = cmp.Or(o.ino, inodeOf(rel)), r.task.tid != 0
	if r.task.thread != nil {
		entry.Owner = r.task.thread.Cred()
	}
	if p := r.task.process(); p != nil && r.name == "task" {
		entry.Nlink = uint32(2 + len(p.Tids())) // programs count their threads by it
	}
	return entry, 0
}

func (t *tree) List(v vfs.Viewer, rel string) ([]vfs.Dirent, unix.Errno) {
	r, o, errno := t.resolve(v, rel)
	if errno == 0 {
		errno = r.permit(o)
	}
	if errno != 0 {
		return nil, errno
	}
	var entries []vfs.Dirent
	add := func(name string, mode uint32) {
		entries = append(entries, vfs.Dirent{Name: name, Ino: inodeOf(path.Join(rel, name)), Kind: mode & unix.S_IFMT})
	}
	for _, name := range slices.Sorted(maps.Keys(o.named)) {
		add(name, o.named[name].mode)
	}
	if o.numbers != nil {
		for _, n := range slices.Sorted(slices.Values(o.numbers(r))) {
			add(strconv.Itoa(n), o.each)
		}
	}
	return entries, 0
}

func (t *tree) Read(v vfs.Viewer, rel string) ([]byte, unix.Errno) {
	r, o, errno := t.resolve(v, rel)
	if errno == 0 {
		errno = r.permit(o)
	}
	switch {
	case errno != 0:
		return nil, errno
	case o.read == nil:
		return nil, unix.EISDIR
	case o.private && !r.task.started():
		return nil, 0
	}
	content, errno := o.read(r)
	switch {
	case errno != 0:
		return nil, errno
	case r.task.tid != 0 && !r.stillOurs():
		return nil, unix.ESRCH
	case len(content) > maxFile:
		return nil, unix.EFBIG
	}
	return content, 0
}

func (t *tree) OpenForWriting(v vfs.Viewer, rel string, flags int) (int, unix.Errno) {
	r, o, errno := t.resolve(v, rel)
	switch {
	case errno != 0:
		return -1, errno
	case o.write == nil:
		return -1, unix.EACCES
	}
	return o.write(r, flags)
}

func inodeOf(rel string) uint64 {
	h := fnv.New64a()
	_, _ = io.WriteString(h, rel) // cannot fail
	return h.Sum64()>>16 + 2
}

// readHost reads a file of the host's /proc.
func readHost(rel string) ([]byte, unix.Errno) { return readBounded("/proc/" + rel) }

func readBounded(path string) ([]byte, unix.Errno) {
	content, err := hostproc.ReadFile(path, maxFile+1)
	switch {
	case err != nil:
		return nil, sys.Errno(err)
	case len(content) > maxFile:
		return nil, unix.EFBIG
	}
	return content, 0
}

// rewrite returns content with each line replaced by what edit makes of it. Lines have no newline
// either way, and an empty result drops the line.
func rewrite(content []byte, edit func(line string) string) []byte {
	out := make([]byte, 0, len(content))
	for line := range strings.Lines(string(content)) {
		if line = edit(strings.TrimSuffix(line, "\n")); line != "" {
			out = append(append(out, line...), '\n')
		}
		if len(out) > maxFile {
			break // Read refuses it
		}
	}
	return out
}
