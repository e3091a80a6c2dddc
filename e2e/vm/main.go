// Command vm runs tests on Debian 12's kernel under QEMU, for x86-64 and arm64, with cgroup v2
// alone and Yama scope 1. Run it from the top of the repository; docs/testing.md has the details.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// options are the flags.
type options struct {
	architectures, packages, settings list
	engines                           setting.Engines

	run, skip, script, cache, logs string
	timeout                        time.Duration
}

// list is a flag whose value has commas between its items.
type list []string

func (l *list) String() string     { return strings.Join(*l, ",") }
func (l *list) Set(s string) error { *l = strings.Split(s, ","); return nil }

func parseFlags() (*options, error) {
	cache, _ := os.UserCacheDir() // Without one, the cache is under the working directory.
	o := &options{architectures: list{"amd64", "arm64"}, packages: list{"e2e", "e2e/security", "e2e/limits"}, engines: setting.AllEngines()}
	flag.Var(&o.architectures, "arch", "the `architectures` to boot, one after the other")
	flag.Var(&o.packages, "pkg", "the `packages` to test")
	flag.Var(&o.settings, "setting", "the `settings` to test each in, instead of its usual one")
	flag.Var(&o.engines, "engines", "the `engines` to test each under")
	flag.StringVar(&o.run, "run", "", "run only the tests that match this `pattern`")
	flag.StringVar(&o.skip, "skip", repetitive, "leave out the tests that match this `pattern`")
	flag.StringVar(&o.script, "sh", "", "run this bash `script` as root instead of tests, with bvisor and as on its PATH")
	flag.StringVar(&o.cache, "cache", filepath.Join(cache, "bvisor-vm"), "the `directory` that keeps kernels and root disks")
	flag.StringVar(&o.logs, "logs", "dist/vm", "the `directory` for the logs")
	flag.DurationVar(&o.timeout, "timeout", time.Hour, "the longest that one package may take in one setting")
	flag.Parse()
	if flag.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	for _, name := range o.architectures {
		if machines[name] == nil {
			return nil, fmt.Errorf("no architecture is called %q: choose amd64 or arm64", name)
		}
	}
	for _, name := range o.settings {
		if !slices.Contains(allSettings, name) {
			return nil, fmt.Errorf("no setting is called %q: choose from %s", name, &allSettings)
		}
	}
	if len(planJobs(o)) == 0 {
		return nil, errors.New("the kernel engine runs only in the settings root, user and delegated")
	}
	return o, nil
}

func main() {
	o, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "vm:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	failed := false
	for _, name := range o.architectures {
		if ctx.Err() != nil {
			break
		}
		began := time.Now()
		if err := test(ctx, machines[name], o); err != nil {
			fmt.Printf("FAIL %s in %v: %v\n", name, time.Since(began).Round(time.Second), err)
			failed = true
		} else {
			fmt.Printf("PASS %s in %v\n", name, time.Since(began).Round(time.Second))
		}
	}
	if failed || ctx.Err() != nil {
		os.Exit(1)
	}
}

func test(ctx context.Context, m *machine, o *options) error {
	if err := m.checkTools(); err != nil {
		return err
	}
	jobs := planJobs(o)
	system, err := provideSystem(ctx, m, o.cache)
	if err != nil {
		return fmt.Errorf("make the Debian system: %w", err)
	}
	work, err := os.MkdirTemp("", "bvisor-vm-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	ramDisk, err := buildRAMDisk(ctx, m, system, jobs, o, work)
	if err != nil {
		return err
	}
	logs := filepath.Join(o.logs, m.arch)
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return err
	}
	vm, err := m.start(ctx, system, ramDisk, filepath.Join(logs, "console.log"))
	if err != nil {
		return err
	}
	go serveCompiler(ctx, vm.compiler, m.gcc, work)
	err = follow(vm.events, jobs, m.arch, logs, o)
	err = errors.Join(err, vm.stop())
	state := vm.qemu.ProcessState
	fmt.Printf("     %s took %v of CPU to emulate\n", m.arch, (state.UserTime() + state.SystemTime()).Round(time.Second))
	if err != nil {
		return fmt.Errorf("%w (the logs are in %s)", err, logs)
	}
	return nil
}

// command runs a program in dir, with env added to its environment, and returns its output.
func command(ctx context.Context, dir string, env []string, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, &stderr)
	}
	return string(out), nil
}
