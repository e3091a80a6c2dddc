package syscalls

import (
	"encoding/binary"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/notif"
)

// This file has the calls that send and receive with an address. They are the supervisor's only for a UDP socket
// that it carries, and continue for any other.

const (
	// maxVectors is Linux's limit on the buffers of a message.
	maxVectors = 1024
	// maxMessages is how many messages one sendmmsg or recvmmsg moves. Either may move fewer than it is given.
	maxMessages = 64
	// maxControl is the size of the largest control data that is sent.
	maxControl = 4096
)

func messageRows() []row {
	// With MSG_FASTOPEN, sending is connecting.
	noFastOpen := func(flagsArg int) notif.Case {
		return notif.When(notif.Fail(unix.EOPNOTSUPP), notif.Test{Arg: flagsArg, Mask: unix.MSG_FASTOPEN, Values: []uint32{unix.MSG_FASTOPEN}})
	}
	noAddress := notif.When(notif.Allow, notif.Is(4, 0), notif.HighIs(4, 0))
	addressed := []notif.Case{noFastOpen(3), notif.When(notif.Allow, notif.Is(5, 0)), noAddress}
	const (
		harmless = "an address reaches nothing of the host on any socket that a guest can hold"
		forUDP   = "native, but for UDP that the supervisor carries"
	)
	rare := func(name string, handler func(SocketCall) Verdict, cases ...notif.Case) row {
		return virtual(name, handler).otherwise(notif.Allow).except(cases...).mayContinue(harmless).seenWhenWatched()
	}
	return []row{
		rare("sendto", sendto, noFastOpen(3)).withScopedUnix(notif.Notify, addressed...).withCarriedUDP(notif.Notify, addressed...).
			noted("no MSG_FASTOPEN; native but for the address of a unix datagram, or of UDP that the supervisor carries"),
		rare("sendmsg", sendmsg, noFastOpen(2)).withCarriedUDP(notif.Notify, noFastOpen(2)).
			noted("no MSG_FASTOPEN; it cannot address a unix datagram; " + forUDP),
		rare("sendmmsg", sendmmsg, noFastOpen(3)).withCarriedUDP(notif.Notify, noFastOpen(3)).
			noted("no MSG_FASTOPEN; it cannot address a unix datagram; " + forUDP),
		rare("recvfrom", recvfrom).withCarriedUDP(notif.Notify, noAddress).noted(forUDP),
		rare("recvmsg", recvmsg).withCarriedUDP(notif.Notify).noted(forUDP),
		rare("recvmmsg", recvmmsg).withCarriedUDP(notif.Notify).noted(forUDP),
	}
}

// withCarriedUDP gives the rule for sandboxes whose UDP the supervisor carries. It must be the row's last rule.
func (r row) withCarriedUDP(action notif.Action, cases ...notif.Case) row {
	without := r
	r.rule = notif.Rule{Cases: cases, Default: action}
	r.ruleIn = func(l Layers) (notif.Rule, bool) { return without.ruleFor(l), !l.CarriesUDP() }
	return r
}

// udp returns the socket in the first argument, if the supervisor carries it.
func (c SocketCall) udp() *network.UDPSocket { return c.Sockets.UDP(socketCaller{c}, c.int(0)) }

// messageHeader is struct msghdr, and vector struct iovec.
type (
	messageHeader struct {
		name                 uint64
		nameSize, _          int32
		vectors, vectorCount uint64
		control, controlSize uint64
		flags, _             int32
	}
	vector struct{ base, size uint64 }
)

// In an array of struct mmsghdr, each header is followed by its message's length.
const (
	lengthOffset = uint64(unsafe.Sizeof(messageHeader{}))
	arrayStride  = lengthOffset + 8
)

// message copies in a header and its vectors.
func (c *Call) message(addr uint64) (h messageHeader, vectors []vector, errno unix.Errno) {
	switch errno := c.read(addr, notif.Bytes(&h)); {
	case errno != 0:
		return h, nil, errno
	case h.name != 0 && h.nameSize < 0:
		return h, nil, unix.EINVAL
	case h.vectorCount > maxVectors:
		return h, nil, unix.EMSGSIZE
	}
	vectors = make([]vector, h.vectorCount)
	errno = c.read(h.vectors, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(vectors))), len(vectors)*unix.SizeofIovec))
	for _, v := range vectors {
		if errno == 0 && v.size > math.MaxInt64 {
			errno = unix.EINVAL
		}
	}
	return h, vectors, errno
}

