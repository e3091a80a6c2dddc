package network

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// A Socket describes one of the guests' sockets, with its addresses as they see them.
type Socket struct {
	Inode        uint64
	Family, Kind int
	// Holder is the host's id of a thread that has it, or zero.
	Holder                           int
	Listening, Connecting, Connected bool
	Local, Peer                      netip.AddrPort
	// Name is a unix socket's: a path, or an abstract name with its leading NUL.
	Name string
}

// CountSockets returns how many records Sockets would have to check.
func (s *Stack) CountSockets() int { return len(s.sockets.byInode) }

// Sockets returns the sockets that Linux would list in /proc/net, except those that guests have made natively.
func (s *Stack) Sockets() (list []Socket) {
	for _, k := range s.sockets.byInode {
		if !k.internal && !k.isWhereLastSeen() {
			s.sweeper.sweep()
			break
		}
	}
	for _, k := range s.sockets.byInode {
		s.attempts.refresh(k)
		d := Socket{
			Inode: k.ino, Family: k.family, Kind: k.kind, Holder: k.holder.tid, Local: k.local, Name: k.name,
			Listening: s.ports.isListening(k), Connecting: k.state == connecting, Connected: k.state == connected,
		}
		if d.Connecting || d.Connected {
			d.Peer = k.peer
		}
		active := d.Listening || d.Connecting || d.Connected || k.role == roleUDP && k.bound
		if !k.internal && k.missingSince.IsZero() && (active || k.family == unix.AF_UNIX) {
			list = append(list, d)
		}
	}
	slices.SortFunc(list, func(a, b Socket) int { return cmp.Compare(a.Inode, b.Inode) })
	return list
}
