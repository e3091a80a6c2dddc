package bvisor

import (
	"context"
	"fmt"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/network/egress"
	fileview "github.com/bvisor/bvisor/vfs/view"
)

// SetSecrets replaces the sandbox's secrets, so one that is left out is revoked. After a bad one,
// nothing has changed. The sandbox must have started with a secret, an HTTP rule or Network.InstallCA.
//
// A name keeps its placeholder, so running programs use a new value from their next request. Requests
// in progress that used a revoked secret are ended, as are WebSockets that used an old value. Forks
// keep their own secrets.
func (s *Sandbox) SetSecrets(ctx context.Context, secrets []Secret) error {
	parsed, err := parseSecrets(secrets)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return err
	}
	return s.tree.SetSecrets(parsed)
}

func parseSecrets(secrets []Secret) (egress.Secrets, error) {
	list := make([]egress.Secret, len(secrets))
	for i, s := range secrets {
		list[i] = egress.Secret(s)
	}
	return egress.ParseSecrets(list)
}

// prepareEgress checks the secrets and the proxy, and makes the CA if one is needed. It returns the
// guests' environment env as those require it.
func (c *Config) prepareEgress(o *actors.Options, env []string) (_ []string, err error) {
	e := &o.Network.Egress
	c.Hooks.applyHTTP(e)
	if e.Secrets, err = parseSecrets(c.Secrets); err != nil {
		return nil, err
	}
	// This lasts, so that revoking a secret does not bring its value back.
	env = e.Secrets.Remove(env)
	e.Secrets.Conceal(env)

	if c.Network.Proxy == "" {
		e.UnusedProxy, _ = egress.ParseProxy(ProxyFromEnvironment, c.Environ) // one that could not be used is worth no hint
	} else if e.Proxy, err = egress.ParseProxy(c.Network.Proxy, c.Environ); err != nil {
		return nil, err
	} else if e.Proxy != nil {
		env = e.Proxy.Remove(env, c.Environ)
	}

	intercepts := len(e.Secrets) > 0 || o.Network.Policy.HasHTTPRules() || c.Network.InstallCA
	if intercepts || e.Proxy != nil {
		e.Roots = egress.ReadRoots(c.Environ)
	}
	if !intercepts {
		return env, nil
	}
	if e.Authority, err = egress.NewAuthority(e.Roots, env); err != nil {
		return nil, fmt.Errorf("make the sandbox's CA: %w", err)
	}
	return mergeEnvironment(env, egress.TrustVariables(env))
}

func (h Hooks) applyHTTP(e *egress.Settings) {
	if h.Request != nil {
		e.OnRequest = func(ctx context.Context, r egress.Request) error { return h.Request(ctx, HTTPRequest(r)) }
	}
	if h.Response != nil {
		e.OnResponse = func(r egress.Request, status int) { h.Response(HTTPResponse{HTTPRequest(r), status}) }
	}
}

func egressWarnings(network *actors.NetworkOptions) (warnings []fileview.Warning) {
	e := &network.Egress
	messages := e.Secrets.Warnings()
	if e.Authority == nil && (e.OnRequest != nil || e.OnResponse != nil) {
		messages = append(messages, "the request and response hooks see only the hosts that a secret or an HTTP rule names, and there is none")
	}
	if e.Proxy != nil && network.Policy.DeniesAddresses() {
		messages = append(messages, "the proxy looks names up itself, so a deny rule for an address cannot stop a name that only the proxy resolves to it")
	}
	for _, message := range messages {
		warnings = append(warnings, fileview.Warning{Message: message})
	}
	return warnings
}
