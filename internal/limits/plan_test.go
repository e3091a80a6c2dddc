package limits

import (
	"math"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/units"
)

const mib, gib = units.MiB, units.GiB

func TestValidateNamesTheLimit(t *testing.T) {
	for name, all := range map[string][]Settings{
		Memory: {{Memory: 256}, {Memory: -2}},
		Disk:   {{Disk: 100}, {Disk: -gib}},
		Pids:   {{Pids: -2}, {Pids: math.MaxInt}},
		CPUs:   {{CPUs: -0.5}, {CPUs: 0.001}, {CPUs: math.NaN()}, {CPUs: math.Inf(1)}},
	} {
		for _, s := range all {
			if err := s.Validate(); err == nil || !strings.HasPrefix(err.Error(), name) {
				t.Errorf("%+v: got %v, want an error about %s", s, err, name)
			}
		}
	}
}

func TestPlan(t *testing.T) {
	disk := func(free int64) *unix.Statfs_t {
		return &unix.Statfs_t{Type: unix.EXT4_SUPER_MAGIC, Bsize: 4096, Blocks: 1 << 40, Bavail: uint64(free / 4096)}
	}
	tmpfs := disk(100 * gib)
	tmpfs.Type = unix.TMPFS_MAGIC
	roomy, tight := &host{memory: 8 * gib, maxTasks: 1 << 20}, &host{memory: gib, maxTasks: 512}
	for _, c := range []struct {
		name     string
		asked    Settings
		fs       *unix.Statfs_t
		host     *host
		want     Settings
		fileSize int64
	}{
		{"defaults", Settings{}, disk(500 * gib), roomy, Settings{Disk: defaultDisk, Pids: defaultPids}, 0},
		{"half of a small host", Settings{}, disk(6 * gib), tight, Settings{Disk: 3 * gib, Pids: 256}, 0},
		{"tmpfs is bounded by memory", Settings{}, tmpfs, roomy, Settings{Disk: 4 * gib, Pids: defaultPids}, 0},
		{"as asked", Settings{gib, 9 * gib, 9000, 0.5}, disk(gib), tight, Settings{gib, 9 * gib, 9000, 0.5}, 9 * gib},
		{"lifted", Settings{Unlimited, Unlimited, Unlimited, Unlimited}, tmpfs, tight, Settings{Pids: maxPids}, 0},
		{"tmpfs leaves room to run", Settings{Memory: gib, Pids: 1}, tmpfs, roomy, Settings{Memory: gib, Disk: 768 * mib, Pids: 1}, 768 * mib},
	} {
		if got := plan(c.asked, c.fs, c.host); got.Settings != c.want || got.MaxFileSize != c.fileSize {
			t.Errorf("%s: got %+v, want %+v with files up to %d", c.name, got, c.want, c.fileSize)
		}
	}
}

func TestThrottleGivesItsShare(t *testing.T) {
	for _, cpus := range []float64{0.05, 0.5, 3} {
		const cores, span = 8, time.Minute
		bucket, start := &throttle{cpus: cpus}, time.Unix(1e9, 0)
		var used, last time.Duration
		for now := start; now.Sub(start) < span; {
			if pause := bucket.charge(now, last); pause > 0 {
				now, last = now.Add(max(pause, minTick)), 0
			} else {
				now, last = now.Add(throttleTick), cores*throttleTick
			}
			used += last
		}
		if got := float64(used) / float64(span); math.Abs(got-cpus) > cpus*0.05 {
			t.Errorf("a limit of %v gave %.3f cores", cpus, got)
		}
	}
}
