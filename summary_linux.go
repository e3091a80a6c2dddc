package bvisor

import (
	"context"
	"fmt"

	"github.com/bvisor/bvisor/internal/changes"
)

// Summary describes the patch that DiffWith would write for the same arguments.
func (s *Sandbox) Summary(ctx context.Context, dir string, options ChangeOptions) (*Summary, error) {
	summary := new(Summary)
	err := s.withPatch(ctx, dir, options, func(survey *changes.Survey, found []changes.Change, top changes.PatchRoot) error {
		files, err := changes.Summarize(ctx, survey, found, top)
		for _, f := range files {
			summary.Files = append(summary.Files, FileSummary{
				Path: f.Path, Name: f.Name, Kind: changeKinds[f.Kind], Insertions: f.Insertions, Deletions: f.Deletions,
				Binary: f.Binary, OldSize: f.OldSize, NewSize: f.NewSize,
			})
			summary.Insertions += f.Insertions
			summary.Deletions += f.Deletions
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make the summary: %w", err)
	}
	return summary, nil
}
