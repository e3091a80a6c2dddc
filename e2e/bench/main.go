// Command bench compares bVisor with a native run and with the other sandboxes that are installed.
//
//	go run ./e2e/bench -cli bin/bvisor [-engines kernel] [-baseline PATH] [-runsc PATH] [-only NAME]
//
// Run it from the root of the repository. Runners take turns within each round, so that they
// meet the same noise, and medians are reported.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

var (
	cli      = flag.String("cli", "bin/bvisor", "the bvisor `binary`")
	baseline = flag.String("baseline", "", "another bvisor `binary`, to time by turns with the first")
	runsc    = flag.String("runsc", "runsc", "the runsc `binary`, if the one in PATH is old")
	only     = flag.String("only", "", "run only the rows, or the tables jobs, start, scaling and copy-up, that match this `pattern`")
	rivals   = flag.Bool("rivals", true, "run the other sandboxes too")
	rounds   = flag.Int("rounds", 7, "how often each job and workload runs")
	settings = flag.String("settings", "root,user,container", "the settings to run in")
	fixtures = flag.String("fixtures", "", "internal: run here, in the present setting")
	engines  = setting.AllEngines()
)

func main() {
	setting.Enter()
	flag.Var(&engines, "engines", "the `engines` to time, each in the settings where it can run")
	flag.Parse()
	run := inEachSetting
	if *fixtures != "" {
		run = measureAll
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func inEachSetting() (err error) {
	if _, err := regexp.Compile(*only); err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	if *rounds < 1 {
		return fmt.Errorf("-rounds is %d: it must be at least 1", *rounds)
	}
	names := strings.Split(*settings, ",")
	for _, name := range names {
		if !slices.Contains(setting.All, name) {
			return fmt.Errorf("-settings names %q: choose from %s", name, strings.Join(setting.All, ", "))
		}
	}
	scratch, err := setting.Scratch()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, setting.RemoveAll(scratch)) }()
	dir := filepath.Join(scratch, "fixtures")
	argv, err := commandInSetting(scratch, dir)
	if err != nil {
		return err
	}
	if err := makeFixtures(dir, wantedFixtures()); err != nil {
		return err
	}
	describeMachine()
	for _, name := range names {
		fmt.Printf("\n## Setting: %s\n", name)
		if err := setting.Check(name, scratch); err != nil {
			fmt.Println("skipped:", err)
			continue
		}
		here := engines.In(name)
		if len(here) == 0 {
			fmt.Println("skipped: the kernel engine needs namespaces")
			continue
		}
		// A native run writes among the fixtures, so they go to the owner of the setting's directory.
		if _, err := (runner{name: "chown"}).run("chown", "-hR", "--reference", filepath.Join(scratch, name), dir); err != nil {
			return err
		}
		cmd, err := setting.Command(name, scratch, append(argv, "-engines", here.String())...)
		if err != nil {
			return err
		}
		if status, err := setting.Run(cmd); err != nil || status != 0 {
			return errors.Join(fmt.Errorf("setting %s: status %d", name, status), err)
		}
	}
	return nil
}

// commandInSetting returns the command line that measures in one setting. It copies the programs
// to scratch, since a setting may be unable to reach them where they are.
func commandInSetting(scratch, fixtures string) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	argv := slices.Concat([]string{filepath.Join(scratch, "bench")}, os.Args[1:], []string{"-fixtures", fixtures})
	if err := setting.CopyProgram(argv[0], self); err != nil {
		return nil, err
	}
	for name, path := range map[string]string{"cli": *cli, "baseline": *baseline} {
		if path == "" {
			continue
		}
		reachable := filepath.Join(scratch, name)
		if err := setting.CopyProgram(reachable, path); err != nil {
			return nil, fmt.Errorf("-%s: %w", name, err)
		}
		argv = append(argv, "-"+name, reachable)
	}
	return argv, nil
}

func measureAll() error {
	if err := os.Chdir(*fixtures); err != nil {
		return err
	}
	if err := dropRefusedEngines(); err != nil {
		return err
	}
	all := runners()
	for _, part := range []func() error{
		func() error { return measureJobs(all) }, func() error { return measureWorkloads(all) },
		measureStarts, measureScaling, measureStalls,
	} {
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

func describeMachine() {
	fmt.Print(output("sh", "-c", `echo "$(nproc) cores of $(sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -1), Linux $(uname -r)"`))
	fmt.Print("load average: ", output("cut", "-d", " ", "-f1-3", "/proc/loadavg"))
	for _, tool := range []string{*cli, "bwrap", *runsc, "sandlock"} {
		version, _, _ := strings.Cut(output(tool, "--version"), "\n")
		fmt.Printf("%s: %s\n", filepath.Base(tool), version)
	}
	fmt.Println("proot:", regexp.MustCompile(`\d+\.\d+\.\d+|not installed`).FindString(output("proot", "--version")))
}

func wanted(name string) bool { return regexp.MustCompile(*only).MatchString(name) }

// A trial does something once, and returns how long the part that counts took.
type trial func() (time.Duration, error)

func timed(f func() error) trial {
	return func() (time.Duration, error) {
		start := time.Now()
		err := f()
		return time.Since(start), err
	}
}

// medians runs the trials by turns, after one round to warm up. Each round has a new order, so that
// no trial always pays for what another leaves the kernel to do. A nil trial gets zero.
func medians(rounds int, trials ...trial) ([]time.Duration, error) {
	samples := make([][]time.Duration, len(trials))
	for range rounds + 1 {
		for _, i := range rand.Perm(len(trials)) {
			var took time.Duration
			var err error
			if trials[i] != nil {
				took, err = trials[i]()
			}
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], took)
		}
	}
	result := make([]time.Duration, len(trials))
	for i, s := range samples {
		result[i] = slices.Sorted(slices.Values(s[1:]))[rounds/2]
	}
	return result, nil
}

func header(cells ...string) {
	fmt.Println()
	row(cells...)
	fmt.Println(strings.Repeat("|---", len(cells)) + "|")
}

func row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func ms(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

func ratio(a, b time.Duration) string {
	if a == 0 || b == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f", float64(a)/float64(b))
}
