package proc

import (
	"syscall"

	"github.com/bvisor/bvisor/internal/init/wire"
)

// limiter is init's part in the memory, disk and CPU limits.
type limiter struct {
	cgroups []string
	// The reasons for a pause: a Throttle, and the lack of a Sampled.
	throttled, unsampled bool
	held                 map[*task]bool // stopped until the pause ends
}

func (l *limiter) paused() bool { return l.throttled || l.unsampled }

// joinCgroups moves a command's first process into the sandbox's cgroups.
// Until its exec that process shares init's memory, and the OOM killer would take both.
func (l *limiter) joinCgroups(pid int) syscall.Errno {
	for _, dir := range l.cgroups {
		if errno := writeFile(dir+"/cgroup.procs", itoa(pid)); errno != 0 {
			return errno
		}
	}
	return 0
}

func (t *tracer) throttle(r *wire.Throttle) {
	t.limiter.throttled = r.Pause
	t.release()
	for _, tid := range r.Tids {
		if task := t.tasks[tid]; task != nil && tid != t.launcher.pid && !t.limiter.held[task] {
			t.pause(task)
		}
	}
}

// pause asks a task for a tracing stop, at which proceed holds it.
func (t *tracer) pause(task *task) {
	task.throttled = true
	_ = ptrace(ptraceInterrupt, task.tid, 0) // fails only if it has been killed
}

// release lets the held tasks run, unless there is still a reason for the pause.
func (t *tracer) release() {
	if l := &t.limiter; !l.paused() {
		for task := range l.held {
			t.proceed(task)
		}
		clear(l.held)
	}
}

// proceed resumes a task from a stop that has no signal, unless the sandbox is paused or the task detained.
func (t *tracer) proceed(task *task) {
	l := &t.limiter
	switch {
	case l.paused() && task.tid != t.launcher.pid:
		l.held[task] = true
	case task.detention.wanted:
		t.halt(task)
	case task.throttled && task.interruptedIn == 0:
		// It may have gone to sleep just before the stop, which must not show as EINTR.
		task.throttled = false
		t.deliver(task, 0)
	default:
		task.resume(0)
	}
}
