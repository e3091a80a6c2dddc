package changes

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/vfs/host"
	"github.com/bvisor/bvisor/vfs/view"
)

// The words of an archive's second global header.
const (
	wordDir     = "dir"
	wordNames   = "names"
	wordChanged = "changed"

	// maxSample is how many of the working directory's names an archive keeps.
	maxSample = 64
)

// isBoilerplate reports whether a file is of a kind that people copy from one project to the next.
func isBoilerplate(name string) bool {
	return slices.ContainsFunc([]string{".", "LICENSE", "LICENCE", "COPYING"}, func(start string) bool { return strings.HasPrefix(name, start) })
}

// checkout is what an archive knows of the working directory that it was made in. Version 1 knows nothing.
type checkout struct {
	dir string
	// names is a sample of what the host had in dir, by which to know a copy of it.
	names   []string
	changed bool // the archive has changes in dir
}

func checkoutOf(s *Survey, dir string, changes []Change) checkout {
	return checkout{dir, s.sample(dir), slices.ContainsFunc(changes, func(c Change) bool {
		return c.Kind >= Added && host.Within(c.Path, dir)
	})}
}

// sample returns hashes of the names and sizes of what the view shows in a host directory. Names alone would
// not do, since unrelated projects have the same ones. A directory that cannot be read counts as empty.
func (s *Survey) sample(dir string) []string {
	var names, telling, common []string
	_ = s.eachEntry(&node{path: dir}, func(e host.Dirent) {
		if e.Name != "." && e.Name != ".git" && !strings.HasPrefix(e.Name, ".bvisor-") { // which may be the unfinished archive
			names = append(names, e.Name)
		}
	})
	for _, name := range names {
		n, _ := s.onHost(host.Join(dir, name))
		list, text := &common, name
		if n.kind() == unix.S_IFREG {
			if text = fmt.Sprintf("%s/%d", name, n.stat.Size); n.stat.Size > 0 && !isBoilerplate(name) {
				list = &telling
			}
		}
		*list = append(*list, fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))))
	}
	if len(telling) == 0 {
		telling = common
	}
	slices.Sort(telling)
	return telling[:min(len(telling), maxSample)]
}

func (c checkout) String() string {
	words := []string{pathWord(wordDir, c.dir), wordNames + "=" + strings.Join(c.names, ",")}
	if c.changed {
		words = append(words, wordChanged)
	}
	return strings.Join(words, " ")
}

func parseCheckout(comment string) (c checkout, err error) {
	for word := range strings.FieldsSeq(comment) {
		switch key, value, _ := strings.Cut(word, "="); key {
		case wordDir:
			c.dir, err = parsePath(value)
		case wordNames:
			c.names = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
		case wordChanged:
			c.changed = true
		default:
			err = fmt.Errorf("it has the unknown word %.40q", word)
		}
		if err != nil {
			return c, fmt.Errorf("its second header: %w", err)
		}
	}
	if c.dir == "" {
		return c, errors.New("it is damaged: its second header names no working directory")
	}
	return c, nil
}

// isCopiedAt reports whether the host's dir looks like another checkout of the same tree. A directory
// above or below the archive's is part of that very tree.
func (c checkout) isCopiedAt(s *Survey, dir string) bool {
	if host.Within(dir, c.dir) || host.Within(c.dir, dir) {
		return false
	}
	present, shared := s.sample(dir), 0
	for _, name := range c.names {
		if _, found := slices.BinarySearch(present, name); found {
			shared++
		}
	}
	return 2*shared >= max(len(c.names), len(present))
}

// Placement is where an import put an archive's changes.
type Placement struct {
	// From is the working directory that the archive was made in, or "" if it does not say. To is where
	// the changes below it went.
	From, To string
	// Inside counts the changes in the sandbox's working directory. Stranded counts those outside it that
	// are in To, or anywhere if From is unknown, and Elsewhere all the rest but those in /tmp and /dev/shm.
	Inside, Stranded, Elsewhere int

	dir     string
	guessed bool
	places  *view.Places
}

func (c checkout) placeIn(s *Survey, options ImportOptions) (*Placement, error) {
	p := &Placement{From: c.dir, To: c.dir, dir: options.Dir, places: s.places()}
	switch {
	case options.Into != "" && c.dir == "":
		return nil, errors.New("it has version 1, which does not record a working directory, so its changes cannot go to another")
	case options.Into != "":
		p.To = options.Into
	case c.changed && c.isCopiedAt(s, options.Dir):
		p.To, p.guessed = options.Dir, true
	}
	return p, nil
}

// place returns where a path of the archive goes.
func (p *Placement) place(path string) (string, error) {
	switch {
	case p.From == "" && !p.places.HasRoot(): // version 1 has the host's paths
		return view.Mounted(p.places.Mounts(), path), nil
	case p.From == p.To:
	case path == p.From && p.To == "/":
		return "", errors.New("it is the archive's working directory, which cannot become /")
	case path == p.From:
		return p.To, nil
	case host.Within(path, p.From):
		return host.Join(p.To, strings.TrimPrefix(path[len(p.From):], "/")), nil
	case p.guessed && host.Within(path, p.To):
		return "", fmt.Errorf("the archive changes both %q, where it was made, and %q, which looks like a copy of it; "+
			"to leave both where they are, name the first as the import directory", p.From, p.To)
	}
	return p.places.FollowLink(path), nil
}

// lengthInArchive returns no more than the length of a path before it was placed.
func (p *Placement) lengthInArchive(path string) int {
	if p.From != p.To && host.Within(path, p.To) {
		return len(path) - len(p.To)
	}
	return len(path)
}

// inDir reports whether Apply takes a path by default: it is in the working directory, or in a mount from there.
func (p *Placement) inDir(path string) bool {
	return host.Within(path, p.dir) || slices.ContainsFunc(p.places.Links(), func(l view.Link) bool {
		return host.Within(l.Path, p.dir) && host.Within(path, l.Target)
	})
}

func (p *Placement) record(m *Member) {
	switch {
	case m.TimeOnly, m.New.IsDir() && host.Within(p.dir, m.Path):
	case p.inDir(m.Path):
		p.Inside++
	case p.From == "" || host.Within(m.Path, p.To):
		p.Stranded++
	case !host.Within(m.Path, "/tmp", "/dev/shm"):
		p.Elsewhere++
	}
}
