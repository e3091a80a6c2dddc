package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

type shell struct {
	*bvisor.Session
	t  testing.TB
	sb *bvisor.Sandbox
}

func newShell(t testing.TB, cfg bvisor.Config, program string) shell {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = harness.Dir(t)
	}
	sb := harness.New(t, cfg)
	session, err := sb.Session(harness.Context(t), bvisor.SessionOptions{Shell: program})
	must(t, err)
	return shell{session, t, sb}
}

func inEachShell(t *testing.T, test func(t *testing.T, sh shell)) {
	for _, program := range []string{"bash", "dash"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			harness.Require(t, program)
			test(t, newShell(t, bvisor.Config{}, program))
		})
	}
}

func (sh shell) run(script string) *bvisor.Result {
	sh.t.Helper()
	result, err := sh.Run(harness.Context(sh.t), script)
	must(sh.t, err)
	return result
}

// expect takes the result as "status|stdout|stderr".
func (sh shell) expect(script, want string) {
	sh.t.Helper()
	r := sh.run(script)
	equal(sh.t, fmt.Sprintf("%.80s", script), fmt.Sprintf("%d|%s|%s", r.ExitCode, r.Stdout, r.Stderr), want)
}

func TestStateLasts(t *testing.T) {
	inEachShell(t, func(t *testing.T, sh shell) {
		sh.expect(`mkdir -p a/b; cd a; x=1; export y=2; f() { echo "f$1"; }; alias g='f g'; umask 077; set -- p q; exec 3>log; sleep 100 &`, "0||")
		sh.expect(`ls; echo $x $2; sh -c 'echo $x$y'; f 3; g; umask; echo kept >&3; cat log >&2; (exit 7)`, "7|b\nlog\n1 q\n2\nf3\nfg\n0077\n|kept\n")
		sh.expect(`echo $?; kill $!; wait $! 2>/dev/null; echo $?`, "0|7\n143\n|")
		equal(t, "the default", string(sh.run("true").Reason), "exit")
		changes, err := sh.sb.Changes(harness.Context(t))
		must(t, err)
		equal(t, "changed paths", len(changes), 3)
	})
}

func TestAScriptRunsAsInAFreshShell(t *testing.T) {
	sh := newShell(t, bvisor.Config{}, "")
	for _, script := range []string{
		"", "# nothing", `echo 'it'\''s' "!! !x" $'\t\001\177' é`, "cat <<E\n\ta\tb\nE\n", "echo a\\", "printf 'no newline'",
		"cat; read x; echo $?", "echo a >/dev/stdout; echo b >/dev/stderr", "echo late > >(cat)", "yes | head -1", "true & wait",
		"ls /proc/self/fd", "grep '^Sig[IB]' /proc/self/status", "env | grep -v '^_=\\|^SHLVL=' | sort", "declare -A m=([k]=v); echo ${m[k]}",
		"echo \xff\xfe\r\x03\x04", "echo " + strings.Repeat("long ", 20000), "false | true; echo ${PIPESTATUS[@]}", "! true",
	} {
		fresh, err := sh.sb.Bash(harness.Context(t), script)
		must(t, err)
		sh.expect(script, fmt.Sprintf("%d|%s|%s", fresh.ExitCode, fresh.Stdout, fresh.Stderr))
	}
}

func TestNoScriptHangsOrSpills(t *testing.T) {
	inEachShell(t, func(t *testing.T, sh shell) {
		sh.run("kept=yes")
		for _, script := range []string{"if then", `echo "open`, "echo 'open", "echo $(", `echo "$(a`, "f() {", ")", "${unset?}", ". ./missing", "missing-program"} {
			if r := sh.run(script); r.ExitCode == 0 || len(r.Stderr) == 0 || len(r.Stdout) > 0 {
				t.Errorf("%s: %d, %q, %q", script, r.ExitCode, r.Stdout, r.Stderr)
			}
			sh.expect("echo $kept", "0|yes\n|")
		}
		for _, script := range []string{
			"cat <<E\nopen", "cat; read x", "head -c 300000 /dev/urandom; head -c 300000 /dev/zero >&2", "exec >/dev/null 2>&1", "exec <&- >&- 2>&-",
			"exec 7>&- 8>&- 9>&-", "break", "kill -INT $$", "kill $$", "PS1=x PS2=y PROMPT_COMMAND='echo z'", "set -C", "set -u", "set -a", "IFS=1",
			"alias echo=false eval=false command=false; unalias echo", "trap '' WINCH INT", "seq 100", "PATH=",
		} {
			sh.run(script)
			sh.expect("echo $kept", "0|yes\n|")
		}
		sh.run("set -x")
		if r := sh.run("echo traced"); strings.Trim(string(r.Stderr), "+") != " echo traced\n" {
			t.Errorf("the trace: %q", r.Stderr)
		}
	})
}

