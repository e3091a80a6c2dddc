package network

import (
	"bytes"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// routeReplies answers NETLINK_ROUTE: it lists links, addresses and routes, and looks up a link or a route.
func routeReplies(r netlinkRequest) [][]byte {
	if r.Type&3 != unix.RTM_GETLINK&3 {
		return r.status(unix.EOPNOTSUPP)
	}
	// Each kind of message that gets is two after the one that describes.
	answer := r.Type - (unix.RTM_GETLINK - unix.RTM_NEWLINK)
	if r.Flags&unix.NLM_F_DUMP != 0 {
		var dump []byte
		for _, body := range listed(r.Type, int(r.body()[0])) {
			dump = append(dump, r.reply(answer, unix.NLM_F_MULTI, body)...)
		}
		done := r.reply(unix.NLMSG_DONE, unix.NLM_F_MULTI, make([]byte, 4))
		if dump == nil {
			return [][]byte{done}
		}
		return [][]byte{dump, done}
	}
	body, errno := []byte(nil), unix.EOPNOTSUPP
	switch r.Type {
	case unix.RTM_GETLINK:
		body, errno = findLink(r)
	case unix.RTM_GETROUTE:
		body, errno = findRoute(r)
	}
	if errno != 0 {
		return r.status(errno)
	}
	replies := [][]byte{r.reply(answer, 0, body)}
	if r.Flags&unix.NLM_F_ACK != 0 {
		replies = append(replies, r.status(0)...)
	}
	return replies
}

func listed(kind uint16, family int) (bodies [][]byte) {
	wanted := func(a netip.Addr) bool { return family == unix.AF_UNSPEC || family == familyOf(a) }
	for _, d := range Interfaces() {
		switch kind {
		case unix.RTM_GETLINK:
			bodies = append(bodies, d.linkMessage())
		case unix.RTM_GETADDR:
			for i, p := range d.Addresses {
				if wanted(p.Addr()) {
					bodies = append(bodies, d.addressMessage(i))
				}
			}
		case unix.RTM_GETROUTE:
			for _, route := range d.Routes() {
				if wanted(route.Source) {
					bodies = append(bodies, route.message(d.Index))
				}
			}
		}
	}
	return bodies
}

func findLink(r netlinkRequest) ([]byte, unix.Errno) {
	if len(r.body()) < unix.SizeofIfInfomsg {
		return nil, unix.EINVAL
	}
	index := int(native.Uint32(r.body()[4:]))
	name, _, _ := bytes.Cut(r.attribute(unix.SizeofIfInfomsg, unix.IFLA_IFNAME), []byte{0})
	for _, d := range Links() {
		if d.Index == index || index == 0 && d.Name == string(name) {
			return d.linkMessage(), 0
		}
	}
	return nil, unix.ENODEV
}

func findRoute(r netlinkRequest) ([]byte, unix.Errno) {
	to, ok := netip.AddrFromSlice(r.attribute(unix.SizeofRtMsg, unix.RTA_DST))
	if !ok {
		return nil, unix.EINVAL
	}
	exactly := netip.PrefixFrom(to, to.BitLen())
	if isGuestAddress(to) {
		return Route{To: exactly, Source: sourceFor(to)}.message(loopbackIndex), 0
	}
	for _, route := range slices.Backward(Interfaces()[ethernetIndex-1].Routes()) {
		if route.To.Contains(to) {
			route.To = exactly
			return route.message(ethernetIndex), 0
		}
	}
	return nil, unix.ENETUNREACH
}

func (r Route) message(index int) []byte {
	protocol, scope, kind := byte(unix.RTPROT_KERNEL), byte(unix.RT_SCOPE_UNIVERSE), byte(unix.RTN_UNICAST)
	switch {
	case index == loopbackIndex:
		kind = unix.RTN_LOCAL
	case r.Gateway.IsValid():
		protocol = unix.RTPROT_BOOT
	case r.Source.Is4():
		scope = unix.RT_SCOPE_LINK
	}
	var flags uint32
	if r.To.IsSingleIP() && r.Source.Is4() { // the answer to a lookup
		flags = unix.RTM_F_CLONED
	}
	b := native.AppendUint32([]byte{byte(familyOf(r.Source)), byte(r.To.Bits()), 0, 0, unix.RT_TABLE_MAIN, protocol, scope, kind}, flags)
	b = appendAttribute(b, unix.RTA_TABLE, native.AppendUint32(nil, unix.RT_TABLE_MAIN))
	if r.To.Bits() > 0 {
		b = appendAttribute(b, unix.RTA_DST, r.To.Addr().AsSlice())
		b = appendAttribute(b, unix.RTA_PREFSRC, r.Source.AsSlice())
	}
	if r.Gateway.IsValid() {
		b = appendAttribute(b, unix.RTA_GATEWAY, r.Gateway.AsSlice())
	}
	return appendAttribute(b, unix.RTA_OIF, native.AppendUint32(nil, uint32(index)))
}

func (d *Interface) linkMessage() []byte {
	const operUp, lowerUp = 6, 1 << 16
	b := native.AppendUint16([]byte{unix.AF_UNSPEC, 0}, d.Hardware)
	b = native.AppendUint32(b, uint32(d.Index))
	b = native.AppendUint32(b, d.Flags|lowerUp)
	b = native.AppendUint32(b, 0)
	b = appendAttribute(b, unix.IFLA_IFNAME, append([]byte(d.Name), 0))
	b = appendAttribute(b, unix.IFLA_MTU, native.AppendUint32(nil, d.MTU))
	b = appendAttribute(b, unix.IFLA_TXQLEN, make([]byte, 4))
	b = appendAttribute(b, unix.IFLA_OPERSTATE, []byte{operUp})
	return appendAttribute(b, unix.IFLA_ADDRESS, d.MAC[:])
}

func (d *Interface) addressMessage(i int) []byte {
	a := d.Addresses[i].Addr()
	scope := byte(unix.RT_SCOPE_UNIVERSE)
	if a.IsLoopback() {
		scope = unix.RT_SCOPE_HOST
	}
	b := []byte{byte(familyOf(a)), byte(d.Addresses[i].Bits()), unix.IFA_F_PERMANENT, scope}
	b = appendAttribute(native.AppendUint32(b, uint32(d.Index)), unix.IFA_ADDRESS, a.AsSlice())
	if a.Is4() {
		b = appendAttribute(b, unix.IFA_LOCAL, a.AsSlice())
		b = appendAttribute(b, unix.IFA_LABEL, append([]byte(d.Name), 0))
	}
	return b
}
