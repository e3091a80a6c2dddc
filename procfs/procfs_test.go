package procfs

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/threads/cred"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/fdtable"
	"github.com/bvisor/bvisor/vfs/portable"
	"github.com/bvisor/bvisor/vfs/view"
)

// The states here last only a moment in a real sandbox, so a decoy stands in for the guest.
// e2e/procs has the rest.
func withDecoy(t *testing.T) (tree vfs.Tree, thread *threads.Thread, as func(tid int) vfs.Viewer, markExeced func()) {
	cmd := exec.Command("sleep", "600")
	cmd.Env = []string{"SECRET=1"}
	rules, err := view.New(view.Policy{Dir: "/"})
	if err != nil {
		t.Fatal(err)
	}
	user := new(cred.Cred)
	fs, err := portable.New(vfs.Options{View: rules, User: user, Store: t.TempDir(), StoreFD: -1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(fs.Close)
	as = func(tid int) vfs.Viewer {
		op := fs.Begin(vfs.Caller{Cred: user, Tid: tid})
		t.Cleanup(op.End)
		return op.Viewer()
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	table := threads.NewTable(os.Getpid(), false)
	root, _ := as(0).Lookup(vfs.Path{Name: "/"})
	birth := table.Start(cmd.Process.Pid, 1, root, user)
	thread = birth.Thread.Thread()
	links := new(fdtable.Links)
	t.Cleanup(links.Close)
	files := fdtable.New(links)
	files.Join(thread.Tid)
	birth.Thread.SetFiles(files.Ref(func(run func()) { run() }))
	return New(Options{Threads: table.View}), thread, as, func() {
		birth.Thread.PlanExec(threads.Image{Exe: root, Cred: user})
		birth.Process.Exec(thread)
	}
}

func TestCommandShowsNothingOfInitBeforeItsExec(t *testing.T) {
	tree, thread, as, markExeced := withDecoy(t)
	dir := strconv.Itoa(thread.Tid) + "/"
	shown := func() (names []string) {
		for name, sign := range map[string]string{"cmdline": "sleep", "environ": "SECRET", "maps": "stack", "smaps": "stack", "status": "VmSize"} {
			if content, _ := tree.Read(as(thread.Tid), dir+name); strings.Contains(string(content), sign) {
				names = append(names, name)
			}
		}
		for _, name := range []string{"exe", "fd/0", "fdinfo/0"} {
			if _, errno := tree.Lookup(as(thread.Tid), dir+name); errno == 0 {
				names = append(names, name)
			}
		}
		return names
	}
	if names := shown(); len(names) > 0 {
		t.Errorf("before the exec, these show: %v", names)
	}
	markExeced()
	// Start can return before the kernel has set out the decoy's arguments.
	for try := 0; len(shown()) != 8; try++ {
		if _, _ = unix.Poll(nil, 5); try == 1000 {
			t.Fatalf("after the exec, only these show: %v", shown())
		}
	}
}

func TestIDThatPassedToTheHostShowsNothing(t *testing.T) {
	tree, thread, as, markExeced := withDecoy(t)
	markExeced()
	for _, name := range []string{"environ", "cmdline", "status", "fdinfo/0"} {
		if content, errno := tree.Read(as(0), strconv.Itoa(thread.Tid)+"/"+name); errno == 0 {
			t.Errorf("%s of a process that init does not trace is %q", name, content)
		}
	}
}