func TestBinaryOutputIsExact(t *testing.T) {
	sh := newShell(t, bvisor.Config{MaxOutput: 1 << 20}, "")
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	must(t, sh.sb.WriteFile("data", data, 0o644))
	r := sh.run("cat data; cat data data >&2")
	equal(t, "the streams", bytes.Equal(r.Stdout, data) && bytes.Equal(r.Stderr, data), true)
	equal(t, "truncated", [2]bool{r.StdoutTruncated, r.StderrTruncated}, [2]bool{false, true})
	sh.expect("echo next", "0|next\n|")
}

func TestAJobsOutputStaysOutOfLaterResults(t *testing.T) {
	inEachShell(t, func(t *testing.T, sh shell) {
		sh.expect(`mkfifo go done; { read x <go; seq 100000; echo late >&2; echo >done; } & echo first`, "0|first\n|")
		sh.expect(`echo >go; read x <done; echo second`, "0|second\n|")
	})
}

func TestTheShellsStartStaysOutOfResults(t *testing.T) {
	sh := newShell(t, bvisor.Config{Env: []string{"LC_ALL=missing", "LD_PRELOAD=/missing.so"}}, "")
	for range 5 {
		sh.expect("echo own", "0|own\n|")
		must(t, sh.Restart(harness.Context(t)))
	}
}

func TestDescriptorsLast(t *testing.T) {
	sh := newShell(t, bvisor.Config{}, "")
	sh.expect("exec 9>a 20>b {named}>c", "0||")
	sh.expect("echo 1 >&9; echo 2 >&20; echo 3 >&$named; cat a b c", "0|1\n2\n3\n|")
}

func TestErrexitEndsOnlyTheScript(t *testing.T) {
	sh := newShell(t, bvisor.Config{}, "")
	sh.expect("kept=yes; set -euo pipefail; echo a; (exit 3); echo b", "3|a\n|")
	sh.expect("set -e; f() { sh -c 'exit 4'; echo c; }; f; echo d", "4||")
	sh.expect("set -e; false && true", "1||")
	sh.expect("set -e; false || echo e; x=$(false; echo f); (false; echo g) | cat; echo h", "1|e\n|")
	sh.expect("(set -eu; echo $unset; echo i) 2>/dev/null", "1||")
	sh.expect("false; echo $kept", "0|yes\n|")
}

func TestEndingAScriptKeepsTheSession(t *testing.T) {
	inEachShell(t, func(t *testing.T, sh shell) {
		// The job's grandchild is born during a later script, and its parent goes at once.
		sh.run(`kept=yes; mkfifo go never; sleep 1000 & (read x <go; sleep 1001 &) &`)
		sh.run(`job=$!`)
		for _, script := range []string{
			"echo >go; wait $job; echo ready; sleep 200", "echo ready; while :; do :; done", "f() { while :; do sleep 200; done; }; echo ready; f",
			"setsid sleep 200 & sleep 200 | { echo ready; cat; }", `touch "after$(echo ready >&2; sleep 200)"`, "echo ready; wait",
			"echo ready; read x <never", `sh -c 'trap "" INT TERM; echo ready; sleep 200'`, "trap '' INT; echo ready; while :; do :; done",
			"set -e; sh -c 'echo ready; sleep 200'",
		} {
			ctx, cancel := context.WithCancel(harness.Context(t))
			out := onWrite(func([]byte) { cancel() })
			r, err := sh.RunWith(ctx, script+"; : >after", bvisor.RunOptions{Stdout: &out, Stderr: &out})
			if !errors.Is(err, context.Canceled) || r == nil || r.Reason != bvisor.Canceled {
				t.Fatalf("%s: %+v, %v", script, r, err)
			}
			equal(t, "left by "+script, running(t, sh.sb, "sleep 2"), "")
			sh.expect("echo $? $kept; ls", "0|137 yes\ngo\nnever\n|")
		}
		equal(t, "the earlier jobs", running(t, sh.sb, "sleep"), "sleep 1000, sleep 1001")
	})
}

