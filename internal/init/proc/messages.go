package proc

import "syscall"

// mayWaitInKernel reports whether a call sends or receives a message, and blocks. The supervisor lets most of those
// continue, so the signal has most likely found it waiting in the kernel, and must interrupt it as it would natively.
func mayWaitInKernel(tid int, r *registers) bool {
	var flags uint64
	switch r.number() {
	case syscall.SYS_SENDMSG, syscall.SYS_RECVMSG:
		flags = *r.arg(2)
	case sysSendmmsg, syscall.SYS_RECVMMSG, syscall.SYS_RECVFROM:
		flags = *r.arg(3)
	default:
		return false
	}
	return flags&syscall.MSG_DONTWAIT == 0 && statusFlags(tid, int(int32(*r.arg(0))))&syscall.O_NONBLOCK == 0
}

// statusFlags returns what F_GETFL would for a task's descriptor, or zero.
func statusFlags(tid, fd int) (flags int) {
	const key = "flags:\t"
	if fd < 0 {
		return 0
	}
	for _, line := range readLines(procPath(tid, "fdinfo/"+itoa(fd))) {
		if len(line) > len(key) && line[:len(key)] == key {
			for _, digit := range line[len(key):] {
				flags = flags<<3 | int(digit-'0')
			}
		}
	}
	return flags
}
