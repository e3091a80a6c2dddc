package actors

import (
	"cmp"
	"context"
	"time"

	"github.com/bvisor/bvisor/internal/network"
)

// maxPortPause is the longest that WaitForPort waits before it looks again.
const maxPortPause = 20 * time.Millisecond

// Publish maps one more port of the host.
func (s *Sandbox) Publish(mapping string) (network.Mapping, error) {
	var m network.Mapping
	var failure error
	err := s.do(&s.network.node, func() { m, failure = s.network.stack.Publish(mapping) })
	return m, cmp.Or(err, failure)
}

// WaitForPort returns once a guest listens on a TCP port.
func (s *Sandbox) WaitForPort(ctx context.Context, port uint16) error {
	for pause := time.Millisecond; ; pause = min(2*pause, maxPortPause) {
		var listening bool
		if err := s.do(&s.network.node, func() { listening = s.network.stack.Listening(port) }); err != nil || listening {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
