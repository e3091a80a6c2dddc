package network

import (
	"bytes"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
)

// The indexes of the two interfaces.
const loopbackIndex, ethernetIndex = 1, 2

const ethernetMTU = 1500

// An Interface is one of those that guests see.
type Interface struct {
	Index     int
	Name      string
	Flags     uint32
	Hardware  uint16
	MAC       [6]byte
	MTU       uint32
	Addresses []netip.Prefix // IPv4 first
}

// Links returns the interfaces, without an address that depends on the host.
func Links() []Interface {
	const up = unix.IFF_UP | unix.IFF_RUNNING
	return []Interface{{
		Index: loopbackIndex, Name: "lo", Flags: up | unix.IFF_LOOPBACK, Hardware: unix.ARPHRD_LOOPBACK, MTU: 65536,
		Addresses: []netip.Prefix{netip.PrefixFrom(loopback4, 8), netip.PrefixFrom(loopback6, 128)},
	}, {
		Index: ethernetIndex, Name: "eth0", Flags: up, Hardware: unix.ARPHRD_ETHER, MTU: ethernetMTU,
		MAC: [6]byte{0x02, 0x62, 0x76, 0, 0, 2}, Addresses: []netip.Prefix{guest4},
	}}
}

// Interfaces returns the interfaces that guests see. libc asks for addresses of a
// family only if some interface but the loopback has one, so eth0 has an IPv6
// address only if the host does.
func Interfaces() []Interface {
	all := Links()
	if eth := &all[ethernetIndex-1]; hostproc.HasGlobalIPv6() {
		eth.Addresses = append(eth.Addresses, guest6)
	}
	return all
}

// interfaceFor returns the index of the interface that leads to an address.
func interfaceFor(a netip.Addr) int {
	if isGuestAddress(a) {
		return loopbackIndex
	}
	return ethernetIndex
}

// A Route is an entry of the main routing table. It only describes: the rules decide what can be reached.
type Route struct {
	To      netip.Prefix
	Gateway netip.Addr // if it has one
	Source  netip.Addr
}

// Routes returns the routes through an interface, each default one first.
func (d *Interface) Routes() (routes []Route) {
	for _, p := range d.Addresses {
		if own := p.Addr(); !own.IsLoopback() {
			everywhere := netip.PrefixFrom(own, 0).Masked()
			routes = append(routes, Route{everywhere, p.Masked().Addr().Next(), own}, Route{To: p.Masked(), Source: own})
		}
	}
	return routes
}

// RequestSize is the size of a struct ifreq.
const RequestSize = 40

func (d *Interface) request() []byte {
	return append([]byte(d.Name), make([]byte, RequestSize-len(d.Name))...)
}

// InterfaceList returns the array that SIOCGIFCONF fills.
func InterfaceList() []byte {
	var list []byte
	for _, d := range Interfaces() {
		request := d.request()
		putAddress(request[unix.IFNAMSIZ:], d.Addresses[0].Addr())
		list = append(list, request...)
	}
	return list
}

func putAddress(value []byte, a netip.Addr) {
	copy(value, encodeInet(unix.AF_INET, netip.AddrPortFrom(a, 0)))
}

// InterfaceRequest answers an ioctl that reads a property of one interface, in place.
func InterfaceRequest(command uint32, request *[RequestSize]byte) unix.Errno {
	name, _, _ := bytes.Cut(request[:unix.IFNAMSIZ], []byte{0})
	value := request[unix.IFNAMSIZ:]
	all := Interfaces()
	i := slices.IndexFunc(all, func(d Interface) bool {
		if command == unix.SIOCGIFNAME {
			return d.Index == int(native.Uint32(value))
		}
		return d.Name == string(name)
	})
	if i < 0 {
		return unix.ENODEV
	}
	switch d := all[i]; command {
	case unix.SIOCGIFNAME:
		copy(request[:unix.IFNAMSIZ], d.request())
	case unix.SIOCGIFINDEX:
		native.PutUint32(value, uint32(d.Index))
	case unix.SIOCGIFFLAGS:
		native.PutUint16(value, uint16(d.Flags))
	case unix.SIOCGIFMTU:
		native.PutUint32(value, d.MTU)
	case unix.SIOCGIFMETRIC, unix.SIOCGIFTXQLEN:
		native.PutUint32(value, 0)
	case unix.SIOCGIFADDR, unix.SIOCGIFDSTADDR:
		putAddress(value, d.Addresses[0].Addr())
	case unix.SIOCGIFBRDADDR:
		putAddress(value, netip.IPv4Unspecified())
	case unix.SIOCGIFNETMASK:
		mask := netip.PrefixFrom(netip.AddrFrom4([4]byte{255, 255, 255, 255}), d.Addresses[0].Bits())
		putAddress(value, mask.Masked().Addr())
	case unix.SIOCGIFHWADDR:
		native.PutUint16(value, d.Hardware)
		copy(value[2:], d.MAC[:])
	default:
		return unix.EPERM
	}
	return 0
}
