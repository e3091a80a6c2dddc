package changes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// ConflictMode says what Apply does with a path that the host has changed too.
type ConflictMode uint8

// The modes.
const (
	Fail      ConflictMode = iota // write nothing at all
	Skip                          // leave that change in the sandbox
	Overwrite                     // write the sandbox's version
)

// ApplyOptions configures Apply. The zero value writes every change that is safe to write.
type ApplyOptions struct {
	AllowHooks bool
	// Exclude, if set, picks changes that stay in the sandbox, and are not listed as skipped. It is asked
	// once for each change in the roots, for a directory before its entries.
	Exclude    func(*Change) bool
	OnConflict ConflictMode
	// Progress, if set, is told how many of the changes have been staged, which is what takes time.
	Progress func(done, total int)
}

// Outcome is what Apply did.
type Outcome struct {
	Applied []Change
	Skipped []Skipped
	// Outside counts the changes elsewhere, other than those to private directories and caches.
	Outside int
	// Conflicts, if any, are why nothing was applied.
	Conflicts []string
}

// Skipped is a change that stays in the sandbox.
type Skipped struct {
	Change
	Reason string
	// MovedTo is set if the change is skipped because the data is at that path, which is not written.
	MovedTo string
}

// Apply writes the changes at and below roots to the host, and makes the sandbox forget them.
// The survey is from Family.SurveyToApply. A root may be a file. No guest may be running.
//
// It works in three stages. The first writes every new file under a temporary name. The second
// swaps them in, and is undone if it fails. The third needs no space: it deletes.
func Apply(ctx context.Context, s *Survey, roots []string, options ApplyOptions) (*Outcome, error) {
	if err := s.checkRoots(roots); err != nil {
		return nil, err
	}
	inside, err := s.list(ctx, roots, roots)
	if err != nil {
		return nil, err
	}
	outside, err := s.destinations(ctx, roots, inside)
	if err != nil {
		return nil, err
	}
	a := &applier{ctx: ctx, survey: s, progress: options.Progress, prefix: stagePrefix + rand.Text()[:12] + "-"}
	if a.plan, err = newPlan(ctx, s, inside, outside, options); err != nil {
		return nil, err
	}
	if err := s.checkRights(a.plan); err != nil {
		return nil, err
	}
	if paths := a.conflicts(); len(paths) > 0 {
		return &Outcome{Conflicts: paths}, nil
	}
	outcome := a.outcome()
	if outcome.Outside, err = s.countOutside(ctx, roots); err != nil {
		return nil, err
	}
	applied, err := a.keepRemainder(roots, outside)
	if err == nil {
		err = s.family.preserve(ctx, s.source, a.hostChanges()) // the bulk of it, while the others can still move things
	}
	if err != nil {
		return nil, fmt.Errorf("%w; nothing was written", err)
	}
	a.resumeFamily = func() {}
	defer func() { a.resumeFamily() }() // after Rebase, since a fork that is made before would lack what was moved
	if conflicts, err := a.run(); err != nil || len(conflicts) > 0 {
		return &Outcome{Conflicts: conflicts}, err
	}
	if err := s.source.Rebase(applied); err != nil {
		return outcome, fmt.Errorf("the host has every change, but the sandbox cannot go on from them: %w", err)
	}
	return outcome, nil
}

// checkRoots refuses a root that names nothing, and one that would itself stop being a directory.
func (s *Survey) checkRoots(roots []string) error {
	for _, root := range roots {
		guest := s.nodeAt(root)
		switch old, _ := s.onHost(root); {
		case guest.isDir():
		case old.isDir():
			return fmt.Errorf("%q is not a directory in the sandbox; nothing was written", root)
		case guest == nil && old == nil:
			return fmt.Errorf("%q is not a directory in the sandbox, nor a file there or on the host; nothing was written", root)
		}
	}
	return nil
}

func (p *plan) outcome() *Outcome {
	outcome := new(Outcome)
	for _, s := range p.steps {
		if s.Kind >= Added {
			outcome.Applied = append(outcome.Applied, *s.Change)
		}
	}
	for _, s := range p.skipped {
		if s.Kind >= Added && !s.unlisted {
			outcome.Skipped = append(outcome.Skipped, Skipped{*s.Change, s.skip, s.movedTo})
		}
	}
	return outcome
}

type applier struct {
	*plan
	ctx          context.Context
	survey       *Survey
	resumeFamily func()
	prefix       string // of temporary names
	serial       int
	progress     func(done, total int)
	// unlocked has every directory that is written in, with the mode to give back, if any.
	unlocked map[string]uint32
}

