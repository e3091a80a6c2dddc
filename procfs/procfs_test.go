package procfs

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads"
	"github.com/bvisor/bvisor/vfs"
)

// The states here last only a moment in a real sandbox, so a decoy stands in for the guest.
// e2e/procs has the rest.
func withDecoy(t *testing.T) (vfs.Tree, *threads.Thread, *vfs.FS) {
	cmd := exec.Command("sleep", "600")
	cmd.Env = []string{"SECRET=1"}
	view, err := vfs.NewView(vfs.Policy{Dir: "/"})
	if err != nil {
		t.Fatal(err)
	}
	fs, err := vfs.New(vfs.Options{View: view, Store: t.TempDir(), StoreFD: -1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(fs.Close)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	table := threads.NewTable(os.Getpid(), false)
	thread := table.Start(cmd.Process.Pid, 1, fs.Root(), fs.NewTable())
	thread.Files.Join(thread.Tid)
	return New(Options{FS: fs, Threads: table}), thread, fs
}

func TestCommandShowsNothingOfInitBeforeItsExec(t *testing.T) {
	tree, thread, fs := withDecoy(t)
	dir := strconv.Itoa(thread.Tid) + "/"
	shown := func() (names []string) {
		for name, sign := range map[string]string{"cmdline": "sleep", "environ": "SECRET", "maps": "stack", "smaps": "stack", "status": "VmSize"} {
			if content, _ := tree.Read(thread.Tid, dir+name); strings.Contains(string(content), sign) {
				names = append(names, name)
			}
		}
		for _, name := range []string{"exe", "fd/0", "fdinfo/0"} {
			if _, errno := tree.Lookup(thread.Tid, dir+name); errno == 0 {
				names = append(names, name)
			}
		}
		return names
	}
	if names := shown(); len(names) > 0 {
		t.Errorf("before the exec, these show: %v", names)
	}
	thread.Process.Image.Exe = fs.Root()
	// Start can return before the kernel has set out the decoy's arguments.
	for try := 0; len(shown()) != 8; try++ {
		if _, _ = unix.Poll(nil, 5); try == 1000 {
			t.Fatalf("after the exec, only these show: %v", shown())
		}
	}
}

func TestIDThatPassedToTheHostShowsNothing(t *testing.T) {
	tree, thread, fs := withDecoy(t)
	thread.Process.Image.Exe = fs.Root()
	for _, name := range []string{"environ", "cmdline", "status", "fdinfo/0"} {
		if content, errno := tree.Read(0, strconv.Itoa(thread.Tid)+"/"+name); errno == 0 {
			t.Errorf("%s of a process that init does not trace is %q", name, content)
		}
	}
}
