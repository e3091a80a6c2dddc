package plan

import (
	"path"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// CheckSecrets fails if a hidden file has a hard link that is not known to be hidden too.
func (p *Planner) CheckSecrets() error {
	type linked struct {
		path string
		left uint32
	}
	// A bind mount gives one link several paths.
	type link struct {
		dir  host.ID
		name string
	}
	files, counted := map[host.ID]linked{}, map[link]bool{}
	for _, name := range p.secrets {
		st, errno := host.Lstat(name)
		if errno != 0 || st.Nlink < 2 || host.KindOf(st) != unix.S_IFREG {
			continue
		}
		file, seen := files[host.IDOf(st)]
		if !seen {
			file = linked{name, st.Nlink}
		}
		if dir, errno := host.Lstat(path.Dir(name)); errno == 0 && file.left > 0 {
			if l := (link{host.IDOf(dir), path.Base(name)}); !counted[l] {
				counted[l] = true
				file.left--
			}
		}
		files[host.IDOf(st)] = file
	}
	for _, file := range files {
		if file.left > 0 {
			return Unfit("the hidden file %q has another hard link, which it cannot hide", file.path)
		}
	}
	return nil
}
