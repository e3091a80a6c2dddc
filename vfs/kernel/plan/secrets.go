package plan

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
)

// CheckSecrets fails if a hidden file has a hard link that is not known to be hidden too.
func (p *Planner) CheckSecrets() error {
	type linked struct {
		path string
		left uint32
	}
	files := map[host.ID]linked{}
	for _, name := range p.secrets {
		if st, errno := host.Lstat(name); errno == 0 && st.Nlink > 1 && host.KindOf(st) == unix.S_IFREG {
			file, seen := files[host.IDOf(st)]
			if !seen {
				file = linked{name, st.Nlink}
			}
			file.left--
			files[host.IDOf(st)] = file
		}
	}
	for _, file := range files {
		if file.left > 0 {
			return Unfit("the hidden file %q has another hard link, which it cannot hide", file.path)
		}
	}
	return nil
}
