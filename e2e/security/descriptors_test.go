package security

import (
	"bufio"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/internal/hostproc"
)

// hoarder takes all that it can of one kind, and says what stopped it and what other kinds then give.
// After a line of input it lets go, and must be able to take as many again.
const hoarder = `
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static int terminal(void) { return open("/dev/ptmx", O_RDWR | O_NOCTTY); }
static int watcher(void) { return inotify_init(); }
static int queue(void) {
	struct mq_attr small = {.mq_maxmsg = 1, .mq_msgsize = 1};
	int fd = mq_open("/q", O_RDWR | O_CREAT, 0600, &small), saved = errno;
	mq_unlink("/q");
	errno = saved;
	return fd;
}
static const char *outcome(int fd) { return fd < 0 ? strerrorname_np(errno) : (close(fd), "ok"); }

static const char *_Atomic met;
static void *reader(void *unused) { met = outcome(open("/tmp/fifo", O_RDONLY)); return 0; }
static const char *fifo(void) {
	pthread_t thread;
	met = 0;
	pthread_create(&thread, 0, reader, 0);
	while (!met) outcome(open("/tmp/fifo", O_WRONLY | O_NONBLOCK)), usleep(1000);
	return met;
}

int main(int argc, char **argv) {
	int (*take)(void) = argv[1][0] == 't' ? terminal : argv[1][0] == 'i' ? watcher : queue;
	int held[64], count = 0;
	mkfifo("/tmp/fifo", 0600);
	while (count < 64 && (held[count] = take()) >= 0) count++;
	printf("%s", strerrorname_np(errno));
	printf(" socket:%s", outcome(socket(AF_INET, SOCK_STREAM, 0)));
	printf(" copy:%s", outcome(open("large", O_WRONLY)));
	printf(" fifo:%s\n", fifo());
	fflush(stdout);
	getchar();
	for (int i = 0; i < count; i++) close(held[i]);
	outcome(take());
	for (int i = 0; i < 30; i++) if (strcmp(fifo(), "ok")) return 1;
	if (strcmp(outcome(open("large", O_WRONLY)), "ok")) return 2;
	for (int i = 0; i < count; i++) if (take() < 0) return 3;
	return count < 20 || count > 24 ? 4 : 0;
}`

func TestFilesStayWithinTheShareOfDescriptors(t *testing.T) {
	harness.PortableOnly(t, "its guests' files take none of the embedder's descriptors")
	program := harness.CompileC(t, hoarder, "-w")
	dir := harness.Fixture(t, "truncate -s 2M large")
	neighbour := harness.New(t, bvisor.Config{Dir: dir})
	for kind, errno := range map[string]string{"terminals": "ENOSPC", "inotify": "EMFILE", "queues": "ENOSPC"} {
		t.Run(kind, func(t *testing.T) {
			guest := harness.New(t, bvisor.Config{Dir: dir}).Command(harness.Context(t), program, kind)
			input, err := guest.StdinPipe()
			succeeds(t, err)
			output, err := guest.StdoutPipe()
			succeeds(t, err)

			// With this few free, a sandbox gets only the minimum.
			var saved unix.Rlimit
			succeeds(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &saved))
			open, err := hostproc.Self.CountFDs()
			succeeds(t, err)
			succeeds(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(open + 70), Max: saved.Max}))
			defer func() { succeeds(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &saved)) }()

			succeeds(t, guest.Start())
			said, _ := bufio.NewReader(output).ReadString('\n')
			if want := errno + " socket:ENFILE copy:ENFILE fifo:ENFILE"; strings.TrimSpace(said) != want {
				t.Errorf("the guest said %q, want %q", said, want)
			}
			check(t, neighbour, `exec 3<>/dev/ptmx; echo more >>large`)
			for range 16 {
				file, err := os.Open("/")
				succeeds(t, err)
				t.Cleanup(func() { _ = file.Close() })
			}
			succeeds(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(open + 86), Max: saved.Max}))
			succeeds(t, input.Close())
			succeeds(t, guest.Wait())
		})
	}
}
