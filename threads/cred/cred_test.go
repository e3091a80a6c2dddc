package cred

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestMay(t *testing.T) {
	const r, w, x = unix.R_OK, unix.W_OK, unix.X_OK
	user, root := &Cred{UID: 5, GID: 6, Groups: []uint32{7}}, new(Cred)
	reader, _ := root.WithCapabilities(1<<unix.CAP_DAC_READ_SEARCH, RootCapabilities, 0)
	file := func(mode, uid, gid uint32) Attributes { return Attributes{unix.S_IFREG | mode, uid, gid} }
	closedDir := Attributes{unix.S_IFDIR, 9, 9}
	for name, c := range map[string]struct {
		who     *Cred
		what    Attributes
		allowed uint32
	}{
		"the owner's bits, though the group's allow more": {user, file(0o477, 5, 6), r},
		"the primary group's":                             {user, file(0o067, 9, 6), r | w},
		"a supplementary group's":                         {user, file(0o017, 9, 7), x},
		"everyone's":                                      {user, file(0o772, 9, 9), w},
		"root cannot run what nobody can":                 {root, file(0, 9, 9), r | w},
		"root can run what anybody can":                   {root, file(0o010, 9, 9), r | w | x},
		"root can search any directory":                   {root, closedDir, r | w | x},
		"CAP_DAC_READ_SEARCH on a file":                   {reader, file(0, 9, 9), r},
		"CAP_DAC_READ_SEARCH on a directory":              {reader, closedDir, r | x},
	} {
		for _, want := range []uint32{r, w, x} {
			if got := c.who.May(c.what, want); got != (c.allowed&want != 0) {
				t.Errorf("%s: May(%d) is %v", name, want, got)
			}
		}
	}
}

func TestADroppedCapabilityCannotBeRegained(t *testing.T) {
	dropped, ok := new(Cred).WithCapabilities(0, 1<<unix.CAP_CHOWN, 0)
	if !ok || dropped.Capable(unix.CAP_CHOWN) || dropped.LikeSupervisor() {
		t.Fatalf("after dropping: %+v", dropped)
	}
	if _, ok := dropped.WithCapabilities(0, RootCapabilities, 0); ok {
		t.Error("the permitted set grew")
	}
	if _, ok := dropped.WithCapabilities(1<<unix.CAP_FOWNER, 1<<unix.CAP_CHOWN, 0); ok {
		t.Error("the effective set passed the permitted one")
	}
	if after := dropped.WithNoNewPrivileges().AfterExec(Attributes{}); !after.Capable(unix.CAP_CHOWN) || after.Capable(unix.CAP_FOWNER) {
		t.Errorf("after an exec with no new privileges: %+v", after)
	}
	if _, ok := (&Cred{UID: 5}).WithCapabilities(0, 1<<unix.CAP_CHOWN, 0); ok {
		t.Error("an ordinary user gained a capability")
	}
}
