// load bulk|connect COUNT [ADDRESS PORT]: sends COUNT blocks or makes COUNT
// connections, to that server or else to its own, and prints the seconds taken.
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 1 << 17 };

static void *sink(void *listener) {
	static char block[BLOCK];
	for (int fd; (fd = accept(*(int *)listener, NULL, NULL)) >= 0; close(fd))
		while (read(fd, block, BLOCK) > 0) {}
	err(1, "accept");
}

static void send_blocks(struct sockaddr_in *to, long count) {
	static char block[BLOCK];
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(fd, (struct sockaddr *)to, sizeof *to))
		err(1, "connect");
	while (count--)
		if (write(fd, block, BLOCK) != BLOCK)
			err(1, "write");
	if (shutdown(fd, SHUT_WR) || read(fd, block, 1) || close(fd))
		err(1, "finish");
}

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
	struct sockaddr_in to = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof to;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	pthread_t thread;
	if (argc == 5) {
		to.sin_addr.s_addr = inet_addr(argv[3]);
		to.sin_port = htons(atoi(argv[4]));
	} else if (argc != 3 || bind(listener, (struct sockaddr *)&to, size) || listen(listener, 16) ||
		   getsockname(listener, (struct sockaddr *)&to, &size) || pthread_create(&thread, NULL, sink, &listener)) {
		err(1, "listen");
	}
	long count = atol(argv[2]);
	double start = now();
	if (strcmp(argv[1], "bulk") == 0)
		send_blocks(&to, count);
	else
		while (count--)
			send_blocks(&to, 0);
	printf("%f", now() - start);
}
