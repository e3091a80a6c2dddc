package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// maxBatch bounds the names given to one process, in bytes: Linux allows an argument 128 KiB.
const maxBatch = 60 << 10

// A side is where a program runs: natively or in a sandbox, in some setting.
type side struct {
	// command prepares a run. own is an empty directory that is removed afterwards.
	command func(own, dir string, argv []string) *exec.Cmd
	scratch string
	timeout time.Duration
}

// watch runs argv and gives each line of its output to take. It kills the run if take reports no
// progress for the timeout. It returns what becomes of the cases that were running at the end.
func (s side) watch(ctx context.Context, dir string, argv []string, take func(string) bool) (_ status, err error) {
	own, err := os.MkdirTemp(s.scratch, "run-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, setting.RemoveAll(own)) }()
	if err := os.Chmod(own, 0o755); err != nil {
		return "", err
	}
	cmd := s.command(own, dir, argv)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return "", fmt.Errorf("start a run in new namespaces, which takes root: %w", err)
	}
	kill := func() { _ = cmd.Process.Kill() } // It may have just ended.
	defer context.AfterFunc(ctx, kill)()
	timer := time.AfterFunc(s.timeout, kill)

	var last string
	for lines := bufio.NewReaderSize(output, 64<<10); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			break
		}
		if last = string(line); take(last) && timer.Stop() {
			timer.Reset(s.timeout)
		}
	}
	_ = cmd.Wait() // The cases tell their own results.
	switch inTime := timer.Stop(); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case !inTime:
		return hung, nil
	case cmd.ProcessState.ExitCode() == isolateFailed && strings.HasPrefix(last, "isolate"):
		return "", errors.New(last)
	}
	return crashed, nil
}

// list returns the names of a program's cases.
func (s side) list(ctx context.Context, p *program) ([]string, error) {
	var listing strings.Builder
	_, err := s.watch(ctx, p.dir, p.list, func(line string) bool {
		listing.WriteString(line + "\n")
		return false
	})
	var names []string
	seen := map[string]bool{}
	for _, name := range p.names(listing.String()) {
		if !seen[name] {
			names, seen[name] = append(names, name), true
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("it lists no cases: %q", listing.String())
	}
	return names, err
}

// run gives every case an outcome. The cases share processes, for speed. One that fails there is
// run once more, alone, so that it does not pay for what another case left behind or brought down.
func (s side) run(ctx context.Context, p *program, cases []string) (map[string]outcome, error) {
	results := map[string]outcome{}
	for waiting := cases; len(waiting) > 0; {
		count, size := 0, 0
		for ; count < len(waiting) && size < maxBatch; count++ {
			size += len(waiting[count]) + 1
		}
		unstarted, err := s.batch(ctx, p, waiting[:count], results)
		if err != nil {
			return nil, err
		}
		waiting = append(unstarted, waiting[count:]...)
	}
	for _, name := range cases {
		if first := results[name]; first.Status != passed && first.Status != skipped && len(cases) > 1 {
			if _, err := s.batch(ctx, p, []string{name}, results); err != nil {
				return nil, err
			}
			second := results[name]
			if second.Retried = true; second.Status == passed {
				second.Output = first.Output
			}
			results[name] = second
		}
	}
	return results, nil
}

// batch runs cases in one process, and returns those that it did not get to. That is never all.
func (s side) batch(ctx context.Context, p *program, cases []string, results map[string]outcome) (unstarted []string, err error) {
	t := newTally(p.parse, cases)
	end, err := s.watch(ctx, p.dir, p.command(cases), t.add)
	if err != nil {
		return nil, err
	}
	for _, name := range cases {
		o := t.outcomes[name]
		switch {
		case o == nil:
			unstarted = append(unstarted, name)
			continue
		case o.Status == started:
			o.Status = end
		case o.Status == passed && o.SkippedParts == 0:
			o.Output = ""
		}
		results[name] = *o
	}
	if len(unstarted) < len(cases) {
		return unstarted, nil
	}
	for _, name := range cases {
		results[name] = outcome{Status: end, Output: t.stray.Output}
	}
	return nil, nil
}
