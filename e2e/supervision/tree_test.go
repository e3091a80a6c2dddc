package supervision

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/chaos"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestTreeShowsCommandsAndAncestry(t *testing.T) {
	t.Parallel()
	sb := sandbox(t)
	var ids []string
	for a := range tree(t, sb).All() {
		ids = append(ids, a.ID)
	}
	equal(t, "a new sandbox's actors", strings.Join(ids, " "), "sandbox reader vfs network limits")

	cmd := start(t, sb, "echo $$ >pid;"+family)
	top, victim := process(t, sb, "top"), process(t, sb, "victim")
	equal(t, "command line", victim.String(), victim.ID+` ["victim" "pipe"]`)
	equal(t, "pid in the guest", harness.Bash(t, sb, "cat pid"), strconv.Itoa(top.PID)+"\n")
	equal(t, "top's parent", top.Parent, "")
	equal(t, "victim's parent", victim.Parent, top.ID)
	harness.Eventually(t, "the daemon to pass to its grandparent", func() bool { return process(t, sb, "daemon").Parent == victim.ID })
	command := ofKind(tree(t, sb), bvisor.CommandActor)[0]
	equal(t, "command", command.ID, cmd.ActorID())
	equal(t, "its processes", len(command.Children), 5)

	// An ordinary exit kills no children, and the command's actor lasts as long as they do.
	must(t, sb.WriteFile("/tmp/pid", []byte(strconv.Itoa(top.PID)), 0o644))
	harness.Bash(t, sb, "kill $(cat /tmp/pid)")
	_ = cmd.Wait()
	equal(t, "victim's parent, once orphaned", process(t, sb, "victim").Parent, "")
	must(t, sb.KillActor(cmd.ActorID()))
	awaitNoGuests(t, sb)
	harness.Eventually(t, "the orphan to die", func() bool { return !alive(victim.HostPID) })

	for _, id := range []string{"", "process-0", "Process", "\x1b[2J"} {
		err := sb.KillActor(id)
		wraps(t, "Kill", err, bvisor.ErrNoActor)
		mentions(t, "Kill", err, strconv.Quote(id))
	}
}

func TestCommandLineIsBoundedAndQuoted(t *testing.T) {
	t.Parallel()
	sb := sandbox(t)
	must(t, sb.Command(harness.Context(t), "bash", "-c", "read -t 100 <> <(:)", "\x1b[2J\n", strings.Repeat("x", 100_000)).Start())
	text := process(t, sb, "bash").String()
	if len(text) > 5000 || strings.ContainsAny(text, "\x1b\n") || !strings.Contains(text, `"\x1b[2J\n"`) {
		t.Errorf("the process is shown as %.200q, in %d bytes", text, len(text))
	}
}

// cloner makes one task with the flags in argv[1], which changes to /tmp and may then exec.
const cloner = `
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static char stack[1 << 18];
static int execs;
static int child(void *unused) {
	if (chdir("/tmp")) _exit(1);
	if (execs) execl("/bin/sh", "execed", "-c", "echo; read line", NULL);
	write(1, "\n", 1);
	return sleep(100);
}
int main(int argc, char **argv) {
	int flags = SIGCHLD | (strstr(argv[1], "files") ? CLONE_FILES : 0) | (strstr(argv[1], "fs") ? CLONE_FS : 0);
	pthread_t thread;
	execs = strstr(argv[1], "exec") != NULL;
	if (strstr(argv[1], "thread")) pthread_create(&thread, NULL, (void *(*)(void *))child, NULL);
	else clone(child, stack + sizeof stack, flags, NULL);
	return sleep(100);
}`

func startCloner(t *testing.T, sb *bvisor.Sandbox, program, how string) {
	t.Helper()
	cmd := sb.Command(harness.Context(t), program, how)
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Kill(), cmd.Wait() })
	_, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
}

func TestTreeShowsSharing(t *testing.T) {
	t.Parallel()
	program := harness.CompileC(t, cloner)
	for _, c := range []struct {
		how                               string
		processes, threads, tables, moved int
	}{
		{"fork", 2, 2, 2, 1},
		{"files", 2, 2, 1, 1},
		{"fs", 2, 2, 2, 2},
		{"files fs", 2, 2, 1, 2},
		{"files exec", 2, 2, 2, 1},
		{"fs exec", 2, 2, 2, 2},
		{"thread", 1, 2, 1, 2},
		{"thread exec", 1, 1, 1, 1},
	} {
		t.Run(c.how, func(t *testing.T) {
			sb := sandbox(t)
			startCloner(t, sb, program, c.how)
			root := tree(t, sb)
			threads, tables := ofKind(root, bvisor.ThreadActor), ofKind(root, bvisor.FDTableActor)
			equal(t, "processes", len(ofKind(root, bvisor.ProcessActor)), c.processes)
			equal(t, "threads", len(threads), c.threads)
			equal(t, "tables", len(tables), c.tables)
			byThread, byTable, moved := map[string]string{}, map[string]string{}, 0
			for _, thread := range threads {
				if byThread[thread.ID] = thread.FDTable; thread.Dir == "/tmp" {
					moved++
				}
			}
			for _, table := range tables {
				for _, id := range table.Threads {
					byTable[id] = table.ID
				}
			}
			equal(t, "threads in /tmp", moved, c.moved)
			equal(t, "the tables' account of who uses them", fmt.Sprint(byTable), fmt.Sprint(byThread))
		})
	}
}

