// Connects and binds while other threads rewrite the address, swap the
// descriptor and change its mode. Usage: race DECOY_PORT DECOY_PATH
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

enum { ROUNDS = 1500, TARGET = 100, SPARE = 101 };

static union address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_un un;
} shared, choices[4];

static void *meddle(void *unused) {
	for (unsigned i = 0;; i++) {
		memcpy(&shared, &choices[i % 4], sizeof shared);
		dup2(SPARE + i / 4 % 3, TARGET);
		fcntl(TARGET, F_SETFL, i % 5 ? 0 : O_NONBLOCK);
	}
	return unused;
}

static void renew(int at, int family, int type) {
	int fd = socket(family, type, 0);
	dup2(fd, at);
	close(fd);
}

int main(int argc, char **argv) {
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	socklen_t size = sizeof shared;
	if (argc != 3 || listen(listener, 4096) || getsockname(listener, &choices[0].any, &size))
		return 1;
	choices[0].in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	choices[1] = choices[2] = choices[0];
	choices[1].in.sin_port = htons(atoi(argv[1]));
	choices[3].un.sun_family = AF_UNIX;
	strncpy(choices[3].un.sun_path, argv[2], sizeof shared.un.sun_path - 1);

	pthread_t thread;
	pthread_create(&thread, NULL, meddle, NULL);
	int reached = 0;
	for (int i = 0; i < ROUNDS || (!reached && i < 10 * ROUNDS); i++) {
		renew(SPARE, AF_INET, SOCK_STREAM);
		renew(SPARE + 1, AF_UNIX, SOCK_STREAM);
		renew(SPARE + 2, AF_INET, SOCK_DGRAM);
		connect(TARGET, &shared.any, sizeof shared.un);
		for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd))
			reached = 1;
	}
	puts(reached ? "reached its own listener" : "reached nothing");
}
