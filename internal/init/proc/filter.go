package proc

import "syscall"

const seccompRetUserNotif = 0x7fc00000

// notifying returns a filter that sends one call to the supervisor, and treats the others as rest does.
func notifying(nr uint32, rest []syscall.SockFilter) []syscall.SockFilter {
	const (
		load, ifEqual            = syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS, syscall.BPF_JMP | syscall.BPF_JEQ | syscall.BPF_K
		numberOffset, archOffset = 0, 4
	)
	return append([]syscall.SockFilter{
		{Code: load, K: archOffset}, {Code: ifEqual, K: auditArch, Jf: 3},
		{Code: load, K: numberOffset}, {Code: ifEqual, K: nr, Jf: 1},
		{Code: syscall.BPF_RET | syscall.BPF_K, K: seccompRetUserNotif},
	}, rest...)
}

// notifies reports whether the filter sends the call in r to the supervisor. It knows just
// the instructions that notif.Compile emits.
func (t *tracer) notifies(r *registers) bool {
	data := [16]uint32{0: uint32(r.number()), 1: auditArch}
	for i := range 6 {
		data[4+2*i], data[5+2*i] = uint32(*r.arg(i)), uint32(*r.arg(i)>>32)
	}
	var a uint32
	for pc := 0; pc < len(t.filter); pc++ {
		in := t.filter[pc]
		var taken bool
		switch in.Code {
		case syscall.BPF_RET | syscall.BPF_K:
			return in.K == seccompRetUserNotif
		case syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS:
			a = data[in.K/4]
		case syscall.BPF_ALU | syscall.BPF_AND | syscall.BPF_K:
			a &= in.K
		case syscall.BPF_JMP | syscall.BPF_JA:
			pc += int(in.K)
		case syscall.BPF_JMP | syscall.BPF_JEQ | syscall.BPF_K:
			taken = a == in.K
		case syscall.BPF_JMP | syscall.BPF_JGE | syscall.BPF_K:
			taken = a >= in.K
		}
		if taken {
			pc += int(in.Jt)
		} else {
			pc += int(in.Jf)
		}
	}
	return false
}

// restarts reports whether a call that a signal cut short must start again whatever the
// handler's flags. A notified call can be cut short before the supervisor has seen it, and
// programs do not expect EINTR from stat.
func (t *tracer) restarts(task *task, r *registers) bool {
	intended := task.interruptedIn == r.number()+1
	task.interruptedIn = 0
	return !intended && t.notifies(r) && !mayWaitInKernel(task.tid, r)
}

// wokenByIgnoredSignals lists the calls that fail with EINTR for any signal that is queued.
// An ignored signal is queued only for a traced task.
func wokenByIgnoredSignals(nr int) bool {
	switch nr {
	case sysEpollWait, syscall.SYS_EPOLL_PWAIT, sysEpollPwait2, syscall.SYS_RT_SIGTIMEDWAIT,
		syscall.SYS_SEMOP, syscall.SYS_SEMTIMEDOP, syscall.SYS_IO_GETEVENTS, sysIOPgetevents,
		// On sockets with a timeout:
		syscall.SYS_READ, syscall.SYS_READV, syscall.SYS_WRITE, syscall.SYS_WRITEV, syscall.SYS_ACCEPT,
		syscall.SYS_ACCEPT4, syscall.SYS_RECVFROM, syscall.SYS_RECVMSG, syscall.SYS_SENDTO, syscall.SYS_SENDMSG:
		return true
	}
	return false
}
