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

// withSandbox calls use with a new sandbox, and closes it.
func withSandbox(use func(*bvisor.Sandbox) error) error {
	sb, err := bvisor.New(context.Background(), bvisor.Config{Env: environment})
	if err != nil {
		return err
	}
	return errors.Join(use(sb), sb.Close())
}

func runTrue(sb *bvisor.Sandbox) error { return sb.Command(context.Background(), "/bin/true").Run() }

func cycle() error { return withSandbox(runTrue) }

func process(prefix ...string) trial {
	argv := append(prefix, "/bin/true")
	return timed(func() error { return exec.Command(argv[0], argv[1:]...).Run() })
}

func measureStarts() error {
	if !wanted("start") {
		return nil
	}
	wrap := process("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp")
	if _, err := wrap(); err != nil {
		wrap = nil
	}
	var earlier trial
	if *baseline != "" {
		earlier = process(*baseline)
	}
	times, err := medians(startRounds, wrap, timed(cycle), process(*cli), earlier)
	if err != nil {
		return err
	}
	header("Start", "Time", "Against", "Ratio")
	against := "bubblewrap, " + ms(times[0])
	if wrap == nil {
		against = "bubblewrap cannot run"
	}
	row("Go API: New, run /bin/true, Close", ms(times[1]), against, ratio(times[1], times[0]))
	heavy, err := fromHeavyEmbedder()
	if err != nil {
		return err
	}
	row("the same, with a 2 GB heap and 5,000 open fds", ms(heavy), against, ratio(heavy, times[0]))
	row("the CLI, as a whole process", ms(times[2]), against, ratio(times[2], times[0]))
	if earlier != nil {
		row("the same", ms(times[2]), "baseline, "+ms(times[3]), ratio(times[2], times[3]))
	}
	if err := measurePool(wrap); err != nil {
		return err
	}
	err = withSandbox(func(sb *bvisor.Sandbox) (err error) {
		times, err = medians(startRounds, process(), timed(func() error { return runTrue(sb) }))
		return err
	})
	if err != nil {
		return err
	}
	row("another command in a live sandbox", ms(times[1]), "native, "+ms(times[0]), ratio(times[1], times[0]))
	return measureThroughput()
}

func fromHeavyEmbedder() (time.Duration, error) {
	defer debug.FreeOSMemory()
	heap := make([]byte, 2<<30)
	for i := 0; i < len(heap); i += os.Getpagesize() {
		heap[i] = 1
	}
	defer runtime.KeepAlive(heap)
	for range 5000 {
		file, err := os.Open(os.DevNull)
		if err != nil {
			return 0, err
		}
		defer func() { _ = file.Close() }()
	}
	times, err := medians(startRounds, timed(cycle))
	if err != nil {
		return 0, err
	}
	return times[0], nil
}

func measureThroughput() error {
	const total = 512
	header("Concurrent callers", "Sandboxes per second")
	for _, callers := range []int{1, 8, 64} {
		errs := make([]error, callers)
		start := time.Now()
		var group sync.WaitGroup
		for i := range callers {
			group.Go(func() {
				for n := 0; n < total/callers && errs[i] == nil; n++ {
					errs[i] = cycle()
				}
			})
		}
		group.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
		row(strconv.Itoa(callers), fmt.Sprintf("%.0f", total/time.Since(start).Seconds()))
	}
	return nil
}
