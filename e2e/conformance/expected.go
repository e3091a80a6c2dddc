package main

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

//go:embed expected.txt
var expectedText string

// An expectation is a line of expected.txt: cases that are known to miss, and why.
type expectation struct {
	line           int
	settings       []string
	engines        setting.Engines
	file           string
	cases          *regexp.Regexp
	reason         string
	blocked, flaky bool
}

func parseExpected(text string) (all []*expectation, err error) {
	var heading expectation
	for i, line := range strings.Split(text, "\n") {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(line, "#") {
			continue
		}
		if line[0] != '\t' && line[0] != ' ' {
			kind, reason, _ := strings.Cut(line, ": ")
			if !slices.Contains([]string{"blocked", "differs", "flaky"}, kind) || strings.TrimSpace(reason) == "" {
				return nil, fmt.Errorf("line %d: want \"blocked: \", \"differs: \" or \"flaky: \" and a reason", i+1)
			}
			heading = expectation{reason: reason, blocked: kind == "blocked", flaky: kind == "flaky"}
			continue
		}
		if heading.reason == "" || len(words) != 3 {
			return nil, fmt.Errorf("line %d: want settings, a file and a case, below a reason", i+1)
		}
		e := heading
		settings, engine, oneEngine := strings.Cut(words[0], "/")
		e.line, e.settings, e.engines, e.file = i+1, strings.Split(settings, ","), setting.AllEngines(), words[1]
		if oneEngine {
			if err := e.engines.Set(engine); err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
		}
		if settings == "all" {
			e.settings = setting.All
		}
		for _, name := range e.settings {
			if !slices.Contains(setting.All, name) {
				return nil, fmt.Errorf("line %d: no setting is called %q", i+1, name)
			}
		}
		if len(selectFiles(e.file)) != 1 {
			return nil, fmt.Errorf("line %d: no file is called %q", i+1, e.file)
		}
		e.cases = regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(words[2]), `\*`, ".*") + "$")
		all = append(all, &e)
	}
	return all, nil
}

func (e *expectation) covers(c *comparison, name string) bool {
	return e.file == c.id() && slices.Contains(e.settings, c.setting) && slices.Contains(e.engines, c.engine) && e.cases.MatchString(name)
}
