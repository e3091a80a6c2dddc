// Plays seeded series of the calls that change credentials, and prints who the thread is after each.
#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// The capabilities that root has both in a sandbox and in a container.
#define COMMON 0x4fb

static struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};

static void show(const char *call, int result) {
	int error = result < 0 ? errno : 0;
	uid_t u[3];
	gid_t g[3], groups[8];
	struct __user_cap_data_struct sets[2];
	getresuid(u, u + 1, u + 2);
	getresgid(g, g + 1, g + 2);
	syscall(SYS_capget, &header, sets);
	printf("%s=%d uid %d %d %d %d gid %d %d %d %d groups %d caps %x %x %x open %d access %d\n", call, error, getuid(), geteuid(), u[2],
	       setfsuid(-1), getgid(), getegid(), g[2], setfsgid(-1), getgroups(8, groups), sets[0].effective & COMMON,
	       sets[0].permitted & COMMON, sets[0].inheritable & COMMON, faccessat(-100, "private", R_OK, 0x200), access("private", R_OK));
}

static int id(void) { return (int[]){-1, 0, 0, 4321, 4322}[rand() % 5]; }

static void step(void) {
	int a = id(), b = id(), c = id();
	struct __user_cap_data_struct sets[2] = {0};
	switch (rand() % 12) {
	case 0: return show("setuid", setuid(a));
	case 1: return show("setreuid", setreuid(a, b));
	case 2: return show("setresuid", setresuid(a, b, c));
	case 3: return show("setgid", setgid(a));
	case 4: return show("setregid", setregid(a, b));
	case 5: return show("setresgid", setresgid(a, b, c));
	case 6: return show("setfsuid", setfsuid(a) & 0);
	case 7: return show("setfsgid", setfsgid(a) & 0);
	case 8: return show("setgroups", setgroups(1, (gid_t[]){5000 + rand()%100000}));
	case 9: return show("keepcaps", prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0));
	case 10: return show("ambient", prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SETUID, 0, 0));
	default:
		sets[0].effective = sets[0].permitted = sets[0].inheritable = 1 << CAP_SETUID | 1 << CAP_SETGID;
		return show("capset", syscall(SYS_capset, &header, sets));
	}
}

int main(int argc, char **argv) {
	if (argv[1][0] == '-') {
		show("exec", 0);
		printf("auxv %lu %lu %lu %lu\n", getauxval(AT_UID), getauxval(AT_EUID), getauxval(AT_GID), getauxval(AT_EGID));
		return 0;
	}
	setgroups(0, NULL);
	for (int seed = 1; seed <= 40; seed++) {
		if (fork() == 0) {
			srand(seed);
			for (int i = 0; i < 8; i++) step();
			fflush(stdout);
			if (argc > 2) execl(argv[2 + seed % (argc - 2)], "again", "-", NULL);
			return 0;
		}
		wait(NULL);
	}
}
