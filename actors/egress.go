package actors

import (
	"context"
	"time"

	"github.com/bvisor/bvisor/internal/network/egress"
)

// lookupPause is how often a change of rules asks whether their hosts have been looked up.
const lookupPause = 2 * time.Millisecond

func (n *networkActor) authority() *egress.Authority {
	return n.sandbox.options.Network.Egress.Authority
}

// guardHooks makes a panic in an HTTP hook count as one in any other hook does.
func (n *networkActor) guardHooks(settings *egress.Settings) {
	if hook := settings.OnRequest; hook != nil {
		settings.OnRequest = func(ctx context.Context, r egress.Request) error {
			return n.sandbox.guarded(func() error { return hook(ctx, r) })
		}
	}
	if hook := settings.OnResponse; hook != nil {
		settings.OnResponse = func(r egress.Request, status int) {
			_ = n.sandbox.guarded(func() error { // a panic has been logged, and the request is past refusing
				hook(r, status)
				return nil
			})
		}
	}
}

// reviewGateway ends the intercepted and proxied connections that new rules refuse.
func (n *networkActor) reviewGateway(ctx context.Context) error {
	gateway := n.stack.Gateway()
	if gateway == nil {
		return nil
	}
	gateway.Review()
	for {
		var known bool
		if err := n.sandbox.do(&n.node, func() { known = n.stack.KnowsHTTPHosts() }); err != nil {
			return err
		}
		if known {
			gateway.Review()
			return nil
		}
		select {
		case <-time.After(lookupPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Secrets returns the present secrets.
func (s *Sandbox) Secrets() egress.Secrets { return s.network.stack.Gateway().Secrets() }

// SetSecrets replaces the secrets, and ends the requests that depend on one that has gone.
func (s *Sandbox) SetSecrets(secrets egress.Secrets) error {
	switch {
	case s.Err() != nil:
		return s.Err()
	case s.network.authority() != nil:
		s.network.stack.Gateway().SetSecrets(secrets)
	case len(secrets) > 0:
		return egress.ErrNoAuthority
	}
	return nil
}
