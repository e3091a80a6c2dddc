package bvisor

import "github.com/bvisor/bvisor/actors"

// Network says what guests can reach.
type Network struct{}

func (*Network) apply(*actors.Options) error { return nil }
