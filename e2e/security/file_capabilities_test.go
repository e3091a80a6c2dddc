package security

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// grant does what setcap cap_net_bind_service,cap_dac_override+ep does.
func grant(t *testing.T, program string) {
	const revision2, effective = 0x02000000, 1
	value := must(binary.Append(nil, binary.LittleEndian, [5]uint32{revision2 | effective, 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_DAC_OVERRIDE}))
	if err := unix.Setxattr(program, "security.capability", value, 0); err != nil {
		t.Skipf("this setting cannot give a file capabilities: %v", err)
	}
}

func wantNoCapabilities(t *testing.T, pid int) {
	t.Helper()
	for _, set := range []string{"CapPrm", "CapEff", "CapInh", "CapAmb"} {
		want := "0000000000000000"
		if set == "CapPrm" || set == "CapEff" {
			want = guestCapabilities(pid)
		}
		if got := statusField(pid, set); got != want {
			t.Errorf("%s is %s", set, got)
		}
	}
}

const waitForALine = `static void run(char **arg) { puts("running"); getchar(); }`

func TestProgramWithFileCapabilitiesRunsAndGainsNothing(t *testing.T) {
	program := compile(t, waitForALine)
	grant(t, program)
	script := filepath.Join(harness.Dir(t), "script")
	do(os.WriteFile(script, []byte("#!"+program+"\n"), 0o755))
	users := []string{""}
	if harness.Setting() == harness.Root {
		users = append(users, "nobody")
	}
	for _, user := range users {
		sb := harness.New(t, bvisor.Config{User: user, Dir: "/"})
		for name, argv := range map[string][]string{"first": {program}, "later": {"env", "env", program}, "interpreter": {script}} {
			t.Run(user+" "+name, func(t *testing.T) {
				g := start(t, sb, argv[0], argv[1:]...)
				g.line()
				wantNoCapabilities(t, hostPid(t, program))
				g.finish("")
			})
		}
	}
}

// An ordinary user cannot make such a file, so root makes it and then calls as one.
func TestFileCapabilitiesGiveAnOrdinaryCallerNothing(t *testing.T) {
	needRoot(t)
	harness.KernelEngineNeeds(t, harness.TmpfsXattrs, "an ordinary caller")
	program := compile(t, waitForALine)
	grant(t, program)
	running := func(cmd *exec.Cmd, check func(pid int)) {
		cmd.Dir, cmd.SysProcAttr = "/", &unix.SysProcAttr{Credential: &syscall.Credential{Uid: setting.UserID, Gid: setting.UserID}}
		in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
		do(cmd.Start())
		if _, err := out.Read(make([]byte, 16)); err != nil {
			t.Fatalf("%s did not run: %v", cmd, cmd.Wait())
		}
		check(hostPid(t, program))
		do(in.Close())
		do(cmd.Wait())
	}
	running(exec.Command(program), func(pid int) {
		if statusField(pid, "CapEff") == "0000000000000000" {
			t.Skip("file capabilities have no effect here")
		}
	})
	running(harness.Command(t, program), func(pid int) { wantNoCapabilities(t, pid) })
}
