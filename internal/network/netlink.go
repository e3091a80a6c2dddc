package network

import (
	"math/rand/v2"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
)

// maxNetlinkRequest is how much of a request is read.
const maxNetlinkRequest = 256

// netlinkSockets emulates netlink. A real netlink socket would show the host's interfaces, so
// a guest gets one end of a seqpacket pair, and the supervisor answers at the other.
type netlinkSockets struct {
	handles *handles
	poller  *poller
	sockets *socketTable
}

func (nl *netlinkSockets) create(kind, nonblock int, respond responder) (*Loan, unix.Errno) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|nonblock, 0)
	if err != nil {
		return nil, sys.Errno(err)
	}
	nl.handles.add(2)
	k := nl.sockets.add(fds[0], roleNetlink, unix.AF_NETLINK, kind)
	k.fd = fds[1]
	loan := nl.handles.lend(fds[0])
	errno := nameAsKernel(k.fd)
	if errno == 0 {
		errno = nl.watch(k, respond)
	}
	if errno != 0 {
		loan.Done()
		nl.sockets.remove(k)
		return nil, errno
	}
	return loan, 0
}

// nameAsKernel gives the supervisor's end an abstract name that, read as a
// struct sockaddr_nl, has port 0. libc ignores a reply from any other sender.
func nameAsKernel(fd int) unix.Errno {
	const tries = 8
	errno := unix.EADDRINUSE
	for i := 0; i < tries && errno == unix.EADDRINUSE; i++ {
		name := make([]byte, unix.SizeofSockaddrNetlink)
		native.PutUint16(name, unix.AF_UNIX)
		native.PutUint32(name[8:], rand.Uint32())
		errno = addressCall(unix.SYS_BIND, fd, name)
	}
	return errno
}

func netlinkName(k *socket, peer bool) []byte {
	name := make([]byte, unix.SizeofSockaddrNetlink)
	native.PutUint16(name, unix.AF_NETLINK)
	if !peer {
		native.PutUint32(name[4:], uint32(k.ino))
	}
	return name
}

func (nl *netlinkSockets) watch(k *socket, respond responder) unix.Errno {
	return nl.poller.watch(k.fd, unix.EPOLLIN, func() {
		if !nl.serve(k, respond) || nl.watch(k, respond) != 0 {
			nl.sockets.remove(k)
		}
	})
}

// serve answers one request, and reports whether the socket is still open.
func (nl *netlinkSockets) serve(k *socket, respond responder) bool {
	request := make([]byte, maxNetlinkRequest)
	var n int
	var err error
	// This closes any descriptors that were sent with the request, and a close can block.
	nl.handles.watchdog.run(nil, func() { n, _, err = unix.Recvfrom(k.fd, request, unix.MSG_DONTWAIT) })
	if err != nil || n == 0 {
		return sys.Errno(err) == unix.EAGAIN
	}
	for _, reply := range netlinkReplies(request[:n], uint32(k.ino), respond) {
		// A guest that does not read loses replies, as with netlink.
		_ = unix.Send(k.fd, reply, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
	return true
}

// A netlinkRequest is a guest's message.
type netlinkRequest struct {
	syscall.NlMsghdr // its Pid is the socket's port
	raw              []byte
}

// A responder returns the datagrams that answer a request.
type responder func(netlinkRequest) [][]byte

func netlinkReplies(raw []byte, port uint32, respond responder) [][]byte {
	if len(raw) <= unix.SizeofNlMsghdr {
		return nil
	}
	header := syscall.NlMsghdr{Type: native.Uint16(raw[4:]), Flags: native.Uint16(raw[6:]), Seq: native.Uint32(raw[8:]), Pid: port}
	return respond(netlinkRequest{header, raw})
}

func (r netlinkRequest) body() []byte { return r.raw[unix.SizeofNlMsghdr:] }

// attribute returns the value of one of the attributes that follow a struct of some size, or nil.
func (r netlinkRequest) attribute(after int, kind uint16) []byte {
	for rest := r.body()[min(after, len(r.body())):]; len(rest) >= unix.SizeofRtAttr; {
		size := int(native.Uint16(rest))
		if size < unix.SizeofRtAttr || size > len(rest) {
			break
		}
		if native.Uint16(rest[2:]) == kind {
			return rest[unix.SizeofRtAttr:size]
		}
		rest = rest[min(len(rest), (size+3)&^3):]
	}
	return nil
}

func (r netlinkRequest) reply(kind, flags uint16, body []byte) []byte {
	return appendMessage(nil, syscall.NlMsghdr{Type: kind, Flags: flags, Seq: r.Seq, Pid: r.Pid}, body)
}

// status returns an error message, which for zero is an acknowledgement.
func (r netlinkRequest) status(errno unix.Errno) [][]byte {
	return [][]byte{r.reply(unix.NLMSG_ERROR, 0, append(native.AppendUint32(nil, -uint32(errno)), r.raw[:unix.SizeofNlMsghdr]...))}
}

// diagnosticReplies answers NETLINK_SOCK_DIAG as a kernel without its modules does. ss then reads /proc/net, and
// does not complain.
func diagnosticReplies(r netlinkRequest) [][]byte { return r.status(unix.ENOENT) }
