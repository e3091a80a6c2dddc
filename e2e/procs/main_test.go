// Package procs_test checks what guests can see of processes and do to them.
package procs_test

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.WithLayersOff) }

//go:embed testdata
var testdata embed.FS

func source(t *testing.T, name string) string {
	t.Helper()
	text, err := testdata.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func sandbox(t *testing.T) *bvisor.Sandbox {
	t.Helper()
	return harness.New(t, bvisor.Config{Dir: harness.Dir(t)})
}

// python returns the command that runs a program which may import psutil.
func python(t *testing.T, program string) string {
	t.Helper()
	if exec.Command("python3", "-c", "import psutil").Run() != nil {
		harness.Missing(t, "python3 with psutil")
	}
	return "python3 -c " + harness.Quote(program)
}

func expect(t *testing.T, sb *bvisor.Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(harness.Bash(t, sb, script)); got != want {
		t.Errorf("%s\n got: %q\nwant: %q", script, got, want)
	}
}

// decoy starts a host process that leads its own group, and that most signals would kill.
func decoy(t *testing.T) int {
	t.Helper()
	cmd := exec.Command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it reports the kill
	})
	return cmd.Process.Pid
}

func hostStatus(pid int, field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// machinery returns the host ids of init and the launcher of the test's only sandbox.
func machinery(t *testing.T) (initPid, launcher int) {
	t.Helper()
	names, _ := filepath.Glob("/proc/[0-9]*")
	for _, name := range names {
		pid, _ := strconv.Atoi(filepath.Base(name))
		parent, _ := strconv.Atoi(hostStatus(pid, "PPid"))
		if hostStatus(parent, "PPid") == strconv.Itoa(os.Getpid()) && hostStatus(pid, "TracerPid") != "0" {
			return parent, pid
		}
	}
	t.Fatal("found no launcher")
	return 0, 0
}
