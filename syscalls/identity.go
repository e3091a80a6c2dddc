package syscalls

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
	"github.com/bvisor/bvisor/threads/cred"
)

// These calls show and change who a thread is in the sandbox. Its real ids stay as they are.

const (
	idGetters = "getuid geteuid getresuid getgid getegid getresgid"
	idSetters = "setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid"
)

// maxGroups is far below Linux's limit, because each thread may keep a list of its own.
const maxGroups = 1024

func identityRows() []row {
	const note = "emulated; nothing changes on the host"
	one := func(a Args) cred.Change { return cred.Set(uint32(a[0])) }
	two := func(a Args) cred.Change { return cred.SetTwo(uint32(a[0]), uint32(a[1])) }
	three := func(a Args) cred.Change { return cred.SetThree(uint32(a[0]), uint32(a[1]), uint32(a[2])) }
	users, groups := (*cred.Cred).WithUsers, (*cred.Cred).WithGroupIDs
	return []row{
		virtual("getuid", func(c *Call) Verdict { return Value(int(c.Thread.Cred().Users().Real)) }),
		virtual("geteuid", func(c *Call) Verdict { return Value(int(c.Thread.Cred().Users().Effective)) }),
		virtual("getgid", func(c *Call) Verdict { return Value(int(c.Thread.Cred().GroupIDs().Real)) }),
		virtual("getegid", func(c *Call) Verdict { return Value(int(c.Thread.Cred().GroupIDs().Effective)) }),
		virtual("getresuid", func(c *Call) Verdict { return c.putIDs(c.Thread.Cred().Users()) }),
		virtual("getresgid", func(c *Call) Verdict { return c.putIDs(c.Thread.Cred().GroupIDs()) }),
		virtual("getgroups", getgroups),

		virtual("setuid", setIDs(users, one)).noted(note),
		virtual("setreuid", setIDs(users, two)).noted(note),
		virtual("setresuid", setIDs(users, three)).noted(note),
		virtual("setgid", setIDs(groups, one)).noted(note),
		virtual("setregid", setIDs(groups, two)).noted(note),
		virtual("setresgid", setIDs(groups, three)).noted(note),
		virtual("setfsuid", setfsuid).noted(note),
		virtual("setfsgid", setfsgid).noted(note),
		virtual("setgroups", setgroups).noted(note),

		virtual("capget", capget).noted("root has nine capabilities, inside the sandbox only"),
		virtual("capset", capset).noted(note),
	}
}

// kernelIdentityRows leave ids to the kernel, which checks every path call against them.
func kernelIdentityRows(l Layers) []row {
	rows := []row{native(idGetters), native(idSetters), prctlRow(notif.Allow), pairRow(notif.Allow)}
	if l.RealIDs {
		follow := func(c ThreadCall) Verdict {
			c.Self.FollowKernel()
			return proceeds()
		}
		rows = append(rows, virtual(idSetters+" setgroups", follow).mayContinue("the guests' user is root, whose rights include every other's"))
	}
	return rows
}

func (c *Call) putIDs(ids cred.IDs) Verdict {
	for i, id := range [...]uint32{ids.Real, ids.Effective, ids.Saved} {
		if errno := c.putInt(c.Args[i], int(id)); errno != 0 {
			return Errno(errno)
		}
	}
	return Value(0)
}

func (c ThreadCall) become(who *cred.Cred, errno unix.Errno) Verdict {
	if errno == 0 {
		c.Self.SetCred(who)
	}
	return Errno(errno)
}

func setIDs(with func(*cred.Cred, cred.Change) (*cred.Cred, unix.Errno), change func(Args) cred.Change) func(ThreadCall) Verdict {
	return func(c ThreadCall) Verdict { return c.become(with(c.Thread.Cred(), change(c.Args))) }
}

func setfsuid(c ThreadCall) Verdict {
	old := c.Thread.Cred()
	c.Self.SetCred(old.WithFileUser(uint32(c.Args[0])))
	return Value(int(old.UID))
}

func setfsgid(c ThreadCall) Verdict {
	old := c.Thread.Cred()
	c.Self.SetCred(old.WithFileGroup(uint32(c.Args[0])))
	return Value(int(old.GID))
}

func groupBytes(groups []uint32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(groups))), 4*len(groups))
}

func setgroups(c ThreadCall) Verdict {
	count := uint32(c.Args[0])
	if count > maxGroups {
		return Errno(unix.EINVAL)
	}
	groups := make([]uint32, count)
	if errno := c.read(c.Args[1], groupBytes(groups)); errno != 0 {
		return Errno(errno)
	}
	return c.become(c.Thread.Cred().WithGroups(groups))
}

func getgroups(c *Call) Verdict {
	groups, room := c.Thread.Cred().Groups, c.int(0)
	if room != 0 && room < len(groups) {
		return Errno(unix.EINVAL)
	}
	if room != 0 {
		if errno := c.write(c.Args[1], groupBytes(groups)); errno != 0 {
			return Errno(errno)
		}
	}
	return Value(len(groups))
}

func flagValue(set bool) Verdict {
	if set {
		return Value(1)
	}
	return Value(0)
}

// credentialOptions are those of prctl that privilegeOption answers.
func credentialOptions() notif.Test {
	return notif.Is(0, unix.PR_GET_KEEPCAPS, unix.PR_SET_KEEPCAPS, unix.PR_GET_NO_NEW_PRIVS, unix.PR_SET_NO_NEW_PRIVS, unix.PR_CAP_AMBIENT)
}

func privilegeOption(c *Call) Verdict {
	who := c.Thread.Cred()
	switch option, rest := c.int(0), [4]uint64(c.Args[1:5]); {
	case option == unix.PR_GET_KEEPCAPS:
		return flagValue(who.KeepsCapabilities())
	case option == unix.PR_SET_KEEPCAPS && rest[0] <= 1:
		c.Mail.SetCred(c.Thread, who.WithKeepCapabilities(rest[0] == 1))
	case option == unix.PR_GET_NO_NEW_PRIVS && rest == [4]uint64{}:
		return flagValue(who.NoNewPrivileges())
	case option == unix.PR_SET_NO_NEW_PRIVS && rest == [4]uint64{1}:
		c.Mail.SetCred(c.Thread, who.WithNoNewPrivileges())
	case option == unix.PR_CAP_AMBIENT && rest[1] <= unix.CAP_LAST_CAP && rest[2]|rest[3] == 0:
		return c.ambient(rest[0], rest[1])
	default:
		return Errno(unix.EINVAL)
	}
	return Value(0)
}

func (c *Call) ambient(operation, capability uint64) Verdict {
	who := c.Thread.Cred()
	set, member := uint64(who.Sets().Ambient), uint64(1)<<capability
	switch {
	case operation == unix.PR_CAP_AMBIENT_IS_SET:
		return flagValue(set&member != 0)
	case operation == unix.PR_CAP_AMBIENT_RAISE:
		set |= member
	case operation == unix.PR_CAP_AMBIENT_LOWER:
		set &^= member
	case operation == unix.PR_CAP_AMBIENT_CLEAR_ALL && capability == 0:
		set = 0
	default:
		return Errno(unix.EINVAL)
	}
	changed, allowed := who.WithAmbient(uint32(set))
	if !allowed || set>>32 != 0 {
		return Errno(unix.EPERM)
	}
	c.Mail.SetCred(c.Thread, changed)
	return Value(0)
}
