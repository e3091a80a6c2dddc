package actors

import (
	"errors"
	"time"
)

// The driver is taken for stuck when posted work has waited through stuckChecks intervals. They are
// counted so that suspending the whole process does not look the same.
const (
	stuckInterval = time.Second
	stuckChecks   = 10
)

var errStuck = errors.New("its supervisor is stuck, in a host filesystem or on a pipe that a guest keeps locked")

// watchDriver ends the sandbox, and so frees the driver from any guest, if the driver stops taking
// posted work. Posted work itself may take as long as it needs. The caller holds the mutex.
func (s *Sandbox) watchDriver() {
	if s.checks = 0; s.watchdog != nil {
		s.watchdog.Reset(stuckInterval)
		return
	}
	s.watchdog = time.AfterFunc(stuckInterval, func() {
		s.mutex.Lock()
		if !s.serving.Load() {
			s.checks++
		}
		waiting := len(s.posted) > 0 && s.Err() == nil
		stuck := waiting && s.checks >= stuckChecks
		if waiting {
			s.watchdog.Reset(stuckInterval)
		}
		s.mutex.Unlock()
		if stuck {
			s.End(errStuck)
		}
	})
}
