package procfs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/internal/network"
	"github.com/bvisor/bvisor/threads"
)

// This file describes the sandbox's network. The kernel's own tables would show the host's sockets or, inside a
// namespace, none of those that the supervisor has made.

const (
	narrowHeading  = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode"
	wideHeading    = "  sl  local_address                         remote_address                        st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode"
	datagramFields = " ref pointer drops"
)

// A socketTable makes a file that lists sockets.
type socketTable func(*threads.View, []network.Socket) []byte

var socketTables = map[string]socketTable{
	"tcp": inetTable(unix.AF_INET, unix.SOCK_STREAM), "tcp6": inetTable(unix.AF_INET6, unix.SOCK_STREAM),
	"udp": inetTable(unix.AF_INET, unix.SOCK_DGRAM), "udp6": inetTable(unix.AF_INET6, unix.SOCK_DGRAM),
	"unix": unixTable,
}

func isUDPTable(name string) bool { return strings.HasPrefix(name, "udp") }

func netDirectory() *object {
	dir := directory(map[string]*object{
		"dev": text(counters()), "route": text(routes4()),
		"if_inet6":   file(func(*request) ([]byte, unix.Errno) { return addresses6(), 0 }),
		"ipv6_route": file(func(*request) ([]byte, unix.Errno) { return routes6(), 0 }),
		"arp":        text("IP address       HW type     Flags       HW address            Mask     Device\n"),
		"raw":        text(narrowHeading + datagramFields + "\n"), "raw6": text(wideHeading + datagramFields + "\n"),
	})
	for name, table := range socketTables {
		dir.named[name] = file(func(r *request) ([]byte, unix.Errno) {
			var native []byte
			if isUDPTable(name) && r.Threads.Namespaced {
				// The guests' own sockets are all that their network namespace has, besides the resolver's.
				content, _ := readBounded(hostproc.Of(r.Threads.Launcher).Path("net/" + name)) // a host may have no IPv6
				_, native, _ = bytes.Cut(content, []byte("\n"))
			}
			return append(table(r.Threads, r.Sockets()), native...), 0
		})
	}
	return dir
}

// SocketTables returns, by name, the files of /proc/net that list sockets, for an engine whose /proc is the kernel's.
// That has the right ones for UDP, unless the supervisor carries it.
func SocketTables(tasks *threads.View, sockets []network.Socket, withUDP bool) map[string][]byte {
	files := map[string][]byte{}
	for name, table := range socketTables {
		if withUDP || !isUDPTable(name) {
			files[name] = table(tasks, sockets)
		}
	}
	return files
}

// InterfaceFiles returns the files of /sys/class/net, by absolute path.
func InterfaceFiles() map[string][]byte {
	files := map[string][]byte{}
	for _, d := range network.Links() {
		for name, value := range map[string]any{
			"address": net.HardwareAddr(d.MAC[:]), "ifindex": d.Index, "mtu": d.MTU, "type": d.Hardware,
			"flags": fmt.Sprintf("%#x", d.Flags&^unix.IFF_RUNNING), "operstate": "up", "carrier": 1,
		} {
			files["/sys/class/net/"+d.Name+"/"+name] = fmt.Appendln(nil, value)
		}
	}
	return files
}

// words spells an address as the kernel's tables do: as 32-bit words in the machine's byte order.
func words(raw []byte) (text string) {
	for ; len(raw) > 0; raw = raw[4:] {
		text += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(raw))
	}
	return text
}

func endpoint(family int, at netip.AddrPort) string {
	whole := at.Addr().As16()
	raw := whole[:]
	if family == unix.AF_INET {
		raw = raw[12:]
	}
	return fmt.Sprintf("%s:%04X", words(raw), at.Port())
}

