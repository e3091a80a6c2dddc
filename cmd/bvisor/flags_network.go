package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/bvisor/bvisor"
)

func init() {
	addFlags("Network", func(flags *pflag.FlagSet) hooks {
		var network bvisor.Network
		flags.StringVar((*string)(&network.Mode), "net", "", "`MODE`: outbound (the default, unless --allow-net is given) or none")
		flags.StringArrayVar(&network.Allow, "allow-net", nil,
			"allow only `RULE`: an address, CIDR or name (*.example.com), with an optional :port and /udp; with --net outbound, allow it too")
		flags.StringArrayVar(&network.Deny, "deny-net", nil, "refuse `RULE`, whatever else allows it")
		flags.StringArrayVarP(&network.Ports, "publish", "p", nil, "map a port, as `[ADDRESS:]HOST:GUEST`; host port 0 picks a free one")
		flags.StringArrayVar(&network.DNS, "dns", nil, "send DNS queries to `ADDRESS[:PORT]`, not to the host's servers")
		readSecrets := defineHTTPFlags(flags, &network)
		completeWith(flags, "net", string(bvisor.Outbound), string(bvisor.NoNetwork))
		return hooks{
			configure: func(cfg *bvisor.Config) (err error) {
				cfg.Network = network
				cfg.Secrets, err = readSecrets()
				return err
			},
			started: func(_ context.Context, sb *bvisor.Sandbox) error {
				for _, port := range sb.Ports() {
					notef("port %d is at %s", port.Guest, port.Host)
				}
				return nil
			},
		}
	})
}
