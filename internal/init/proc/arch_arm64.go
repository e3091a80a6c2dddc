package proc

import (
	"syscall"
	"unsafe"
)

const (
	auditArch = 0xc00000b7

	sysProcessVMWritev = syscall.SYS_PROCESS_VM_WRITEV
	sysSchedSetattr    = 274
	sysSchedGetattr    = 275
	sysSeccomp         = 277
	sysSendmmsg        = syscall.SYS_SENDMMSG
	sysStatx           = 291
	sysExecveat        = 281
	sysEpollPwait2     = 441
	sysIOPgetevents    = 292
	sysEpollWait       = -2 // there is none

	noteSystemCall = 0x404 // NT_ARM_SYSTEM_CALL
	callSize       = 4     // of the instruction
)

// registers are a stopped task's.
type registers struct{ syscall.PtraceRegs }

func (r *registers) load(tid int) bool { return syscall.PtraceGetRegs(tid, &r.PtraceRegs) == nil }

// storeAs writes the registers back, with nr as the call in progress; -1 is none.
func (r *registers) storeAs(tid, nr int) {
	_ = syscall.PtraceSetRegs(tid, &r.PtraceRegs)
	number := int32(nr)
	vector := syscall.Iovec{Base: (*byte)(unsafe.Pointer(&number)), Len: 4}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PTRACE, syscall.PTRACE_SETREGSET, uintptr(tid), noteSystemCall,
		uintptr(unsafe.Pointer(&vector)), 0, 0)
}

func (r *registers) number() int          { return int(int32(r.Regs[8])) }
func (r *registers) result() int64        { return int64(r.Regs[0]) }
func (r *registers) setResult(v int64)    { r.Regs[0] = uint64(v) }
func (r *registers) stackPointer() uint64 { return r.Sp }
func (r *registers) arg(i int) *uint64    { return &r.Regs[i] }
func (r *registers) cloneFlags() uint64   { return uint64(uint32(r.Regs[0])) }

// repeatCall changes registers saved at a call's entry so that the call is made again.
func (r *registers) repeatCall() { r.Pc -= callSize }

// jumpToCall has the task make a call next, by the instruction at an address.
func (r *registers) jumpToCall(at uint64, nr int) { r.Pc, r.Regs[8] = at, uint64(nr) }

// inProgress returns what storeAs needs to put back the registers of a task that has stopped outside a call.
// Here the kernel has already rewound one that was interrupted.
func (r *registers) inProgress() int { return -1 }
