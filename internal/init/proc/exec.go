package proc

import (
	"syscall"
	"unsafe"

	"github.com/bvisor/bvisor/internal/init/wire"
)

const (
	// redZone is what the ABI lets a function use below its stack pointer.
	redZone = 128
	// stackScratch is what fits below that in any runtime; Go's stacks leave little more.
	stackScratch = 256
	// maxBusyRetries bounds the retries after ETXTBSY. A fork elsewhere in the embedder can
	// hold the supervisor's copy of a write descriptor for a moment.
	maxBusyRetries = 20
)

// execution is an exec in progress.
type execution struct {
	ticket  uint64
	entry   registers // as the guest made the call
	plan    *wire.ExecPlan
	scratch region
	mapping uint64 // size of the scratch memory that the task is being made to map
	retries int
	retry   bool // init has made the guest repeat the call
}

type region struct{ at, size uint64 }

// addressSpace remembers scratch memory for reuse: a vfork child maps it in its parent's
// space, where it stays.
type addressSpace struct{ spare []region }

func (s *addressSpace) take(size uint64) (region, bool) {
	for i, r := range s.spare {
		if r.size >= size {
			s.spare = append(s.spare[:i], s.spare[i+1:]...)
			return r, true
		}
	}
	return region{}, false
}

func (k *task) endExec() {
	if k.exec != nil && k.exec.scratch.size > 0 {
		k.space.spare = append(k.space.spare, k.exec.scratch)
	}
	k.exec = nil
}

// askForPlan leaves the task stopped until the supervisor has resolved its exec.
func (t *tracer) askForPlan(task *task, r *registers) {
	t.tickets++
	next := &execution{ticket: t.tickets, entry: *r}
	event := wire.Event{Kind: wire.ExecWanted, Tid: int32(task.tid), Syscall: int32(r.number()), Ticket: next.ticket}
	if task.exec != nil && task.exec.retry && task.exec.retries > 0 {
		next.retries, event.Errno = task.exec.retries, uint32(syscall.ETXTBSY)
	}
	for i := range event.Args {
		event.Args[i] = *r.arg(i)
	}
	task.endExec()
	task.exec = next
	t.link.send(event)
}

func (t *tracer) applyPlan(plan *wire.ExecPlan) {
	task := t.tasks[plan.Tid]
	if task == nil || task.exec == nil || task.exec.ticket != plan.Ticket {
		return
	}
	r := task.exec.entry
	task.exec.plan = plan
	switch {
	case plan.Errno != 0:
		task.endExec()
		task.refuse(&r, plan.Errno)
	case plan.Path == "":
		task.resume(0)
	default:
		task.redirect(&r)
	}
}

// redirect points the call at the plan's strings, never touching the guest's own.
func (k *task) redirect(r *registers) {
	e := k.exec
	size := uint64(len(layOut(e.plan, 0)))
	at := (r.stackPointer() - redZone - size) &^ 15
	if size > stackScratch || !poke(k.tid, at, layOut(e.plan, at)) {
		var found bool
		e.scratch, found = k.space.take(size)
		if at = e.scratch.at; !found || !poke(k.tid, at, layOut(e.plan, at)) {
			e.scratch = region{}
			k.mapScratch(r, size)
			return
		}
	}
	argv, envp := *r.arg(1), *r.arg(2)
	if r.number() == sysExecveat {
		argv, envp = *r.arg(2), *r.arg(3)
	}
	if len(e.plan.Prefix) > 0 {
		argv = at
	}
	*r.arg(0), *r.arg(1), *r.arg(2) = at+size-uint64(len(e.plan.Path))-1, argv, envp
	r.storeAs(k.tid, syscall.SYS_EXECVE)
	_ = ptrace(syscall.PTRACE_SYSCALL, k.tid, 0)
}

// layOut returns the new argv, if any, then its strings, then the path, as placed at base.
func layOut(plan *wire.ExecPlan, base uint64) []byte {
	if len(plan.Prefix) == 0 {
		return append([]byte(plan.Path), 0)
	}
	argv := make([]uint64, len(plan.Prefix)+len(plan.Rest)+1)
	copy(argv[len(plan.Prefix):], plan.Rest)
	var text []byte
	for i, s := range plan.Prefix {
		argv[i] = base + uint64(8*len(argv)+len(text))
		text = append(append(text, s...), 0)
	}
	text = append(append(text, plan.Path...), 0)
	return append(unsafe.Slice((*byte)(unsafe.Pointer(&argv[0])), 8*len(argv)), text...)
}

