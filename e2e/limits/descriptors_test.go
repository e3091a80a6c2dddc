package limits

import (
	"bytes"
	"encoding/binary"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

const showFileLimit = "ulimit -Sn; ulimit -Hn"

// Go raises its own soft limit, and the CLI's init starts before most of the CLI has.
func TestGuestsGetTheCallersFileLimit(t *testing.T) {
	want := harness.Native(t, "/", "ulimit -Sn 300; "+showFileLimit)
	cli := harness.Command(t, "sh", "-c", showFileLimit)
	out, err := exec.Command("sh", append([]string{"-c", `ulimit -Sn 300; exec "$@"`, "sh"}, cli.Args...)...).CombinedOutput()
	if err != nil || string(out) != want {
		t.Errorf("got %q and %v, want %q", out, err, want)
	}
}

func TestServedGuestsGetTheCallersFileLimit(t *testing.T) {
	server := exec.CommandContext(harness.Context(t), "sh", "-c", `ulimit -Sn 300; exec "$0" serve`, harness.CLI(t))
	in, _ := server.StdinPipe()
	out, _ := server.StdoutPipe()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = in.Close(), server.Wait() }()
	for _, header := range []string{
		`{"id": 1, "op": "new", "sandbox": 1, "config": {}}`,
		`{"id": 2, "op": "run", "sandbox": 1, "script": "echo \"<$(ulimit -Sn)>\"", "output": 1}`,
	} {
		_, _ = in.Write(append(binary.BigEndian.AppendUint64(nil, uint64(len(header))<<32), header...))
	}
	var got []byte
	for answer, chunk := regexp.MustCompile(`<\d+>|"error"`), make([]byte, 4096); !answer.Match(got); {
		n, err := out.Read(chunk)
		if got = append(got, chunk[:n]...); err != nil {
			break
		}
	}
	if !bytes.Contains(got, []byte("<300>")) {
		t.Errorf("the server sent %q", got)
	}
}

func TestGuestsGetTheFileLimitOfTheEmbeddersChildren(t *testing.T) {
	var before syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &before); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &before) }()
	first := harness.New(t, bvisor.Config{})
	for _, soft := range []uint64{0, 500, before.Max, before.Max - 1} {
		if soft != 0 {
			if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: soft, Max: before.Max}); err != nil {
				t.Fatal(err)
			}
		}
		want := strings.Fields(harness.Native(t, "/", showFileLimit))
		for name, sb := range map[string]*bvisor.Sandbox{"an earlier": first, "a new": harness.New(t, bvisor.Config{})} {
			if sb == first && soft == before.Cur && soft == before.Max-1 {
				continue // only package syscall knows that the value which it chose has been set again
			}
			if got := strings.Fields(harness.Bash(t, sb, showFileLimit)); !slices.Equal(got, want) {
				t.Errorf("after setting %d, %s sandbox gave %q, want %q", soft, name, got, want)
			}
		}
	}
}
