// Package inside lets chaos, the server and the command reach what the root package does not export.
package inside

import (
	"context"
	"io"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/inside/bridge"
	"github.com/bvisor/bvisor/internal/stdio"
)

var root = bridge.Registered[bvisor.Config, bvisor.Sandbox, bvisor.Actor]()

// Start is bvisor.New for a sandbox in which the native calls in watched are notified too.
func Start(ctx context.Context, config bvisor.Config, watched []string) (*bvisor.Sandbox, error) {
	return root.Start(ctx, config, watched)
}

// Tree returns a sandbox's supervisor.
func Tree(sb *bvisor.Sandbox) *actors.Sandbox { return root.Tree(sb) }

// OutputLimit returns a sandbox's Config.MaxOutput and KeepOutput, with their defaults filled in.
func OutputLimit(sb *bvisor.Sandbox) stdio.OutputLimit { return root.OutputLimit(sb) }

// ReadTo is ReadFileWith as a stream.
func ReadTo(sb *bvisor.Sandbox, w io.Writer, name string, maxSize int64) error {
	return root.ReadTo(sb, w, name, maxSize)
}

// OpenToWrite is WriteFileWith as a stream. It takes a Mode of zero as it is.
func OpenToWrite(sb *bvisor.Sandbox, name string, options bvisor.WriteOptions) (io.WriteCloser, error) {
	return root.OpenToWrite(sb, name, options.Mode, options.Append, options.Parents)
}

// Actor returns the public form of an actor's description.
func Actor(info actors.Info) bvisor.Actor { return root.Actor(info) }

// Imported returns where the changes of Config.Import went, or nil if there was none.
func Imported(sb *bvisor.Sandbox) *changes.Placement { return root.Imported(sb) }

// Salvage is Export for a sandbox that is about to go. It passes over files whose data has vanished.
func Salvage(ctx context.Context, sb *bvisor.Sandbox, w io.Writer, dirs ...string) (changes.Lost, error) {
	return root.Salvage(sb, ctx, w, dirs...)
}

// Restore kills a sandbox's guests, and gives it the changes of one of its forks in place of its own. After an
// error it has its own changes, or none.
func Restore(ctx context.Context, sb, fork *bvisor.Sandbox) error { return root.Restore(sb, ctx, fork) }
