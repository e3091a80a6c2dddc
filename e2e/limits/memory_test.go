package limits

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMemoryLimitKills(t *testing.T) {
	t.Parallel()
	load := compileLoad(t)
	eachMechanism(t, "memory", func(t *testing.T, cfg bvisor.Config) {
		cfg.Limits.Memory = 32 * mib
		sb := start(t, load, cfg)
		for _, mode := range []string{"heap", "after-sleep", "without-leader", "shared", "memfd", "closed-memfd"} {
			if res := sb.hits("memory", "$LOAD %s 128", mode); res.Reason != bvisor.LimitHit || res.ExitCode != 137 {
				t.Errorf("%s: %s", mode, describe(res))
			}
		}
		if res := sb.run("$LOAD heap 128; echo after"); res.ExitCode != 0 || res.Limit != "memory" || res.Reason != bvisor.Exited {
			t.Errorf("a shell must outlive its child: %s", describe(res))
		}
		if res := sb.run("kill -KILL $$"); res.Limit != "" {
			t.Errorf("an ordinary kill: %s", describe(res))
		}
		sb.succeeds("LINGER_MS=50 $LOAD heap 16")
		sb.hits("memory", "$LOAD children 128")
	})
}

func TestDetachedSegmentsCount(t *testing.T) {
	t.Parallel()
	load := compileLoad(t)
	eachMechanism(t, "memory", func(t *testing.T, cfg bvisor.Config) {
		cfg.Limits.Memory = 32 * mib
		sb := start(t, load, cfg)
		sb.succeeds("LINGER_MS=0 $LOAD detached-segments 20")
		sb.hits("memory", "$LOAD heap 20")
	})
}

func TestMemoryIsCountedOnce(t *testing.T) {
	t.Parallel()
	load := compileLoad(t)
	eachMechanism(t, "memory", func(t *testing.T, cfg bvisor.Config) {
		cfg.Limits.Memory = 64 * mib
		sb := start(t, load, cfg)
		for _, mode := range []string{"reserve", "forks", "vfork", "mapped-memfd", "attached-segment"} {
			sb.succeeds("LINGER_MS=100 $LOAD %s 40", mode)
		}
	})
}

func TestFilesAreNotMemory(t *testing.T) {
	harness.PortableOnly(t, "its store is always a tmpfs")
	t.Parallel()
	eachMechanism(t, "memory", func(t *testing.T, cfg bvisor.Config) {
		cfg.Limits.Memory = 32 * mib
		start(t, "", cfg).succeeds("head -c 80M /dev/zero >big; sleep 0.1; cat big >/dev/null")
	})
}

func TestStoreOnTmpfsIsMemory(t *testing.T) {
	t.Parallel()
	var shm unix.Statfs_t
	if unix.Statfs("/dev/shm", &shm) != nil || shm.Flags&unix.ST_NOEXEC != 0 {
		t.Skip("/dev/shm cannot hold a store in this setting")
	}
	said, _ := harness.Command(t, strings.Fields("--memory 64 --disk 500 --store-dir /dev/shm fallocate -l 100M /tmp/big")...).CombinedOutput()
	if !strings.Contains(string(said), "raise --memory") {
		t.Errorf("the command said %q", said)
	}
	load := compileLoad(t)
	eachMechanism(t, "memory", func(t *testing.T, cfg bvisor.Config) {
		cfg.Limits.Memory, cfg.StoreDir = 64*mib, "/dev/shm"
		sb := start(t, load, cfg)
		sb.succeeds("head -c 40M /dev/zero >big")
		sb.hits("memory", "$LOAD heap 40")
		sb.hits("disk", "head -c 100M /dev/zero >big")
		sb.succeeds("rm big; LINGER_MS=100 $LOAD heap 40")
	})
}

func TestRuntimesFitIn256(t *testing.T) {
	t.Parallel()
	// Each makes a gigabyte of garbage, so it lives only if it collects in time.
	goProgram, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for tool, script := range map[string]string{
		"node": `node -e 'let keep = []; for (let i = 0; i < 8000; i++) keep[i % 100] = new Array(16000).fill(i)'`,
		"java": `echo 'class A { static Object k; public static void main(String[] a) { for (int i = 0; i < 1e5; i++) k = new byte[10000]; } }' >A.java; java A.java`,
		"go":   "MAKE_GARBAGE=1 " + harness.Quote(goProgram),
	} {
		t.Run(tool, func(t *testing.T) {
			if tool != "go" {
				harness.Require(t, tool)
			}
			cfg := bvisor.Config{Limits: bvisor.Limits{Memory: 256 * mib}, Expose: []string{goProgram}}
			start(t, "", cfg).succeeds("%s", script)
		})
	}
}

var garbage []byte

func init() {
	if os.Getenv("MAKE_GARBAGE") != "" {
		for range 10_000 {
			garbage = make([]byte, 100_000)
			garbage[0] = 1
		}
		os.Exit(0)
	}
}

func TestPeakMemory(t *testing.T) {
	t.Parallel()
	sb := start(t, compileLoad(t), bvisor.Config{})
	for script, want := range map[string]int64{
		"LINGER_MS=0 $LOAD heap 100; true":  100,
		"LINGER_MS=2000 $LOAD children 160": 160,
		"LINGER_MS=0 $LOAD forks 100":       100,
	} {
		if got := sb.succeeds("%s", script).PeakMemory / mib; got < want*2/3 || got > want*3/2 {
			t.Errorf("%s: peak of %d MiB, want about %d", script, got, want)
		}
	}
}
