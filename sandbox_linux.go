package bvisor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/stdio"
	"github.com/bvisor/bvisor/vfs"
)

// ErrClosed is, or is wrapped by, the error from using a sandbox that has ended. If it ended by
// itself, the error also says why.
var ErrClosed = actors.ErrClosed

// Sandbox is a private view of the machine, in which commands run. Its files and background
// processes last from one command to the next. It is safe for concurrent use.
type Sandbox struct {
	tree *actors.Sandbox
	settings
	imported *changes.Placement // nil if there was no archive
	expiry   *expiryExport
	resets   atomic.Uint64
	writers  atomic.Int32 // Files that are open for writing
	// drains are the goroutines that discard what background processes write.
	drains stdio.Drains
	// interpreter is RunCode's.
	interpreter defaultInterpreter
}

// settings are what a fork inherits.
type settings struct {
	dir, home string
	env       []string
	timeout   time.Duration
	output    stdio.OutputLimit
	makeDir   bool
}

// New starts a sandbox, which lasts until Close. ctx bounds only the start.
func New(ctx context.Context, config Config) (*Sandbox, error) { return start(ctx, config, nil) }

// start is New, with the native calls that faults are to be put in the way of.
func start(ctx context.Context, config Config, watched []string) (*Sandbox, error) {
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	id, real, err := config.chooseIdentity()
	if err != nil {
		return nil, err
	}
	options.Cred, options.Real, options.Watched = id.cred, real, watched
	if id.account != nil {
		options.Policy.Homes = append(options.Policy.Homes, id.account.HomeDir)
	}
	s := &Sandbox{settings: settings{dir: config.Dir, home: config.home(), timeout: config.Timeout, makeDir: config.MakeDir}}
	s.output = stdio.OutputLimit{Bytes: config.MaxOutput, KeepEnd: config.KeepOutput == KeepEnd}
	toolchain, withheld := config.toolchainEntries()
	if s.env, err = baseEnvironment(&config, id, toolchain); err != nil {
		return nil, err
	}
	if s.env, err = config.prepareEgress(options, s.env); err != nil {
		return nil, err
	}
	options.Policy.GuestHome = lookUpVariable(s.env, "HOME")
	expiry, err := config.prepareExpiryExport()
	if err != nil {
		return nil, err
	}
	if s.tree, err = actors.Start(ctx, options); err != nil {
		expiry.close()
		return nil, err
	}
	s.tree.Warnings = slices.Concat(s.tree.Warnings, withheld, egressWarnings(&options.Network))
	for _, warning := range s.tree.Warnings {
		options.Log.Warn().Str("sandbox", options.ID).Msg(warning.Message)
	}
	if err = s.importChanges(ctx, &config); err == nil {
		err = s.checkDir()
	}
	if err != nil {
		expiry.close()
		_ = s.Close() // the first error is the one that helps
		return nil, err
	}
	s.dropUnusable(toolchain, id.cred.Foreign && id.cred.UID != 0)
	s.exportOnExpiry(expiry)
	return s, nil
}

// Warnings describes the settings that were accepted but may not do what was meant, such as a path in
// Config.Hide that matches nothing. Show them to whoever wrote the settings.
func (s *Sandbox) Warnings() (warnings []Warning) {
	for _, w := range s.tree.Warnings {
		warnings = append(warnings, Warning(w))
	}
	return warnings
}

// checkDir refuses a Config.Dir in which no command could start.
func (s *Sandbox) checkDir() error {
	if s.makeDir {
		return s.ensureDir()
	}
	if info, err := os.Stat(s.dir); err == nil && info.IsDir() && s.tree.Places == nil {
		return nil
	}
	err := s.at("chdir", s.dir, func(files vfs.Files, p vfs.Path) unix.Errno {
		p.Name += "/"
		_, errno := files.Lookup(p)
		return errno
	})
	if err != nil {
		return fmt.Errorf("cannot start in the working directory: %w", err)
	}
	return nil
}

// ensureDir carries out Config.MakeDir.
func (s *Sandbox) ensureDir() error {
	if !s.makeDir {
		return nil
	}
	if err := s.MkdirAll(s.dir, 0o755); err != nil {
		return fmt.Errorf("cannot make the working directory: %w", err)
	}
	return nil
}

// Close kills every guest and discards the sandbox's files. It takes a bounded time, and may be
// called again. Its error, a go-multierror, holds whatever went wrong, including a failure that
// had already ended the sandbox. If the export for Config.ExportOnExpiry has begun, it waits for that first.
func (s *Sandbox) Close() error {
	err := s.tree.Close()
	s.drains.Close()
	s.expiry.close()
	return err
}
