package serve

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/chaos"
)

type milliseconds float64

// duration saturates, so that a huge timeout is a long one and not a negative one.
func (m milliseconds) duration() time.Duration {
	return time.Duration(max(-1, min(math.Ceil(float64(m)*1e6), 1<<62)))
}

func millisecondsOf(d time.Duration) milliseconds { return milliseconds(d) / 1e6 }

type config struct {
	Dir        text           `json:"dir"`
	Env        []text         `json:"env"`
	BaseEnv    []text         `json:"base_env"`
	InheritEnv bool           `json:"inherit_env"`
	TimeoutMS  milliseconds   `json:"timeout_ms"`
	LifetimeMS milliseconds   `json:"lifetime_ms"`
	MaxOutput  int            `json:"max_output"`
	Hide       []text         `json:"hide"`
	Expose     []text         `json:"expose"`
	Share      []text         `json:"share"`
	Strict     bool           `json:"strict"`
	User       string         `json:"user"`
	Without    []bvisor.Layer `json:"without"`
	Require    []bvisor.Layer `json:"require"`
	StoreDir   text           `json:"store_dir"`
	Network    network        `json:"network"`
	Secrets    []secret       `json:"secrets"`
	Limits     bvisor.Limits  `json:"limits"`
	Hooks      []string       `json:"hooks"`

	ImportDir      text `json:"import_dir"`
	ExportOnExpiry text `json:"export_on_expiry"`

	ID         string      `json:"id"`
	MakeDir    bool        `json:"make_dir"`
	KeepOutput bvisor.Keep `json:"keep_output"`
	Metrics    bool        `json:"metrics"`
	Chaos      *chaosPlan  `json:"chaos"`

	Engine bvisor.Engine `json:"engine"`
	Mounts []mount       `json:"mounts"`
	Root   text          `json:"root"`
}

// config returns the request's. Its hooks ask in the name of owner.
func (r *request) config(owner uint64) (bvisor.Config, error) {
	c := &r.Config
	cfg := bvisor.Config{
		Dir: string(c.Dir), Env: asStrings(c.Env), InheritEnv: c.InheritEnv,
		Timeout: c.TimeoutMS.duration(), Lifetime: c.LifetimeMS.duration(), MaxOutput: c.MaxOutput,
		Hide: asStrings(c.Hide), Expose: asStrings(c.Expose), Share: asStrings(c.Share), Strict: c.Strict, User: c.User,
		Without: c.Without, Require: c.Require, StoreDir: string(c.StoreDir), Network: c.Network.settings(), Limits: c.Limits,
		ImportDir: string(c.ImportDir), ExportOnExpiry: string(c.ExportOnExpiry), Secrets: asSecrets(c.Secrets),
		ID: c.ID, MakeDir: c.MakeDir, KeepOutput: c.KeepOutput, Engine: c.Engine, Root: string(c.Root),
	}
	var err error
	if cfg.Mounts, err = asMounts(c.Mounts); err != nil {
		return cfg, err
	}
	if c.Metrics {
		cfg.Metrics = r.server.meters.started().provider
	}
	if r.input != nil {
		cfg.Import = r.input
	}
	for _, name := range c.Hooks {
		if err := r.server.addHook(&cfg.Hooks, name, owner); err != nil {
			return cfg, err
		}
	}
	if c.BaseEnv != nil {
		cfg.Environ = asStrings(c.BaseEnv)
	}
	return cfg, nil
}

func create(r *request) (any, error) {
	cfg, err := r.config(r.Sandbox)
	if err != nil {
		return nil, err
	}
	if plan := r.Config.Chaos; plan != nil {
		log := new(chaosLog)
		return r.host(log, func() (*bvisor.Sandbox, error) { return chaos.New(r.ctx, cfg, plan.reportingTo(log)) })
	}
	return r.host(nil, func() (*bvisor.Sandbox, error) { return bvisor.New(r.ctx, cfg) })
}

func fork(r *request) (any, error) {
	c := &r.Config
	options := bvisor.ForkOptions{ID: c.ID, Env: asStrings(c.Env), Limits: c.Limits, Network: c.Network.settings()}
	return r.host(nil, func() (*bvisor.Sandbox, error) { return r.sb.ForkWith(r.ctx, options) })
}

// host starts the sandbox that the request makes, and lets later requests use it.
func (r *request) host(log *chaosLog, start func() (*bvisor.Sandbox, error)) (any, error) {
	if r.created == nil {
		return nil, errors.New("the new sandbox has no id")
	}
	sb, err := start()
	if err != nil {
		return nil, startFailure(err)
	}
	h := &hosted{Sandbox: sb, chaos: log}
	if r.AnnounceEnd {
		h.announceEnd(&r.server.out, r.creates())
	}
	r.created.resolve(h, nil)
	created := map[string]any{"ports": convert(sb.Ports(), describePort), "id": sb.ID(), "engine": sb.Engine()}
	if warnings := sb.Warnings(); len(warnings) > 0 {
		message := func(w bvisor.Warning) string { return w.Message }
		created["warnings"] = convert(warnings, message)
		created["alerts"] = convert(slices.DeleteFunc(warnings, func(w bvisor.Warning) bool { return w.Absent }), message)
	}
	return created, nil
}

// startFailure drops an error's chain, so that a failed start is not reported as a file error.
func startFailure(err error) error {
	for _, kept := range []error{nil, bvisor.ErrClosed, bvisor.ErrPoolClosed, bvisor.ErrEngine, context.Canceled} {
		if errors.Is(err, kept) {
			return err
		}
	}
	return errors.New(err.Error())
}

// closeSandbox also forgets a sandbox that failed to start, and cannot be cancelled.
func closeSandbox(r *request) error {
	if r.parent == nil {
		return nil
	}
	defer func() {
		r.server.mutex.Lock()
		defer r.server.mutex.Unlock()
		delete(r.server.sandboxes, r.Sandbox)
		delete(r.server.handles, r.Sandbox)
	}()
	sb, err := r.parent.await(context.Background())
	if err != nil {
		return nil //nolint:nilerr // it was reported to the request that made it
	}
	return sb.Close()
}

func wait(r *request) (any, error) {
	select {
	case <-r.sb.Done():
		return map[string]text{"cause": text(r.sb.Err().Error())}, nil
	case <-r.ctx.Done():
		return nil, r.ctx.Err()
	}
}
