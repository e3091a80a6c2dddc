package harness

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
)

// The values of Engine.
const (
	Portable = string(bvisor.PortableEngine)
	Kernel   = string(bvisor.KernelEngine)
)

// An engine is one implementation of the sandbox's filesystem.
type engine struct {
	name     string
	settings []string // those that it can run in

	// These select the engine, in the library and in the command. The default needs neither.
	configure func(*bvisor.Config)
	flags     []string
}

var allSettings = []string{Root, User, Container, bare}

var engines = []engine{
	{name: Portable, settings: allSettings},
	{
		name: Kernel, settings: []string{Root, User}, flags: []string{"--engine", Kernel},
		configure: func(cfg *bvisor.Config) { cfg.Engine = cmp.Or(cfg.Engine, bvisor.KernelEngine) },
	},
}

// PortableOnly skips a test under the kernel engine. why says which of its differences is in the way.
func PortableOnly(t testing.TB, why string) {
	t.Helper()
	if Engine() == Kernel {
		t.Skip("not under the kernel engine: " + why)
	}
}

// UserOverlay reports whether this run's overlays are mounted in a user namespace, where overlayfs can do less.
func UserOverlay() bool { return Engine() == Kernel && Setting() == User }

// NotInUserOverlay skips a test in such a run. why says which of its differences is in the way.
func NotInUserOverlay(t testing.TB, why string) {
	t.Helper()
	if UserOverlay() {
		t.Skip("not under the kernel engine as a user: " + why)
	}
}

// TmpfsXattrs is the Linux 6 since which a tmpfs has user.* attributes, and an ordinary user the kernel engine.
const TmpfsXattrs = 6

// KernelEngineBefore reports whether this run is the kernel engine's, on a Linux that is older than 6.minor.
func KernelEngineBefore(minor int) bool {
	var names unix.Utsname
	var release [2]int
	_ = unix.Uname(&names)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(names.Release[:]), "%d.%d", &release[0], &release[1])
	return Engine() == Kernel && slices.Compare(release[:], []int{6, minor}) < 0
}

// KernelEngineNeeds skips a test in such a run.
func KernelEngineNeeds(t testing.TB, minor int, what string) {
	t.Helper()
	if KernelEngineBefore(minor) {
		t.Skipf("under the kernel engine, %s takes Linux 6.%d", what, minor)
	}
}

// KernelOnly skips a test of what only the kernel engine has.
func KernelOnly(t testing.TB) {
	t.Helper()
	if Engine() != Kernel {
		t.Skip("it is about the kernel engine")
	}
}

// KernelRefuses reports whether this run is the kernel engine's, which must then refuse cfg for a reason
// with these words in it. Asked for auto, it must give the portable engine for that reason.
func KernelRefuses(t testing.TB, cfg bvisor.Config, reason string) bool {
	t.Helper()
	if Engine() != Kernel {
		return false
	}
	sb, err := bvisor.New(Context(t), WithEngine(cfg))
	if err == nil {
		_ = sb.Close()
	}
	if !errors.Is(err, bvisor.ErrEngine) || !strings.Contains(err.Error(), reason) {
		t.Fatalf("New: %v, want a refusal of the kernel engine with %q", err, reason)
	}
	cfg.Engine = bvisor.AutoEngine
	if got := New(t, cfg).Engine(); got.Engine != bvisor.PortableEngine {
		t.Fatalf("auto has chosen %+v", got)
	}
	return true
}

// StoreDir returns a new, empty directory for Config.StoreDir. The kernel engine needs one in memory.
func StoreDir(t testing.TB) string {
	t.Helper()
	if Engine() != Kernel {
		return Dir(t)
	}
	dir, err := os.MkdirTemp("/dev/shm", "bvisor-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// ByEngine returns the value that goes with this run's engine.
func ByEngine[T any](portable, kernel T) T {
	if Engine() == Kernel {
		return kernel
	}
	return portable
}

// Engine returns the name of this run's engine. It is empty in the process that
// only starts the runs.
func Engine() string { return os.Getenv(envEngine) }

func currentEngine() engine {
	for _, e := range engines {
		if e.name == Engine() {
			return e
		}
	}
	return engine{}
}

// WithEngine returns cfg with this run's engine selected.
func WithEngine(cfg bvisor.Config) bvisor.Config {
	if configure := currentEngine().configure; configure != nil {
		configure(&cfg)
	}
	return cfg
}

// A run is one pass over a package's tests.
type run struct{ engine, setting string }

// chooseRuns pairs each listed engine with the listed settings that it can run in.
func chooseRuns(known []engine, engineList, settingList string, layersOff bool) ([]run, error) {
	var names []string
	for _, e := range known {
		names = append(names, e.name)
	}
	chosen, err := choose("BVISOR_TEST_ENGINES", engineList, names)
	if err != nil {
		return nil, err
	}
	settings, err := choose("BVISOR_TEST_SETTINGS", settingList, allSettings)
	if err != nil {
		return nil, err
	}
	var runs []run
	for _, name := range chosen {
		for _, setting := range settings {
			if slices.Contains(known[slices.Index(names, name)].settings, setting) {
				runs = append(runs, run{name, setting})
			}
		}
	}
	if len(runs) == 0 {
		return nil, fmt.Errorf("no engine of BVISOR_TEST_ENGINES=%s can run in BVISOR_TEST_SETTINGS=%s", engineList, settingList)
	}
	return slices.DeleteFunc(runs, func(r run) bool { return r.setting == bare && !layersOff }), nil
}

// choose returns the names in a variable's list, or all that are known if it is empty.
func choose(variable, list string, known []string) ([]string, error) {
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	if len(names) == 0 {
		return known, nil
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s names %q: choose from %s", variable, name, strings.Join(known, ", "))
		}
	}
	return names, nil
}