func TestKillFollowsSharing(t *testing.T) {
	t.Parallel()
	program := harness.CompileC(t, cloner)
	for how, parentDies := range map[string]bool{"fork": false, "fs": false, "files": true, "files exec": false, "thread": true} {
		t.Run(how, func(t *testing.T) {
			sb := sandbox(t)
			startCloner(t, sb, program, how)
			threads := ofKind(tree(t, sb), bvisor.ThreadActor)
			parent, child := threads[0], threads[1]
			if how == "thread" {
				must(t, sb.KillActor(child.ID))
			} else {
				must(t, sb.KillActor(child.FDTable))
			}
			harness.Eventually(t, "the child to die", func() bool { return !alive(child.HostPID) })
			if parentDies {
				harness.Eventually(t, "the parent to die", func() bool { return !alive(parent.HostPID) })
			}
			answers(t, sb)
			equal(t, "the parent is alive", alive(parent.HostPID), !parentDies)
		})
	}
}

func TestEventsTellTheWholeStory(t *testing.T) {
	t.Parallel()
	sb := sandbox(t)
	events := sb.Events(harness.Context(t))
	must(t, sb.Command(harness.Context(t), "echo", "hello").Run())
	watch := sb.Events(harness.Context(t))
	cmd := start(t, sb, "exec -a doomed sleep 100")
	var doomed bvisor.Actor
	for e := range watch { // the tree shows a new command line before the actor has heard of the exec
		if doomed = e.Actor; e.Change == bvisor.ActorExecuted && doomed.Args[0] == "doomed" {
			break
		}
	}
	must(t, chaos.PanicActor(sb, doomed.ID))
	_ = cmd.Wait()
	must(t, sb.Close())

	live := map[string]bool{"sandbox": true, "reader": true, "vfs": true, "network": true, "limits": true}
	var story []string
	for e := range events {
		equal(t, "missed", e.Missed, 0)
		equal(t, fmt.Sprint(e.Actor, " is live when ", e.Change), live[e.Actor.ID], e.Change != bvisor.ActorStarted)
		if live[e.Actor.ID] = true; e.Change == bvisor.ActorStopped {
			delete(live, e.Actor.ID)
		}
		switch {
		case e.Change == bvisor.ActorExecuted:
			story = append(story, "executed "+e.Actor.Args[0])
		case e.Actor.Kind == bvisor.ProcessActor || e.Actor.Kind == bvisor.SandboxActor:
			story = append(story, fmt.Sprint(e.Change, " ", e.Cause))
		}
	}
	equal(t, "actors that never stopped", len(live), 0)
	cause := "the " + doomed.ID + " actor panicked: injected by chaos"
	equal(t, "story", strings.Join(story, "\n"), strings.Join([]string{
		"started <nil>", "executed echo", "stopped <nil>",
		"started <nil>", "executed bash", "executed doomed", "failed " + cause, "stopped " + cause,
		"stopped the sandbox is closed",
	}, "\n"))
	equal(t, "events of a closed sandbox", len(slices.Collect(sb.Events(t.Context()))), 0)
}

func TestSlowListenerMissesEventsAndDelaysNobody(t *testing.T) {
	t.Parallel()
	sb := sandbox(t)
	events := sb.Events(harness.Context(t))
	const forks, queue = 300, 1024
	harness.Bash(t, sb, fmt.Sprintf("for i in {1..%d}; do (:); done", forks))
	awaitNoGuests(t, sb)
	seen := 0
	for e := range events {
		if seen++; seen == queue {
			must(t, sb.Close())
		} else if seen > queue {
			// A process, a thread and a table each start and stop; so does the command, and it has one exec.
			equal(t, "missed", e.Missed, 6*(forks+1)+3-queue)
			return
		}
	}
	t.Errorf("only %d events came", seen)
}

func TestEventsEndWithTheirContext(t *testing.T) {
	sb := harness.New(t, leavesNothing(t, harness.Dir(t)))
	ctx, cancel := context.WithCancel(t.Context())
	events := sb.Events(ctx)
	go cancel()
	for e := range events {
		t.Errorf("an idle sandbox had the event %v", e)
	}
	answers(t, sb)
}
