package syscalls

func init() {
	audited = append(audited, "socket", "getsockname", "getpeername", "getsockopt", "sendto")
}
