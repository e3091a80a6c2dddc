package supervision

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-multierror"
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/chaos"
	"github.com/bvisor/bvisor/e2e/harness"
)

// family starts top, which has the children sibling and victim. victim has a child, and a daemon
// whose parent has exited. It waits in the supervisor, for a FIFO.
const family = `
mkfifo pipe
(exec -a sibling sleep 100) &
(
	(exec -a child sleep 100) &
	(setsid bash -c 'exec -a daemon sleep 100' &)
	exec -a victim cat pipe
) &
exec -a top sleep 100`

var (
	guestKinds   = []bvisor.ActorKind{bvisor.ThreadActor, bvisor.ProcessActor, bvisor.FDTableActor, bvisor.CommandActor}
	sandboxKinds = []bvisor.ActorKind{bvisor.ReaderActor, bvisor.VFSActor, bvisor.NetworkActor, bvisor.LimitsActor, bvisor.SandboxActor}
	endings      = map[chaos.Effect]func(*bvisor.Sandbox, string) error{chaos.Kill: (*bvisor.Sandbox).KillActor, chaos.Panic: chaos.PanicActor}
)

func eachEnding(t *testing.T, test func(*testing.T, chaos.Effect, bvisor.ActorKind)) {
	for effect := range endings {
		for _, kind := range slices.Concat(guestKinds, sandboxKinds) {
			t.Run(fmt.Sprint(effect, "/", kind), func(t *testing.T) {
				t.Parallel()
				test(t, effect, kind)
			})
		}
	}
}

func TestWhatEndsWithEachActor(t *testing.T) {
	neighbour := sandbox(t)
	start(t, neighbour, "exec -a neighbour sleep 100")
	eachEnding(t, func(t *testing.T, effect chaos.Effect, kind bvisor.ActorKind) {
		var log logBook
		sb := fragile(t, bvisor.Config{Logger: log.logger()}, chaos.Plan{})
		start(t, sb, "exec -a other sleep 100")
		cmd := start(t, sb, family)
		everyone := []string{"victim", "child", "daemon", "top", "sibling", "other"}
		pids := map[string]int{}
		for _, name := range everyone {
			pids[name] = process(t, sb, name).HostPID
		}
		victim, id, dead := process(t, sb, "victim"), string(kind), everyone
		switch kind {
		case bvisor.ThreadActor:
			id, dead = victim.Children[0].ID, everyone[:3]
		case bvisor.ProcessActor:
			id, dead = victim.ID, everyone[:3]
		case bvisor.FDTableActor:
			id, dead = victim.Children[0].FDTable, everyone[:3]
		case bvisor.CommandActor:
			id, dead = cmd.ActorID(), everyone[:5]
		}

		must(t, endings[effect](sb, id))

		for _, name := range dead {
			harness.Eventually(t, name+" to die", func() bool { return !alive(pids[name]) })
		}
		if slices.Contains(dead, "top") {
			mentions(t, "Wait", cmd.Wait(), id, string(effect))
			equal(t, "reason", cmd.Result.Reason, bvisor.Killed)
		}
		if slices.Contains(sandboxKinds, kind) {
			checkEnded(t, sb, id, string(effect))
		} else {
			answers(t, sb)
			wraps(t, "a second KillActor", sb.KillActor(id), bvisor.ErrNoActor)
			for _, name := range everyone[len(dead):] {
				equal(t, name+" is alive", alive(process(t, sb, name).HostPID), true)
			}
			must(t, sb.Close())
		}
		checkPanicLog(t, &log, effect, id)
		answers(t, neighbour)
		equal(t, "the neighbour is alive", alive(process(t, neighbour, "neighbour").HostPID), true)
	})
}

// checkEnded checks that a sandbox has failed, and says why wherever it is asked.
func checkEnded(t *testing.T, sb *bvisor.Sandbox, words ...string) {
	t.Helper()
	awaitEnd(t, sb)
	_, bashErr := sb.Bash(t.Context(), "true")
	_, treeErr := sb.Tree()
	for what, err := range map[string]error{"Err": sb.Err(), "Bash": bashErr, "Tree": treeErr, "Close": sb.Close(), "Close again": sb.Close()} {
		mentions(t, what, err, words...)
		wraps(t, what, err, bvisor.ErrClosed)
	}
	if _, ok := errors.AsType[*multierror.Error](sb.Close()); !ok {
		t.Errorf("Close returned a %T", sb.Close())
	}
}

