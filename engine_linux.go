package bvisor

import (
	"fmt"
	"strings"

	"github.com/bvisor/bvisor/actors"
)

// ErrEngine is wrapped by the error from New when KernelEngine was asked for and cannot be used.
var ErrEngine = actors.ErrEngine

// Engine tells which engine serves the sandbox, and why. A fork has its parent's.
func (s *Sandbox) Engine() EngineChoice {
	return EngineChoice{Engine(s.tree.Choice.Engine), s.tree.Choice.Why}
}

func (c *Config) chooseEngine(o *actors.Options) error {
	switch engine := Engine(strings.ToLower(strings.TrimSpace(string(c.Engine)))); engine {
	case "", PortableEngine, KernelEngine, AutoEngine:
		o.Engine = actors.Engine(engine)
		return nil
	}
	return fmt.Errorf("unknown engine %q; the engines are %s, %s and %s", c.Engine, PortableEngine, KernelEngine, AutoEngine)
}
