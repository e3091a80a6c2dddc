package serve

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/bvisor/bvisor"
)

func describePort(p bvisor.Port) any {
	return map[string]any{"host": p.Host.Addr(), "port": p.Host.Port(), "guest": p.Guest}
}

func publishPort(r *request) (any, error) {
	port, err := r.sb.Publish(r.Mapping)
	return describePort(port), err
}

func waitForPort(r *request) error {
	ctx, timeout := r.ctx, r.TimeoutMS.duration()
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err := r.sb.WaitForPort(ctx, r.Port)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("nothing listens on port %d in the sandbox after %v: %w", r.Port, timeout, syscall.ETIMEDOUT)
	}
	return err
}