// gather copies in the data of a datagram.
func (c *Call) gather(vectors ...vector) (data []byte, _ unix.Errno) {
	for _, v := range vectors {
		if v.size > uint64(network.MaxUDP-len(data)) {
			return nil, unix.EMSGSIZE
		}
		data = append(data, make([]byte, v.size)...)
		if errno := c.read(v.base, data[len(data)-int(v.size):]); errno != 0 {
			return nil, errno
		}
	}
	return data, 0
}

// scatter copies out as much of a datagram as fits, and returns the call's result: that, or with MSG_TRUNC its size.
func (c *Call) scatter(data []byte, flags int, vectors ...vector) (size int, cut bool, _ unix.Errno) {
	for _, v := range vectors {
		part := data[size:][:min(v.size, uint64(len(data)-size))]
		if errno := c.write(v.base, part); errno != 0 {
			return 0, false, errno
		}
		size += len(part)
	}
	if cut = size < len(data); flags&unix.MSG_TRUNC != 0 {
		size = len(data)
	}
	return size, cut, 0
}

// outgoing copies in the whole of a message.
func (c *Call) outgoing(addr uint64) (d network.Datagram, errno unix.Errno) {
	h, vectors, errno := c.message(addr)
	if errno == 0 && h.name != 0 && h.nameSize > 0 {
		d.Address = make([]byte, min(h.nameSize, network.MaxAddress))
		errno = c.read(h.name, d.Address)
	}
	if errno == 0 && h.controlSize > 0 {
		d.Control, errno = c.control(h)
	}
	if errno == 0 {
		d.Data, errno = c.gather(vectors...)
	}
	return d, errno
}

func (c *Call) control(h messageHeader) ([]unix.SocketControlMessage, unix.Errno) {
	if h.controlSize > maxControl {
		return nil, unix.ENOBUFS
	}
	raw := make([]byte, h.controlSize)
	if errno := c.read(h.control, raw); errno != 0 {
		return nil, errno
	}
	messages, err := unix.ParseSocketControlMessage(raw)
	if err != nil {
		return nil, unix.EINVAL
	}
	return messages, 0
}

// send sends a datagram, and goes on with sent. The Connect hook is asked about each new destination outside.
func (c *Call) send(s *network.UDPSocket, d network.Datagram, flags int, sent func() Verdict) Verdict {
	var try func(approved bool) Verdict
	try = func(approved bool) Verdict {
		switch errno := s.Send(d, flags, approved); errno {
		case 0:
			return sent()
		case unix.EAGAIN:
			return Postpone(&Wait{Poll: func() Verdict { return try(approved) }})
		case unix.EINPROGRESS:
			return c.vetConnect(d.Address, func() Verdict { return try(true) })
		default:
			return Errno(errno)
		}
	}
	return try(c.Vetoes.Connect == nil)
}

func sendto(c SocketCall) Verdict {
	s := c.udp()
	if c.Args[4] == 0 || c.int(5) == 0 {
		return proceeds()
	} else if s == nil {
		return sendUnixDatagram(c)
	}
	address, errno := c.socketAddress(4)
	if errno != 0 {
		return Errno(errno)
	}
	data, errno := c.gather(vector{c.Args[1], c.Args[2]})
	if errno != 0 {
		return Errno(errno)
	}
	return c.send(s, network.Datagram{Data: data, Address: address}, c.int(3), func() Verdict { return Value(len(data)) })
}

func sendmsg(c SocketCall) Verdict {
	s := c.udp()
	if s == nil {
		return proceeds()
	}
	d, errno := c.outgoing(c.Args[1])
	if errno != 0 {
		return Errno(errno)
	}
	return c.send(s, d, c.int(2), func() Verdict { return Value(len(d.Data)) })
}

