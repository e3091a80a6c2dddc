package security

import (
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestToolchainVariables(t *testing.T) {
	dir, tools := harness.Dir(t), harness.Fixture(t, "mkdir jdk hidden; echo 'echo found' >jdk/tool")
	const secret = "GOFLAGS=-ldflags=-X=main.token=decoy"
	caller := []string{
		"HOME=" + tools, "JAVA_HOME=" + tools + "/jdk", "RUSTUP_HOME=" + tools + "/hidden", "GOPATH=" + tools + "/later",
		"PYTHONPATH=" + tools + "/hidden:" + dir, "CC=cc", secret, "GOPROXY=https://example.com/decoy", "OTHER=decoy",
	}
	const names = `echo $(env | cut -d= -f1 | grep -vxE '[AL]SAN_OPTIONS|PATH|HOME|PWD|SHLVL|_|LC_ALL|USER|LOGNAME' | sort)`
	expect := func(cfg bvisor.Config, want string, warnings int) *bvisor.Sandbox {
		t.Helper()
		cfg.Dir, cfg.Environ, cfg.Hide = dir, caller, []string{tools + "/hidden"}
		sb := harness.New(t, cfg)
		harness.SameLines(t, want+"\n", harness.Bash(t, sb, names))
		if len(sb.Warnings()) != warnings {
			t.Errorf("the warnings are %v", sb.Warnings())
		}
		return sb
	}
	sb := expect(bvisor.Config{}, "CC GOPATH JAVA_HOME PYTHONPATH", 1)
	harness.SameLines(t, "found\n", harness.Bash(t, sb, `sh "$JAVA_HOME/tool"`))
	if w := sb.Warnings()[0]; !strings.Contains(w.Message, "GOFLAGS") || strings.Contains(w.Message, "decoy") || !w.Absent {
		t.Errorf("the warning is %+v", w)
	}
	expect(bvisor.Config{Strict: true}, "CC GOPATH PYTHONPATH", 1)
	expect(bvisor.Config{Env: []string{secret, caller[2]}}, "CC GOFLAGS GOPATH JAVA_HOME PYTHONPATH RUSTUP_HOME", 0)
	expect(bvisor.Config{InheritEnv: true}, "CC GOFLAGS GOPATH GOPROXY JAVA_HOME OTHER PYTHONPATH RUSTUP_HOME", 0)
	if harness.Setting() == harness.Root {
		expect(bvisor.Config{User: "54321"}, "CC PYTHONPATH", 1)
	}
}
