package bvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/limits"
	"github.com/bvisor/bvisor/internal/network/policy"
	"github.com/bvisor/bvisor/syscalls"
)

const defaultMaxOutput = 16 << 20

// options checks the Config and fills in its defaults.
func (c *Config) options() (*actors.Options, error) {
	o := &actors.Options{Lifetime: c.Lifetime, Metrics: c.Metrics, Log: zerolog.Nop()}
	if c.Logger != nil {
		o.Log = *c.Logger
	}
	var err error
	if o.ID, err = chooseID(c.ID); err != nil {
		return nil, err
	}
	for _, step := range []func(*actors.Options) error{c.checkAmounts, c.chooseEngine, c.chooseLayers, c.choosePaths, c.Network.apply, c.Limits.apply, c.Hooks.apply} {
		if err := step(o); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func (c *Config) checkAmounts(*actors.Options) error {
	switch {
	case c.Timeout < 0:
		return fmt.Errorf("the timeout is negative (%v); use 0 for none", c.Timeout)
	case c.Lifetime < 0:
		return fmt.Errorf("the lifetime is negative (%v); use 0 for none", c.Lifetime)
	case c.KeepOutput != "" && c.KeepOutput != KeepStart && c.KeepOutput != KeepEnd:
		return fmt.Errorf("the part of the output to keep is %q; use %s or %s", c.KeepOutput, KeepStart, KeepEnd)
	case c.MaxOutput < 0:
		return fmt.Errorf("MaxOutput is negative (%d); use 0 for the default", c.MaxOutput)
	case c.MaxOutput == 0:
		c.MaxOutput = defaultMaxOutput
	}
	return nil
}

func (c *Config) chooseLayers(o *actors.Options) error {
	uses := map[Layer]*actors.Use{Landlock: &o.Landlock, Namespaces: &o.Namespaces, Cgroups: &o.Cgroups}
	for i, layer := range slices.Concat(c.Without, c.Require) {
		use := uses[Layer(strings.ToLower(strings.TrimSpace(string(layer))))]
		switch {
		case use == nil:
			return fmt.Errorf("unknown layer %q; the layers are %s, %s and %s", layer, Landlock, Namespaces, Cgroups)
		case i < len(c.Without):
			*use = actors.Never
		case *use == actors.Never:
			return fmt.Errorf("the layer %q is both turned off and required; choose one", layer)
		default:
			*use = actors.Required
		}
	}
	return nil
}

func (c *Config) choosePaths(o *actors.Options) (err error) {
	if c.Environ == nil {
		c.Environ = os.Environ()
	}
	home := c.home()
	o.StoreDir, c.Dir = account.ExpandHome(c.StoreDir, home), account.ExpandHome(c.Dir, home)
	p := &o.Policy
	if err := c.choosePlaces(p, home); err != nil {
		return err
	}
	if !filepath.IsAbs(c.Dir) {
		cwd, err := os.Getwd()
		if err != nil {
			return fmt.Errorf("cannot find the working directory: %w; name one to start in", err)
		}
		c.Dir = filepath.Join(cwd, c.Dir)
	}
	c.Dir = mountedDir(filepath.Clean(c.Dir), p.Mounts)
	p.Dir, p.Strict, p.Homes = c.Dir, c.Strict, c.homes()
	p.Environ = slices.Concat(c.Environ, os.Environ())
	for to, from := range map[*[]string][]string{&p.Hide: c.Hide, &p.Expose: c.Expose, &p.Share: c.Share} {
		for _, path := range from {
			if path == "" || strings.ContainsRune(path, 0) {
				return errors.New("a path to hide, expose or share is empty or has a NUL byte")
			}
			if path = account.ExpandHome(path, home); !filepath.IsAbs(path) {
				path = filepath.Join(c.Dir, path)
			}
			*to = append(*to, filepath.Clean(path))
		}
	}
	return nil
}

func (n *Network) policy() (*policy.Policy, error) {
	rules, err := policy.New(string(n.Mode), n.Allow, n.Deny)
	if err != nil {
		return nil, err
	}
	return rules.WithHTTP(n.AllowHTTP, n.DenyHTTP)
}

func (n *Network) apply(options *actors.Options) error {
	policy, err := n.policy()
	options.Network = actors.NetworkOptions{Policy: policy, Ports: n.Ports, DNS: n.DNS}
	return err
}

// This does not compile if the two constants differ.
var _ = [1]struct{}{}[Unlimited-limits.Unlimited]

func (l *Limits) apply(o *actors.Options) error {
	o.Limits = actors.LimitsOptions(*l)
	return o.Limits.Validate()
}

func (h Hooks) apply(o *actors.Options) error {
	if h.Trace != nil {
		o.Hooks.Trace = func(r *syscalls.Record) { h.Trace(Syscall(*r)) }
	}
	if h.Exec != nil {
		o.Hooks.Exec = func(ctx context.Context, r syscalls.ExecRequest) error { return h.Exec(ctx, ExecRequest(r)) }
	}
	if h.Connect != nil {
		o.Hooks.Connect = func(ctx context.Context, r syscalls.ConnectRequest) error { return h.Connect(ctx, ConnectRequest(r)) }
	}
	return nil
}
