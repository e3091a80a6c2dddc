package proc

import (
	"syscall"
	"unsafe"
)

// addSwitch adds the steps that change a process's real ids. With keep, it holds on to its permitted capabilities until its exec.
func addSwitch(s *script, uid, gid uint32, groups []uint32, keep bool) {
	if keep {
		s.must(syscall.SYS_PRCTL, syscall.PR_SET_KEEPCAPS, 1)
	}
	groups = append(groups, 0)
	s.must(syscall.SYS_SETGROUPS, uintptr(len(groups)-1), ref(s, &groups[0]))
	s.must(syscall.SYS_SETRESGID, uintptr(gid), uintptr(gid), uintptr(gid))
	s.must(syscall.SYS_SETRESUID, uintptr(uid), uintptr(uid), uintptr(uid))
}

// setAuxiliary changes entries of the auxiliary vector of a program that has yet to run. pairs has their types and values.
func setAuxiliary(tid int, pairs []uint64) bool {
	const word = 8
	var r registers
	ok := r.load(tid)
	peek := func(at uint64) (value uint64) {
		_, err := syscall.PtracePeekData(tid, uintptr(at), (*[word]byte)(unsafe.Pointer(&value))[:])
		if ok = ok && err == nil; !ok {
			return 0
		}
		return value
	}
	// The stack has argc, and then the arguments, the environment and the vector, each ended by a zero.
	at := r.stackPointer() + word*(peek(r.stackPointer())+2)
	for peek(at) != 0 {
		at += word
	}
	for at += word; ; at += 2 * word {
		kind := peek(at)
		if kind == 0 {
			return ok
		}
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == kind {
				_, err := syscall.PtracePokeData(tid, uintptr(at+word), (*[word]byte)(unsafe.Pointer(&pairs[i+1]))[:])
				ok = ok && err == nil
			}
		}
	}
}
