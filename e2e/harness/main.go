// Package harness runs a package's tests once for each engine in each setting
// that it can run in, and holds the helpers that black-box tests share.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
// Each run has a new home directory. It may be unable to read the source tree,
// so tests embed their data. These variables change what happens:
//
//	BVISOR_TEST_SETTINGS  a subset of root,user,container,bare
//	BVISOR_TEST_ENGINES   a subset of portable,kernel; by default the first, or see InBothEngines
//	BVISOR_TEST_CLI       a bvisor binary to test, instead of building one
//	BVISOR_TEST_DIR       where fixtures go, instead of /var/tmp
//	BVISOR_TEST_NO_SKIP   a missing tool is a failure
//	BVISOR_TEST_CC        a C compiler to use instead of gcc
//	BVISOR_TEST_CGROUPS   being unable to make a cgroup is a failure
//	BVISOR_SOAK           run the full-size load tests
package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness/setting"
)

// The values of Setting.
const (
	Root      = setting.Root
	User      = setting.User
	Container = setting.Container
)

// bare names the run that WithLayersOff adds.
const bare = "bare"

// What Main tells each run.
const (
	envSetting   = "BVISOR_TEST_RUN_SETTING"
	envEngine    = "BVISOR_TEST_RUN_ENGINE"
	envLayersOff = "BVISOR_TEST_RUN_LAYERS_OFF"
	envScratch   = "BVISOR_TEST_RUN_SCRATCH"
)

// An Option changes what Main runs.
type Option int

const (
	// WithLayersOff adds the run "bare", in which Config and Flags turn off every
	// optional layer. Its setting is root where possible, and otherwise user.
	WithLayersOff Option = iota
	// InBothEngines adds the kernel engine's runs, even if BVISOR_TEST_ENGINES does not ask for them.
	InBothEngines
)

// Setting returns Root, User or Container. It is empty in the process that
// only starts the runs.
func Setting() string { return os.Getenv(envSetting) }

// LayersOff reports whether this is the run that WithLayersOff adds.
func LayersOff() bool { return os.Getenv(envLayersOff) != "" }

// Flags returns the command-line flags that match Config.
func Flags() []string {
	flags := slices.Clone(currentEngine().flags)
	if LayersOff() {
		flags = append(flags, "--without", "landlock,namespaces,cgroups")
	}
	return flags
}

// Main runs the tests once for each pair of engine and setting, and exits.
func Main(m *testing.M, options ...Option) {
	setting.Enter()
	flag.Parse()
	// The fuzzer must stay where go test put it, to reach its corpus.
	if Setting() != "" || flagSet("test.list") || flagSet("test.fuzz") {
		os.Exit(m.Run())
	}
	engineList := os.Getenv("BVISOR_TEST_ENGINES")
	if engineList == "" && !slices.Contains(options, InBothEngines) {
		engineList = Portable
	}
	if err := runAll(engineList, slices.Contains(options, WithLayersOff)); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(0)
}

func flagSet(name string) bool { return flag.Lookup(name).Value.String() != "" }

func runAll(engineList string, layersOff bool) (err error) {
	runs, err := chooseRuns(engines, engineList, os.Getenv("BVISOR_TEST_SETTINGS"), layersOff)
	if err != nil {
		return err
	}
	scratch, err := setting.Scratch()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, setting.RemoveAll(scratch)) }()
	// go test builds in a directory that only its own user can enter.
	binary := filepath.Join(scratch, filepath.Base(os.Args[0]))
	if err := setting.CopyProgram(binary, "/proc/self/exe"); err != nil {
		return err
	}
	if err := provideCLI(filepath.Join(scratch, "bvisor")); err != nil {
		fmt.Println(err) // Only the tests that need it fail.
	}
	for _, r := range runs {
		status, runErr := runOne(r, scratch, binary)
		if runErr == nil && status != 0 {
			runErr = fmt.Errorf("exit status %d", status)
		}
		if runErr != nil {
			err = errors.Join(err, fmt.Errorf("FAIL in setting %s, engine %s: %w", r.setting, r.engine, runErr))
		}
		if status > 128 { // Interrupted: whoever did it wants no more runs.
			break
		}
	}
	return err
}

func runOne(r run, scratch, binary string) (int, error) {
	// These also have the form of configuration lines, by which benchstat groups.
	label := fmt.Sprintf("engine: %s\nsetting: %s", r.engine, r.setting)
	name := r.setting
	if r.setting == bare {
		if name = Root; setting.Check(Root, scratch) != nil {
			name = User
		}
	}
	if err := setting.Check(name, scratch); err != nil {
		fmt.Printf("%s (skipped, %v)\n", label, err)
		return 0, nil
	}
	fmt.Println(label)
	args := slices.DeleteFunc(slices.Clone(os.Args[1:]), func(arg string) bool {
		// These name files in go test's private directory.
		return strings.HasPrefix(arg, "-test.testlogfile") ||
			name == User && (strings.HasPrefix(arg, "-test.gocoverdir") || strings.HasPrefix(arg, "-test.coverprofile"))
	})
	cmd, err := setting.Command(name, scratch, append([]string{binary}, args...)...)
	if err != nil {
		return 0, err
	}
	cmd.Env = append(cmd.Env, envSetting+"="+name, envEngine+"="+r.engine, envScratch+"="+scratch)
	if r.setting == bare {
		cmd.Env = append(cmd.Env, envLayersOff+"=1")
	}
	// A run starts with nothing that an earlier one left in its home.
	status, err := setting.Run(cmd)
	return status, errors.Join(err, setting.RemoveAll(filepath.Join(scratch, name)))
}

// provideCLI builds the command before any setting is entered, since a setting
// may reach neither the sources nor the module cache.
func provideCLI(path string) error {
	if given := os.Getenv("BVISOR_TEST_CLI"); given != "" {
		return setting.CopyProgram(path, given)
	}
	build := exec.Command("go", "build", "-o", path, "github.com/bvisor/bvisor/cmd/bvisor")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w\n%s", err, out)
	}
	return os.Chmod(path, 0o755)
}
