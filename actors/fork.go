package actors

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"

	"github.com/bvisor/bvisor/internal/init/wire"
	"github.com/bvisor/bvisor/vfs"
)

// Fork starts a sandbox with this one's files, settings and present network rules. callerWrites
// reports whether the caller has any of the files open for writing. adjust may change the fork's options.
func (s *Sandbox) Fork(ctx context.Context, callerWrites func() bool, adjust func(*Options) error) (fork *Sandbox, err error) {
	err = s.options.family.Fork(ctx, func() (err error) {
		fork, err = s.fork(ctx, callerWrites, adjust)
		return err
	})
	return fork, err
}

func (s *Sandbox) fork(ctx context.Context, callerWrites func() bool, adjust func(*Options) error) (*Sandbox, error) {
	options := s.options
	var err error
	options.snapshot, err = askEngine(s, func(e vfs.Engine) (vfs.Snapshot, error) {
		return e.Snapshot(len(s.commands) > 0 || callerWrites())
	})
	if err != nil {
		return nil, fmt.Errorf("fork the sandbox's files: %w", err)
	}
	defer options.snapshot.Close()
	options.StoreDir = filepath.Dir(s.storePath)
	options.Network.Policy, options.Network.Ports = s.network.stack.Policy(), nil
	options.Network.Egress.Secrets = s.Secrets()
	for _, m := range s.Mappings() { // the same host ports are taken
		options.Network.Ports = append(options.Network.Ports, fmt.Sprintf("%v:%d", netip.AddrPortFrom(m.Host.Addr(), 0), m.Guest))
	}
	if err := adjust(&options); err != nil {
		return nil, err
	}
	return Start(ctx, &options)
}

// borrowStores has init keep, and in the end remove, the stores that a fork's files are in.
func (s *Sandbox) borrowStores(snapshot vfs.Snapshot) error {
	for path, lock := range snapshot.Stores() {
		s.borrowed = append(s.borrowed, path)
		if err := s.init.Send(&wire.Leftover{Kind: wire.LeftoverStore, Path: path}, lock); err != nil {
			return err
		}
	}
	return nil
}

// Reset kills every guest and discards the changes to files. It calls before just ahead of that, and
// after before any command can start.
func (s *Sandbox) Reset(ctx context.Context, before func(), after func() error) error {
	return s.WithoutGuests(ctx, func() error {
		err := s.withEngine(func(vfs.Engine) error {
			before()
			return s.vfs.reset()
		})
		if err != nil {
			return err
		}
		return after()
	})
}
