package bvisor

import "github.com/bvisor/bvisor/actors"

// Limits bounds what guests can use.
type Limits struct{}

func (*Limits) apply(*actors.Options) error { return nil }