func (a *applier) run() (conflicts []string, err error) {
	a.unlocked = map[string]uint32{}
	err = a.stage()
	if err == nil && len(a.steps) > 0 {
		err = a.pauseFamily()
	}
	if err == nil {
		conflicts = a.conflicts() // staging takes time
	}
	if err == nil && len(conflicts) == 0 {
		conflicts, err = a.swapAll()
	}
	if err != nil || len(conflicts) > 0 {
		if left := errors.Join(a.unstage(), a.relock()); left != nil || errors.Is(err, errNotUndone) {
			return nil, errors.Join(err, left)
		}
		if err != nil {
			err = fmt.Errorf("%w; nothing was written", err)
		}
		return conflicts, err
	}
	if err := a.finish(); err != nil {
		return nil, fmt.Errorf("%w; the other changes were written", err)
	}
	return nil, nil
}

// pauseFamily has the other sandboxes copy what they have moved during the staging, and move no more.
func (a *applier) pauseFamily() error {
	family, self := a.survey.family, a.survey.source
	resume, err := family.pause(a.ctx, self)
	if err != nil {
		return err
	}
	a.resumeFamily = resume
	return family.preserve(a.ctx, self, a.hostChanges())
}

// swaps reports whether a step is done by the second stage.
func (s *step) swaps() bool { return s.staged != "" && !s.nested && !s.removesDir() }

var errNotUndone = errors.New("cannot put back")

func (a *applier) swapAll() (conflicts []string, err error) {
	for i, s := range a.steps {
		if !s.swaps() {
			continue
		}
		done := i
		switch err = swap(s, s.Old != nil); {
		case errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENOENT):
			conflicts, err = []string{s.Path}, nil
		case err != nil:
			err = fmt.Errorf("replace %q: %w", s.Path, err)
		case s.Old != nil && !isAsListed(s.staged, s.Old):
			conflicts, done = []string{s.Path}, i+1
		default:
			continue
		}
		for _, s := range slices.Backward(a.steps[:done]) {
			if !s.swaps() {
				continue
			}
			if failure := unswap(s); failure != nil {
				err = errors.Join(err, fmt.Errorf("%w %q, whose old version is %q: %w", errNotUndone, s.Path, s.staged, failure))
				s.staged = ""
			}
		}
		return conflicts, err
	}
	return nil, nil
}

// swap puts what is staged in place. What it replaces takes the temporary name.
func swap(s *step, replaces bool) error {
	return inParent(s.hostPath(), func(dir int, name string) error {
		temporary, flag := path.Base(s.staged), uint(unix.RENAME_NOREPLACE)
		if replaces {
			flag = unix.RENAME_EXCHANGE
		}
		err := unix.Renameat2(dir, temporary, dir, name, flag)
		switch {
		case err != unix.EINVAL && err != unix.ENOSYS:
			return err
		case !replaces:
			return unix.Renameat(dir, temporary, dir, name)
		}
		return exchangeByHand(dir, temporary, name)
	})
}

// exchangeByHand serves filesystems, such as NFS, that take no flags for a rename.
func exchangeByHand(dir int, temporary, name string) error {
	aside := temporary + "-old"
	// With a link the name is never missing. That does not work for a directory, or on FAT.
	if unix.Linkat(dir, name, dir, aside, 0) == nil {
		if unix.Renameat(dir, temporary, dir, name) == nil {
			return unix.Renameat(dir, aside, dir, temporary)
		}
		_ = unix.Unlinkat(dir, aside, 0)
	}
	if err := unix.Renameat(dir, name, dir, aside); err != nil {
		return err
	}
	if err := unix.Renameat(dir, temporary, dir, name); err != nil {
		return errors.Join(err, unix.Renameat(dir, aside, dir, name))
	}
	return unix.Renameat(dir, aside, dir, temporary)
}

func unswap(s *step) error {
	if s.Old != nil {
		return swap(s, true)
	}
	return inParent(s.hostPath(), func(dir int, name string) error { return unix.Renameat(dir, name, dir, path.Base(s.staged)) })
}

// finish deletes, and gives directories their attributes. It does all that it can.
func (a *applier) finish() error {
	var first error
	failed := 0
	note := func(verb string, s *step, err error) {
		if err != nil {
			if failed++; first == nil {
				first = fmt.Errorf("%s %q: %w", verb, s.Path, err)
			}
		}
	}
	for _, s := range slices.Backward(a.steps) {
		switch {
		case s.swaps() && s.Old != nil:
			note("remove the old version of", s, remove(s.staged, false))
		case s.New == nil || s.removesDir():
			err := errors.New("the host has just changed it")
			if isAsListed(s.hostPath(), s.Old) {
				err = remove(s.hostPath(), s.Old.IsDir())
			}
			if err == nil {
				delete(a.unlocked, s.hostPath())
			}
			if err == nil && s.New != nil {
				err = swap(s, false)
			}
			if err != nil && s.New != nil {
				err = fmt.Errorf("%w (its new version is %q)", err, s.staged)
			}
			note("remove", s, err)
		}
	}
	unrestored := a.relock()
	for _, s := range slices.Backward(a.steps) {
		if s.New.IsDir() {
			note("set the attributes of", s, finishDir(s))
		}
	}
	if failed > 1 {
		first = fmt.Errorf("%w, and %d more", first, failed-1)
	}
	return errors.Join(first, unrestored)
}