// sendmmsg waits, or asks the hook, only for the first message. An error after that ends the call.
func sendmmsg(c SocketCall) Verdict {
	s, count := c.udp(), min(uint32(c.Args[2]), maxMessages)
	if s == nil || count == 0 {
		return proceeds()
	}
	d, errno := c.outgoing(c.Args[1])
	if errno != 0 {
		return Errno(errno)
	}
	return c.send(s, d, c.int(3), func() Verdict {
		sent := 0
		for at := c.Args[1]; errno == 0; at += arrayStride {
			errno = c.putInt(at+lengthOffset, len(d.Data))
			if sent++; errno != 0 || sent == int(count) {
				break
			}
			if d, errno = c.outgoing(at + arrayStride); errno == 0 {
				errno = s.Send(d, c.int(3), c.Vetoes.Connect == nil)
			}
		}
		return Value(sent)
	})
}

func recvfrom(c SocketCall) Verdict {
	s := c.udp()
	if s == nil {
		return proceeds()
	}
	var size int
	return awaitSocket(s.Receive(c.int(3), func(d network.Datagram) (errno unix.Errno) {
		if size, _, errno = c.scatter(d.Data, c.int(3), vector{c.Args[1], c.Args[2]}); errno != 0 || c.Args[4] == 0 {
			return errno
		}
		return c.putSized(4, d.Address, true)
	}), func(network.Result) Verdict { return Value(size) })
}

func recvmsg(c SocketCall) Verdict {
	s := c.udp()
	if s == nil {
		return proceeds()
	}
	var size int
	return awaitSocket(c.receive(s, c.Args[1], c.int(2), &size), func(network.Result) Verdict { return Value(size) })
}

// recvmmsg waits only for the first message, as with MSG_WAITFORONE.
func recvmmsg(c SocketCall) Verdict {
	s, count := c.udp(), min(uint32(c.Args[2]), maxMessages)
	if s == nil || count == 0 {
		return proceeds()
	}
	var size int
	return awaitSocket(c.receive(s, c.Args[1], c.int(3), &size), func(network.Result) Verdict {
		got := 0
		for at := c.Args[1]; ; at += arrayStride {
			errno := c.putInt(at+lengthOffset, size)
			if got++; errno != 0 || got == int(count) || c.receive(s, at+arrayStride, c.int(3)|unix.MSG_DONTWAIT, &size).Errno != 0 {
				return Value(got)
			}
		}
	})
}

// receive fills in the message whose header is at an address, and sets size to the call's result.
func (c *Call) receive(s *network.UDPSocket, addr uint64, flags int, size *int) network.Result {
	h, vectors, errno := c.message(addr)
	if errno != 0 {
		return network.Result{Errno: errno}
	}
	return s.Receive(flags, func(d network.Datagram) (errno unix.Errno) {
		var cut bool
		if *size, cut, errno = c.scatter(d.Data, flags, vectors...); errno == 0 && h.name != 0 {
			errno = c.write(h.name, d.Address[:min(len(d.Address), int(h.nameSize))])
			h.nameSize = int32(len(d.Address))
		}
		if h.control == 0 {
			h.controlSize = 0
		}
		var control []byte
		if control, h.flags = packControl(d.Control, int(min(h.controlSize, maxControl))); errno == 0 {
			errno = c.write(h.control, control)
		}
		if errno != 0 {
			return errno
		}
		if h.controlSize = uint64(len(control)); cut {
			h.flags |= unix.MSG_TRUNC
		}
		return c.write(addr, notif.Bytes(&h))
	})
}

// packControl lays out control messages in so much room. As on Linux, the one that does not fit is cut short.
func packControl(messages []unix.SocketControlMessage, room int) (packed []byte, flags int32) {
	for _, m := range messages {
		left := room - len(packed)
		if left < unix.CmsgLen(len(m.Data)) {
			flags = unix.MSG_CTRUNC
		}
		if left < unix.SizeofCmsghdr {
			break
		}
		one := make([]byte, min(left, unix.CmsgSpace(len(m.Data))))
		copy(one, notif.Bytes(&m.Header))
		binary.NativeEndian.PutUint64(one, uint64(min(left, unix.CmsgLen(len(m.Data)))))
		copy(one[unix.SizeofCmsghdr:], m.Data)
		packed = append(packed, one...)
	}
	return packed, flags
}
