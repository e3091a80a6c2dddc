package bvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor/internal/pool"
)

const (
	maxPoolSize    = 1024
	defaultMaxIdle = time.Minute
	leastMaxIdle   = 100 * time.Millisecond
)

// ErrPoolClosed is the error from Pool.Get after Pool.Close.
var ErrPoolClosed = pool.ErrClosed

// Pool keeps unused sandboxes ready, and starts more in the background as they are taken. It is safe
// for concurrent use.
type Pool struct {
	stock *pool.Pool[*Sandbox]
	// template is what the sandboxes are forked from, or nil if each is started afresh.
	template *poolTemplate
	// The sandboxes wait without these, and get them as they are handed out.
	lifetime time.Duration
	expiry   *expiryExport
}

// NewPool returns a full pool of sandboxes as New would make them. It lasts until Close, and ctx bounds
// only the filling.
//
// config.Import is read once, now. config cannot have an ID or a fixed host port, since no two sandboxes
// can share those. Each sandbox has its own file for ExportOnExpiry, named as a fork's is.
func NewPool(ctx context.Context, config Config, options PoolOptions) (*Pool, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	log, err := config.pin()
	if err != nil {
		return nil, err
	}
	p := &Pool{lifetime: config.Lifetime}
	if p.expiry, err = config.prepareExpiryExport(); err != nil {
		return nil, err
	}
	config.Lifetime, config.ExportOnExpiry = 0, ""
	// Guests can change the symlinks in a shared path, so the rules must not be compiled again once one has run.
	if config.Import == nil && !config.sharesPaths() {
		return p.fill(ctx, options, log, func(ctx context.Context) (*Sandbox, error) { return New(ctx, config) })
	}
	template, err := New(ctx, config)
	if err != nil {
		p.expiry.close()
		return nil, err
	}
	return p.fillFrom(ctx, options, template)
}

// Pool returns a full pool of forks of the sandbox as it is now. The sandbox can then be changed or
// closed. The pool lasts until its own Close, and ctx bounds only the filling.
func (s *Sandbox) Pool(ctx context.Context, options PoolOptions) (*Pool, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	template, err := s.forkToWait(ctx)
	if err != nil {
		return nil, err
	}
	p := &Pool{lifetime: s.tree.Lifetime()}
	if p.expiry, err = s.expiry.reopen(); err != nil {
		_ = template.Close() // the first error is the one that helps
		return nil, cmp.Or(s.Err(), err)
	}
	return p.fillFrom(ctx, options, template)
}

func (o *PoolOptions) check() error {
	switch o.MaxIdle = cmp.Or(o.MaxIdle, defaultMaxIdle); {
	case o.Size < 1 || o.Size > maxPoolSize:
		return fmt.Errorf("a pool's size must be from 1 to %d, not %d", maxPoolSize, o.Size)
	case o.MaxIdle < leastMaxIdle:
		return fmt.Errorf("a pool's idle time must be at least %v, not %v; use 0 for the default", leastMaxIdle, o.MaxIdle)
	}
	return nil
}

// fillFrom takes over the template.
func (p *Pool) fillFrom(ctx context.Context, options PoolOptions, template *Sandbox) (*Pool, error) {
	p.template = newPoolTemplate(template)
	if _, err := p.fill(ctx, options, template.tree.Log(), p.template.fork); err != nil {
		return nil, err
	}
	p.template.replaceFrom(p.stock.Take)
	return p, nil
}

func (p *Pool) fill(ctx context.Context, options PoolOptions, log zerolog.Logger, start func(context.Context) (*Sandbox, error)) (_ *Pool, err error) {
	p.stock, err = pool.New(ctx, pool.Options[*Sandbox]{Size: options.Size, MaxIdle: options.MaxIdle, Start: start, HandOut: p.handOut, Log: log})
	if err != nil {
		p.expiry.close()
		_ = p.template.close() // the first error is the one that helps
		return nil, err
	}
	return p, nil
}

func (p *Pool) handOut(sb *Sandbox) error {
	expiry, err := p.expiry.fork()
	if err == nil {
		sb.exportOnExpiry(expiry)
		sb.tree.BeginLifetime(p.lifetime)
	}
	return err
}

// Get returns a sandbox that nobody else has had, whose lifetime starts now. The caller must close it.
// If none is ready, Get starts one within ctx, and fails as that start does.
func (p *Pool) Get(ctx context.Context) (*Sandbox, error) { return p.stock.Get(ctx) }

// Ready returns how many sandboxes are waiting.
func (p *Pool) Ready() int { return p.stock.Ready() }

// Close closes the sandboxes that are waiting, and starts no more. Those that Get has returned are not
// affected. It may be called again.
func (p *Pool) Close() error {
	err := p.stock.Close()
	p.expiry.close()
	return errors.Join(err, p.template.close())
}
