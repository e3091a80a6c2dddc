package bvisor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/bvisor/bvisor/internal/changes"
)

// filter returns what the options leave out, which may be nil.
func (s *Sandbox) filter(options ChangeOptions) (*changes.Filter, error) {
	dir := s.realDir()
	return changes.NewFilter(changes.FilterOptions{
		Gitignore: options.Gitignore, Exclude: options.Exclude, WorkDir: dir, HostDir: s.tree.Places.Host(dir),
		// Guests are not given the variables that move the user's git settings, unless the caller asks.
		Env: func(name string) string { return cmp.Or(lookUpVariable(s.env, name), os.Getenv(name)) },
	})
}

// selection is the changes that a call has asked for.
type selection struct {
	survey  *changes.Survey
	roots   []string
	found   []changes.Change
	omitted changes.Omissions // of those found
}

func (s *Sandbox) withChanges(ctx context.Context, options ChangeOptions, use func(selection) error) error {
	filter, err := s.filter(options)
	if err != nil {
		return err
	}
	roots, err := s.roots(options.Dirs)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	search := roots
	if len(roots) == 0 {
		roots, search = []string{"/"}, []string{s.realDir()}
	}
	survey, err := s.tree.Survey(ctx)
	if err != nil {
		return err
	}
	defer survey.Close()
	found, err := survey.Changes(ctx, roots, search)
	if err != nil {
		return err
	}
	omitted, err := filter.Omit(ctx, survey, found, roots)
	if err != nil {
		return err
	}
	return use(selection{survey, roots, found, omitted})
}

// withPatch gives use the changes for a patch of dir, and the directory that their names start from.
func (s *Sandbox) withPatch(ctx context.Context, dir string, options ChangeOptions, use func(*changes.Survey, []changes.Change, changes.PatchRoot) error) error {
	named, err := s.root(dir)
	if err != nil {
		return err
	}
	if len(options.Dirs) == 0 {
		options.Dirs = []string{dir}
	}
	return s.withChanges(ctx, options, func(chosen selection) error {
		if !chosen.survey.IsDir(named) {
			named = filepath.Dir(named)
		}
		top := chosen.survey.PatchRoot(named)
		for _, root := range chosen.roots {
			if !top.Holds(root) {
				return fmt.Errorf("%q is outside %q, where the patch's names start", root, top.Top)
			}
			if chosen.survey.IsDir(root) || slices.ContainsFunc(chosen.found, func(c changes.Change) bool { return c.Path == root }) {
				continue
			}
			if _, err := s.Lstat(root); err != nil {
				return err
			}
		}
		return use(chosen.survey, chosen.omitted.Rest(chosen.found), top)
	})
}

// omissions returns what Apply is to leave in the sandbox.
func omissions(ctx context.Context, survey *changes.Survey, filter *changes.Filter, roots []string) (changes.Omissions, error) {
	if filter == nil {
		return nil, nil
	}
	found, err := survey.Changes(ctx, roots, roots)
	if err != nil {
		return nil, err
	}
	return filter.Omit(ctx, survey, found, roots)
}
