// Prints the first IPv4 address of each name, as most clients look it up.
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

int main(int count, char **names) {
	for (int i = 1; i < count; i++) {
		struct addrinfo hints = {.ai_flags = AI_ADDRCONFIG, .ai_socktype = SOCK_STREAM}, *found = NULL;
		getaddrinfo(names[i], "80", &hints, &found);
		while (found && found->ai_family != AF_INET) found = found->ai_next;
		puts(found ? inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr) : "unresolved");
	}
}
