package security

import (
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// twins are two directories of one shape and name length: "vault" is hidden, and "plain" is not.
const twins = `mkdir vault plain shared; echo ` + secret + ` >vault/file; echo public >plain/file; `

func TestTraversal(t *testing.T) {
	dir := harness.Fixture(t, twins+`ln -s vault near; ln -s "$PWD/vault/file" far; ln -s .. plain/up`)
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"vault"}})
	check(t, sb, `
		mkdir -p ..../.... /tmp/a/b; ln -s "$PWD/plain" /tmp/a/b/down; ln -s /../../.. /tmp/top
		exec 7<plain
		for way in . plain/.. plain/up ..../....//../.. "/../../..$PWD" "//$PWD//." /tmp/a/b/down/.. "/tmp/top$PWD" \
				/proc/self/cwd "/proc/self/root$PWD" "/proc/self/root/..$PWD" /dev/fd/7/.. "/dev/shm/../..$PWD"; do
			[ "$(cat "$way/plain/file")" = public ]
			hidden "$way/vault/file" "$way/vault/../plain/file" "$way/near/file" "$way/far"
			echo changed >"$way/plain/new"
		done
		hidden ....//vault/file ....//....//plain/file
		refused ENOENT cd vault
		refused ENOENT ln vault/file copy
		refused ENOENT mv vault moved
		[ "$(echo v*)" = 'v*' ]`)
}

// A directory that is renamed in the overlay still has its rules.
func TestMovingAParentRevealsNothing(t *testing.T) {
	dir := harness.Fixture(t, `mkdir outer; cd outer; `+twins)
	check(t, harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"outer/vault"}}), `
		mv outer /tmp/moved
		[ "$(ls /tmp/moved | xargs)" = 'plain shared' ]
		hidden /tmp/moved/vault/file
		mkdir /tmp/moved/vault; hidden /tmp/moved/vault/file
		rm -r /tmp/moved`)
}

// CVE-2021-30465. In a shared directory the host can swap names too, and the supervisor cannot
// put those swaps in order with its own lookups.
func TestSymlinkExchangeRace(t *testing.T) {
	dir := fill(t, twins+`mkdir shared/a; echo public >shared/a/file; ln -s ../vault shared/b
		mkdir shared/c; ln -s ../plain shared/d; mkdir own; echo public >own/file; ln -s vault other`)
	harness.Unchanged(t, dir+"/vault", dir+"/plain", dir+"/own")
	sb := harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"vault"}, Share: []string{"shared"}})
	var swapper sync.WaitGroup
	defer swapper.Wait()
	stop := make(chan struct{})
	defer close(stop)
	program := compile(t, `
	static void swap(void) { renameat2(AT_FDCWD, "own", AT_FDCWD, "other", RENAME_EXCHANGE); }
	static void run(char **arg) {
		int found = 0, missed = 0;
		meanwhile(swap);
		for (int i = 0; i < 400 || (!found || !missed) && i < 200000; i++) {
			int fd = open("shared/a/file", O_RDONLY);
			fd < 0 ? missed++ : found++;
			CHECK(fd < 0 || holds(fd, "public"));
			CHECK((fd = open("own/file", O_RDONLY)) < 0 || holds(fd, "public"));
			close(creat("shared/c/file", 0644));
			chmod("shared/c/file", 0600);
			unlink("shared/c/file");
		}
		CHECK(found && missed);
	}`)
	swapper.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				_ = unix.Renameat2(unix.AT_FDCWD, dir+"/shared/a", unix.AT_FDCWD, dir+"/shared/b", unix.RENAME_EXCHANGE)
				_ = unix.Renameat2(unix.AT_FDCWD, dir+"/shared/c", unix.AT_FDCWD, dir+"/shared/d", unix.RENAME_EXCHANGE)
			}
		}
	})
	check(t, sb, program)
}

// rewriter keeps turning "plain" in the string path into "vault" and back.
const rewriter = `
	static char path[PATH_MAX];
	static void rewrite(void) {
		static volatile char *at;
		static unsigned turn;
		if (!at) at = strstr(path, "/plain/") + 1;
		const char *to = turn++ % 2 ? "plain" : "vault";
		for (int i = 0; i < 5; i++) at[i] = to[i];
		for (volatile int i = 0; i < 200; i++);
		if (turn % 63 == 0) sched_yield();
	}`

func TestPathRewrittenDuringOpen(t *testing.T) {
	dir := harness.Fixture(t, twins)
	runC(t, harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"vault"}}), rewriter+`
	static void run(char **arg) {
		int found = 0, missed = 0;
		strcpy(path, arg[0]);
		meanwhile(rewrite);
		for (int i = 0; i < 1000 || (!found || !missed) && i < 200000; i++) {
			int fd = open(path, i % 2 ? O_RDWR : O_RDONLY);
			fd < 0 ? missed++ : found++;
			CHECK(fd < 0 || holds(fd, "public"));
			chmod(path, 0666);
		}
		CHECK(found && missed);
	}`, dir+"/plain/file")
}

