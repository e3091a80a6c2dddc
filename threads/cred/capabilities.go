package cred

import "golang.org/x/sys/unix"

const (
	// FileCapabilities are root's rights over files.
	FileCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID
	// RootCapabilities are all that a root guest has: those, and what a server needs to start and to drop privilege.
	RootCapabilities = FileCapabilities | 1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_NET_BIND_SERVICE
)

// Sets are a thread's capabilities, as masks.
type Sets struct{ Effective, Permitted, Inheritable, Ambient uint32 }

func initialCapabilities(uid uint32) uint32 {
	if uid == 0 {
		return RootCapabilities
	}
	return 0
}

// Sets returns the thread's capabilities.
func (c *Cred) Sets() Sets { return c.details().sets }

func (c *Cred) effective() uint32 {
	if c.changed == nil {
		return initialCapabilities(c.UID)
	}
	return c.changed.sets.Effective
}

// Capable reports whether a capability is in the effective set.
func (c *Cred) Capable(capability int) bool { return c.effective()&(1<<capability) != 0 }

// WithCapabilities returns the credentials that capset would give, or false if it would refuse.
func (c *Cred) WithCapabilities(effective, permitted, inheritable uint32) (*Cred, bool) {
	old := c.Sets()
	if permitted&^old.Permitted != 0 || effective&^permitted != 0 || inheritable&^(old.Permitted|old.Inheritable) != 0 {
		return nil, false
	}
	return c.edit(func(_ *Cred, d *details) {
		d.sets = Sets{effective, permitted, inheritable, old.Ambient & permitted & inheritable}
	}), true
}

// WithAmbient returns the credentials with another ambient set, or false if the thread cannot have that.
func (c *Cred) WithAmbient(ambient uint32) (*Cred, bool) {
	if sets := c.Sets(); ambient&^(sets.Permitted&sets.Inheritable) != 0 {
		return nil, false
	}
	return c.edit(func(_ *Cred, d *details) { d.sets.Ambient = ambient }), true
}

// KeepsCapabilities reports the flag of PR_SET_KEEPCAPS.
func (c *Cred) KeepsCapabilities() bool { return c.details().keepCapabilities }

// WithKeepCapabilities returns the credentials with that flag changed.
func (c *Cred) WithKeepCapabilities(keep bool) *Cred {
	return c.edit(func(_ *Cred, d *details) { d.keepCapabilities = keep })
}

// NoNewPrivileges reports whether the guest has asked for PR_SET_NO_NEW_PRIVS. The kernel's flag is always set.
func (c *Cred) NoNewPrivileges() bool { return c.details().noNewPrivileges }

// WithNoNewPrivileges returns the credentials with that flag set.
func (c *Cred) WithNoNewPrivileges() *Cred {
	return c.edit(func(_ *Cred, d *details) { d.noNewPrivileges = true })
}
