package plan

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// addOwn lists what every sandbox has in place of the host's /dev, /proc, /run, /sys and /tmp, and
// the files and directories of this one's own.
func (p *Planner) addOwn() {
	p.own = map[string]*Node{}
	add := func(name string, mode uint32) *Node {
		n := &Node{Path: name, Attributes: p.ownAttributes(mode), Atime: p.began, Mtime: p.began, Builtin: true}
		p.own[name] = n
		p.want(name)
		return n
	}
	for _, dir := range [...]string{"/", "/dev", "/run"} {
		add(dir, unix.S_IFDIR|0o755)
	}
	for _, dir := range [...]string{"/tmp", "/run/lock", "/dev/shm"} {
		add(dir, unix.S_IFDIR|0o1777)
	}
	add("/proc", unix.S_IFDIR|0o555).Mount = Proc
	add("/sys", unix.S_IFDIR|0o555).Mount = Frozen
	add("/dev/pts", unix.S_IFDIR|0o755).Mount = Terminals
	for _, name := range [...]string{"null", "zero", "full", "random", "urandom", "tty"} {
		add("/dev/"+name, unix.S_IFREG|0o666).Mount = Device
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		add("/dev/"+name, unix.S_IFLNK|0o777).Content = []byte(target)
	}
	for _, dir := range p.View.StandIns() {
		if n := add(dir.Path, unix.S_IFDIR|0o755); dir.Home {
			n.Attributes = p.homeAttributes()
		} else if dir.Like != nil {
			if n.Attributes = *dir.Like; !p.Privileged {
				p.giveToCaller(n)
			}
		}
	}
	for name, content := range p.Provided {
		add(name, unix.S_IFREG|0o644).Content = content
	}
}

// ownAttributes returns those of an object that is root's.
func (p *Planner) ownAttributes(mode uint32) cred.Attributes {
	n := Node{Attributes: cred.Attributes{Mode: mode}}
	if !p.Privileged {
		p.giveToCaller(&n)
	}
	return n.Attributes
}

// leadsToOwn reports whether one of the sandbox's own objects is below a path.
func (p *Planner) leadsToOwn(name string) bool {
	for _, entry := range p.wanted[name] {
		if below := host.Join(name, entry); p.own[below] != nil || p.leadsToOwn(below) {
			return true
		}
	}
	return false
}

func (p *Planner) homeAttributes() cred.Attributes {
	return cred.Attributes{Mode: unix.S_IFDIR | 0o755, UID: p.User.UID, GID: p.User.GID}
}
