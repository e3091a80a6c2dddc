package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// systemPath leaves out version managers' wrappers.
const systemPath = "/usr/local/bin:/usr/bin:/bin"

// environment is the same for every runner.
var environment = []string{"PATH=" + systemPath, "HOME=/nonexistent", "LANG=C.UTF-8"}

// A runner is what goes in front of a command line to run it in some way.
type runner struct {
	name   string
	prefix []string
}

func (r runner) isRival() bool {
	return len(r.prefix) > 0 && r.prefix[0] != *cli && r.prefix[0] != *baseline
}

func (r runner) run(argv ...string) (string, error) {
	argv = slices.Concat(r.prefix, argv)
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w: %s", r.name, err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}

func output(argv ...string) string {
	text, err := exec.Command(argv[0], argv[1:]...).Output()
	if err != nil {
		return "not installed\n"
	}
	return string(text)
}

func bubblewrap() runner {
	here, _ := os.Getwd()
	return runner{"bubblewrap", []string{
		"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp",
		"--overlay-src", here, "--tmp-overlay", here, "--chdir", here,
	}}
}

// underEngine gives the default engine no flag, as a baseline may have none.
func underEngine(engine string) runner {
	if engine == setting.Portable {
		return runner{engine, []string{*cli, "--"}}
	}
	return runner{engine, []string{*cli, "--engine", engine, "--"}}
}

// dropRefusedEngines leaves out those that this host does not give, and says why.
func dropRefusedEngines() (err error) {
	engines = slices.DeleteFunc(engines, func(engine string) bool {
		if _, err = underEngine(engine).run("/bin/true"); err != nil {
			fmt.Printf("left out, %.300q\n", err)
		}
		return err != nil
	})
	if len(engines) > 0 {
		return nil
	}
	return err
}

// runners returns native, bVisor under each engine, the baseline if there is one, and the rivals that work in this setting.
func runners() []runner {
	here, _ := os.Getwd()
	all := []runner{{name: "native"}}
	for _, engine := range engines {
		all = append(all, underEngine(engine))
	}
	if *baseline != "" {
		all = append(all, runner{"baseline", []string{*baseline, "--"}})
	}
	if !*rivals {
		return all
	}
	for _, r := range []runner{
		bubblewrap(),
		{"gVisor", []string{*runsc, "--network=none", "--ignore-cgroups", "do", "--cwd", here}},
		{"sandlock", []string{
			"sandlock", "run", "--workdir", here, "--on-exit", "abort", "--on-error", "abort",
			"-r", "/", "-w", here, "-w", "/tmp", "-w", os.DevNull, "--",
		}},
		{"proot", []string{"proot", "-r", "/", "-w", here}},
	} {
		if _, err := r.run("/bin/true"); err != nil {
			fmt.Printf("left out, %.160q\n", err)
		} else {
			all = append(all, r)
		}
	}
	return all
}

func comparisonHeader(title string, all []runner) {
	titles := []string{title, "Native"}
	for _, r := range all[1:] {
		titles = append(titles, r.name)
	}
	if *baseline != "" {
		titles = append(titles, engines[0]+" over baseline")
	}
	header(titles...)
}

// comparisonRow prints times that are in the order of runners.
func comparisonRow(name string, times []time.Duration) {
	cells := []string{name, ms(times[0])}
	for _, took := range times[1:] {
		cells = append(cells, ratio(took, times[0]))
	}
	if *baseline != "" {
		cells = append(cells, ratio(times[1], times[1+len(engines)]))
	}
	row(cells...)
}

// compare times one thing under each runner, and prints and returns the medians. That of a rival which fails is zero.
func compare(name string, all []runner, under func(runner) trial) ([]time.Duration, error) {
	trials, failures := make([]trial, len(all)), make([]error, len(all))
	for i, r := range all {
		if trials[i] = under(r); r.isRival() {
			trials[i] = untilFailure(trials[i], &failures[i])
		}
	}
	times, err := medians(*rounds, trials...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for i, err := range failures {
		if err != nil {
			times[i] = 0
			fmt.Fprintf(os.Stderr, "%s: %.200q\n", name, err)
		}
	}
	comparisonRow(name, times)
	return times, nil
}

// untilFailure returns a trial that keeps its first error in failure, and does nothing from then on.
func untilFailure(run trial, failure *error) trial {
	return func() (took time.Duration, _ error) {
		if *failure == nil {
			took, *failure = run()
		}
		return took, nil
	}
}
