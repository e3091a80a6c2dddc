// Package bridge carries some of the root package's unexported functions to internal/inside.
//
// The root package imports this one, so its types can appear here only as type parameters.
package bridge

import (
	"context"
	"io"
	"io/fs"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/stdio"
)

// Functions are those that internal/inside offers, and documents.
type Functions[Config, Sandbox, Actor any] struct {
	Start       func(ctx context.Context, config Config, watched []string) (*Sandbox, error)
	Tree        func(*Sandbox) *actors.Sandbox
	OutputLimit func(*Sandbox) stdio.OutputLimit
	ReadTo      func(*Sandbox, io.Writer, string, int64) error
	OpenToWrite func(s *Sandbox, name string, mode fs.FileMode, appends, parents bool) (io.WriteCloser, error)
	Actor       func(actors.Info) Actor
	Imported    func(*Sandbox) *changes.Placement
	Restore     func(s *Sandbox, ctx context.Context, from *Sandbox) error
	Salvage     func(*Sandbox, context.Context, io.Writer, ...string) (changes.Lost, error)
}

var registered any

// Register is called by the root package as it is initialised.
func Register[Config, Sandbox, Actor any](f Functions[Config, Sandbox, Actor]) { registered = f }

// Registered returns what Register was given. It panics if the types differ.
func Registered[Config, Sandbox, Actor any]() Functions[Config, Sandbox, Actor] {
	return registered.(Functions[Config, Sandbox, Actor])
}