// However early the end comes, no part of the script is taken for something else.
func TestEndingAScriptAtAnyMoment(t *testing.T) {
	harness.InOneSetting(t)
	inEachShell(t, func(t *testing.T, sh shell) {
		script := "cat >/dev/null <<E\n" + strings.Repeat(": >spilt\n", 500) + "E\n"
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 40 {
			_, err := sh.RunWith(harness.Context(t), script, bvisor.RunOptions{Timeout: time.Duration(1 + random.IntN(3e6))})
			must(t, err)
			sh.expect("n=$((n+1)); echo $n; ls", fmt.Sprintf("0|%d\n|", i+1))
		}
	})
}

func TestTimeoutsAreEachScripts(t *testing.T) {
	const timeout = 100 * time.Millisecond
	sh := newShell(t, bvisor.Config{Timeout: timeout}, "")
	r := sh.run("kept=yes; sleep 200")
	equal(t, "the sandbox's timeout", fmt.Sprint(r.Reason, r.ExitCode), "timeout137")
	r, err := sh.RunWith(harness.Context(t), "sleep 0.2; echo $kept", bvisor.RunOptions{Timeout: bvisor.NoTimeout})
	must(t, err)
	equal(t, "with none", string(r.Stdout), "yes\n")
}

func TestAShellThatWillNotStopIsKilled(t *testing.T) {
	harness.InOneSetting(t)
	t.Parallel()
	sh := newShell(t, bvisor.Config{}, "")
	sh.run("trap '' INT WINCH")
	r, err := sh.RunWith(harness.Context(t), "kill -STOP $$", bvisor.RunOptions{Timeout: time.Second})
	must(t, err)
	equal(t, "the reason", r.Reason, bvisor.TimedOut)
	contains(t, "the session's error", fmt.Sprint(sh.Err()), "did not answer")
}

func TestEndAndRestart(t *testing.T) {
	inEachShell(t, func(t *testing.T, sh shell) {
		ctx := harness.Context(t)
		for _, end := range []func(){
			func() { sh.expect("echo bye; exit 3", "3|bye\n|") },
			func() { sh.expect("exec echo replaced", "0|replaced\n|") },
			func() { equal(t, "kill -9", sh.run("kill -9 $$").Reason, bvisor.Signaled) },
			func() { must(t, sh.sb.KillActor(sh.ActorID())) },
			func() { must(t, sh.sb.KillAll(ctx)) },
		} {
			sh.expect("echo ${x-new}; x=old; sleep 200 &", "0|new\n|")
			end()
			harness.Eventually(t, "the session's end", func() bool { return sh.Err() != nil })
			if _, err := sh.Run(ctx, "true"); !errors.Is(err, bvisor.ErrSessionEnded) {
				t.Errorf("after the end: %v", err)
			}
			must(t, sh.Restart(ctx))
			equal(t, "the old jobs", running(t, sh.sb, "sleep"), "")
		}
		r, err := sh.RunWith(ctx, "echo ready; sleep 200", bvisor.RunOptions{Stdout: onWrite(func([]byte) { _ = sh.Close() })})
		must(t, err)
		equal(t, "closed meanwhile", r.Reason, bvisor.Killed)
		equal(t, "a restart after Close", errors.Is(sh.Restart(ctx), bvisor.ErrSessionEnded), true)
		must(t, sh.sb.Close())
		equal(t, "after the sandbox's end", errors.Is(sh.Err(), bvisor.ErrClosed), true)
	})
}

