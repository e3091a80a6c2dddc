package main

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func statuses(results map[string]outcome) map[string]status {
	all := map[string]status{}
	for name, o := range results {
		all[name] = o.Status
	}
	return all
}

func TestTally(t *testing.T) {
	for _, test := range []struct {
		name   string
		parse  parser
		output string
		want   map[string]outcome
	}{
		{"gtest", parseGtest, `[ RUN      ] A.Passes
no newline[       OK ] A.Passes (0 ms)
[ RUN      ] All/B.Skips/0
[  SKIPPED ] All/B.Skips/0 (0 ms)
[ RUN      ] A.ChildFails
[  FAILED  ] A.ChildFails, where GetParam() = 1 (0 ms)
[       OK ] A.ChildFails (0 ms)
[ RUN      ] A.Dies
last words
[  FAILED  ] 1 test, listed below:`, map[string]outcome{
			"A.Passes": {Status: passed}, "All/B.Skips/0": {Status: skipped}, "A.ChildFails": {Status: failed},
			"A.Dies": {Status: started, Output: "last words\n[  FAILED  ] 1 test, listed below:\n"},
		}},
		{"go", parseGo, strings.ReplaceAll(`^=== RUN   TestParts
^=== RUN   TestParts/a/b
^--- SKIP: TestParts/a/b (0.00s)
^--- PASS: TestParts/a (0.00s)
^--- PASS: TestParts (0.00s)
^=== RUN   TestDiesAfterPart
^--- PASS: TestDiesAfterPart/a (0.00s)
^=== RUN   TestQuotes
--- PASS: TestQuotes (0.00s)
^--- SKIP: TestQuotes (0.00s)`, "^", "\x16"), map[string]outcome{
			"TestParts": {Status: passed, SkippedParts: 1}, "TestDiesAfterPart": {Status: started},
			"TestQuotes": {Status: skipped, Output: "--- PASS: TestQuotes (0.00s)\n"},
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			tally := newTally(test.parse, slices.Collect(maps.Keys(test.want)))
			for line := range strings.SplitSeq(test.output, "\n") {
				tally.add(line)
			}
			for name, want := range test.want {
				if got := tally.outcomes[name]; got == nil || *got != want {
					t.Errorf("%s: got %+v, want %+v", name, got, want)
				}
			}
		})
	}
}

func TestGtestNames(t *testing.T) {
	got := gtestNames("A.\n  One\n  DISABLED_Two\nAll/B.  # TypeParam = int\n  Three/0  # GetParam() = 4\n")
	if want := []string{"A.One", "All/B.Three/0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestScore(t *testing.T) {
	expected, err := parseExpected(`
blocked: no mounts
	all gvisor/exec Mount*
differs: elsewhere
	container gvisor/exec Fails
	root gvisor/pty Fails
	root/portable gvisor/exec Same
	all/kernel gvisor/exec Fails`)
	if err != nil {
		t.Fatal(err)
	}
	pass := outcome{Status: passed}
	c := &comparison{file: selectFiles("gvisor/exec")[0], setting: "root", engine: "portable", native: map[string]outcome{}, inside: map[string]outcome{}}
	for name, sides := range map[string][2]outcome{
		"Same":        {pass, pass},
		"Retried":     {pass, {Status: passed, Retried: true}},
		"SameParts":   {{Status: passed, SkippedParts: 2}, {Status: passed, SkippedParts: 2}},
		"NativeFails": {{Status: failed}, pass},
		"NativeSkips": {{Status: skipped}, {Status: failed}},
		"Fails":       {pass, {Status: failed, Output: "\x1b[2J\n"}},
		"Skips":       {pass, {Status: skipped}},
		"SkipsPart":   {pass, {Status: passed, SkippedParts: 1}},
		"Hangs":       {pass, {Status: hung}},
		"NoResult":    {pass, {}},
		"MountProc":   {pass, {Status: skipped}},
	} {
		c.native[name], c.inside[name] = sides[0], sides[1]
	}
	if got, _ := c.judge(expected); got != (score{native: 9, inside: 3, retried: 1, blocked: 1, fresh: 5}) {
		t.Errorf("score %+v", got)
	}

	var text strings.Builder
	r := report{out: &text, expected: expected}
	r.add(c)
	if fresh := r.finish([]string{"root"}); fresh != 5 {
		t.Errorf("%d new misses, want 5", fresh)
	}
	for _, want := range []string{
		"NEW MISS: root/portable gvisor/exec SkipsPart skipped", "expected: MountProc skipped: no mounts", `| "\x1b[2J"`,
		"gvisor-2 root portable 9 3 1 33.3% 37.5% below 5", "expected.txt:7: Same now passes in root/portable",
	} {
		if !strings.Contains(strings.Join(strings.Fields(text.String()), " "), want) {
			t.Errorf("the report lacks %q:\n%s", want, &text)
		}
	}
}

func TestPercentRoundsDown(t *testing.T) {
	if got := percent(1989, 1999); got != 99.4 {
		t.Errorf("99.4997%% is shown as %v", got)
	}
}

func TestExpectedList(t *testing.T) {
	if _, err := parseExpected(expectedText); err != nil {
		t.Errorf("expected.txt: %v", err)
	}
	for text, want := range map[string]string{
		"\tall go/os TestA":                "line 1: want settings",
		"because: so":                      "line 1: want \"blocked: \"",
		"differs: ":                        "and a reason",
		"differs: so\n\tall go/os":         "line 2: want settings",
		"differs: so\n\tdocker go/os Test": `no setting is called "docker"`,
		"differs: so\n\tall/x go/os Test":  `no engine is called "x"`,
		"differs: so\n\tall go Test":       `no file is called "go"`,
	} {
		if _, err := parseExpected(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error %v, want %q", text, err, want)
		}
	}
}
