package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/bvisor/bvisor"
)

const startRounds = 201

func configFor(engine string) bvisor.Config {
	return bvisor.Config{Env: environment, Engine: bvisor.Engine(engine)}
}

// withSandbox calls use with a new sandbox, and closes it.
func withSandbox(engine string, use func(*bvisor.Sandbox) error) error {
	sb, err := bvisor.New(context.Background(), configFor(engine))
	if err != nil {
		return err
	}
	return errors.Join(use(sb), sb.Close())
}

func runTrue(sb *bvisor.Sandbox) error { return sb.Command(context.Background(), "/bin/true").Run() }

func cycle(engine string) error { return withSandbox(engine, runTrue) }

func process(prefix ...string) trial {
	argv := append(prefix, "/bin/true")
	return timed(func() error { return exec.Command(argv[0], argv[1:]...).Run() })
}

// A yardstick is what a row of starts is compared with. Its trial is nil if it cannot run.
type yardstick struct {
	name  string
	trial trial
}

// startRow times something under each engine, by turns with a yardstick.
func startRow(name string, against yardstick, under func(engine string) trial) error {
	trials := []trial{against.trial}
	for _, engine := range engines {
		trials = append(trials, under(engine))
	}
	times, err := medians(startRounds, trials...)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	cells := []string{name, against.name + ", " + ms(times[0])}
	if against.trial == nil {
		cells[1] = against.name + " cannot run"
	}
	for _, took := range times[1:] {
		cells = append(cells, took.Round(time.Microsecond).String(), ratio(took, times[0]))
	}
	row(cells...)
	return nil
}

func measureStarts() error {
	if !wanted("start") {
		return nil
	}
	wrap := yardstick{"bubblewrap", process("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp")}
	if _, err := wrap.trial(); err != nil {
		wrap.trial = nil
	}
	titles := []string{"Start", "Against"}
	for _, engine := range engines {
		titles = append(titles, engine, "Ratio")
	}
	header(titles...)
	cycles := func(engine string) trial { return timed(func() error { return cycle(engine) }) }
	command := func(engine string) trial { return process(underEngine(engine).prefix...) }
	err := errors.Join(
		startRow("Go API: New, run /bin/true, Close", wrap, cycles),
		asHeavyEmbedder(func() error { return startRow("the same, with a 2 GB heap and 5,000 open fds", wrap, cycles) }),
		startRow("the CLI, as a whole process", wrap, command),
	)
	if err == nil && *baseline != "" {
		err = startRow("the same", yardstick{"baseline", process(*baseline)}, command)
	}
	if err != nil {
		return err
	}
	return errors.Join(measurePool(wrap), measureLiveCommand(), measureThroughput())
}

func measureLiveCommand() (err error) {
	live := map[string]*bvisor.Sandbox{}
	for _, engine := range engines {
		if live[engine], err = bvisor.New(context.Background(), configFor(engine)); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, live[engine].Close()) }()
	}
	return startRow("another command in a live sandbox", yardstick{"native", process()}, func(engine string) trial {
		return timed(func() error { return runTrue(live[engine]) })
	})
}

func asHeavyEmbedder(measure func() error) error {
	defer debug.FreeOSMemory()
	heap := make([]byte, 2<<30)
	for i := 0; i < len(heap); i += os.Getpagesize() {
		heap[i] = 1
	}
	defer runtime.KeepAlive(heap)
	for range 5000 {
		file, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	return measure()
}

func measureThroughput() error {
	header(append([]string{"Sandboxes per second, by concurrent callers"}, engines...)...)
	for _, callers := range []int{1, 8, 64} {
		cells := []string{strconv.Itoa(callers)}
		for _, engine := range engines {
			rate, err := throughput(engine, callers)
			if err != nil {
				return err
			}
			cells = append(cells, fmt.Sprintf("%.0f", rate))
		}
		row(cells...)
	}
	return nil
}

func throughput(engine string, callers int) (perSecond float64, err error) {
	const total = 512
	errs := make([]error, callers)
	start := time.Now()
	var group sync.WaitGroup
	for i := range callers {
		group.Go(func() {
			for n := 0; n < total/callers && errs[i] == nil; n++ {
				errs[i] = cycle(engine)
			}
		})
	}
	group.Wait()
	return total / time.Since(start).Seconds(), errors.Join(errs...)
}
