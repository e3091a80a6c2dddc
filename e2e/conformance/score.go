package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// A comparison is one file's results on both sides, in one setting and under one engine.
type comparison struct {
	file
	setting, engine string
	native, inside  map[string]outcome
}

// place is as in expected.txt.
func (c *comparison) place() string { return c.setting + "/" + c.engine }

// A miss is a case that passes natively and not in a sandbox.
type miss struct {
	name     string
	outcome  outcome
	expected *expectation
}

// A score counts cases. Those that do not pass natively are in none of its figures.
type score struct {
	native, inside int
	retried        int // of inside, those that passed only when run again alone
	blocked, fresh int // of the misses, those that the policy explains, and those that nothing does
}

func (s *score) add(more score) {
	s.native += more.native
	s.inside += more.inside
	s.retried += more.retried
	s.blocked += more.blocked
	s.fresh += more.fresh
}

// percent rounds down, so that no score is shown as reaching a threshold that it misses.
func percent(part, whole int) float64 {
	if whole == 0 {
		return 0
	}
	return math.Floor(float64(part*1000)/float64(whole)) / 10
}

// judge scores a comparison. A case that is skipped inside is a miss, and so is one that skips more
// of its subtests there.
func (c *comparison) judge(expected []*expectation) (s score, misses []miss) {
	for _, name := range slices.Sorted(maps.Keys(c.native)) {
		native, inside := c.native[name], c.inside[name]
		if native.Status != passed {
			continue
		}
		s.native++
		if inside.Status == passed && inside.SkippedParts > native.SkippedParts {
			inside.Status = skipped
		}
		if inside.Status == passed {
			s.inside++
			if inside.Retried {
				s.retried++
			}
			continue
		}
		m := miss{name: name, outcome: inside}
		if i := slices.IndexFunc(expected, func(e *expectation) bool { return e.covers(c, name) }); i < 0 {
			s.fresh++
		} else if m.expected = expected[i]; m.expected.blocked {
			s.blocked++
		}
		misses = append(misses, m)
	}
	return s, misses
}

// A report prints comparisons as they come, and sums them up.
type report struct {
	out      io.Writer
	expected []*expectation
	verbose  bool // print the output of expected misses too

	totals map[[3]string]*score // by group, setting and engine
	stale  []string
}

func (r *report) add(c *comparison) {
	s, misses := c.judge(r.expected)
	fmt.Fprintf(r.out, "%s in %s: %d of %d\n", c.id(), c.place(), s.inside, s.native)
	used := map[*expectation]bool{}
	for _, m := range misses {
		used[m.expected] = true
		if m.expected != nil {
			fmt.Fprintf(r.out, "  expected: %s %s: %s\n", m.name, m.outcome.Status, m.expected.reason)
		} else {
			fmt.Fprintf(r.out, "  NEW MISS: %s %s %s %s\n", c.place(), c.id(), m.name, m.outcome.Status)
		}
		if m.expected == nil || r.verbose {
			r.quote(m.outcome.Output)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.inside)) {
		if o := c.inside[name]; o.Status == passed && o.Retried {
			fmt.Fprintf(r.out, "  passed only when run again alone: %s\n", name)
			r.quote(o.Output)
		}
	}
	for _, e := range r.expected {
		if used[e] || e.flaky {
			continue
		}
		for name, native := range c.native {
			if native.Status == passed && c.inside[name].Status == passed && e.covers(c, name) {
				r.stale = append(r.stale, fmt.Sprintf("expected.txt:%d: %s now passes in %s", e.line, name, c.place()))
				break
			}
		}
	}
	key := [3]string{c.group.name, c.setting, c.engine}
	if r.totals == nil {
		r.totals = map[[3]string]*score{}
	}
	if r.totals[key] == nil {
		r.totals[key] = &score{}
	}
	r.totals[key].add(s)
}

// quote prints a case's output, and keeps it from driving the terminal.
func (r *report) quote(output string) {
	for line := range strings.Lines(output) {
		line = strings.TrimRight(line, "\n")
		if strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && !strconv.IsPrint(r) }) {
			line = strconv.Quote(line)
		}
		fmt.Fprintf(r.out, "    | %s\n", line)
	}
}

// finish prints the scores, and returns the number of new misses.
func (r *report) finish(settings []string) (fresh int) {
	fmt.Fprintln(r.out)
	table := tabwriter.NewWriter(r.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "GROUP\tSETTING\tENGINE\tNATIVE\tINSIDE\tRETRIED\tSCORE\tWITHOUT BLOCKED\tTHRESHOLD\tNEW MISSES")
	for _, g := range groups {
		for _, name := range settings {
			for _, engine := range setting.AllEngines() {
				s := r.totals[[3]string{g.name, name, engine}]
				if s == nil {
					continue
				}
				plain, lenient := percent(s.inside, s.native), percent(s.inside, s.native-s.blocked)
				verdict := "below"
				if plain >= g.threshold || g.lenient && lenient >= g.threshold {
					verdict = "reached"
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%.1f%%\t%.1f%%\t%s\t%d\n",
					g.name, name, engine, s.native, s.inside, s.retried, plain, lenient, verdict, s.fresh)
				fresh += s.fresh
			}
		}
	}
	_ = table.Flush() // There is nowhere else to say so.
	for _, line := range r.stale {
		fmt.Fprintln(r.out, line)
	}
	return fresh
}

// measured reports whether any case passed natively in a setting.
func (r *report) measured(setting string) bool {
	for key, s := range r.totals {
		if key[1] == setting && s.native > 0 {
			return true
		}
	}
	return false
}
