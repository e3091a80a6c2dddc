package bvisor

import (
	"io"
	"io/fs"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/changes"
	"github.com/bvisor/bvisor/internal/inside/bridge"
	"github.com/bvisor/bvisor/internal/stdio"
)

// init gives chaos and the server what they need beyond the public API, through internal/inside.
func init() {
	bridge.Register(bridge.Functions[Config, Sandbox, Actor]{
		Start:       start,
		Tree:        func(s *Sandbox) *actors.Sandbox { return s.tree },
		OutputLimit: func(s *Sandbox) stdio.OutputLimit { return s.output },
		ReadTo:      (*Sandbox).readTo,
		OpenToWrite: func(s *Sandbox, name string, mode fs.FileMode, appends, parents bool) (io.WriteCloser, error) {
			return s.openToWrite(name, WriteOptions{Mode: mode, Append: appends, Parents: parents})
		},
		Restore:  (*Sandbox).restore,
		Salvage:  (*Sandbox).salvage,
		Actor:    newActor,
		Imported: func(s *Sandbox) *changes.Placement { return s.imported },
	})
}
