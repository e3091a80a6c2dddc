package procfs

// network returns /proc/net: a loopback interface and no sockets. The kernel's tables would show
// the host's sockets or, inside a namespace, the real ports behind the virtual ones.
func network() *object {
	const (
		counters = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode"
		wide     = "  sl  local_address                         remote_address                        " +
			"st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode"
		datagram = " ref pointer drops\n"
	)
	return directory(map[string]*object{
		"dev": text("Inter-|   Receive                                                |  Transmit\n" +
			" face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed\n" +
			"    lo:       0       0    0    0    0     0          0         0        0       0    0    0    0     0       0          0\n"),
		"if_inet6":   text("00000000000000000000000000000001 01 80 10 80       lo\n"),
		"route":      text("Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"),
		"ipv6_route": text(""),
		"arp":        text("IP address       HW type     Flags       HW address            Mask     Device\n"),
		"unix":       text("Num       RefCount Protocol Flags    Type St Inode Path\n"),
		"tcp":        text(counters + "\n"), "udp": text(counters + datagram), "raw": text(counters + datagram),
		"tcp6": text(wide + "\n"), "udp6": text(wide + datagram), "raw6": text(wide + datagram),
	})
}
