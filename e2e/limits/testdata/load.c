// Loads for the tests of limits: load MODE AMOUNT. Each is bounded, and ends by itself.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MB (1L << 20)
#define RW (PROT_READ | PROT_WRITE)

static long amount;
static char block[MB];

static void need(int ok, const char *what) {
	if (!ok) {
		perror(what);
		exit(3);
	}
}

static double now(clockid_t clock) {
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

// linger gives a sampler on a busy machine time to see what is held.
static void linger(void) { usleep(atol(getenv("LINGER_MS") ?: "5000") * 1000); }

static char *map(long mb, int flags, int fd) {
	char *p = mmap(NULL, mb * MB, RW, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	need(p != MAP_FAILED, "mmap");
	return p;
}

// touch prints a dot for each megabyte, so that a test can tell how far it got.
static void touch(char *p, long mb) {
	for (long i = 0; i < mb; i++) {
		memset(p + i * MB, 1, MB);
		need(write(1, ".", 1) == 1, "write");
	}
}

static void fill(int fd, long mb) {
	need(fd >= 0, "open");
	for (long i = 0; i < mb; i++)
		need(write(fd, block, MB) > 0 && write(1, ".", 1) == 1, "write");
}

static int unlinked(void) {
	int fd = open("unlinked", O_RDWR | O_CREAT | O_EXCL, 0600);
	need(fd >= 0 && unlink("unlinked") == 0, "open");
	return fd;
}

static void *heap(void *unused) {
	touch(map(amount, MAP_PRIVATE, -1), amount);
	linger();
	exit(0);
}

static void *spin(void *unused) {
	for (double end = now(CLOCK_MONOTONIC) + amount / 1e3; now(CLOCK_MONOTONIC) < end;)
		;
	return NULL;
}

static void reap(void) {
	for (int status; wait(&status) > 0;)
		need(status == 0, "a child failed");
}

int main(int argc, char **argv) {
	alarm(110);
	amount = atol(argv[2]);
	pthread_t thread;
#define MODE(name) else if (!strcmp(argv[1], name))
	if (argc != 3)
		return 2;

	// Ways to hold AMOUNT megabytes of memory.
	MODE("heap") heap(NULL);
	MODE("after-sleep") {
		sleep(1);
		heap(NULL);
	}
	MODE("without-leader") {
		pthread_create(&thread, NULL, heap, NULL);
		pthread_exit(NULL);
	}
	MODE("children") {
		amount /= 16;
		for (int i = 0; i < 16; i++)
			if (fork() == 0)
				heap(NULL);
		reap();
		return 0;
	}
	MODE("shared") touch(map(amount, MAP_SHARED, -1), amount);
	MODE("memfd") fill(memfd_create("load", 0), amount);
	MODE("closed-memfd") {
		int fd = memfd_create("load", 0);
		need(ftruncate(fd, amount * MB) == 0, "ftruncate");
		char *p = map(amount, MAP_SHARED, fd);
		close(fd);
		touch(p, amount);
	}
	MODE("detached-segments") {
		for (long done = 0; done < amount; done += 4) {
			char *p = shmat(shmget(IPC_PRIVATE, 4 * MB, 0600), NULL, 0);
			need(p != (char *)-1, "shmget");
			touch(p, 4);
			shmdt(p);
		}
	}

	// Ways to seem to hold several times AMOUNT.
	MODE("reserve") touch(map(amount * 100, MAP_PRIVATE | MAP_NORESERVE, -1), amount);
	MODE("forks") {
		touch(map(amount / 2, MAP_PRIVATE, -1), amount / 2);
		touch(map(amount / 2, MAP_SHARED, -1), amount / 2);
		for (int i = 0; i < 40; i++) {
			if (fork() == 0) {
				usleep(i * 3000);
				return 0;
			}
		}
		reap();
	}
	MODE("vfork") {
		touch(map(amount, MAP_PRIVATE, -1), amount);
		if (vfork() == 0) {
			linger();
			_exit(0);
		}
	}
	MODE("mapped-memfd") {
		int fd = memfd_create("load", 0);
		need(ftruncate(fd, amount * MB) == 0 && dup(fd) > 0, "ftruncate");
		touch(map(amount, MAP_SHARED, fd), amount);
		touch(map(amount, MAP_SHARED, fd), amount);
	}
	MODE("attached-segment") {
		int id = shmget(IPC_PRIVATE, amount * MB, 0600);
		need(id >= 0, "shmget");
		touch(shmat(id, NULL, 0), amount);
	}

	// Ways to put AMOUNT megabytes in the store, in files of 4.
	MODE("files") {
		for (long done = 0; done < amount; done += 4) {
			char name[32];
			sprintf(name, "file%ld", done);
			int fd = creat(name, 0600);
			fill(fd, 4);
			close(fd);
		}
	}
	MODE("opened-first") {
		int first = unlinked();
		for (long done = 4; done < amount; done += 4)
			unlinked();
		for (long i = 0; i < amount / 4; i++)
			fill(first + i, 4);
	}
	MODE("unlinked-mapped") {
		for (long done = 0; done < amount; done += 4) {
			int fd = unlinked();
			fill(fd, 4);
			need(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0) != MAP_FAILED, "mmap");
			close(fd);
		}
	}
	MODE("through-mappings") {
		char *maps[amount / 4];
		for (long i = 0; i < amount / 4; i++) {
			int fd = unlinked();
			need(ftruncate(fd, 4 * MB) == 0, "ftruncate");
			maps[i] = map(4, MAP_SHARED, fd);
			close(fd);
		}
		for (long i = 0; i < amount / 4; i++)
			touch(maps[i], 4);
	}
	MODE("keep-size") {
		int fd = unlinked();
		for (long done = 0; done < amount; done += 4)
			need(fallocate(fd, FALLOC_FL_KEEP_SIZE, done * MB, 4 * MB) == 0, "fallocate");
	}

	// Up to AMOUNT tasks. It prints how many it got.
	MODE("tasks") {
		int gate[2], made = 0;
		need(pipe(gate) == 0, "pipe");
		for (pid_t pid; made < amount && (pid = fork()) >= 0; made++)
			if (pid == 0)
				_exit(close(gate[1]) || read(gate[0], block, 1));
		int refused = made < amount;
		need(!refused || errno == EAGAIN, "fork");
		close(gate[1]);
		reap();
		printf("%d", made);
		return refused;
	}

	// Two threads busy for AMOUNT milliseconds.
	MODE("spin") {
		pthread_create(&thread, NULL, spin, NULL);
		spin(NULL);
		pthread_join(thread, NULL);
		printf("%ld", (long)(now(CLOCK_PROCESS_CPUTIME_ID) * 1e3));
		return 0;
	}
	// A busy child, watched for the stops and interruptions that throttling must not show.
	MODE("watch") {
		pid_t child = fork();
		if (child == 0) {
			struct epoll_event event;
			int epoll = epoll_create1(0);
			pthread_create(&thread, NULL, spin, NULL);
			need(epoll_wait(epoll, &event, 1, amount / 2) == 0, "epoll_wait");
			return pthread_join(thread, NULL);
		}
		int status;
		return waitpid(child, &status, WUNTRACED | WCONTINUED) != child || status != 0;
	}
	else return 2;
	linger();
}
