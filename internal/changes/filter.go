package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/git-pkgs/gitignore"

	"github.com/bvisor/bvisor/internal/changes/git"
	"github.com/bvisor/bvisor/vfs/host"
)

// FilterOptions say which changes to leave out.
type FilterOptions struct {
	Gitignore bool
	// Exclude has patterns in the syntax of .gitignore.
	Exclude []string
	// WorkDir is where the patterns start. Outside it, they start at the root that holds the change.
	WorkDir string
	// HostDir, if set, is where that is on the host.
	HostDir string
	Env     git.Environment
}

// Filter leaves changes out. A nil Filter leaves out nothing.
type Filter struct {
	options  FilterOptions
	excluded *gitignore.Matcher
}

// NewFilter checks the patterns. It returns nil if the options leave out nothing.
func NewFilter(options FilterOptions) (*Filter, error) {
	if !options.Gitignore && len(options.Exclude) == 0 {
		return nil, nil
	}
	f := &Filter{options, gitignore.New("")}
	for _, pattern := range options.Exclude {
		if err := f.exclude(pattern); err != nil {
			return nil, fmt.Errorf("cannot exclude %q: %w", pattern, err)
		}
	}
	return f, nil
}

// exclude refuses what git would take in silence and never match.
func (f *Filter) exclude(pattern string) error {
	body := strings.TrimPrefix(pattern, "!")
	negation := pattern[:len(pattern)-len(body)]
	// People also type paths, in the ways that a shell completes them.
	if strings.HasPrefix(body, "~/") {
		body = f.options.Env("HOME") + body[1:]
	}
	if strings.HasPrefix(body, "./") {
		body = body[1:]
	} else if rest, inside := strings.CutPrefix(body, f.options.WorkDir+"/"); inside {
		body = "/" + rest
	} else if rest, inside := strings.CutPrefix(body, f.options.HostDir+"/"); inside {
		body = "/" + rest
	}
	parts := strings.Split(strings.TrimSuffix(strings.TrimPrefix(body, "/"), "/"), "/")
	switch {
	case strings.Trim(body, " /") == "":
		return errors.New("the pattern names nothing")
	case strings.ContainsAny(body, "\n\r\x00"):
		return errors.New("a pattern is one line, with no NUL byte; give each by itself")
	case pattern[0] == '#':
		return errors.New(`that is a comment; write \# for a name that starts with #`)
	case (len(body)-len(strings.TrimRight(body, `\`)))%2 == 1:
		return errors.New("the pattern ends in a backslash that escapes nothing")
	case slices.ContainsFunc(parts, func(part string) bool { return part == "" || part == "." || part == ".." }):
		return errors.New(`no path has "//", "." or ".." in it; start from the working directory`)
	}
	if f.excluded.AddPatterns([]byte(negation+body), ""); len(f.excluded.Errors()) > 0 {
		return errors.New(f.excluded.Errors()[0].Message)
	}
	return nil
}

func (f *Filter) excludes(c *Change, roots []string) bool {
	base := f.options.WorkDir
	if !host.Within(c.Path, base) {
		i := slices.IndexFunc(roots, func(root string) bool { return host.Within(c.Path, root) })
		if i < 0 {
			return false
		}
		base = roots[i]
	}
	name := strings.TrimPrefix(c.Path[len(base):], "/")
	if name == "" && !cmp.Or(c.New, c.Old).IsDir() {
		name = path.Base(c.Path)
	}
	return name != "" && f.excluded.MatchPath(name, cmp.Or(c.New, c.Old).IsDir())
}

// Omissions are the paths of the changes that a Filter leaves out.
type Omissions map[string]bool

// Has reports whether a change is left out.
func (o Omissions) Has(c *Change) bool { return o[c.Path] }

// Omit judges the changes that a survey has found in roots.
func (f *Filter) Omit(ctx context.Context, s *Survey, found []Change, roots []string) (Omissions, error) {
	if f == nil {
		return nil, nil
	}
	g := &ignorer{
		ctx: ctx, guest: tree{s, false}, host: tree{s, true}, workDir: f.options.WorkDir, env: f.options.Env, dirs: map[string]*ignoreDir{},
	}
	omitted := Omissions{}
	for i := range found {
		c := &found[i]
		if f.excludes(c, roots) || f.options.Gitignore && g.ignores(c) {
			omitted[c.Path] = true
		}
		if err := cmp.Or(g.err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	omitted.followEntries(found)
	return omitted, nil
}

// followEntries lets what is in a directory decide for it. A new one is made if anything in it is kept,
// and not if all is left out. One that is deleted stays if anything in it stays.
func (o Omissions) followEntries(found []Change) {
	holdsKept, holdsOmitted := map[string]bool{}, map[string]bool{}
	for _, c := range slices.Backward(found) {
		switch {
		case c.New.IsDir() && holdsKept[c.Path]:
			delete(o, c.Path)
		case holdsOmitted[c.Path] && (c.Kind == Added || c.Kind == Deleted):
			o[c.Path] = true
		}
		if o[c.Path] {
			holdsOmitted[path.Dir(c.Path)] = true
		} else {
			holdsKept[path.Dir(c.Path)] = true
		}
	}
}

// Rest returns the changes that are not left out.
func (o Omissions) Rest(found []Change) []Change {
	return slices.DeleteFunc(found, func(c Change) bool { return o[c.Path] })
}

// RestForArchive is Rest for changes that are to be applied later, when nothing tells of those left out.
// It keeps them from deleting a file that is left out, or one that has moved to such a place.
func (o Omissions) RestForArchive(found []Change) []Change {
	moved := map[string]bool{}
	for _, c := range found {
		if o[c.Path] && c.New != nil && !c.New.IsDir() && c.New.MovedFrom != c.Path {
			moved[c.New.MovedFrom] = true
		}
	}
	holdsHostFile := map[string]bool{}
	for i, c := range slices.Backward(found) {
		if c.Kind == Deleted && (moved[c.Path] || holdsHostFile[c.Path]) {
			o[c.Path] = true
		}
		if holdsHostFile[c.Path] {
			found[i].Opaque = false // each deletion in it is a member too
		}
		if holdsHostFile[c.Path] || o[c.Path] && c.Old != nil {
			holdsHostFile[path.Dir(c.Path)] = true
		}
	}
	return o.Rest(found)
}
