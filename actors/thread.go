package actors

import (
	"sync/atomic"

	"github.com/bvisor/bvisor/syscalls"
	"github.com/bvisor/bvisor/threads"
)

// threadActor owns a thread's credentials, working directory and umask. Every call of the thread passes
// through it, which is where tracing and chaos come in.
type threadActor struct {
	node
	self       threads.ThreadControl
	thread     *threads.Thread
	process    *processActor
	table      *tableActor
	traceState atomic.Int32
}

func (t *threadActor) receive(message any) {
	switch m := message.(type) {
	case *syscalls.Call:
		s := t.sandbox
		if (s.traceHook == nil || s.traceHook.begin(t, m)) && (s.interceptor == nil || !t.disturb(m)) {
			t.route(m)
		}
	case chdir:
		t.self.Chdir(m.dir)
	case setCred:
		t.self.SetCred(m.to)
	case planExec:
		t.self.PlanExec(m.image)
	case execed:
		t.self.Exec(m.caller.thread)
	case tableChanged:
		t.useTable(m.table)
	case jobStopped:
		t.self.SetStopped(m.stopped)
	}
}

// route answers a call, or sends it to its owner. The table's actor has finished with it by then, and so
// is free to answer that owner's questions.
func (t *threadActor) route(call *syscalls.Call) {
	owner := call.Owner()
	if owner == syscalls.ByThread {
		call.Answer(syscalls.ThreadCall{Call: call, Self: t.self}.Handle())
		return
	}
	if call.NamesDescriptors() {
		t.table.send(call)
	}
	if t.table.stopped { // it has just failed, and the call must not go on half identified
		return
	}
	if owner == syscalls.ByProcess {
		t.process.send(call)
	} else {
		t.sandbox.serviceFor(owner).send(call)
	}
}

func (t *threadActor) useTable(table *tableActor) {
	t.table = table
	t.self.SetFiles(table.ref)
}

// halt kills the whole process: one thread cannot be killed alone.
func (t *threadActor) halt(cause error) { t.process.stop(cause) }