func inetTable(family, kind int) socketTable {
	heading, rest := narrowHeading, "1 0000000000000000 100 0 0 10 0"
	if family == unix.AF_INET6 {
		heading = wideHeading
	}
	if kind == unix.SOCK_DGRAM {
		heading, rest = heading+datagramFields, "2 0000000000000000 0"
	}
	return func(tasks *threads.View, sockets []network.Socket) []byte {
		out, row := []byte(heading+"\n"), 0
		for _, s := range sockets {
			if s.Family != family || s.Kind != kind {
				continue
			}
			var uid uint32
			if holder := tasks.Thread(s.Holder); holder != nil {
				uid = holder.Cred().UID
			}
			out = fmt.Appendf(out, "%4d: %s %s %02X 00000000:00000000 00:00000000 00000000 %5d        0 %d %s\n",
				row, endpoint(family, s.Local), endpoint(family, s.Peer), stateOf(s), uid, s.Inode, rest)
			row++
		}
		return out
	}
}

func stateOf(s network.Socket) int {
	switch {
	case s.Listening:
		return unix.BPF_TCP_LISTEN
	case s.Connecting:
		return unix.BPF_TCP_SYN_SENT
	case s.Connected:
		return unix.BPF_TCP_ESTABLISHED
	}
	return unix.BPF_TCP_CLOSE
}

// unixName keeps a guest's text to its own line.
var unixName = strings.NewReplacer("\x00", "@", "\n", "?")

func unixTable(_ *threads.View, sockets []network.Socket) []byte {
	const accepting, unconnected, connected = 1 << 16, 1, 3
	out := []byte("Num       RefCount Protocol Flags    Type St Inode Path\n")
	for _, s := range sockets {
		if s.Family != unix.AF_UNIX {
			continue
		}
		flags, state := 0, unconnected
		if s.Listening {
			flags = accepting
		} else if s.Connected {
			state = connected
		}
		out = fmt.Appendf(out, "0000000000000000: 00000002 00000000 %08X %04X %02X %5d", flags, s.Kind, state, s.Inode)
		if s.Name != "" {
			out = append(out, " "+unixName.Replace(s.Name)...)
		}
		out = append(out, '\n')
	}
	return out
}

// counters is /proc/net/dev. No traffic is counted.
func counters() string {
	out := "Inter-|   Receive                                                |  Transmit\n" +
		" face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed\n"
	for _, d := range network.Links() {
		out += fmt.Sprintf("%6s:       0       0    0    0    0     0          0         0        0       0    0    0    0     0       0          0\n", d.Name)
	}
	return out
}

func routeFlags(r network.Route) int {
	if r.Gateway.IsValid() {
		return unix.RTF_UP | unix.RTF_GATEWAY
	}
	return unix.RTF_UP
}

func routes4() string {
	out := "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"
	for _, d := range network.Links() {
		for _, r := range d.Routes() {
			gateway := r.Gateway.As16()
			out += fmt.Sprintf("%s\t%s\t%s\t%04X\t0\t0\t0\t%s\t0\t0\t0\n",
				d.Name, words(r.To.Addr().AsSlice()), words(gateway[12:]), routeFlags(r), words(net.CIDRMask(r.To.Bits(), 32)))
		}
	}
	return out
}

func routes6() (out []byte) {
	for _, d := range network.Interfaces() {
		for _, r := range d.Routes() {
			if r.Source.Is6() {
				out = fmt.Appendf(out, "%x %02x %032x 00 %x 00000000 00000001 00000000 %08x %8s\n",
					r.To.Addr().As16(), r.To.Bits(), 0, r.Gateway.As16(), routeFlags(r), d.Name)
			}
		}
	}
	return out
}

func addresses6() (out []byte) {
	const hostScope = 0x10
	for _, d := range network.Interfaces() {
		for _, p := range d.Addresses[1:] {
			scope := 0
			if p.Addr().IsLoopback() {
				scope = hostScope
			}
			out = fmt.Appendf(out, "%x %02x %02x %02x %02x %8s\n", p.Addr().As16(), d.Index, p.Bits(), scope, unix.IFA_F_PERMANENT, d.Name)
		}
	}
	return out
}
