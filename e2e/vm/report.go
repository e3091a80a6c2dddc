package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bvisor/bvisor/e2e/vm/wire"
)

// tally is what the output of "go test -v" says.
type tally struct {
	passed          int
	failed, skipped []string
	current         string            // the test whose lines these are
	said            map[string]string // each test's last message
}

func (t *tally) add(line string) {
	switch words := strings.Fields(line); {
	case len(words) < 2:
	case len(words) == 3 && words[0] == "===":
		t.current = words[2]
	case len(words) == 4 && words[0] == "---":
		switch name := words[2]; words[1] {
		case "PASS:":
			t.passed++
		case "FAIL:":
			t.failed = append(t.failed, name)
		case "SKIP:":
			t.skipped = append(t.skipped, name+": "+t.said[name])
		}
	case words[0] == "setting:" && strings.Contains(line, "(skipped"):
		// The harness passes over a setting that it cannot make, but here it can make them all.
		t.failed = append(t.failed, line)
	case strings.Contains(words[0], ".go:"):
		t.said[t.current] = strings.Join(words[1:], " ")
	}
}

// follow logs each job's output as it comes, and prints its outcome.
func follow(port *os.File, jobs []wire.Job, arch, logs string, o *options) error {
	events := json.NewDecoder(port)
	var failures, tests int
	for _, job := range jobs {
		began := time.Now()
		// A test binary gives up by the guest's clock, which can be far behind this one.
		if err := port.SetReadDeadline(began.Add(o.timeout)); err != nil {
			return err
		}
		path := filepath.Join(logs, strings.NewReplacer("/", "-", " ", "-").Replace(job.Name)+".log")
		result, failure, err := record(events, path, o.script != "")
		if err != nil {
			return fmt.Errorf("the machine stopped during %s: %w", job.Name, err)
		}
		verdict := "ok  "
		if failure != "" || len(result.failed) > 0 {
			verdict, failure = "FAIL", fmt.Sprintf(" (%s; see %s)", failure, path)
			failures++
		}
		tests += result.passed + len(result.skipped)
		fmt.Printf("%s %s %-28s %4.0fs  %d passed, %d failed, %d skipped%s\n", verdict, arch, job.Name,
			time.Since(began).Seconds(), result.passed, len(result.failed), len(result.skipped), failure)
		for _, name := range result.failed {
			fmt.Println("       failed:", name)
		}
		for _, name := range result.skipped {
			fmt.Println("       skipped:", name)
		}
	}
	switch {
	case failures > 0:
		return fmt.Errorf("%d of %d runs failed", failures, len(jobs))
	case tests == 0 && o.script == "":
		return errors.New("no test ran")
	}
	return nil
}

// record writes one job's output to path, and returns what it said and why it failed.
func record(events *json.Decoder, path string, echo bool) (*tally, string, error) {
	log, err := os.Create(path)
	if err != nil {
		return nil, "", err
	}
	defer log.Close()
	out := io.Writer(log)
	if echo {
		out = io.MultiWriter(log, os.Stdout)
	}
	result := &tally{said: map[string]string{}}
	for {
		var event wire.Event
		if err := events.Decode(&event); err != nil || event.Ended {
			return result, event.Failure, err
		}
		result.add(event.Line)
		if _, err := fmt.Fprintln(out, event.Line); err != nil {
			return nil, "", err
		}
	}
}
