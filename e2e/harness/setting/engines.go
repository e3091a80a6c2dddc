package setting

import (
	"fmt"
	"slices"
	"strings"
)

// The engines, as --engine names them.
const (
	Portable = "portable"
	Kernel   = "kernel"
)

// Engines is a list of engines. As a flag, it has commas between its names.
type Engines []string

// AllEngines returns every engine, with the default first.
func AllEngines() Engines { return Engines{Portable, Kernel} }

func (e *Engines) String() string { return strings.Join(*e, ",") }

// Set implements flag.Value.
func (e *Engines) Set(list string) error {
	*e = nil
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); !slices.Contains(AllEngines(), name) {
			return fmt.Errorf("no engine is called %q: choose from %s", name, strings.Join(AllEngines(), ", "))
		}
		if !slices.Contains(*e, name) {
			*e = append(*e, name)
		}
	}
	return nil
}

// In returns those that can run in a setting. The kernel engine needs namespaces.
func (e *Engines) In(setting string) Engines {
	return slices.DeleteFunc(slices.Clone(*e), func(name string) bool { return name == Kernel && setting != Root && setting != User })
}
