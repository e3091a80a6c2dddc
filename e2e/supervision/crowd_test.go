package supervision

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// loader loops for a minute at most, on calls or on the CPU. With "time" it prints how many
// microseconds each of some spaced-out stats took.
const loader = `
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
static long now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000 + t.tv_nsec / 1000; }
int main(int argc, char **argv) {
	struct stat st;
	alarm(60);
	if (!strcmp(argv[1], "time")) {
		for (int i = atoi(argv[2]); i > 0; i--) {
			usleep(2000);
			long began = now();
			if (stat("/etc/passwd", &st)) return 1;
			printf("%ld\n", now() - began);
		}
		return 0;
	}
	int calls = !strcmp(argv[1], "calls");
	if (getchar() == EOF) for (;;) if (calls) { stat("/etc/passwd", &st); close(open("/etc/passwd", O_RDONLY)); }
}`

func TestQuietSandboxAnswersAmongBusyOnes(t *testing.T) { statAmong(t, "calls", 10, 50) }

func TestBusyThreadsAreDeprioritisedUnderOverload(t *testing.T) {
	slice := func(pid int) uint64 {
		attr, err := unix.SchedGetAttr(pid, 0)
		must(t, err)
		return attr.Runtime
	}
	usual := slice(0)
	if usual == 0 {
		t.Skip("time slices came with Linux 6.12")
	}
	if runtime.NumCPU() > 16 {
		t.Skip("too many cores to crowd")
	}
	program := harness.CompileC(t, loader)
	all := fleet(t, leavesNothing(t, harness.Dir(t)), 6*runtime.NumCPU())
	for _, sb := range all {
		must(t, sb.Command(t.Context(), program, "cpu").Start())
	}
	var pids []int
	for _, sb := range all {
		root, err := sb.Tree()
		must(t, err)
		pids = append(pids, ofKind(root, bvisor.ProcessActor)[0].HostPID)
	}
	hasNiceness := func(pid int, want string) bool {
		group, err := os.ReadFile(fmt.Sprintf("/proc/%d/autogroup", pid))
		return os.IsNotExist(err) || strings.HasSuffix(string(group), " nice "+want+"\n")
	}
	// A spinner that kept its share would get nine times the CPU of the others.
	harness.Eventually(t, "a long slice and a low share for every spinner", func() bool {
		return !slices.ContainsFunc(pids, func(pid int) bool { return slice(pid) <= usual || !hasNiceness(pid, "10") })
	})
	for _, sb := range all[1:] {
		must(t, sb.Close())
	}
	harness.Eventually(t, "the usual slice and share", func() bool { return slice(pids[0]) == usual && hasNiceness(pids[0], "0") })
}

// narrowedSpinner spins until it has lost a CPU, and then does what its first argument says. The thread
// that results prints that argument once it has all of the CPUs or, with "choose", once it has kept the mask that it
// chose through a stop. A spinner whose share is lowered at the first try loses no CPU, so it sleeps now and then to
// be found afresh. It ends within a minute.
const narrowedSpinner = `
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
static char **args;
static int whole(void) { cpu_set_t set; sched_getaffinity(0, sizeof set, &set); return CPU_COUNT(&set) == atoi(args[2]); }
static void report(void) { while (!whole()); dprintf(1, "%s\n", args[1]); for (;;); }
static void choose(void) {
	cpu_set_t chosen, now;
	sched_getaffinity(0, sizeof chosen, &chosen);
	sched_setaffinity(0, sizeof chosen, &chosen);
	if (!fork()) _exit(0);
	sched_getaffinity(0, sizeof now, &now);
	for (dprintf(1, CPU_EQUAL(&chosen, &now) ? "choose\n" : "\n");;);
}
static void *spin(void *unused) {
	for (time_t slept = time(0); whole();) if (time(0) > slept + 2) usleep(1000), slept = time(0);
	if (!strcmp(args[1], "choose")) choose();
	if (!strcmp(args[1], "exec")) execl(args[0], args[0], args[1], args[2], "again", NULL);
	if (!strcmp(args[1], "fork")) { if (fork()) pause(); alarm(30); }
	report();
}
int main(int argc, char **argv) {
	pthread_t thread;
	args = argv;
	if (argc > 3) report();
	getchar();
	alarm(30);
	pthread_create(&thread, NULL, spin, NULL);
	pause();
}`

func TestSpinnersLeaveACPUUntilTheirShareIsLowered(t *testing.T) {
	if harness.Setting() == harness.Root {
		t.Skip("root's changes to an autogroup are never put off")
	}
	if _, err := os.Stat("/proc/self/autogroup"); err != nil {
		t.Skip("the kernel has no autogroups")
	}
	if runtime.NumCPU() == 1 || runtime.NumCPU() > 8 {
		t.Skip("no core to spare, or too many to crowd")
	}
	program := harness.CompileC(t, narrowedSpinner, "-pthread")
	actions := []string{"wait", "fork", "exec", "choose"}
	all := fleet(t, leavesNothing(t, harness.Dir(t)), 8*runtime.NumCPU())
	lines := make(chan string, len(all))
	var release []func() error
	for i, sb := range all {
		cmd := sb.Command(t.Context(), program, actions[i%len(actions)], strconv.Itoa(runtime.NumCPU()))
		input, err := cmd.StdinPipe()
		must(t, err)
		output, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		release = append(release, input.Close)
		go func() {
			line, _ := bufio.NewReader(output).ReadString('\n')
			lines <- line
		}()
	}
	for _, begin := range release {
		must(t, begin())
	}
	for len(actions) > 0 {
		line := <-lines
		if line == "" {
			t.Fatalf("a spinner had the wrong mask, or none lost a CPU; still to come: %q", actions)
		}
		actions = slices.DeleteFunc(actions, func(action string) bool { return action+"\n" == line })
	}
}

func TestQuietAmongBusySoak(t *testing.T) {
	harness.Soak(t)
	for _, load := range []string{"calls", "cpu"} {
		t.Run(load, func(t *testing.T) {
			if statAmong(t, load, 100, 500) > 50*time.Millisecond {
				t.Error("that is over 50 ms")
			}
		})
	}
}

// statAmong returns the p99 of a quiet sandbox's stat.
func statAmong(t *testing.T, load string, busy, samples int) time.Duration {
	program := harness.CompileC(t, loader)
	all := fleet(t, leavesNothing(t, harness.Dir(t)), busy+1)
	var release []func() error
	for _, sb := range all[1:] {
		cmd := sb.Command(t.Context(), program, load)
		input, err := cmd.StdinPipe()
		must(t, err)
		must(t, cmd.Start())
		release = append(release, input.Close)
	}
	average := loadAverage()
	for _, begin := range release {
		must(t, begin())
	}
	var times []time.Duration
	for line := range strings.FieldsSeq(harness.Bash(t, all[0], fmt.Sprint(program, " time ", samples))) {
		microseconds, err := strconv.Atoi(line)
		must(t, err)
		times = append(times, time.Duration(microseconds)*time.Microsecond)
	}
	spread(t, busy, busy, func(n int) error {
		defer func() { wraps(t, "Close", all[1+n].Close(), nil) }()
		root, err := all[1+n].Tree()
		equal(t, "a busy process lasted", len(ofKind(root, bvisor.ProcessActor)), 1)
		return err
	})
	slices.Sort(times)
	equal(t, "samples", len(times), samples)
	p99 := times[len(times)*99/100]
	t.Logf("stat among %d sandboxes busy with %s: median %v, p99 %v, worst %v (load %s before)", busy, load, times[len(times)/2], p99, times[len(times)-1], average)
	return p99
}
