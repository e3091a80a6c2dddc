package changes

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/changes/git"
	"github.com/bvisor/bvisor/internal/hostfile"
)

// foldName returns a name as the most forgiving filesystem would read it: HFS+ drops the
// invisible characters, and NTFS a stream's name and final dots and spaces.
func foldName(name string) string {
	name = strings.Map(func(r rune) rune {
		if r >= 0x200c && r <= 0x200f || r >= 0x202a && r <= 0x202e || r >= 0x206a && r <= 0x206f || r == 0xfeff {
			return -1
		}
		return r
	}, name)
	name, _, _ = strings.Cut(name, ":")
	// Going through upper case joins letters such as the long s to their ASCII forms.
	return strings.ReplaceAll(strings.ToLower(strings.ToUpper(strings.TrimRight(name, ". "))), "ﬁ", "fi")
}

func isDotGit(name string) bool {
	name = foldName(name)
	return name == ".git" || name == "git~1"
}

func foldPath(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = foldName(part)
	}
	return strings.Join(parts, "/")
}

var (
	// In a repository's own directory, these hold commands or say where to find them.
	gitCodeDirs  = []string{"hooks", "rebase-merge"}
	gitCodeFiles = []string{"config", "config.worktree", "commondir", "gitdir"}
	// These hold only data, under names that a user chooses, such as a branch called "config".
	gitDataDirs = []string{"objects", "refs", "logs"}
	// codeSuffixes are the other settings of version control that hold commands.
	codeSuffixes = []string{"/.gitconfig", "/.config/git/config", "/.hg/hgrc", "/.hgrc"}
)

// hookGuard recognises the changes that would make the host run code behind its user's back. Its paths
// are the host's.
type hookGuard struct {
	survey  *Survey
	written map[string]bool // the folded paths that the changes create or replace
	gitDirs map[string]bool // those that a .git file names
	// elsewhere are the folded paths to which the host's repositories lead for hooks and settings, and
	// towards has those and the directories above them.
	elsewhere, towards map[string]bool
	userHooks          []git.Setting // each core.hooksPath that is not one repository's
	managed            managedFiles
	lefthookTops       map[string]bool // the working trees whose settings for lefthook have been read
	// enclosing has, for a directory, the git directories that it is or is in.
	enclosing map[string][]string
}

func newHookGuard(survey *Survey, steps []*step) *hookGuard {
	g := &hookGuard{
		survey: survey, written: map[string]bool{}, gitDirs: map[string]bool{}, enclosing: map[string][]string{},
		elsewhere: map[string]bool{}, towards: map[string]bool{}, lefthookTops: map[string]bool{},
		managed: managedFiles{keys: map[string][]string{}, nested: map[string][]hookManager{}},
	}
	for _, s := range steps {
		if s.New != nil {
			g.written[foldPath(s.hostPath())] = true
		}
	}
	g.followUser()
	seen := map[string]bool{}
	for _, s := range steps {
		for dir := path.Dir(s.hostPath()); !seen[dir]; dir = path.Dir(dir) {
			seen[dir] = true
			g.follow(dir)
		}
	}
	return g
}

func (g *hookGuard) runsCode(c *Change) bool {
	folded := foldPath(c.hostPath())
	for at := folded; at != "/"; at = path.Dir(at) {
		if g.elsewhere[at] {
			return true
		}
	}
	if g.isManaged(c, folded) || slices.ContainsFunc(codeSuffixes, func(s string) bool { return strings.HasSuffix(folded, s) }) {
		return true
	}
	// A symlink, or a file in a directory's place, can lead to any of those.
	redirects := c.New != nil && !c.New.IsDir() || c.Old != nil && !c.Old.IsDir()
	if redirects && (isDotGit(path.Base(c.hostPath())) || g.leadsToCode(folded)) {
		return true
	}
	dirs := g.gitDirsAround(path.Dir(c.hostPath()))
	return len(dirs) > maxNesting || slices.ContainsFunc(dirs, func(dir string) bool { return g.runsInGitDir(c, dir) })
}

func (g *hookGuard) leadsToCode(folded string) bool {
	return g.towards[folded] ||
		slices.ContainsFunc([]string{"/.hg", "/.config/git"}, func(s string) bool { return strings.HasSuffix(folded, s) })
}

func (g *hookGuard) runsInGitDir(c *Change, dir string) bool {
	parts := strings.Split(foldPath(c.hostPath()[len(dir)+1:]), "/")
	switch {
	case c.New.Kind() == unix.S_IFLNK:
		return true
	case len(parts) == 1 && parts[0] == "head" && c.Old == nil && !isDotGit(path.Base(dir)):
		// It would wake settings that an earlier Apply wrote as ordinary files.
		return slices.ContainsFunc(slices.Concat(gitCodeDirs, gitCodeFiles), func(name string) bool { return onHost(dir, name) })
	case len(parts) == 1 && parts[0] == "objects" && c.Old == nil && !isDotGit(path.Base(dir)):
		return onHost(dir, "HEAD")
	case slices.Contains(gitDataDirs, parts[0]):
		return false
	}
	return slices.Contains(gitCodeFiles, parts[len(parts)-1]) ||
		slices.ContainsFunc(parts, func(part string) bool { return slices.Contains(gitCodeDirs, part) })
}

// gitDirsAround also knows a bare repository, by what git looks for, before or after the changes.
func (g *hookGuard) gitDirsAround(dir string) []string {
	dirs, known := g.enclosing[dir]
	if known || dir == "/" {
		return dirs
	}
	dirs = g.gitDirsAround(path.Dir(dir))
	if len(dirs) <= maxNesting && (g.gitDirs[dir] || isDotGit(path.Base(dir)) || g.has(dir, "HEAD") && (g.has(dir, "objects") || g.has(dir, "commondir"))) {
		dirs = append(slices.Clip(dirs), dir)
	}
	g.enclosing[dir] = dirs
	return dirs
}

// has reports whether a host directory has an entry, before or after the changes.
func (g *hookGuard) has(dir, name string) bool {
	return g.written[foldPath(path.Join(dir, name))] || onHost(dir, name)
}

func onHost(dir, name string) bool {
	_, err := os.Lstat(dir + "/" + name)
	return err == nil
}

const (
	maxSettings = 1 << 20
	// maxNesting is how many git directories may be inside each other before all below is suspect.
	maxNesting = 16
)

// readSmall returns the start of a regular host file, or nothing.
func readSmall(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, errno := hostfile.Open(name)
	if errno != 0 {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxSettings))
	return string(text)
}
