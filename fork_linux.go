package bvisor

import (
	"cmp"
	"context"

	"github.com/bvisor/bvisor/actors"
)

// Fork returns an independent sandbox with the same files and settings, and no processes. Either
// can be closed first. ctx bounds only the start.
//
// No data is copied until one of them writes to a file, except that of files which are open for
// writing at this moment. KernelEngine copies all that the sandbox has written. The fork has limits and
// a lifetime of its own, the present network rules and secrets, and a free host port for each mapped one. Shared paths stay shared.
func (s *Sandbox) Fork(ctx context.Context) (*Sandbox, error) { return s.ForkWith(ctx, ForkOptions{}) }

// ForkWith is Fork for a sandbox with other limits, network rules or variables.
func (s *Sandbox) ForkWith(ctx context.Context, options ForkOptions) (*Sandbox, error) {
	env, err := mergeEnvironment(s.env, options.Env)
	if err != nil {
		return nil, err
	}
	fork, err := s.fork(ctx, options.apply)
	if err != nil {
		return nil, err
	}
	fork.env = env
	expiry, err := s.expiry.fork()
	if err != nil {
		_ = fork.Close() // the first error is the one that helps
		return nil, cmp.Or(s.Err(), err)
	}
	fork.exportOnExpiry(expiry)
	return fork, nil
}

// forkToWait returns a fork for a pool. It has no lifetime yet, and no file to export to.
func (s *Sandbox) forkToWait(ctx context.Context) (*Sandbox, error) {
	return s.fork(ctx, func(o *actors.Options) error {
		o.Lifetime = 0
		return new(ForkOptions).apply(o)
	})
}

func (s *Sandbox) fork(ctx context.Context, adjust func(*actors.Options) error) (*Sandbox, error) {
	tree, err := s.tree.Fork(ctx, func() bool { return s.writers.Load() > 0 }, adjust)
	if err != nil {
		return nil, err
	}
	return &Sandbox{tree: tree, settings: s.settings}, nil
}

// Reset kills every guest and discards all changes to files, including those that came with a
// fork or an import, so that the sandbox shows the host as it is. Shared paths are not touched.
// A File that is open can no longer be read or written.
func (s *Sandbox) Reset(ctx context.Context) error {
	return s.tree.Reset(ctx, func() { s.resets.Add(1) }, s.ensureDir)
}
