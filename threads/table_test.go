package threads

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
)

// unreal is above every real pid.
const unreal = 1 << 23

type place struct {
	vfs.Node
	name string
}

func start(tid int) (*Table, Birth) {
	table := NewTable(unreal, false)
	return table, table.Start(tid, 7, place{name: "start"}, new(cred.Cred))
}

func TestCloneFlagsDecideWhatIsShared(t *testing.T) {
	table, first := start(unreal + 1)
	parent := first.Thread.Thread()
	first.Process.SetCoreLimit(unix.Rlimit{Cur: 5})
	thread := table.Clone(parent, unreal+2, unix.CLONE_THREAD|unix.CLONE_FS)
	child := table.Clone(parent, unreal+3, 0)
	first.Thread.Chdir(place{name: "moved"})
	first.Thread.SetUmask(0o077)
	first.Process.SetCoreLimit(unix.Rlimit{Cur: 9})

	if got := thread.Thread.Thread(); got.Cwd() != parent.Cwd() || got.Umask() != 0o077 || got.Process != parent.Process || thread.Process.Process() != nil {
		t.Errorf("the thread is %+v", got)
	}
	got, p := child.Thread.Thread(), child.Process.Process()
	if got.Cwd() != (place{name: "start"}) || got.Umask() != 0o022 || got.Process != p || p.Leader != got {
		t.Errorf("the child's thread is %+v", got)
	}
	if p.Parent() != parent.Process || p.Command != 7 || p.CoreLimit().Cur != 5 {
		t.Errorf("the child is %+v", p)
	}
	if table.Count() != 3 || len(table.Processes()) != 2 || len(parent.Process.Tids()) != 2 {
		t.Errorf("%d threads in %d processes", table.Count(), len(table.Processes()))
	}
}

func TestCredentialsBelongToEachThread(t *testing.T) {
	const chown, fowner = 1 << unix.CAP_CHOWN, 1 << unix.CAP_FOWNER
	table, first := start(unreal + 1)
	leader := first.Thread.Thread()
	second := table.Clone(leader, unreal+2, unix.CLONE_THREAD)
	dropped, _ := leader.Cred().WithNoNewPrivileges().WithCapabilities(chown, chown|fowner, 0)
	second.Thread.SetCred(dropped)
	child := table.Clone(second.Thread.Thread(), unreal+3, 0)
	if !leader.Cred().Capable(unix.CAP_FOWNER) || child.Thread.Thread().Cred().Capable(unix.CAP_FOWNER) {
		t.Error("a capability was dropped for the wrong threads")
	}
	first.Thread.Exec(second.Thread.Thread())
	if sets := leader.Cred().Sets(); sets != (cred.Sets{Effective: chown | fowner, Permitted: chown | fowner}) {
		t.Errorf("after the exec: %+v", sets)
	}
}

func TestAnExecTakesEffectOnlyWhenItHappens(t *testing.T) {
	table, first := start(unreal + 1)
	p := first.Process.Process()
	caller := table.Clone(p.Leader, unreal+2, unix.CLONE_THREAD)
	caller.Thread.Chdir(place{name: "caller's"})
	first.Process.SetUndumpable(true)
	image := Image{Exe: place{name: "program"}, Skip: 3}
	if caller.Thread.PlanExec(image); p.Image().Exe != nil {
		t.Error("the plan alone changed the image")
	}
	first.Process.Exec(caller.Thread.Thread())
	if first.Thread.Exec(caller.Thread.Thread()); p.Image() != image || p.Undumpable() || p.Leader.Cwd() != (place{name: "caller's"}) {
		t.Errorf("after the exec the process is %+v", p)
	}
}

func TestAnOrphanStaysInItsFamily(t *testing.T) {
	table, first := start(unreal + 1)
	top := first.Process.Process()
	middle := table.Clone(top.Leader, unreal+2, 0).Process.Process()
	daemon := table.Clone(middle.Leader, unreal+3, 0).Process.Process()
	table.Remove(middle.Leader)
	if daemon.Parent() != top || !slices.Equal(slices.Collect(top.Children()), []*Process{daemon}) || table.Find(unreal+2) != nil {
		t.Errorf("the daemon's parent is %+v", daemon.Parent())
	}
	if table.Remove(top.Leader); daemon.Parent() != nil {
		t.Errorf("the daemon's parent is %+v", daemon.Parent())
	}
}

// The test's own process stands for a guest here, and a decoy for its child.
func TestAZombieIsFoundUntilItIsReaped(t *testing.T) {
	decoy := exec.Command("true")
	if err := decoy.Start(); err != nil {
		t.Fatal(err)
	}
	pid := decoy.Process.Pid
	for unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
	}
	table, first := start(os.Getpid())
	table.Remove(table.Clone(first.Thread.Thread(), pid, 0).Thread.Thread())
	if table.Find(pid) != nil || table.FindZombie(pid) != pid || !slices.Equal(table.Zombies(), []int{pid}) {
		t.Errorf("the zombies are %v, want %d", table.Zombies(), pid)
	}
	_ = decoy.Wait()
	if table.FindZombie(pid) != 0 || len(table.Zombies()) != 0 {
		t.Errorf("after the wait the zombies are %v", table.Zombies())
	}
}

func TestAnIDThatPassedToTheHostIsNoZombie(t *testing.T) {
	table, first := start(os.Getpid())
	table.Remove(first.Thread.Thread())
	if table.FindZombie(os.Getpid()) != 0 || table.HasGroup(unix.Getpgrp()) {
		t.Error("a live host process counts as the sandbox's")
	}
}

func TestEndedProcessesDoNotPileUp(t *testing.T) {
	table, first := start(unreal + 1)
	for i := range 10_000 {
		table.Remove(table.Clone(first.Thread.Thread(), unreal+2+i, 0).Thread.Thread())
	}
	if len(table.zombies) > 100 || table.Count() != 1 {
		t.Errorf("%d zombies and %d threads are kept", len(table.zombies), table.Count())
	}
}
