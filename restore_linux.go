package bvisor

import (
	"context"
	"io"

	"github.com/bvisor/bvisor/internal/changes"
)

// restore is a Reset, and an import of what a fork exports. No command starts in between.
func (s *Sandbox) restore(ctx context.Context, fork *Sandbox) error {
	archive, feed := io.Pipe()
	exported := make(chan struct{})
	go func() {
		defer close(exported)
		feed.CloseWithError(fork.Export(ctx, feed))
	}()
	defer func() {
		_ = archive.Close()
		<-exported
	}()
	var failure error
	err := s.tree.Reset(ctx, func() { s.resets.Add(1) }, func() error {
		var target changes.Target
		if target, failure = s.tree.Import(); failure == nil {
			_, failure = changes.Import(ctx, archive, s.tree.Changes(), target, changes.ImportOptions{Dir: s.realDir()})
		}
		return failure
	})
	if failure != nil {
		_ = s.Reset(context.WithoutCancel(ctx)) // half of a file must not pass for a change; it fails only if the sandbox has ended
	}
	return err
}
