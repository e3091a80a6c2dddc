package mcptools

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor"
)

const (
	// maxJobs is how many jobs are remembered. The oldest that has ended makes room for a new one.
	maxJobs = 64
	// jobBuffer is how much of each job's latest output is kept.
	jobBuffer = 1 << 20
	// maxWait bounds read_job's wait.
	maxWait = 10 * time.Minute
	// stopGrace is how long a job has between SIGTERM and SIGKILL.
	stopGrace = 2 * time.Second
)

type job struct {
	id      int
	command string
	cmd     *bvisor.Cmd
	done    chan struct{} // closed once cmd has its Result
	read    atomic.Int64  // the offset after what the model has been given
}

type jobs struct {
	mutex  sync.Mutex
	list   []*job
	lastID int
}

func (t tools) addJobTools(server *mcp.Server) {
	add(server, "start_job", false, t.startJob, "Start a bash script in the background, such as a server or a long build, and return its job's number. "+
		"It runs in a new shell with no input. Do not end it with &.")
	add(server, "read_job", true, t.readJob, fmt.Sprintf("Return a job's state, and what it has written since the last read. "+
		"Of more than %d KiB, the start and the end are returned.", maxText>>10))
	add(server, "stop_job", false, t.stopJob, "End a job and all that it started, and return its last output.")
	add(server, "list_jobs", true, t.listJobs, "List the jobs, each with its number, state and script.")
}

type startJobInput struct {
	Command   string `json:"command" jsonschema:"the bash script"`
	Dir       string `json:"dir,omitempty" jsonschema:"where to run it; by default, the sandbox's working directory"`
	User      string `json:"user,omitempty" jsonschema:"who runs it, such as root to install packages; by default, the sandbox's user"`
	TimeoutMS uint32 `json:"timeout_ms,omitempty" jsonschema:"milliseconds after which it is killed; by default, never"`
}

func (t tools) startJob(ctx context.Context, in startJobInput) (string, error) {
	all := t.jobs
	all.mutex.Lock()
	defer all.mutex.Unlock()
	oldest := slices.IndexFunc(all.list, (*job).ended)
	if len(all.list) == maxJobs && oldest < 0 {
		return "", fmt.Errorf("%d jobs are running; stop one first", maxJobs)
	}
	cmd := t.sb.Shell(context.WithoutCancel(ctx), in.Command)
	cmd.Dir, cmd.User, cmd.KeepRecent, cmd.Timeout = in.Dir, in.User, jobBuffer, t.timeout(in.TimeoutMS, bvisor.NoTimeout)
	if err := cmd.Start(); err != nil {
		return "", err
	}
	if len(all.list) == maxJobs {
		all.list = slices.Delete(all.list, oldest, oldest+1)
	}
	all.lastID++
	j := &job{id: all.lastID, command: fmt.Sprintf("%.200q", in.Command), cmd: cmd, done: make(chan struct{})}
	all.list = append(all.list, j)
	go func() {
		_ = cmd.Wait() // the result says how it ended
		close(j.done)
	}()
	if cmd.Timeout != bvisor.NoTimeout {
		return fmt.Sprintf("started job %d, which is killed after %v", j.id, cmd.Timeout), nil
	}
	return fmt.Sprintf("started job %d", j.id), nil
}

func (j *job) ended() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

func (all *jobs) find(id int) (*job, error) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if i := slices.IndexFunc(all.list, func(j *job) bool { return j.id == id }); i >= 0 {
		return all.list[i], nil
	}
	return nil, fmt.Errorf("there is no job %d; list_jobs shows those that there are", id)
}

type readJobInput struct {
	Job       int    `json:"job" jsonschema:"its number"`
	TimeoutMS uint32 `json:"timeout_ms,omitempty" jsonschema:"milliseconds to wait if there is no new output; by default, none"`
	UntilEnd  bool   `json:"until_end,omitempty" jsonschema:"wait for the job's end, and not for output; by default, for two minutes"`
	FromStart bool   `json:"from_start,omitempty" jsonschema:"also return the output that was read before"`
}

func (t tools) readJob(ctx context.Context, in readJobInput) (string, error) {
	j, err := t.jobs.find(in.Job)
	if err != nil {
		return "", err
	}
	wait := min(time.Duration(in.TimeoutMS)*time.Millisecond, maxWait)
	if in.UntilEnd {
		j.awaitEnd(ctx, cmp.Or(wait, defaultTimeout))
		wait = 0
	}
	if in.FromStart {
		j.read.Store(0)
	}
	return j.report(ctx, wait)
}

func (j *job) awaitEnd(ctx context.Context, wait time.Duration) {
	select {
	case <-j.done:
	case <-ctx.Done():
	case <-time.After(wait):
	}
}

func (j *job) report(ctx context.Context, wait time.Duration) (string, error) {
	since := j.read.Load()
	recent, err := j.cmd.RecentOutput(ctx, since, 0)
	if err == nil && len(withoutPartialRune(recent.Data)) == 0 {
		_, err = j.cmd.RecentOutput(ctx, recent.Next, wait)
	}
	ended := j.ended() // before the read, so that all its output is in that
	if err == nil {
		recent, err = j.cmd.RecentOutput(ctx, since, 0)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return "", err
	}
	text := "running\n"
	if ended = ended || recent.Ended; ended {
		<-j.done
		text = describeEnd(j.cmd.Result)
	}
	data := recent.Data
	if !ended { // the rest of a character is still to come
		data = withoutPartialRune(data)
	}
	j.read.Store(recent.Next - int64(len(recent.Data)-len(data)))
	var output excerpt
	if recent.Dropped > 0 {
		_, _ = fmt.Fprintf(&output, "[%d bytes are no longer kept]\n", recent.Dropped)
	}
	_, _ = output.Write(data)
	return text + output.section("output"), nil
}

type stopJobInput struct {
	Job int `json:"job" jsonschema:"its number"`
}

func (t tools) stopJob(ctx context.Context, in stopJobInput) (string, error) {
	j, err := t.jobs.find(in.Job)
	if err != nil {
		return "", err
	}
	_ = j.cmd.SignalGroup(syscall.SIGTERM) // it may have ended
	j.awaitEnd(ctx, stopGrace)
	if err := j.cmd.Kill(); err != nil {
		return "", err
	}
	<-j.done
	return j.report(ctx, 0)
}

func (t tools) listJobs(context.Context, struct{}) (string, error) {
	t.jobs.mutex.Lock()
	defer t.jobs.mutex.Unlock()
	var text string
	for _, j := range t.jobs.list {
		state := "running"
		if j.ended() {
			state = fmt.Sprintf("exit code %d", j.cmd.Result.ExitCode)
		}
		text += fmt.Sprintf("job %d, %s: %s\n", j.id, state, j.command)
	}
	return cmp.Or(text, "(no jobs)"), nil
}
