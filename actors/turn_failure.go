package actors

// FailTurn says that the present turn's work has failed, for which a full disk may be the reason.
func (c *Command) FailTurn() {
	l := &c.sandbox.limits
	_ = c.sandbox.do(&l.node, func() { l.monitor.TurnFailed(c.pid) }) // if the sandbox has ended, Turn says so
}
