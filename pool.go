package bvisor

import "time"

// PoolOptions are those of NewPool and Sandbox.Pool.
type PoolOptions struct {
	// Size is how many sandboxes are kept ready, from 1 to 1,024.
	Size int
	// MaxIdle is how long one waits before it is replaced, so that what it learnt of the host at its
	// start is recent. Zero is a minute, and the least is 100 ms.
	MaxIdle time.Duration
}
