package harness

import (
	"bufio"
	"os/exec"
	"testing"
)

// StartAndAwaitLine starts a command, and returns once it has printed a line. The rest of its
// standard output is in the reader.
func StartAndAwaitLine(t testing.TB, cmd *exec.Cmd) *bufio.Reader {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatalf("start the command: %v", err)
	}
	out := bufio.NewReader(pipe)
	if line, err := out.ReadString('\n'); err != nil {
		t.Fatalf("the command printed %q, and no whole line: %v", line, err)
	}
	return out
}
