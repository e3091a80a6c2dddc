package limits

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func withDisk(megabytes int64) bvisor.Config {
	return bvisor.Config{Limits: bvisor.Limits{Disk: megabytes * mib}}
}

// runsOut runs a script that gives back what it has taken as it fails. The kernel engine then finds no full store
// to name in the result, but its limit is hard, and the script is told so itself.
func (s sandbox) runsOut(format string, args ...any) {
	s.t.Helper()
	if harness.Engine() != harness.Kernel {
		s.hits("disk", format, args...)
		return
	}
	res := s.run(format, args...)
	if told := res.Signal == syscall.SIGBUS || strings.Contains(string(res.Stderr), "No space left"); !told || res.ExitCode == 0 || taken(res) > 16 {
		s.t.Errorf("%s: %s", format, describe(res))
	}
}

const noKills = "the disk limit is hard, so no writer has to be killed"

func TestFullStoreStaysUsable(t *testing.T) {
	t.Parallel()
	sb := start(t, "", withDisk(16))
	sb.succeeds("echo kept >note")
	if res := sb.hits("disk", "head -c 64M /dev/zero >big"); res.Reason != harness.ByEngine(bvisor.LimitHit, bvisor.Exited) {
		t.Errorf("the writer: %s", describe(res))
	}
	if got := string(sb.succeeds("cat note; cmp -n 15M big /dev/zero; find big -size -17M").Stdout); got != "kept\nbig\n" {
		t.Errorf("read back %q", got)
	}
	for _, script := range []string{harness.ByEngine("echo more >>note", "head -c 4K /dev/zero >>note"), "echo new >new"} {
		// The kernel engine sees no write, so it cannot tell these from the unrelated failure below.
		if res := sb.run("%s", script); res.ExitCode == 0 || res.Limit != harness.ByEngine("disk", "") || !strings.Contains(string(res.Stderr), "No space left") {
			t.Errorf("%s: %s", script, describe(res))
		}
	}
	if err := sb.WriteFile("api", []byte("x"), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("WriteFile: %v", err)
	}
	if res := sb.run("exit 1"); res.Limit != "" {
		t.Errorf("an unrelated failure: %s", describe(res))
	}
	sb.succeeds("rm big; head -c 8M /dev/zero >small; rm small")
	sb.hits("disk", "head -c 64M /dev/zero >big")
	sb.succeeds(": >big; head -c 8M /dev/zero >small; rm small")
	sb.hits("disk", "head -c 64M /dev/zero >big")
	sb.succeeds("truncate -s 0 big; head -c 8M /dev/zero >small")
	if err := sb.WriteFile("api", make([]byte, 9*mib), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("WriteFile of more than is left: %v", err)
	}
}

func TestEveryWayToFillTheStore(t *testing.T) {
	t.Parallel()
	load := compileLoad(t)
	for _, mode := range []string{"files", "opened-first", "unlinked-mapped", "through-mappings", "keep-size"} {
		t.Run(mode, func(t *testing.T) {
			sb := start(t, load, withDisk(16))
			sb.runsOut("$LOAD %s 400", mode)
			sb.succeeds("rm -f file* unlinked; head -c 8M /dev/zero >again")
		})
	}
}

func TestWriterThatIgnoresTheSignalIsNamed(t *testing.T) {
	t.Parallel()
	start(t, "", withDisk(1)).hits("disk", "trap '' XFSZ; head -c 4M /dev/zero >big")
}

func TestNoFileIsLargerThanTheLimit(t *testing.T) {
	harness.PortableOnly(t, "its disk limit counts no holes, and needs no limit on a file's size")
	t.Parallel()
	start(t, "", withDisk(1)).hits("disk", "dd if=/dev/zero of=sparse bs=1M seek=9 count=1 conv=notrunc")
}

func TestOnlyTheWriterIsKilled(t *testing.T) {
	harness.PortableOnly(t, noKills)
	t.Parallel()
	sb := start(t, compileLoad(t), withDisk(16))
	res := sb.run("exec 3>log; sleep 30 & echo line >&3; $LOAD opened-first 400 >/dev/null; kill $! && echo alive")
	if string(res.Stdout) != "alive\n" || res.Limit != "disk" {
		t.Errorf("output %q, %s", res.Stdout, describe(res))
	}
}

func TestShellThatRedirectedIsSpared(t *testing.T) {
	t.Parallel()
	sb := start(t, "", withDisk(16))
	// The child is gone by the next sample, which leaves the shell alone with the file that grew.
	res := sb.run("head -c 15500K /dev/zero >most; exec 3>rest; sleep 0.5; head -c 1100K /dev/zero >&3; sleep 0.5; echo alive")
	if string(res.Stdout) != "alive\n" {
		t.Errorf("output %q, %s", res.Stdout, describe(res))
	}
}

// Neither splice nor a thread that has ended shows in what a process has written.
func TestUnseenWriterIsKilledToo(t *testing.T) {
	harness.PortableOnly(t, noKills)
	t.Parallel()
	harness.Require(t, "python3")
	res := start(t, "", withDisk(16)).run(`exec python3 -c '
import os, time
files, (r, w) = [os.open(str(n), os.O_CREAT | os.O_WRONLY) for n in range(8)], os.pipe()
zero = os.open("/dev/zero", os.O_RDONLY)
for n in range(1600):
	try: os.splice(zero, w, 65536)
	except OSError: os.write(w, bytes(65536))
	os.splice(r, files[n // 200], 65536)
	time.sleep(0.002)'`)
	if res.ExitCode != 137 || res.Limit != "disk" {
		t.Error(describe(res))
	}
}

func TestShellThatWritesIsNotSpared(t *testing.T) {
	harness.PortableOnly(t, noKills)
	t.Parallel()
	sb := start(t, "", withDisk(16))
	res := sb.run(`exec 3>a 4>b 5>c; line=$(printf %%099999d 0); for i in {1..160}; do echo $line >&3; echo $line >&4; echo $line >&5; done; sleep 5; echo alive`)
	if len(res.Stdout) > 0 || res.Limit != "disk" {
		t.Errorf("output %q, %s", res.Stdout, describe(res))
	}
}

func TestDeletedDataDoesNotCount(t *testing.T) {
	t.Parallel()
	start(t, "", withDisk(16)).succeeds(`for i in {1..20}; do
		exec 3>scratch; rm scratch; head -c 5M /dev/zero >&3; exec 3>&-
		head -c 5M /dev/zero >same; fallocate -l 5M same
	done`)
}

func TestCopyUpNeedsRoom(t *testing.T) {
	t.Parallel()
	host := harness.Fixture(t, "head -c 3M /dev/urandom >a; cp a b")
	sb := start(t, "", withDisk(4))
	sb.succeeds("echo >>%s/a", host)
	sb.runsOut("echo >>%s/b", host)
	sb.succeeds("cmp -n 3M %[1]s/a %[1]s/b", host)
}

func TestDfShowsTheLimit(t *testing.T) {
	t.Parallel()
	res := start(t, "", withDisk(16)).succeeds("head -c 4M /dev/zero >f; df -m --output=size,used,avail . | tail -1")
	if got := strings.Join(strings.Fields(string(res.Stdout)), " "); got != harness.ByEngine("16 4 12", "17 5 12") { // df rounds up what the masks take
		t.Errorf("size, used and available: %s", got)
	}
}

func TestDefaultAllowsSparseFiles(t *testing.T) {
	t.Parallel()
	start(t, "", bvisor.Config{}).succeeds("truncate -s 1T sparse; echo end >>sparse")
}
