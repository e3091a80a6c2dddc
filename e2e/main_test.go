// Package e2e tests bVisor from outside, through its API and its command, with
// real programs on the real kernel.
package e2e

import (
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A comparison is a script that must print the same in a sandbox as outside.
type comparison struct {
	name   string
	tools  []string
	setup  string // Run on the host, to make the files that script starts with.
	script string
}

const (
	partsLinks = "a change parts a host file from its other names"
	remakesDir = "a host directory is made anew when it is moved"
)

// userOverlayDiffers has the comparisons that overlayfs cannot pass in a user namespace, each with the reason.
var userOverlayDiffers = map[string]string{
	"sed -i": partsLinks, "hard links": partsLinks, "the working directory follows a rename": remakesDir,
	"inode numbers are stable": "a host file gets another at its first change",
}

// kernelEngineNeeds has the comparisons that overlayfs on a tmpfs cannot pass before some Linux 6.
var kernelEngineNeeds = map[string]int{
	"extended attributes": harness.TmpfsXattrs, "an attribute through a read-only descriptor": harness.TmpfsXattrs, "O_TMPFILE": 10,
}

func compareAll(t *testing.T, comparisons []comparison) {
	for _, c := range comparisons {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			harness.Require(t, c.tools...)
			if why := userOverlayDiffers[c.name]; why != "" {
				harness.NotInUserOverlay(t, why)
			}
			if minor, found := kernelEngineNeeds[c.name]; found {
				harness.KernelEngineNeeds(t, minor, "this")
			}
			if harness.Compare(t, c.setup, c.script) == "" {
				t.Error("the script prints nothing to compare")
			}
		})
	}
}

// python returns shell text that runs a Python program.
func python(program string) string { return "python3 -I -B -c " + harness.Quote(program) + "\n" }

// heredoc returns shell text that writes a file.
func heredoc(name, content string) string {
	return "cat >" + name + " <<'END_OF_FILE'\n" + content + "\nEND_OF_FILE\n"
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
