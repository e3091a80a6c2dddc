// Command conformance runs test suites that others wrote, natively and in a sandbox, and scores
// the share of the natively passing cases that also pass inside. It fails on a miss that
// expected.txt does not list. It takes root. See docs/compatibility.md.
//
//	go run ./e2e/conformance -gvisor DIR                 # everything
//	go run ./e2e/conformance -native DIR go cpython/os   # a suite and a file, reusing native results
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

func main() {
	setting.Enter()
	isolate()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

// A file is one module, package or binary of a suite.
type file struct {
	group *group
	name  string
}

func (f file) id() string { return f.group.suite + "/" + f.name }

// selectFiles returns the files of a suite or group, the one file of that name, or for "" all.
func selectFiles(name string) (files []file) {
	for i, g := range groups {
		for _, base := range strings.Fields(g.files) {
			if f := (file{&groups[i], base}); slices.Contains([]string{"", g.suite, g.name, f.id()}, name) {
				files = append(files, f)
			}
		}
	}
	return files
}

func run() (err error) {
	r := runner{only: regexp.MustCompile(""), engines: setting.AllEngines()}
	flag.StringVar(&r.bvisor, "bvisor", "bin/bvisor", "the `command` to test")
	flag.StringVar(&r.gvisor, "gvisor", "", "a `directory` of gVisor's syscall tests, named like open_test")
	flag.StringVar(&r.python, "python", "/usr/bin/python3", "a Python `interpreter` that has its test package")
	flag.StringVar(&r.saved, "native", "", "keep native results in this `directory`, and reuse them")
	flag.DurationVar(&r.timeout, "timeout", time.Minute, "how long one case may take")
	flag.IntVar(&r.jobs, "jobs", 2, "how many files to run at once")
	flag.Func("run", "run only the cases that match this `regexp`", func(text string) (err error) {
		r.only, err = regexp.Compile(text)
		return err
	})
	settingList := flag.String("settings", "root,container", "any of root, user and container")
	flag.Var(&r.engines, "engines", "the `engines` to score, each in the settings where it can run")
	verbose := flag.Bool("v", false, "print the output of expected misses too")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: conformance [flags] [SUITE|GROUP|FILE...], such as gvisor, cpython-2 or go/os/exec")
		flag.PrintDefaults()
	}
	flag.Parse()

	r.settings = strings.Split(*settingList, ",")
	if r.jobs < 1 || r.timeout <= 0 {
		return errors.New("-jobs and -timeout must be above zero")
	}
	r.settings = slices.DeleteFunc(r.settings, func(name string) bool { return name == setting.Container && len(r.engines.In(name)) == 0 })
	if len(r.settings) == 0 {
		return errors.New("the kernel engine cannot run in the container setting")
	}
	files, err := r.choose(flag.Args())
	if err != nil {
		return err
	}
	expected, err := parseExpected(expectedText)
	if err != nil {
		return fmt.Errorf("expected.txt: %w", err)
	}
	if os.Geteuid() != 0 {
		return errors.New("it takes root to make the namespaces that keep the suites from the host")
	}
	if r.scratch, err = setting.Scratch(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, setting.RemoveAll(r.scratch)) }()
	if err := r.setUp(); err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	defer stop()
	out := report{out: os.Stdout, expected: expected, verbose: *verbose}
	err = r.compareAll(ctx, files, out.add)
	if fresh := out.finish(r.settings); fresh > 0 {
		err = errors.Join(err, fmt.Errorf("%d misses are not in expected.txt", fresh))
	}
	if err == nil && !slices.ContainsFunc(r.settings, out.measured) {
		err = errors.New("no case was measured")
	}
	return err
}

// choose returns the files that the arguments name.
func (r *runner) choose(names []string) (files []file, err error) {
	for _, name := range names {
		found := selectFiles(name)
		if len(found) == 0 {
			return nil, fmt.Errorf("no suite, group or file is called %q: try cpython, gvisor-1 or go/os", name)
		}
		files = append(files, slices.DeleteFunc(found, func(f file) bool { return slices.Contains(files, f) })...)
	}
	needsGvisor := func(f file) bool { return f.group.suite == "gvisor" }
	switch {
	case len(names) == 0 && r.gvisor == "":
		fmt.Println("gVisor's tests are left out: give -gvisor a directory of their binaries.")
		return slices.DeleteFunc(selectFiles(""), needsGvisor), nil
	case len(names) == 0:
		files = selectFiles("")
	case r.gvisor == "" && slices.ContainsFunc(files, needsGvisor):
		return nil, errors.New("give -gvisor a directory of gVisor's test binaries")
	}
	if r.gvisor, err = filepath.Abs(r.gvisor); err == nil && strings.HasPrefix(r.gvisor, "/tmp/") && slices.ContainsFunc(files, needsGvisor) {
		err = errors.New("each run has a /tmp of its own, so gVisor's tests must be elsewhere")
	}
	return files, err
}
