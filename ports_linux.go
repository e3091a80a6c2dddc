package bvisor

import (
	"context"
	"errors"
	"fmt"
)

// Publish maps one more TCP port of the host into the sandbox, until that ends. The mapping is written as in
// Network.Ports, so "0:8080" leads a free port of 127.0.0.1 to the guests' port 8080.
func (s *Sandbox) Publish(mapping string) (Port, error) {
	m, err := s.tree.Publish(mapping)
	return Port(m), err
}

// WaitForPort returns once a guest listens on a TCP port, which need not be mapped. It makes no
// connection, so the server notices nothing. It fails if ctx or the sandbox ends first.
func (s *Sandbox) WaitForPort(ctx context.Context, port uint16) error {
	if port == 0 {
		return errors.New("the port to wait for must be from 1 to 65535")
	}
	if err := s.tree.WaitForPort(ctx, port); err != nil {
		return fmt.Errorf("nothing listens on port %d in the sandbox: %w", port, err)
	}
	return nil
}
