package syscalls

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/notif"
)

const socketTypeMask = 0xf

func socketRows() []row {
	const reportsOnly = "the kernel's answer changes nothing, and shows at most the real address behind a virtual one"
	return slices.Concat([]row{
		virtual("socket", socket).
			mayContinue("only for UDP in the sandbox's network namespace, and the arguments are all registers").
			noted("TCP, UDP, unix, and netlink for listing interfaces and routes"),
		pairRow(notif.Notify),
		virtual("bind", bind).noted("addresses are private to the sandbox"),
		virtual("listen", listen),
		virtual("connect", connect).noted("to the sandbox's own listeners, or outbound by policy"),
		virtual("accept4", accept4).noted("only the sandbox's own connections, and mapped ones"),
		spelling("accept", "accept4", func(a Args) Args { return Args{a[0], a[1], a[2]} }),
		virtual("getsockname", socketName(false)).mayContinue(reportsOnly),
		virtual("getpeername", socketName(true)).mayContinue(reportsOnly),
		native("shutdown"),
	}, messageRows(), socketOptionRows())
}

// pairRow is given what happens to a stream pair, for which the kernel would record the maker's real ids.
func pairRow(stream notif.Action) row {
	pairOf := func(then notif.Action, kinds ...uint32) notif.Case {
		return notif.When(then, notif.Is(0, unix.AF_UNIX), notif.Test{Arg: 1, Mask: socketTypeMask, Values: kinds})
	}
	streamPair := pairOf(stream, unix.SOCK_STREAM, unix.SOCK_SEQPACKET)
	return virtual("socketpair", socketpair).otherwise(notif.Fail(unix.EOPNOTSUPP)).
		except(streamPair, pairOf(notif.Notify, unix.SOCK_DGRAM, unix.SOCK_RAW)).
		withScopedUnix(notif.Fail(unix.EOPNOTSUPP), streamPair, pairOf(notif.Allow, unix.SOCK_DGRAM, unix.SOCK_RAW)).
		mayContinue("only for a unix stream pair, which is named in registers").
		noted("without Landlock ABI 9, a datagram pair is a seqpacket pair")
}

// withScopedUnix gives the rule for sandboxes whose guests cannot name the host's unix sockets.
func (r row) withScopedUnix(action notif.Action, cases ...notif.Case) row {
	r.ruleIn = func(l Layers) (notif.Rule, bool) { return notif.Rule{Cases: cases, Default: action}, l.ScopedUnix }
	return r
}

func socket(c SocketCall) Verdict {
	family, kind, protocol := c.int(0), c.int(1), c.int(2)
	if c.Sockets.IsNative(socketCaller{c}, family, kind, protocol) {
		return proceeds()
	}
	loan, errno := c.Sockets.Socket(family, kind, protocol)
	if errno != 0 {
		return Errno(errno)
	}
	return lends(loan.FD, kind&unix.SOCK_CLOEXEC != 0, loan.Done)
}

func socketpair(c SocketCall) Verdict {
	kind, flags := c.int(1)&socketTypeMask, c.int(1)&^socketTypeMask
	stream := kind == unix.SOCK_STREAM || kind == unix.SOCK_SEQPACKET
	if who := c.Thread.Cred(); stream && who.Users().Effective == c.Real.UID && who.GroupIDs().Effective == c.Real.GID {
		return proceeds()
	}
	if flags&^(unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK) != 0 {
		return Errno(unix.EINVAL)
	}
	if protocol := c.int(2); protocol != 0 && protocol != unix.PF_UNIX {
		return Errno(unix.EPROTONOSUPPORT)
	}
	// A descriptor cannot be taken back, so first see that the numbers can be stored.
	if errno := c.write(c.Args[3], make([]byte, 8)); errno != 0 {
		return Errno(errno)
	}
	makePair := c.Sockets.DatagramPair
	if stream {
		makePair = c.Sockets.StreamPair
	}
	ends, errno := makePair(socketCaller{c}, c.int(1))
	if errno != 0 {
		return Errno(errno)
	}
	defer ends[0].Done()
	defer ends[1].Done()
	for i, end := range ends {
		fd, errno := c.Listener.AddFD(c.id, end.FD, flags&unix.SOCK_CLOEXEC != 0)
		if errno == 0 {
			errno = c.putInt(c.Args[3]+4*uint64(i), fd)
		}
		if errno != 0 {
			return Errno(errno)
		}
	}
	return Value(0)
}

func bind(c SocketCall) Verdict {
	address, errno := c.socketAddress(1)
	if errno == 0 {
		errno = c.Sockets.Bind(socketCaller{c}, c.int(0), address)
	}
	return Errno(errno)
}

func listen(c SocketCall) Verdict {
	return Errno(c.Sockets.Listen(socketCaller{c}, c.int(0), c.int(1)))
}

func connect(c SocketCall) Verdict {
	address, errno := c.socketAddress(1)
	if errno != 0 {
		return Errno(errno)
	}
	return c.vetConnect(address, func() Verdict {
		return awaitSocket(c.Sockets.Connect(socketCaller{c}, c.int(0), address), func(network.Result) Verdict { return Value(0) })
	})
}

func accept4(c SocketCall) Verdict {
	return awaitSocket(c.Sockets.Accept(socketCaller{c}, c.int(0), c.int(3)), func(r network.Result) Verdict {
		if c.Args[1] != 0 {
			if errno := c.putSized(1, r.Accepted.Peer, true); errno != 0 {
				r.Accepted.Done()
				return Errno(errno)
			}
		}
		// The supervisor's copy goes before the reply, or a quick close would not reach the peer at once.
		fd, errno := c.Listener.AddFD(c.id, r.Accepted.FD, c.int(3)&unix.SOCK_CLOEXEC != 0)
		if r.Accepted.Done(); errno != 0 {
			return Errno(errno)
		}
		return Value(fd)
	})
}

func socketName(peer bool) func(SocketCall) Verdict {
	return func(c SocketCall) Verdict {
		address, errno := c.Sockets.Name(socketCaller{c}, c.int(0), peer)
		switch {
		case errno != 0:
			return Errno(errno)
		case address == nil:
			return proceeds()
		}
		return Errno(c.putSized(1, address, true))
	}
}

func sendUnixDatagram(c SocketCall) Verdict {
	if !c.Sockets.IsUnixDatagram(socketCaller{c}, c.int(0)) {
		return proceeds()
	}
	address, errno := c.socketAddress(4)
	if errno != 0 {
		return Errno(errno)
	}
	size := c.Args[2]
	if size > network.MaxDatagram {
		return Errno(unix.EMSGSIZE)
	}
	read := func() ([]byte, unix.Errno) {
		data := make([]byte, size)
		return data, c.read(c.Args[1], data)
	}
	return awaitSocket(c.Sockets.SendTo(socketCaller{c}, c.int(0), address, c.int(3), read),
		func(network.Result) Verdict { return Value(int(size)) })
}

// awaitSocket turns a result into a verdict, by way of succeed once the call has succeeded.
func awaitSocket(r network.Result, succeed func(network.Result) Verdict) Verdict {
	switch {
	case r.Errno != 0:
		return Errno(r.Errno)
	case r.Retry == nil:
		return succeed(r)
	}
	wait := &Wait{OnSignal: Restartable, Poll: func() Verdict { return awaitSocket(r.Retry(), succeed) }}
	if r.Timed {
		wait.OnSignal = unix.EINTR
	}
	return Postpone(wait)
}
