package bvisor

// ForkOptions say how a fork differs from its parent. Whatever is zero is inherited.
type ForkOptions struct {
	// ID is as in Config, and is never inherited.
	ID string
	// Env holds "NAME=value" entries that are added to the parent's.
	Env []string
	// Limits replaces each of the parent's limits for which it has a value. Unlimited lifts one.
	Limits Limits
	// Network may have Mode, Allow, Deny and Ports. If Mode or Allow is set, the two replace the parent's
	// two. Deny is added to the parent's, so it never opens anything. Ports, unless it is nil, replaces
	// the parent's mappings. It may also have AllowHTTP, which replaces the parent's, and DenyHTTP, which is added.
	Network Network
}