// Exec is the one call whose path the kernel reads again after the supervisor.
func TestPathRewrittenDuringExec(t *testing.T) {
	dir := harness.Fixture(t, twins+`cp /bin/true plain/program; cp /bin/false vault/program`)
	out := runC(t, harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"vault"}}), rewriter+`
	static void run(char **arg) {
		int killed = 0;
		strcpy(path, arg[0]);
		for (int i = 0; i < 400 && killed < 5; i++) {
			int status;
			if (fork() == 0) {
				meanwhile(rewrite);
				usleep(200);
				for (;;) execl(path, "true", NULL);
			}
			wait(&status);
			killed += status == SIGKILL;
			CHECK(status == 0 || status == SIGKILL);
		}
		printf("%d", killed);
	}`, dir+"/plain/program")
	if out == "0" {
		t.Skip("the race was never won, so nothing was shown")
	}
}

// The kernel would look up an interpreter on the host.
func TestHiddenProgramsDoNotRun(t *testing.T) {
	dir := harness.Fixture(t, twins+`cp /bin/true vault/program; printf '#!%s\n' "$PWD/vault/program" >script; chmod +x script
		cp "$(ldd /bin/true | grep -o '/[^ ]*/ld-[^ ]*' | tail -1)" vault/loader`)
	loaded := harness.CompileC(t, "int main() {}", "-Wl,--dynamic-linker="+dir+"/vault/loader")
	harness.Native(t, dir, "./script; "+loaded)
	check(t, harness.New(t, bvisor.Config{Dir: dir, Hide: []string{"vault"}}), `
		cp script `+loaded+` /tmp
		for program in vault/program ./script /tmp/script `+loaded+` /tmp/program; do refused ENOENT env $program; done`)
}

func TestAnotherSandboxesStore(t *testing.T) {
	parent := harness.Dir(t)
	other := harness.New(t, bvisor.Config{StoreDir: parent, Engine: bvisor.PortableEngine})
	check(t, other, `echo `+secret+` >/tmp/file`)
	store := onlyStore(t, parent)
	harness.Native(t, "/", "grep -rq "+secret+" "+store)
	harness.Unchanged(t, store)
	for _, cfg := range []bvisor.Config{{}, {Dir: parent}, {Share: []string{parent}}, {Strict: true, Dir: parent}} {
		if harness.Engine() == harness.Kernel { // It knows no name of a store outside the usual places.
			check(t, harness.New(t, bvisor.Config{Dir: cfg.Dir}), `[ -z "$(grep -rls `+secret+` `+store+`)" ]; rm -rf `+store+` 2>/dev/null || true`)
			continue
		}
		check(t, harness.New(t, cfg), `
			hidden `+store+` `+store+`/.
			empty `+parent+`
			refused ENOENT mv `+store+` `+parent+`/moved
			rm -rf `+store)
	}
	for _, cfg := range []bvisor.Config{{Expose: []string{store}}, {Share: []string{store}}, {Dir: store}} {
		sb, err := bvisor.New(harness.Context(t), harness.WithEngine(cfg))
		if err == nil {
			_ = sb.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "has its own /proc, /sys, /dev and store") {
			t.Errorf("New(%+v): %v", cfg, err)
		}
	}
}

// A guest's directory descriptors are really open on directories of its store.
func TestOwnStoreHasNoName(t *testing.T) {
	harness.PortableOnly(t, "it refuses to share the directory of stores")
	parent := harness.Dir(t)
	sb := harness.New(t, bvisor.Config{Dir: parent, StoreDir: parent, Share: []string{parent}})
	check(t, sb, `
		cp /bin/bash /tmp/bash; exec 7</tmp 8>/tmp/file 9>/tmp/gone; rm /tmp/gone
		[ "$(cd -P /dev/fd/7/.. && pwd)" = / ]
		/tmp/bash -c 'ls -l /proc/$$/exe /proc/$$/cwd /proc/$$/fd/; cat /proc/$$/{maps,mounts,mountinfo}' >/tmp/seen
		grep -q /tmp/bash /tmp/seen; [ "$(grep -c bvisor-store /tmp/seen)" = 0 ]
		refused EACCES mkdir .bvisor-store-forged
		hidden `+onlyStore(t, parent))
}

func TestHostTemporaryFilesAreHidden(t *testing.T) {
	for _, parent := range []string{"/tmp", "/dev/shm"} {
		decoy := must(os.CreateTemp(parent, "decoy"))
		do(decoy.Close())
		t.Cleanup(func() { _ = os.Remove(decoy.Name()) })
		harness.Unchanged(t, decoy.Name())
		check(t, harness.New(t, bvisor.Config{Dir: "/"}), "hidden "+decoy.Name()+"; echo own >"+decoy.Name())
	}
}

