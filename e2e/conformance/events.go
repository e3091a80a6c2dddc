package main

import (
	"regexp"
	"strings"
)

// status is how a case ended, or that it began.
type status string

const (
	started status = "started"
	passed  status = "passed"
	skipped status = "skipped"
	failed  status = "failed"
	crashed status = "crashed"
	hung    status = "hung"
)

// An event is what one line of a suite's output says about a case.
type event struct {
	name   string
	status status
	part   bool // it is about one of the case's subtests
}

// A parser finds the event in a line, if there is one. A case's own output may come before it.
type parser func(line string) (event, bool)

var gtestLine = regexp.MustCompile(`\[ +(RUN|OK|FAILED|SKIPPED) +\] ([\w/]+\.[\w/]+)`)

func parseGtest(line string) (event, bool) {
	m := gtestLine.FindStringSubmatch(line)
	if m == nil {
		return event{}, false
	}
	return event{name: m[2], status: map[string]status{"RUN": started, "OK": passed, "FAILED": failed, "SKIPPED": skipped}[m[1]]}, true
}

// With -test.v=test2json, a ^V tells the framework's lines from those that a test prints.
var goLine = regexp.MustCompile(`\x16\s*(?:=== (RUN|CONT) +|--- (PASS|FAIL|SKIP): )([^\s/]+)(/?)`)

func parseGo(line string) (event, bool) {
	m := goLine.FindStringSubmatch(line)
	if m == nil {
		return event{}, false
	}
	statuses := map[string]status{"RUN": started, "CONT": started, "PASS": passed, "FAIL": failed, "SKIP": skipped}
	return event{name: m[3], status: statuses[m[1]+m[2]], part: m[4] != ""}, true
}

var pythonLine = regexp.MustCompile(`@@(case|part) (started|passed|skipped|failed) (.+)`)

// parsePython reads what driver.py prints.
func parsePython(line string) (event, bool) {
	m := pythonLine.FindStringSubmatch(line)
	if m == nil {
		return event{}, false
	}
	return event{name: m[3], status: status(m[2]), part: m[1] == "part"}, true
}

// An outcome is the result of one case.
type outcome struct {
	Status       status
	SkippedParts int    `json:",omitempty"`
	Output       string `json:",omitempty"` // the start of what it printed, unless it passed at once
	Retried      bool   `json:",omitempty"`
}

// maxOutput is how much of a case's output is kept.
const maxOutput = 4 << 10

// A tally folds the output of one process into outcomes.
type tally struct {
	parse    parser
	outcomes map[string]*outcome // a nil entry is a case that has not begun
	current  *outcome
	stray    outcome // holds the output that belongs to no case
}

func newTally(parse parser, cases []string) *tally {
	t := &tally{parse: parse, outcomes: map[string]*outcome{}}
	for _, name := range cases {
		t.outcomes[name] = nil
	}
	t.current = &t.stray
	return t
}

// add takes a line, and reports whether a case began or ended with it.
func (t *tally) add(line string) bool {
	e, isEvent := t.parse(line)
	o, wanted := t.outcomes[e.name]
	if !isEvent || !wanted {
		if room := maxOutput - len(t.current.Output); room > 0 && strings.TrimSpace(line) != "" && line[0] != '\x16' {
			t.current.Output += line[:min(room, len(line))] + "\n"
		}
		return false
	}
	if o == nil {
		o = &outcome{Status: started}
		t.outcomes[e.name] = o
	}
	switch {
	case e.status == started:
		t.current = o
	case e.status == failed: // Nothing undoes it, be it a subtest's or a forked child's.
		o.Status = failed
	case e.part && e.status == skipped:
		o.SkippedParts++
	case !e.part && (o.Status == started || o.Status == passed):
		o.Status = e.status
	}
	if !e.part && e.status != started && t.current == o {
		t.current = &t.stray
	}
	return !e.part
}
