package bvisor

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor/internal/network"
)

// pin checks that a Config can serve many sandboxes, and makes it mean the same later as it does now,
// whatever the caller then does to its lists, its working directory or its environment. It returns the log.
func (c *Config) pin() (log zerolog.Logger, err error) {
	if c.ID != "" {
		return log, errors.New("the sandboxes of a pool cannot share an id; leave it empty, and each gets its own")
	}
	if fixed := network.FixedMapping(c.Network.Ports); fixed != "" {
		return log, fmt.Errorf("the sandboxes of a pool cannot share the host port of %q; use port 0, or publish it on one sandbox later", fixed)
	}
	cloneLists(reflect.ValueOf(c).Elem())
	options, err := c.options() // fills in Dir and Environ
	if err != nil {
		return log, err
	}
	if c.StoreDir != "" {
		c.StoreDir, err = filepath.Abs(options.StoreDir)
	}
	return options.Log, err
}

// cloneLists replaces the slices in a value, at any depth, with copies.
func cloneLists(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			cloneLists(v.Field(i))
		}
	case v.Kind() == reflect.Slice && !v.IsNil():
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			cloneLists(v.Index(i))
		}
	}
}
