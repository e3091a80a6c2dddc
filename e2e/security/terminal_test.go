package security

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func onTerminal(t *testing.T, sb *bvisor.Sandbox, name string, args ...string) {
	t.Helper()
	cmd := sb.Command(harness.Context(t), name, args...)
	cmd.Terminal = &bvisor.TerminalSize{Rows: 30, Cols: 100}
	if out, err := cmd.Output(); err != nil {
		t.Errorf("on a terminal: %v\n%s", err, out)
	}
}

func TestNoInputCanBeForged(t *testing.T) {
	onTerminal(t, harness.New(t, bvisor.Config{}), compile(t, `
	static void run(char **arg) {
		int pending = -1, discipline = 0;
		GIVES(EPERM, ioctl(0, TIOCSTI, "\n"));
		GIVES(EPERM, syscall(SYS_ioctl, 0, 1UL << 32 | TIOCSTI, "\n")); // CVE-2019-10063
		GIVES(EPERM, ioctl(0, TIOCLINUX, ""));
		GIVES(EPERM, ioctl(0, TIOCSETD, &discipline));
		CHECK(ioctl(0, FIONREAD, &pending) == 0 && pending == 0);
	}`))
}

func TestOnlyTheSandboxesOwnTerminals(t *testing.T) {
	master := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	defer master.Close()
	do(unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	decoy := fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)))

	neighbour := start(t, harness.New(t, bvisor.Config{}), compile(t, `
	static void run(char **arg) {
		int master = posix_openpt(O_RDWR);
		WORKS(unlockpt(master));
		puts(ptsname(master));
		getchar();
	}`))
	sb := harness.New(t, bvisor.Config{})
	check(t, sb, `[ "$(ls /dev/pts)" = '`+harness.ByEngine("", "ptmx")+`' ]; hidden `+decoy+` `+neighbour.line()+`; refused ENXIO bash -c ': </dev/tty'`)
	onTerminal(t, sb, "bash", "-ec", `[ "$(echo /dev/pts/[0-9]*)" = "$(tty)" ]; [ "$(stty size </dev/tty)" = '30 100' ]`)
	neighbour.finish("")
}

// The host gives a closed terminal's number to the next one.
func TestAClosedTerminalLeadsNowhere(t *testing.T) {
	g := start(t, harness.New(t, bvisor.Config{}), compile(t, `
	static void run(char **arg) {
		int master = posix_openpt(O_RDWR);
		WORKS(unlockpt(master));
		char *name = ptsname(master);
		int handle = WORKS(open(name, O_PATH));
		close(master);
		puts(name);
		getchar();
		GIVES(EIO, open(TEXT("/proc/self/fd/%d", handle), O_RDONLY | O_NOCTTY | O_NONBLOCK));
		GIVES(ENOENT, open(name, O_RDONLY | O_NOCTTY | O_NONBLOCK));
	}`))
	name := g.line()
	for range 64 {
		master := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
		defer master.Close()
		do(unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
		if name == fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN))) {
			g.finish("")
			return
		}
	}
	t.Skip("another program took the terminal's number")
}

// Terminals come from a pool that the host shares.
func TestTerminalsAreCapped(t *testing.T) {
	runC(t, harness.New(t, bvisor.Config{}), `
	static void run(char **arg) {
		for (int i = 0; i < 64; i++) WORKS(posix_openpt(O_RDWR));
		GIVES(ENOSPC, posix_openpt(O_RDWR));
		close(3);
		WORKS(posix_openpt(O_RDWR));
	}`)
}
