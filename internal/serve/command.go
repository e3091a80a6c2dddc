package serve

import (
	"errors"
	"os"

	"github.com/bvisor/bvisor"
)

func run(r *request) (any, error) {
	var cmd *bvisor.Cmd
	switch argv := asStrings(r.Argv); {
	case (r.Script == nil) == (len(argv) == 0):
		return nil, errors.New("run needs either argv or script")
	case r.Script != nil:
		cmd = r.sb.Shell(r.ctx, string(*r.Script))
	default:
		cmd = r.sb.Command(r.ctx, argv[0], argv[1:]...)
	}
	cmd.Env, cmd.Dir, cmd.Timeout, cmd.Terminal = asStrings(r.Env), string(r.Dir), r.TimeoutMS.duration(), r.Terminal
	cmd.User = string(r.User)
	if cmd.KeepRecent = r.KeepRecent; r.KeepRecent != 0 && r.Handle == 0 {
		return nil, errors.New("keep_recent needs a handle")
	}
	if r.input != nil {
		cmd.Stdin = r.input
	}
	var stdout, stderr truncatingWriter
	cmd.Stdout, cmd.Stderr = r.writer(r.output, &stdout), r.writer(r.stderr, &stderr)
	if r.stderr == r.output {
		cmd.Stderr = cmd.Stdout
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	r.command.resolve(cmd, nil)
	if r.makesHandle() {
		r.handle.made.resolve(cmd, nil)
	}
	r.server.out.send(outgoing{ID: r.id, Started: cmd.ActorID()}, nil)
	_ = cmd.Wait() // the result says how it ended, and a stream fails only if the client closed it
	r.flush(&stdout, &stderr)
	return describeResult(cmd.Result, &stdout, &stderr), nil
}

func describeResult(res *bvisor.Result, stdout, stderr *truncatingWriter) map[string]any {
	return map[string]any{
		"exit_code": res.ExitCode, "reason": res.Reason, "signal": int(res.Signal), "limit": res.Limit,
		"duration_ms": millisecondsOf(res.Duration), "cpu_time_ms": millisecondsOf(res.CPUTime), "peak_memory": res.PeakMemory,
		"stdout_truncated": stdout.truncated.Load(), "stderr_truncated": stderr.truncated.Load(), "calls": res.Calls,
		"stale_files": asTexts(res.StaleFiles),
		"denials": convert(res.Denials, func(d bvisor.Denial) any {
			return map[string]any{"kind": d.Kind, "target": text(d.Target), "rule": text(d.Rule), "count": d.Count}
		}),
	}
}

// toCommand adapts an operation on a command, for which it is no error that the command has ended.
func toCommand(act func(*request, *bvisor.Cmd) error) func(*request) (any, error) {
	return plain(func(r *request) error {
		if r.subject == nil {
			return nil
		}
		cmd, err := r.subject.command.await(r.ctx)
		if cmd != nil {
			err = act(r, cmd)
		}
		if errors.Is(err, os.ErrProcessDone) || errors.Is(err, os.ErrClosed) {
			return nil
		}
		return err
	})
}

func signal(r *request, cmd *bvisor.Cmd) error {
	if r.Group {
		return cmd.SignalGroup(r.Signal)
	}
	return cmd.Signal(r.Signal)
}

func resize(r *request, cmd *bvisor.Cmd) error {
	if r.Terminal == nil {
		return errors.New("resize needs a terminal size")
	}
	return cmd.Resize(*r.Terminal)
}
