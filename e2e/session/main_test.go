// Package session tests what keeps state between calls: shell sessions, interpreters and recent output.
package session

import (
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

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

func contains(t testing.TB, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want %q in it", what, got, want)
	}
}

// running returns the command lines of the sandbox's processes that start with prefix.
func running(t testing.TB, sb *bvisor.Sandbox, prefix string) string {
	t.Helper()
	tree, err := sb.Tree()
	must(t, err)
	var found []string
	for actor := range tree.All() {
		if line := strings.Join(actor.Args, " "); strings.HasPrefix(line, prefix) {
			found = append(found, line)
		}
	}
	return strings.Join(found, ", ")
}

// onWrite calls a function at each write.
type onWrite func([]byte)

func (f onWrite) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}
