package changes

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs/host"
)

// maxSymlinks is the kernel's limit for one path.
const maxSymlinks = 40

// tree finds paths in one of a survey's two trees. It finds only what guests could.
type tree struct {
	survey *Survey
	isHost bool
}

func (t tree) root() *node {
	if t.isHost {
		n, _ := t.survey.onHost("/")
		return n
	}
	return &node{entry: t.survey.layer.Root}
}

// child returns what has a name in dir, or nil.
func (t tree) child(dir *node, name string) (n *node) {
	s := t.survey
	if !dir.isDir() || dir.entry == nil && s.layer.User.Foreign && !s.layer.User.May(cred.AttributesOf(dir.stat), unix.X_OK) {
		return nil
	}
	if t.isHost {
		below := s.places().FollowLink(host.Join(dir.path, name))
		if n, _ = s.onHost(below); n == nil && s.places().Pins(below) { // the way to a mount
			n = &node{path: below, stat: &host.Stat{Mode: unix.S_IFDIR | 0o755}}
		}
	} else if n, _ = s.inSandbox(dir, name); n != nil && n.entry != nil && n.entry.Ignored {
		if n.entry.Source == "" {
			return nil
		}
		if !s.places().Pins(n.entry.Source) { // a mount below it may have changes
			n, _ = s.onHost(n.entry.Source)
		}
	}
	if n != nil && host.Within(n.source(), "/proc", "/sys") {
		return nil // those would be the supervisor's
	}
	return n
}

// find follows an absolute path and its symlinks. It returns the object and its own path, or nil.
func (t tree) find(name string) (*node, string) {
	if len(name) >= unix.PathMax {
		return nil, ""
	}
	trail, at := []*node{t.root()}, "/"
	for links := 0; name != ""; {
		var part string
		switch part, name, _ = strings.Cut(name, "/"); part {
		case "", ".":
			continue
		case "..":
			trail, at = trail[:max(1, len(trail)-1)], path.Dir(at)
			continue
		}
		n := t.child(trail[len(trail)-1], part)
		if n == nil {
			return nil, ""
		}
		if n.kind() != unix.S_IFLNK {
			trail, at = append(trail, n), host.Join(at, part)
			continue
		}
		link, errno := t.survey.describe(n)
		if links++; errno != 0 || links > maxSymlinks {
			return nil, ""
		}
		if name = link.Target + "/" + name; path.IsAbs(link.Target) {
			trail, at = trail[:1], "/"
		}
	}
	return trail[len(trail)-1], at
}
