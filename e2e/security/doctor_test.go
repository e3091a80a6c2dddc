package security

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func feature(t *testing.T, features []bvisor.Feature, name string) bvisor.Feature {
	t.Helper()
	i := slices.IndexFunc(features, func(f bvisor.Feature) bool { return f.Name == name })
	if i < 0 {
		t.Fatalf("no %s in %+v", name, features)
	}
	return features[i]
}

func TestDoctorAgreesWithWhatGuestsGet(t *testing.T) {
	features := must(bvisor.Doctor(harness.Context(t), ""))
	for _, f := range features {
		if f.Detail == "" || f.Present != (f.Cost == "") || f.Present != (f.Remedy == "") || f.Required && !f.Present {
			t.Errorf("%+v", f)
		}
	}
	if cgroups := feature(t, features, "cgroups").Present; cgroups != feature(t, features, "hard-memory-limit").Present ||
		cgroups && harness.Setting() == harness.Container {
		t.Errorf("cgroups: %+v", features)
	}
	program := compile(t, `static void run(char **arg) { puts("running"); getchar(); }`)
	g := start(t, harness.New(t, bvisor.Config{}), program)
	g.line()
	for _, kind := range []string{"pid", "ipc", "uts", "net"} {
		own := must(os.Readlink("/proc/self/ns/"+kind)) == must(os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", hostPid(t, program), kind)))
		if want := feature(t, features, "namespaces").Present && !harness.LayersOff(); own == want {
			t.Errorf("a %s namespace of the guest's own: %v, want %v", kind, !own, want)
		}
	}
	g.finish("")
}

// under runs its arguments on what looks like a lesser machine.
const under = `
	#include <linux/filter.h>
	#include <linux/seccomp.h>
	static void run(char **arg) {
		int listens = !strcmp(arg[0], "listener"), old = !strcmp(arg[0], "old");
		int call = old ? SYS_seccomp : listens ? SYS_acct : !strcmp(arg[0], "no ptrace") ? SYS_ptrace : 444; // Landlock
		struct sock_filter code[] = {
			BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
			BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (old ? EINVAL : EPERM)), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
		WORKS(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
		int fd = WORKS(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, listens ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0, &(struct sock_fprog){4, code}));
		if (listens) dup(fd);
		WORKS(execv(arg[1], arg + 1));
	}`

func TestMissingFeaturesAreExplained(t *testing.T) {
	wrapper := compile(t, under)
	cases := []struct {
		machine, feature, want string
		flags                  []string
	}{
		{"listener", "seccomp", "already under a seccomp listener", nil},
		{"old", "seccomp", "Linux 5.19", nil},
		{"no ptrace", "ptrace", "allow ptrace", nil},
		{"no landlock", "landlock", "lsm=", []string{"--require", "landlock"}},
	}
	var shm unix.Statfs_t
	if unix.Statfs("/dev/shm", &shm) == nil && shm.Flags&unix.ST_NOEXEC != 0 {
		cases = append(cases, cases[3])
		cases[4].feature, cases[4].want, cases[4].flags = "store", "noexec", []string{"--store-dir", "/dev/shm"}
	}
	for _, c := range cases {
		run := func(args ...string) ([]byte, int) {
			cmd := exec.CommandContext(harness.Context(t), wrapper, append([]string{c.machine, harness.CLI(t)}, args...)...)
			out, _ := cmd.CombinedOutput()
			return out, cmd.ProcessState.ExitCode()
		}
		if out, status := run(append(c.flags, "true")...); status != 125 || !strings.Contains(string(out), c.want) {
			t.Errorf("%s: a start gave status %d and %q", c.feature, status, out)
		}
		doctor, wantStatus := []string{"doctor"}, 1
		switch c.feature {
		case "store":
			doctor = append(doctor, c.flags...)
		case "landlock":
			wantStatus = 0
		}
		if out, status := run(doctor...); status != wantStatus || !strings.Contains(string(out), c.want) {
			t.Errorf("%s: doctor gave status %d and\n%s", c.feature, status, out)
		}
		var features []bvisor.Feature
		out, _ := run(append(doctor, "--json")...)
		do(json.Unmarshal(out, &features))
		if f := feature(t, features, c.feature); f.Present || f.Cost == "" || f.Remedy == "" {
			t.Errorf("%+v", f)
		}
	}
}