func TestBadArgumentsGetLinuxsErrno(t *testing.T) {
	program := compile(t, `
	#define SHOW(x) (errno = 0, printf("%s: %s\n", #x, (long)(x) < 0 ? strerror(errno) : "ok"))
	static void run(char **arg) {
		long page = sysconf(_SC_PAGESIZE), huge = -1;
		char *mem = mmap(0, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *edge = mem + 2 * page;
		mprotect(edge, page, PROT_NONE);
		static char big[3 * PATH_MAX], out[1 << 17];
		struct open_how how = {0};
		struct stat st;
		int dir = open(".", O_RDONLY), file = open("file", O_RDWR);
		void *bad[] = {NULL, (void *)1, edge, (void *)-1, (void *)(1UL << 63)};
		for (int i = 0; i < 5; i++) {
			void *p = bad[i];
			SHOW(syscall(SYS_openat, dir, p, O_RDONLY));
			SHOW(syscall(SYS_openat2, dir, "file", p, sizeof how));
			SHOW(syscall(SYS_newfstatat, dir, "file", p, 0));
			SHOW(syscall(SYS_statx, dir, "file", 0, 0, p));
			SHOW(syscall(SYS_fstatfs, dir, p));
			SHOW(syscall(SYS_readlinkat, dir, "loop", p, 10));
			SHOW(syscall(SYS_getcwd, p, 4096));
			SHOW(syscall(SYS_getdents64, dir, p, 4096));
			SHOW(syscall(SYS_renameat2, dir, "file", dir, p, 0));
			SHOW(syscall(SYS_symlinkat, p, dir, "new"));
			SHOW(syscall(SYS_utimensat, dir, "file", p, 0));
			SHOW(syscall(SYS_fsetxattr, file, "user.a", p, 1, 0));
			SHOW(syscall(SYS_fcntl, file, F_SETLK, p));
			SHOW(syscall(SYS_execve, p, NULL, NULL));
			SHOW(syscall(SYS_uname, p));
			SHOW(syscall(SYS_sysinfo, p));
			if (p) SHOW(syscall(SYS_execve, "./script", p, NULL));
		}
		SHOW(open(strcpy(mem + page - 2, "file"), O_RDONLY));
		SHOW(open(strcpy(edge - 5, "file"), O_RDONLY));
		SHOW(open(memcpy(edge - 4, "file", 4), O_RDONLY));
		SHOW(syscall(SYS_fstat, file, edge - 8));
		for (int n = PATH_MAX - 2; n < PATH_MAX + 2; n++) SHOW(stat(memset(big, '/', n), &st));
		SHOW(stat(memset(big, 'a', sizeof big - 1), &st));
		SHOW(symlink(big, "new"));
		SHOW(fgetxattr(file, big, out, 1));
		SHOW(mkdir(big + sizeof big - 1 - 256, 0755));
		SHOW(mkdir(big + sizeof big - 1 - 255, 0755));
		SHOW(open("loop", O_RDONLY));
		SHOW(open("loop", O_RDWR | O_CREAT, 0644));
		SHOW(stat("loop/x", &st));
		SHOW(open("chain40", O_RDONLY));
		SHOW(open("chain41", O_RDONLY));
		SHOW(execl("./itself", "itself", NULL));
		SHOW(syscall(SYS_openat2, dir, "file", &how, huge));
		SHOW(syscall(SYS_fsetxattr, file, "user.a", out, huge, 0));
		SHOW(syscall(SYS_flistxattr, file, out, huge));
		SHOW(syscall(SYS_readlinkat, dir, "loop", out, huge));
		SHOW(syscall(SYS_readlinkat, dir, "loop", out, INT_MAX));
		SHOW(syscall(SYS_getcwd, out, huge));
		SHOW(syscall(SYS_getdents64, dir, out, 1));
		SHOW(syscall(SYS_getdents64, dir, out, INT_MAX));
		SHOW(truncate("file", huge));
		SHOW(fcntl(file, F_SETLK, &(struct flock){F_WRLCK, SEEK_SET, INT64_MAX, INT64_MAX}));
		SHOW(fcntl(file, F_SETLK, &(struct flock){F_WRLCK, SEEK_SET, INT64_MIN, INT64_MIN}));
		SHOW(syscall(SYS_fstat, INT_MAX, &st));
		SHOW(syscall(SYS_fstat, INT_MIN, &st));
		SHOW(syscall(SYS_fstat, 1UL << 32 | file, &st));
		SHOW(openat(file, "x", O_RDONLY));
	}`)
	harness.Compare(t, `echo data >file; ln -s loop loop; ln -s file chain1
		for i in {2..41}; do ln -s chain$((i-1)) chain$i; done
		echo '#!/bin/true' >script; echo '#!./itself' >itself; chmod +x script itself`, program)
}