// checkPanicLog checks that a panic, and only a panic, was logged once with its stack.
func checkPanicLog(t *testing.T, log *logBook, effect chaos.Effect, id string) {
	t.Helper()
	var panicked []string
	for line := range strings.Lines(log.String()) {
		var entry struct{ Actor, Panic, Stack string }
		must(t, json.Unmarshal([]byte(line), &entry))
		if entry.Panic != "" {
			panicked = append(panicked, entry.Actor)
			equal(t, "the stack shows where", strings.Contains(entry.Stack, "faults.go"), true)
		}
	}
	equal(t, "panics", strings.Join(panicked, " "), map[chaos.Effect]string{chaos.Panic: id}[effect])
}

// A guest whose call is in the hands of a failing actor must not hang, get the call through, or
// live to act on an error that Linux would never have given.
func TestActorEndsDuringACall(t *testing.T) {
	const caller = `
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void) { write(1, "before\n", 7); mkdir("made", 0755); write(1, "after\n", 6); return 0; }`
	program := harness.CompileC(t, caller)
	eachEnding(t, func(t *testing.T, effect chaos.Effect, kind bvisor.ActorKind) {
		var log logBook
		var id string
		dir := harness.Fixture(t, "")
		sb := fragile(t, bvisor.Config{Dir: dir, Share: []string{dir}, Logger: log.logger()}, chaos.Plan{
			Faults: []chaos.Fault{{Effect: effect, Actor: kind, Calls: []string{"mkdir"}}},
			Report: func(a chaos.Action) { id = a.Actor.ID },
		})
		cmd := sb.Command(harness.Context(t), program)
		out, err := cmd.Output()
		equal(t, "output", string(out), "before\n")
		equal(t, "reason", cmd.Result.Reason, bvisor.Killed)
		mentions(t, "Wait", err, id, string(effect))
		if slices.Contains(sandboxKinds, kind) {
			checkEnded(t, sb, id)
		} else {
			awaitNoGuests(t, sb)
			answers(t, sb)
		}
		checkPanicLog(t, &log, effect, id)
	})
}

func TestKillReachesChildrenBeingBorn(t *testing.T) {
	t.Parallel()
	sb := fragile(t, bvisor.Config{}, chaos.Plan{
		Faults: []chaos.Fault{{Effect: chaos.Kill, Actor: bvisor.ProcessActor, Calls: []string{"mkdir"}}},
		// Guests fork on while the supervisor waits here, so the tree that it kills is out of date.
		Report: func(chaos.Action) { time.Sleep(300 * time.Millisecond) },
	})
	res, err := sb.Bash(harness.Context(t), harness.CompileC(t, runner)+"; until [ -e ready ]; do :; done; exec mkdir d")
	must(t, err)
	equal(t, "reason", res.Reason, bvisor.Killed)
	awaitNoGuests(t, sb)
}

// A killed init cannot unlock its stores. Its launcher has the locks open until it has died too, and a child
// of the embedder may have a copy of one.
func TestStoresGoThoughAKilledInitsLocksAreStillOpen(t *testing.T) {
	cfg := leavesNothing(t, harness.Dir(t))
	parent := fragile(t, cfg, chaos.Plan{})
	_, err := parent.Bash(t.Context(), "echo kept >lent")
	must(t, err)
	sb, err := parent.Fork(t.Context())
	must(t, err)
	defer func() { _ = sb.Close() }()
	must(t, parent.Close())

	stores, _ := filepath.Glob(cfg.StoreDir + "/*")
	held := false
	for fd, target := range descriptors() {
		if slices.Contains(stores, target) {
			copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
			must(t, err)
			t.Cleanup(func() { _ = unix.Close(copied) })
			held = true
		}
	}
	equal(t, "a lock was copied", held, true)

	cmd := start(t, sb, "exec -a top sleep 100")
	launcher := lookUp(process(t, sb, "top").HostPID).parent
	must(t, syscall.Kill(lookUp(launcher).parent, syscall.SIGKILL))
	_ = cmd.Wait()
	checkEnded(t, sb, "init")
	equal(t, "the launcher is running after Close", alive(launcher), false)
}

func TestSandboxEndsWithItsInitOrLauncher(t *testing.T) {
	cfg := leavesNothing(t, harness.Dir(t))
	for generations, name := range []string{"launcher", "init"} {
		t.Run(name, func(t *testing.T) {
			sb := fragile(t, cfg, chaos.Plan{})
			cmd := start(t, sb, family)
			daemon, target := process(t, sb, "daemon").HostPID, process(t, sb, "top").HostPID
			for range generations + 1 {
				target = lookUp(target).parent
			}
			must(t, syscall.Kill(target, syscall.SIGKILL))
			_ = cmd.Wait()
			equal(t, "signal", cmd.Result.Signal, syscall.SIGKILL)
			checkEnded(t, sb, name)
			harness.Eventually(t, "the daemon to die", func() bool { return !alive(daemon) })
		})
	}
}
