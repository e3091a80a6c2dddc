package bvisor

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/changes"
)

func (s *Sandbox) importChanges(ctx context.Context, config *Config) error {
	if config.Import == nil {
		if config.ImportDir != "" {
			return errors.New("there is an import directory, but no archive to import")
		}
		return nil
	}
	options := changes.ImportOptions{Dir: s.realDir()}
	if config.ImportDir != "" {
		options.Into = s.tree.Places.RealPath(filepath.Clean(s.absolute(account.ExpandHome(config.ImportDir, s.home))))
	}
	target, err := s.tree.Import()
	if err == nil {
		s.imported, err = changes.Import(ctx, config.Import, s.tree.Changes(), target, options)
	}
	if err != nil {
		return fmt.Errorf("cannot import the archive: %w", err)
	}
	return nil
}
