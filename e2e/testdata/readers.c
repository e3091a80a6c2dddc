// Readers of a file are busy in different ways while it is first written. None may see the old content afterwards.
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNALLED, FORKING, EXECING, STOPPED, READERS };
static volatile struct { _Atomic int ready, written, over; } *shared;
static int fd;
static volatile char *memory;

static void check(void) {
	int written = shared->written;
	char first;
	assert(pread(fd, &first, 1, 0) == 1);
	assert(!written || (first == '1' && memory[0] == '1'));
}

static void *spin(void *callsTheSupervisor) {
	struct stat st;
	while (!shared->over) {
		check();
		assert(!callsTheSupervisor || stat(".", &st) == 0);
	}
	check();
	return NULL;
}

static void ignore(int signal) {}

static void reader(int kind, const char *name) {
	pthread_t thread;
	int status;
	memory = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd = open(name, O_RDONLY), 0);
	if (kind == SIGNALLED || kind == EXECING) pthread_create(&thread, NULL, spin, &thread);
	if (kind == SIGNALLED) {
		sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
		setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
	}
	shared->ready++;
	if (kind == EXECING) execlp("true", "true", NULL);
	while (kind == FORKING && !shared->over) {
		if (fork() == 0) {
			usleep(300);
			check();
			_exit(0);
		}
		assert(wait(&status) > 0 && status == 0);
		int next = dup(fd);
		close(fd);
		fd = next;
	}
	spin(NULL);
	_exit(0);
}

int main(int argc, char **argv) {
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (int i = 1; i < argc; i++) {
		int last, status;
		shared->ready = shared->written = shared->over = 0;
		for (int kind = 0; kind < READERS; kind++)
			if ((last = fork()) == 0) reader(kind, argv[i]);
		while (shared->ready < READERS) usleep(100);
		kill(last, SIGSTOP);
		assert(write(open(argv[i], O_WRONLY | O_CLOEXEC), "1", 1) == 1);
		shared->written = 1;
		kill(last, SIGCONT);
		usleep(1000);
		shared->over = 1;
		while (wait(&status) > 0) assert(status == 0);
	}
	puts("done");
}
