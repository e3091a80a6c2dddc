package network

// Policy returns the policy that is in force. Any goroutine may call it.
func (s *Stack) Policy() *Policy { return s.policy.Load() }
