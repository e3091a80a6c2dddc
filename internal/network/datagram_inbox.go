package network

import (
	"hash/maphash"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/sys"
)

const (
	// These are the first and the largest size of a carried socket's queue, as the kernel counts.
	firstInboxBytes, maxInboxBytes = 128 << 10, 512 << 10
	// maxArrivals is more datagrams than fit in that.
	maxArrivals = 1024
)

// An inbox remembers where the datagrams in a socket's queue came from. The queue itself is the kernel's and
// has only their data, so that read and poll are native. The supervisor does not see those reads: it finds a
// datagram's record by how many bytes are left behind it, and by its checksum.
type inbox struct {
	arrivals []arrival // oldest first
	total    int64     // of all the bytes that have been queued
}

type arrival struct {
	packet       // without its data
	end    int64 // the inbox's total, with this one
	sum    uint64
}

var checksumSeed = maphash.MakeSeed()

func unreadBytes(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCINQ) // it cannot fail on a connected socket
	return int(n)
}

// deliver queues a datagram, or drops it if the queue is full.
func (u *UDPSocket) deliver(p packet) {
	in := &u.inbox
	if !isReady(u.fd, unix.POLLIN) {
		in.arrivals = nil
	}
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	err := unix.Send(u.back, p.data, flags)
	if err == unix.EAGAIN && u.growInbox() {
		err = unix.Send(u.back, p.data, flags)
	}
	if err != nil {
		return
	}
	in.total += int64(len(p.data))
	a := arrival{p, in.total, maphash.Bytes(checksumSeed, p.data)}
	a.data = nil
	in.arrivals = append(in.arrivals[max(0, len(in.arrivals)+1-maxArrivals):], a)
	u.carrier.bg.driver.Wake()
}

// growInbox applies the guest's SO_RCVBUF, and reports whether that made room. In a pair, the sender's size counts.
func (u *UDPSocket) growInbox() bool {
	wanted, _ := unix.GetsockoptInt(u.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	size, _ := unix.GetsockoptInt(u.back, unix.SOL_SOCKET, unix.SO_SNDBUF)
	wanted = min(wanted, maxInboxBytes)
	return wanted > size && unix.SetsockoptInt(u.back, unix.SOL_SOCKET, unix.SO_SNDBUF, wanted/2) == nil
}

// find returns the record of the datagram that has just been read. left is the bytes that were behind it, less any
// that another thread has read since.
func (in *inbox) find(data []byte, left int, consume bool) (found arrival, ok bool) {
	sum, at := maphash.Bytes(checksumSeed, data), -1
	for i, a := range in.arrivals {
		if a.end > in.total-int64(left) {
			break
		}
		if a.sum == sum && (at < 0 || a.end > found.end) {
			at, found = i, a
		}
	}
	if at < 0 {
		return found, false
	}
	if consume {
		at++
	}
	in.arrivals = in.arrivals[at:]
	return found, true
}

// Receive gives the next datagram to take, which must not keep it. It waits as recvmsg does.
func (u *UDPSocket) Receive(flags int, take func(Datagram) unix.Errno) Result {
	if flags&unix.MSG_ERRQUEUE != 0 {
		return Result{Errno: unix.EAGAIN}
	}
	try := func() (r Result) {
		u.flush(true) // a datagram that it has written may be refused, or be for itself
		switch {
		case u.fd < 0:
			r.Errno = unix.EBADF
		case u.pending != 0:
			r.Errno = u.takeError()
		default:
			u.carrier.withBuffer(func(buffer []byte) { r.Errno = u.receiveNow(buffer, flags&unix.MSG_PEEK, take) })
		}
		return r
	}
	if r := try(); r.Errno != unix.EAGAIN || flags&unix.MSG_DONTWAIT != 0 || !isBlocking(u.fd) {
		return r
	}
	return waitFor(u.fd, unix.SO_RCVTIMEO, unix.EAGAIN, try)
}

func (u *UDPSocket) receiveNow(buffer []byte, peek int, take func(Datagram) unix.Errno) unix.Errno {
	var control [64]byte
	n, controlSize, _, _, err := unix.Recvmsg(u.fd, buffer, control[:], peek|unix.MSG_DONTWAIT)
	if err != nil {
		return sys.Errno(err)
	}
	d, left := Datagram{Data: buffer[:n]}, unreadBytes(u.fd)
	if peek != 0 {
		left -= n
	}
	// There is no record of the empty read that follows a shutdown.
	if a, ok := u.inbox.find(d.Data, left, peek == 0); ok {
		given, _ := unix.ParseSocketControlMessage(control[:controlSize])
		stamps := slices.DeleteFunc(given, func(m unix.SocketControlMessage) bool {
			return m.Header.Type != unix.SCM_TIMESTAMP && m.Header.Type != unix.SCM_TIMESTAMPNS
		})
		d.Address, d.Control = encodeInet(u.family, a.from), append(stamps, u.controlFor(a.packet)...)
	}
	return take(d)
}
