package network

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// maxSockets is how many sockets a sandbox can have.
const maxSockets = 65536

// A role says how the supervisor implements a socket.
type role int

const (
	roleTCP        role = iota
	roleUnixStream      // and seqpacket
	roleUnixDatagram
	rolePair    // one end of a seqpacket pair that stands in for a datagram pair
	roleUDP     // one that the supervisor carries
	roleNetlink // its handle is the supervisor's end of a pair
	// roleStub stands in for a datagram socket that cannot be confined. It can send nothing, but
	// programs open one to probe for IPv6 or to make an ioctl.
	roleStub
	// roleNamedPair is an end of a pair that the kernel serves. Only its name is known, once it is bound, or its maker's emulated ids.
	roleNamedPair
)

type state int

const (
	fresh state = iota
	connecting
	failed // until a second connect collects the error
	connected
	listening
)

// A socket is the supervisor's record of one of the guests' sockets.
type socket struct {
	ino    uint64
	fd     int // the handle, or -1
	family int
	kind   int // SOCK_STREAM and so on, as the guest asked
	role   role
	state  state

	inetState
	unixState

	// internal marks a socket that the supervisor made for itself, which no guest holds.
	internal     bool
	holder       guestFD   // where a guest was last seen to hold it
	missingSince time.Time // when a sweep first found no holder, or zero
}

// inetState is the part of a record that TCP and UDP sockets use.
type inetState struct {
	udp *UDPSocket // if the role is roleUDP

	local, peer          netip.AddrPort // as the guest sees them
	bound                bool           // it is in the port table
	requested            netip.AddrPort // the address that bind was given
	v6only               bool           // as the guest set it
	dualStacked          bool           // the real socket has had IPV6_V6ONLY cleared
	reuseAddr, reusePort bool
	unreported           bool // no connect has yet returned its success
	attempt              *attempt
	route                *route
	realListen           netip.AddrPort                  // where a listener really listens
	expected             map[netip.AddrPort]*pendingConn // a listener's, by real source address
}

// unixState is the part of a record that unix sockets use.
type unixState struct {
	name, peerName string
	keys           []any // its entries in unixSockets.names
	hiddenFile     int   // an O_PATH handle to the unlinked file that it is really bound to, or -1
	cred, peerCred unix.Ucred
	queue          []*pendingConn // a listener's, oldest first
}

// noCredentials is what SO_PEERCRED gives for a socket without a peer.
var noCredentials = unix.Ucred{Uid: ^uint32(0), Gid: ^uint32(0)}

// A socketTable holds the record of each socket that the Stack has made.
type socketTable struct {
	handles  *handles
	poller   *poller
	onAdd    func()
	onRemove func(*socket)

	byInode map[uint64]*socket
}

// add makes a record for the socket behind fd. The record has no handle yet.
func (t *socketTable) add(fd int, role role, family, kind int) *socket {
	return t.addInode(inodeOf(fd), role, family, kind)
}

func (t *socketTable) addInode(ino uint64, role role, family, kind int) *socket {
	k := &socket{ino: ino, fd: -1, family: family, kind: kind, role: role}
	k.hiddenFile, k.peerCred = -1, noCredentials
	if old := t.byInode[k.ino]; old != nil {
		t.remove(old) // inode numbers wrap
	}
	t.byInode[k.ino] = k
	t.onAdd()
	return k
}

// remove drops a socket's record, its handles and every reference to it.
func (t *socketTable) remove(k *socket) {
	t.onRemove(k)
	t.releaseHandles(k)
	k.state = failed
	delete(t.byInode, k.ino)
}

// releaseHandles closes the supervisor's descriptors for a socket, so that the guests' last close
// destroys it.
func (t *socketTable) releaseHandles(k *socket) {
	t.poller.unwatch(k.fd)
	t.handles.release(&k.fd)
	t.handles.release(&k.hiddenFile)
}

// find returns the record and the inode of a guest's socket. A socket that the guest made natively,
// a pair or UDP in a namespace, has no record.
func (t *socketTable) find(g Guest, fd int) (*socket, uint64, unix.Errno) {
	ino, errno := guestFD{g.TID(), fd}.socketInode()
	if errno != 0 {
		return nil, 0, errno
	}
	k := t.byInode[ino]
	if k != nil {
		k.holder, k.missingSince = guestFD{g.TID(), fd}, time.Time{}
	}
	return k, ino, 0
}