func TestEachResultHasItsOwnAccounts(t *testing.T) {
	sh := newShell(t, bvisor.Config{Dir: harness.Fixture(t, ": >secret"), Hide: []string{"secret"}, Limits: bvisor.Limits{Disk: 1 << 20}}, "")
	first := sh.run("cat secret; mkdir a; for ((i = 0; i < 20000; i++)); do :; done; head -c 3000000 /dev/zero >big")
	// The kernel engine sees no call on a path, and its full disk gives an error rather than a signal.
	seen, reason := harness.ByEngine(1, 0), harness.ByEngine(bvisor.LimitHit, bvisor.Exited)
	if len(first.Denials) != seen || int(first.Calls["mkdir"]+first.Calls["mkdirat"]) != seen || first.Limit != "disk" || first.Reason != reason {
		t.Errorf("the first: %+v", first)
	}
	second := sh.run(":")
	if len(second.Denials) != 0 || second.Calls["mkdir"]+second.Calls["mkdirat"] != 0 || second.Limit != "" || second.CPUTime >= first.CPUTime {
		t.Errorf("the second: %+v", second)
	}
	sh.run("rm big")
	equal(t, "with no signal", sh.run("trap '' XFSZ; head -c 3000000 /dev/zero >big").Limit, "disk")
	equal(t, "a later failure", sh.run("false").Limit, "")
}

func TestConcurrentScriptsTakeTurns(t *testing.T) {
	sh := newShell(t, bvisor.Config{}, "")
	var all sync.WaitGroup
	for i := range 20 {
		all.Go(func() {
			sh.expect(fmt.Sprintf("n=$((n+1)); echo %d; echo %[1]d >&2", i), fmt.Sprintf("0|%d\n|%[1]d\n", i))
		})
	}
	all.Wait()
	sh.expect("echo $n", "0|20\n|")
}

func TestWritersThatFailOrBlock(t *testing.T) {
	harness.InOneSetting(t)
	t.Parallel()
	sh, ctx := newShell(t, bvisor.Config{}, ""), harness.Context(t)
	reader, writer := io.Pipe()
	if _, err := sh.RunWith(ctx, "seq 100000", bvisor.RunOptions{Stdout: writer, Timeout: 300 * time.Millisecond}); err == nil {
		t.Error("output that was never written gave no error")
	}
	must(t, reader.Close())
	if _, err := sh.RunWith(ctx, "echo a; seq 100000; echo b", bvisor.RunOptions{Stdout: writer}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a writer that fails: %v", err)
	}
	sh.expect("echo next", "0|next\n|")
}

func TestBadSessions(t *testing.T) {
	sh, ctx := newShell(t, bvisor.Config{}, ""), harness.Context(t)
	_, err := sh.sb.Session(ctx, bvisor.SessionOptions{Dir: "missing"})
	equal(t, "a missing directory", errors.Is(err, fs.ErrNotExist), true)
	_, err = sh.sb.Session(ctx, bvisor.SessionOptions{Shell: "missing"})
	equal(t, "a missing shell", errors.Is(err, bvisor.ErrNotFound), true)
	_, err = sh.sb.Session(ctx, bvisor.SessionOptions{Shell: "cat"})
	contains(t, "no shell", fmt.Sprint(err), `exited with status 1; it wrote "cat: `)
	for script, want := range map[string]string{"a\x00b": "NUL", strings.Repeat(" ", 8<<20+1): "longer than 8 MiB"} {
		_, err = sh.Run(ctx, script)
		contains(t, "a bad script", fmt.Sprint(err), want)
	}
	_, err = sh.RunWith(ctx, "true", bvisor.RunOptions{Timeout: -1})
	contains(t, "a bad timeout", fmt.Sprint(err), "negative")
	sh.expect("echo fine", "0|fine\n|")
}

func TestAsAnotherUser(t *testing.T) {
	if harness.Setting() != harness.Root {
		t.Skip("only root can choose the user")
	}
	newShell(t, bvisor.Config{User: "65534", Dir: "/"}, "").expect("id -u >/dev/stdout", "0|65534\n|")
}

func TestSessionsLeaveNothing(t *testing.T) {
	count := func() (descriptors, goroutines int) {
		open, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(open), runtime.NumGoroutine()
	}
	use := func() {
		sh := newShell(t, bvisor.Config{}, "")
		sh.run("sleep 200 &")
		must(t, sh.Restart(harness.Context(t)))
		sh.run("true")
		must(t, sh.sb.Close())
	}
	use()
	descriptors, goroutines := count()
	for range 3 {
		use()
	}
	harness.Eventually(t, "the release of descriptors and goroutines", func() bool {
		d, g := count()
		return d <= descriptors && g <= goroutines
	})
}
