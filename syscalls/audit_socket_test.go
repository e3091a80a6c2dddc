package syscalls

func init() {
	audited = append(audited, "socket", "socketpair", "getsockname", "getpeername", "getsockopt", "setsockopt",
		"sendto", "sendmsg", "sendmmsg", "recvfrom", "recvmsg", "recvmmsg")
}
