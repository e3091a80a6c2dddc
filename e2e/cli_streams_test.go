package e2e

import (
	"strings"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

// Each script must print the same when "bvisor" is env, which just runs its
// arguments.
func TestCLIStreamsBehaveAsNative(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"a large pipe":             `seq 700000 | bvisor cat | cksum`,
		"a large file":             `seq 700000 >in; bvisor cat <in >out; cmp in out; echo same`,
		"no input":                 `bvisor cat </dev/null; bvisor echo closed <&-; bvisor echo write-only 0>/dev/null`,
		"a dialogue":               `coproc bvisor bash -c 'while read -rn1 c; do printf "<$c>"; done'; for c in a b; do printf $c >&"${COPROC[1]}"; read -rn3 reply <&"${COPROC[0]}"; echo $reply; done`,
		"a closed stdout":          `bvisor yes 2>err | head -n 1 || echo "${PIPESTATUS[0]}"; cat err`,
		"an ignored SIGPIPE":       `bvisor sh -c 'trap "" PIPE; yes; echo "went on" >&2; exit 3' 2>err | head -n 1 || echo "${PIPESTATUS[0]}"; cat err`,
		"an endless input":         `yes | bvisor head -n 1 || echo "${PIPESTATUS[*]}"`,
		"one file for two streams": `bvisor sh -c 'for n in $(seq 300); do echo out $n; echo err $n >&2; done' >both 2>&1; cat both`,
		"a slow reader":            `bvisor seq 25000 | { sleep 1.2; cksum; }`,
		"unread piped input":       `seq 3 | while read -r n; do bvisor echo "$n"; done`,
		"unread input from a file": `seq 3 >in; while read -r n; do bvisor echo "$n"; done <in`,
		"partly read piped input":  `seq 50000 | { bvisor bash -c 'for n in {1..2000}; do read -r line; done; echo $line'; cksum; }`,
		"a partly read file":       `seq 50000 >in; { bvisor bash -c 'read -r line; echo $line'; cksum; } <in`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := harness.Native(t, harness.Dir(t), strings.ReplaceAll(script, "bvisor", "env"))
			harness.SameLines(t, want, shell(t, harness.Dir(t), script))
		})
	}
}

func TestCLIReportsLostOutput(t *testing.T) {
	t.Parallel()
	got := shell(t, "/", `bvisor echo hi 2>&1 >/dev/full || echo "status $?"`)
	if !strings.Contains(got, "no space left") || !strings.HasSuffix(got, "status 125\n") {
		t.Errorf("got %q", got)
	}
}

// The reader takes nothing until the command has exited.
func TestCLIEndsThoughNobodyReadsItsOutput(t *testing.T) {
	t.Parallel()
	const reader = ` || echo $? >status; } | timeout 20 sh -c 'until [ -s status ]; do sleep 0.05; done; cat status'`
	equal(t, "after a timeout", shell(t, harness.Dir(t), `{ bvisor --timeout 300 yes 2>/dev/null`+reader), "124\n")
	equal(t, "after a signal", shell(t, harness.Dir(t), `{ timeout --foreground --preserve-status 1 bvisor yes`+reader), "143\n")
}
