package bvisor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/environ"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// noLeakCheck turns off the check that AddressSanitizer makes at exit, which needs ptrace and so would fail every program.
// It reads the option from two variables, so a guest can set either for its own ends.
const noLeakCheck = "detect_leaks=0"

// baseEnvironment returns what every command of a sandbox starts with.
func baseEnvironment(c *Config, id identity, toolchain []string) ([]string, error) {
	env := []string{"PATH=" + defaultPath, "ASAN_OPTIONS=" + noLeakCheck, "LSAN_OPTIONS=" + noLeakCheck}
	if home := c.home(); home != "" {
		env = append(env, "HOME="+home)
	}
	for _, entry := range c.Environ {
		name, _, valid := strings.Cut(entry, "=")
		if valid && name != "" && name != "PWD" && (c.InheritEnv || environ.Basic(name) && (c.Root == "" || !environ.NamesFiles(name))) {
			env = append(env, entry)
		}
	}
	if id.account != nil {
		env = append(env, id.environment(identityOf(account.Caller()).cred)...)
	}
	return mergeEnvironment(env, toolchain, c.Env)
}

// mergeEnvironment joins lists of entries. The last value of each name wins.
func mergeEnvironment(lists ...[]string) (merged []string, err error) {
	position := map[string]int{}
	for _, entry := range slices.Concat(lists...) {
		name, _, valid := strings.Cut(entry, "=")
		if !valid || name == "" || strings.ContainsRune(entry, 0) {
			return nil, fmt.Errorf("the environment entry for %q is not NAME=value, or has a NUL byte", name)
		}
		if i, seen := position[name]; seen {
			merged[i] = entry
			continue
		}
		position[name] = len(merged)
		merged = append(merged, entry)
	}
	return merged, nil
}

func lookUpVariable(env []string, name string) string {
	for _, entry := range env {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}
