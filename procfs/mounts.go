package procfs

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
)

const (
	rootFilesystem = "overlay"
	rootMountID    = 1
)

// Mount is a host directory or file that the caller has put at another path.
type Mount struct {
	Point    string
	ReadOnly bool
}

// escapePoint spells a mount point as the kernel does, so that it stays one field of one line.
var escapePoint = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace

type mount struct {
	point, kind, options string
	parent               int // counted from rootMountID
}

// mountTable lists the sandbox's filesystems. The host's mounts are all part of the root.
func (o *Options) mountTable() []mount {
	table := []mount{
		{"/", rootFilesystem, "rw,nosuid,nodev", 0},
		{"/proc", "proc", "rw,nosuid,nodev,noexec", 0},
		{"/dev", "tmpfs", "rw,nosuid", 0},
		{"/dev/pts", "devpts", "rw,nosuid,noexec", 2},
		{"/dev/shm", "tmpfs", "rw,nosuid,nodev", 2},
		{"/sys", "sysfs", "ro,nosuid,nodev,noexec", 0},
	}
	if o.limited() {
		table = append(table, mount{cgroupRoot, "cgroup2", "ro,nosuid,nodev,noexec", 5})
	}
	for _, m := range o.Mounts {
		added := mount{m.Point, rootFilesystem, "rw,nosuid,nodev", 0}
		if m.ReadOnly {
			added.options = "ro,nosuid,nodev"
		}
		for i, above := range table {
			if host.Within(m.Point, above.point) {
				added.parent = i
			}
		}
		table = append(table, added)
	}
	return table
}

func mounts(r *request) (out []byte, _ unix.Errno) {
	for _, m := range r.mountTable() {
		out = fmt.Appendf(out, "%s %s %s %s 0 0\n", m.kind, escapePoint(m.point), m.kind, m.options)
	}
	return out, 0
}

func mountInfo(r *request) (out []byte, _ unix.Errno) {
	for i, m := range r.mountTable() {
		var st vfs.Stat
		if n, errno := r.viewer.Lookup(vfs.Path{Name: m.point}); errno == 0 {
			st, _ = r.viewer.Stat(n)
		}
		out = fmt.Appendf(out, "%d %d %d:%d / %s %s - %s %[7]s %s\n",
			rootMountID+i, rootMountID+m.parent, st.Dev_major, st.Dev_minor, escapePoint(m.point), m.options, m.kind, m.options[:2])
	}
	return out, 0
}
