package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/bvisor/bvisor"
)

var layerNames = []string{string(bvisor.Landlock), string(bvisor.Namespaces), string(bvisor.Cgroups)}

func init() {
	addFlags("Isolation", func(flags *pflag.FlagSet) hooks {
		user := flags.String("user", "", "run as `USER`: a name, a uid or uid:gid. root works for any caller, in the sandbox only")
		engine := flags.String("engine", "", "serve files with `ENGINE`: portable (the default), kernel or auto")
		without := flags.StringSlice("without", nil, "turn off `LAYERS`, from "+strings.Join(layerNames, ","))
		require := flags.StringSlice("require", nil, "refuse to start without these `LAYERS`")
		completeWith(flags, "engine", string(bvisor.PortableEngine), string(bvisor.KernelEngine), string(bvisor.AutoEngine))
		completeWith(flags, "without", layerNames...)
		completeWith(flags, "require", layerNames...)

		return hooks{configure: func(cfg *bvisor.Config) (err error) {
			cfg.User, cfg.Engine = *user, bvisor.Engine(*engine)
			if cfg.Without, err = layers("without", *without); err != nil {
				return err
			}
			cfg.Require, err = layers("require", *require)
			return err
		}}
	})
}

func layers(flag string, names []string) ([]bvisor.Layer, error) {
	var list []bvisor.Layer
	for _, given := range names {
		name := strings.ToLower(strings.TrimSpace(given))
		if !slices.Contains(layerNames, name) {
			return nil, fmt.Errorf("--%s %q: the layers are %s", flag, given, strings.Join(layerNames, ", "))
		}
		list = append(list, bvisor.Layer(name))
	}
	return list, nil
}
