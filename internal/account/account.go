// Package account finds the users as whom guests run.
package account

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Account is a user of the host.
type Account struct {
	UID, GID uint32
	Groups   []uint32
	// User is nil if the account is the caller's.
	User *user.User
}

// Caller returns the account of this process.
func Caller() Account {
	self := Account{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	groups, _ := os.Getgroups()
	for _, gid := range groups {
		self.Groups = append(self.Groups, uint32(gid))
	}
	return self
}

// Choose returns the host's account that wanted names: a name or a uid, with an optional ":group". For ""
// it returns the caller's.
func Choose(wanted string) (Account, error) {
	self := Caller()
	if wanted == "" {
		return self, nil
	}
	a, err := lookUp(wanted)
	if err == nil && a.UID == self.UID && a.GID == self.GID {
		return self, nil
	}
	return a, refusal(wanted, err)
}

var errNoUser = errors.New("there is no such user; give a name, a uid or uid:gid")

func refusal(wanted string, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("cannot run as user %q: %w", wanted, cause)
}

func lookUp(wanted string) (Account, error) {
	name, group, hasGroup := strings.Cut(wanted, ":")
	account, err := user.Lookup(name)
	if _, numeric := parseID(name); numeric {
		if account, err = user.LookupId(name); err != nil {
			account, err = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/tmp"}, nil
		}
	}
	if err != nil {
		return Account{}, errNoUser
	}
	var groups []string
	if _, numeric := parseID(group); !hasGroup {
		group = account.Gid
		groups, _ = account.GroupIds()
	} else if !numeric {
		found, err := user.LookupGroup(group)
		if err != nil {
			return Account{}, fmt.Errorf("there is no group %q", group)
		}
		group = found.Gid
	}
	return withIDs(account, group, groups)
}

func withIDs(account *user.User, group string, groups []string) (Account, error) {
	a := Account{User: account}
	uid, validUser := parseID(account.Uid)
	gid, validGroup := parseID(group)
	if !validUser || !validGroup {
		return a, errors.New("the user database gives it no valid ids")
	}
	a.UID, a.GID = uid, gid
	for _, text := range groups {
		if gid, ok := parseID(text); ok {
			a.Groups = append(a.Groups, gid)
		}
	}
	slices.Sort(a.Groups)
	a.Groups = slices.Compact(a.Groups)
	return a, nil
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != math.MaxUint32 // that is -1, which system calls take for "unchanged"
}

// capabilities returns the first 32 of this process's effective set.
func capabilities() uint32 {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) // if it may not ask, it is taken to have none
	return sets[0].Effective
}

// OverridesModes reports whether no file's mode keeps this process out.
func OverridesModes() bool { return capabilities()&(1<<unix.CAP_DAC_OVERRIDE) != 0 }

// MaySwitch checks that this process can give guests another user's real ids, and then serve them.
func MaySwitch() error {
	if os.Geteuid() != 0 {
		return errors.New("this process is not root")
	}
	has := capabilities()
	for _, needed := range []struct {
		bit  int
		name string
	}{
		{unix.CAP_SETUID, "SETUID"}, {unix.CAP_SETGID, "SETGID"}, {unix.CAP_CHOWN, "CHOWN"}, {unix.CAP_FOWNER, "FOWNER"},
		{unix.CAP_DAC_OVERRIDE, "DAC_OVERRIDE"}, {unix.CAP_KILL, "KILL"}, {unix.CAP_SYS_PTRACE, "SYS_PTRACE"},
	} {
		if has&(1<<needed.bit) == 0 {
			return fmt.Errorf("this process lacks CAP_%s", needed.name)
		}
	}
	return nil
}
