package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/errand"
	"github.com/bvisor/bvisor/internal/hostproc"
	"github.com/bvisor/bvisor/vfs/portable"
)

// givesOpened answers an open. A session leader that has no controlling terminal gains the one that it opens, but it
// was the supervisor that opened it. So the process is made to ask for the terminal before it runs on.
func (c FileCall) givesOpened(opened portable.Opened, flags int) Verdict {
	answer := givesFile(opened, flags&unix.O_CLOEXEC != 0)
	if flags&unix.O_NOCTTY != 0 || flags&unix.O_ACCMODE == unix.O_WRONLY || !opened.File.IsTerminal() {
		return answer
	}
	process, table := c.Thread.Process, c.Thread.Files()
	if stat := hostproc.Of(c.Tid).Stat(); stat.Int(hostproc.StatSession) != process.Pid || stat.Int(hostproc.StatTerminal) != 0 {
		return answer
	}
	acquire := &errand.Errand{Waiting: true, Run: func(t *errand.Thread) {
		for _, fd := range table.NumbersOn(opened.File.Real()) {
			_, _ = t.Call(unix.SYS_IOCTL, uint64(fd), unix.TIOCSCTTY, 0) // it refuses where an open would not acquire it
		}
	}}
	c.Errands.Add(process, acquire)
	// The errand starts when the next thread stops, as this one will once it has its answer.
	wait := &Wait{Abandon: func() {
		acquire.Waiting = false
		_ = opened.Real.Close()
	}}
	wait.Poll = func() Verdict {
		if !c.Errands.Confirmed(process) {
			return Postpone(wait)
		}
		acquire.Waiting = false
		return answer
	}
	return Postpone(wait)
}
