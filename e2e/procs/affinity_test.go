package procs_test

import (
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/syscalls"
)

// The supervisor pins a thread only while a CPU is idle, which is seldom so during the tests.
func init() { syscalls.HasIdleCPU = func() bool { return true } }

// affinityWatcher counts the times that a thread which opens files has another mask than it should. The one
// that looks is that thread, its child, or another thread, which may also change the mask. With "exec" another
// thread takes its place, and must keep its own mask.
const affinityWatcher = `
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
static cpu_set_t all, one;
static int wrong;
static int differs(int tid, cpu_set_t *want) { cpu_set_t got; return sched_getaffinity(tid, sizeof got, &got) || !CPU_EQUAL(&got, want); }
static void *watch(void *change) {
	for (int i = 0; i < 150; i++) {
		cpu_set_t *want = change && i % 2 ? &one : &all;
		if (change) sched_setaffinity(getpid(), sizeof *want, want);
		usleep(300);
		wrong += differs(getpid(), want);
		usleep(300);
	}
	printf("%d\n", wrong);
	exit(0);
}
static void *replace(void *program) {
	sched_setaffinity(0, sizeof one, &one);
	usleep(500);
	execl(program, program, "replaced", NULL);
	_exit(1);
}
int main(int argc, char **argv) {
	pthread_t thread;
	int status, forks = !strcmp(argv[1], "child");
	if (!strcmp(argv[1], "replaced")) usleep(500);
	sched_getaffinity(0, sizeof all, &all);
	CPU_SET(sched_getcpu(), &one);
	if (!strcmp(argv[1], "replaced")) return CPU_COUNT(&all) != 1;
	if (!strcmp(argv[1], "exec")) {
		for (int i = 0; i < 40; i++) {
			if (!fork()) for (pthread_create(&thread, NULL, replace, argv[0]);;) close(open("/etc/passwd", O_RDONLY));
			wait(&status), wrong += status != 0;
		}
		return printf("%d\n", wrong) < 0;
	}
	if (!strcmp(argv[1], "read") || !strcmp(argv[1], "change")) {
		pthread_create(&thread, NULL, watch, argv[1][0] == 'c' ? &one : NULL);
		for (;;) close(open("/etc/passwd", O_RDONLY));
	}
	for (int i = 0; i < (forks ? 100 : 2000); i++) {
		int fd = open("/etc/passwd", O_RDONLY);
		if (!forks) wrong += differs(0, &all);
		else if (!fork()) _exit(differs(0, &all));
		else wait(&status), wrong += status != 0;
		close(fd);
	}
	printf("%d\n", wrong);
}`

func TestOpeningAFileNeverShowsInAThreadsAffinity(t *testing.T) {
	program := harness.CompileC(t, affinityWatcher, "-pthread")
	for _, who := range []string{"self", "child", "read", "change", "exec"} {
		if wrong := harness.Compare(t, "", program+" "+who); wrong != "0\n" {
			t.Errorf("%s: the mask was wrong %q times", who, wrong)
		}
	}
}
