package bvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/vfs/host"
)

var changeKinds = map[changes.Kind]ChangeKind{changes.Added: Added, changes.Modified: Modified, changes.Deleted: Deleted}

var conflictModes = map[ConflictMode]changes.ConflictMode{
	"": changes.Fail, FailOnConflict: changes.Fail, SkipOnConflict: changes.Skip, OverwriteOnConflict: changes.Overwrite,
}

func newChange(c changes.Change) Change { return Change{c.Path, changeKinds[c.Kind]} }

// Changes lists what differs from the host in dirs, or anywhere if there are none. A directory
// comes before its entries, each of which is listed too. A new time alone is no change, a rename
// is a deletion and an addition, and files in the private /tmp are additions.
//
// Here and in Diff, Export and Apply, a relative directory starts at Config.Dir. Guests run on
// meanwhile; to be sure that nothing changes afterwards, call KillAll first.
func (s *Sandbox) Changes(ctx context.Context, dirs ...string) ([]Change, error) {
	return s.ChangesWith(ctx, ChangeOptions{Dirs: dirs})
}

// ChangesWith is Changes for what the options choose.
func (s *Sandbox) ChangesWith(ctx context.Context, options ChangeOptions) ([]Change, error) {
	list := []Change{}
	err := s.withChanges(ctx, options, func(chosen selection) error {
		for _, c := range chosen.omitted.Rest(chosen.found) {
			if c.Kind >= changes.Added && host.Within(c.Path, chosen.roots...) {
				list = append(list, newChange(c))
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the changes: %w", err)
	}
	return list, nil
}

// Diff writes the changes in dir as a patch that git apply accepts there; use "." for Config.Dir.
// dir can also be one file. Names start at the top of the repository that holds dir or, if there is
// none, at dir. It leaves out what git does not track: empty directories, special files and .git itself.
//
// The patch holds the guests' bytes as they are, so escape it for a terminal.
func (s *Sandbox) Diff(ctx context.Context, w io.Writer, dir string) error {
	return s.DiffWith(ctx, w, dir, ChangeOptions{})
}

// DiffWith is Diff for what the options choose. If they have Dirs, dir only says where the names start.
func (s *Sandbox) DiffWith(ctx context.Context, w io.Writer, dir string, options ChangeOptions) error {
	err := s.withPatch(ctx, dir, options, func(survey *changes.Survey, found []changes.Change, top changes.PatchRoot) error {
		return changes.Diff(ctx, changes.Interruptible(ctx, w), survey, found, top)
	})
	if err != nil {
		return fmt.Errorf("cannot make the diff: %w", err)
	}
	return nil
}

// Export writes the changes in dirs, or all if there are none, as a tar stream. A sandbox can
// start from that through Config.Import, in this release or any later one.
func (s *Sandbox) Export(ctx context.Context, w io.Writer, dirs ...string) error {
	return s.ExportWith(ctx, w, ChangeOptions{Dirs: dirs})
}

// ExportWith is Export for what the options choose. The archive never has just the half of a move that
// destroys: a deletion is left out with the place that its file went to, or else that place is included.
func (s *Sandbox) ExportWith(ctx context.Context, w io.Writer, options ChangeOptions) error {
	err := s.withChanges(ctx, options, func(chosen selection) error {
		found, err := chosen.survey.ForArchive(ctx, chosen.roots, chosen.found, chosen.omitted)
		if err != nil {
			return err
		}
		return changes.Export(ctx, w, chosen.survey, found, s.realDir())
	})
	if err != nil {
		return fmt.Errorf("cannot export the changes: %w", err)
	}
	return nil
}

// salvage is Export for a sandbox that is about to go. It passes over files whose data has vanished.
func (s *Sandbox) salvage(ctx context.Context, w io.Writer, dirs ...string) (changes.Lost, error) {
	roots, err := s.roots(dirs)
	if err != nil {
		return nil, err
	}
	survey, err := s.tree.Survey(ctx)
	if err != nil {
		return nil, err
	}
	defer survey.Close()
	return changes.Salvage(ctx, w, survey, roots, s.realDir())
}

// root returns the path, with no symlinks in it, of a directory whose changes are asked for. The source of a mount
// stands for the mount.
func (s *Sandbox) root(dir string) (string, error) {
	if dir == "" || strings.ContainsRune(dir, 0) {
		return "", errors.New(`a directory's name is empty or has a NUL byte; "." is the working directory`)
	}
	name := mountedDir(filepath.Clean(s.absolute(account.ExpandHome(dir, s.home))), s.tree.Places.Mounts())
	real := s.tree.Places.RealPath(name)
	// An earlier Apply may have put a guest's symlink there.
	if rest, err := filepath.Rel(s.dir, name); err == nil && filepath.IsLocal(rest) && real != filepath.Join(s.realDir(), rest) {
		return "", fmt.Errorf("%q leads through a symlink to %q; name that if it is meant", dir, real)
	}
	return real, nil
}

// roots returns the root of each of dirs, and the mounts whose sources are in those. None is below another.
func (s *Sandbox) roots(dirs []string) (roots []string, err error) {
	for _, dir := range dirs {
		root, err := s.root(dir)
		if err != nil {
			return nil, err
		}
		roots = append(roots, root)
	}
	for _, l := range s.tree.Places.Links() {
		if host.Within(l.Path, roots...) {
			roots = append(roots, l.Target)
		}
	}
	slices.Sort(roots)
	var outer []string
	for _, root := range roots {
		if !host.Within(root, outer...) {
			outer = append(outer, root)
		}
	}
	return outer, nil
}

// Apply kills every guest, then writes the sandbox's changes to the host. It follows no symlink
// and writes no setuid or setgid bit.
//
// All conflicts are found, and all new files written under temporary names, before the first
// file is replaced, each in one step. So after a *ConflictError, a full disk or the end of ctx,
// the host's files and the sandbox's are as they were.
//
// Afterwards the sandbox shows the host's new files, and can be used further. Do not write to it
// through the API during the call.
func (s *Sandbox) Apply(ctx context.Context, options ApplyOptions) (*ApplyResult, error) {
	if len(options.Dirs) == 0 {
		options.Dirs = []string{"."}
	}
	mode, known := conflictModes[options.OnConflict]
	if !known {
		return nil, fmt.Errorf(`cannot apply the changes: the conflict mode is %q; use "fail", "skip" or "overwrite"`, options.OnConflict)
	}
	filter, err := s.filter(ChangeOptions{Gitignore: options.Gitignore, Exclude: options.Exclude})
	if err != nil {
		return nil, fmt.Errorf("cannot apply the changes: %w", err)
	}
	var outcome *changes.Outcome
	roots, err := s.roots(options.Dirs)
	if err == nil {
		err = s.tree.WithoutGuests(ctx, func() (err error) {
			outcome, err = s.apply(ctx, roots, filter, changes.ApplyOptions{AllowHooks: options.AllowHooks, OnConflict: mode, Progress: options.Progress})
			return err
		})
	}
	if err == nil && len(outcome.Conflicts) > 0 {
		err = &ConflictError{outcome.Conflicts}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot apply the changes: %w", err)
	}
	result := &ApplyResult{Outside: outcome.Outside}
	for _, c := range outcome.Applied {
		result.Applied = append(result.Applied, newChange(c))
	}
	for _, c := range outcome.Skipped {
		result.Skipped = append(result.Skipped, SkippedChange{newChange(c.Change), c.Reason, c.MovedTo})
	}
	return result, nil
}

func (s *Sandbox) apply(ctx context.Context, roots []string, filter *changes.Filter, options changes.ApplyOptions) (*changes.Outcome, error) {
	if s.writers.Load() > 0 {
		return nil, errors.New("a file of the sandbox is open for writing through the API; close it first; nothing was written")
	}
	survey, err := s.tree.SurveyToApply(ctx)
	if err != nil {
		return nil, err
	}
	defer survey.Close()
	omitted, err := omissions(ctx, survey, filter, roots)
	if err != nil {
		return nil, fmt.Errorf("%w; nothing was written", err)
	}
	options.Exclude = omitted.Has
	return changes.Apply(ctx, survey, roots, options)
}