// mapScratch turns the exec into an mmap; returnedFromCall then makes the guest repeat the exec.
func (k *task) mapScratch(r *registers, size uint64) {
	const granule = 64 << 10
	k.exec.mapping = (size + granule - 1) &^ (granule - 1)
	for i, v := range [...]uint64{0, k.exec.mapping, syscall.PROT_READ | syscall.PROT_WRITE,
		syscall.MAP_PRIVATE | syscall.MAP_ANONYMOUS, ^uint64(0), 0} {
		*r.arg(i) = v
	}
	r.storeAs(k.tid, syscall.SYS_MMAP)
	_ = ptrace(syscall.PTRACE_SYSCALL, k.tid, 0)
}

// returnedFromCall handles the end of a call that redirect changed: the mmap, or an exec that failed.
func (t *tracer) returnedFromCall(task *task) {
	var now registers
	if task.exec == nil || !now.load(task.tid) {
		task.resume(0)
		return
	}
	e, result := task.exec, now.result()
	r := e.entry
	switch {
	case e.mapping != 0 && result > 0:
		e.scratch, e.retry = region{uint64(result), e.mapping}, true
		r.repeatCall()
	case result == -int64(syscall.ETXTBSY) && e.retries < maxBusyRetries:
		e.retries++
		e.retry = true
		r.repeatCall()
	case result == -errRestartNoIntr:
		e.retry = true
		r.repeatCall()
	default:
		r.setResult(result)
		task.endExec()
	}
	e.plan = nil
	r.storeAs(task.tid, -1)
	task.resume(0)
}

// execed checks, before its first instruction, that the new program is the planned one. The
// kernel read the path from guest memory, which another thread may have changed.
func (t *tracer) execed(leader *task) {
	former, ok := eventMessage(leader.tid)
	caller := t.tasks[former]
	if !ok || caller == nil {
		_ = syscall.Kill(leader.tid, syscall.SIGKILL)
		return
	}
	var plan *wire.ExecPlan
	if caller.exec != nil {
		plan = caller.exec.plan
	}
	caller.endExec()
	leader.endExec()
	if caller != leader {
		delete(t.tasks, former)
		delete(leader.command.threads, former)
		t.endClone(caller)
		leader.usualCPUs = caller.usualCPUs
		leader.restoreCPUs()
	}
	leader.space, leader.restart = new(addressSpace), restartState{}
	if s := leader.command.script; s != nil {
		if t.limiter.joinCgroups(leader.tid) != 0 || t.hasMounts() && runsInit(leader.tid) {
			s.steps[len(s.steps)-1].result = -int64(syscall.EPERM) // as the exec's own failure
			_ = syscall.Kill(leader.tid, syscall.SIGKILL)
			return
		}
	}
	event := wire.Event{Kind: wire.Execed, Tid: int32(leader.tid), Caller: int32(former)}
	if t.holdsExecs {
		t.tickets++
		event.Ticket = t.tickets
	}
	t.link.send(event)
	if !t.setup.Mounts.UnplannedExec && (plan == nil || !runsAsPlanned(leader.tid, plan) || plan.Auxiliary != nil && !setAuxiliary(leader.tid, plan.Auxiliary)) {
		_ = syscall.Kill(leader.tid, syscall.SIGKILL)
		return
	}
	if c := leader.command; c.script != nil {
		c.script = nil
		// Not sooner: until now the setting would have spread to init, through shared memory.
		_ = writeFile(procPath(leader.tid, "oom_score_adj"), "1000")
	}
	if t.holdsExecs {
		leader.exec = &execution{ticket: event.Ticket}
	} else {
		leader.resume(0)
	}
}

func runsAsPlanned(pid int, plan *wire.ExecPlan) bool {
	var st syscall.Stat_t
	if syscall.Stat(procPath(pid, "exe"), &st) != nil || st.Dev != plan.Dev || st.Ino != plan.Ino {
		return false
	}
	if !plan.CheckLoader {
		return true
	}
	var buf [syscall.PathMax]byte
	n, err := syscall.Readlink(procPath(pid, "exe"), buf[:])
	maps := readLines(procPath(pid, "maps"))
	if err != nil || maps == nil {
		return false
	}
	program, loader := asInMaps(string(buf[:n])), asInMaps(plan.Loader)
	for _, line := range maps {
		for i := range len(line) {
			if line[i] != '/' {
				continue
			}
			// The program may be unlinked between the two reads.
			if file := line[i:]; file != program && file != program+" (deleted)" && file != loader {
				return false
			}
			break
		}
	}
	return true
}

// asInMaps spells a path as /proc/PID/maps does.
func asInMaps(path string) string {
	var out []byte
	for i := range len(path) {
		if path[i] == '\n' {
			out = append(out, `\012`...)
		} else {
			out = append(out, path[i])
		}
	}
	return string(out)
}
