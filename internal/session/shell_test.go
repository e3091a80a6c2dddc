package session

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A script can end by itself just before the signals that were to end it arrive.
func TestBashOutlivesALateSignal(t *testing.T) {
	language := Shell("bash")
	args, env := language.command()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = t.TempDir(), env, &syscall.SysProcAttr{Setsid: true}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = in.Close(), cmd.Wait() }()
	replies := bufio.NewScanner(out)
	ask := func(text string, id uint64) {
		t.Helper()
		_, _ = io.WriteString(in, text)
		for replies.Scan() {
			if r, ok := parseReply(replies.Bytes()); ok && r.id == id {
				return
			}
		}
		t.Fatalf("bash ended before reply %d", id)
	}
	awaitIdle := func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if err != nil || bytes.Contains(status, []byte("State:\tZ")) ||
				bytes.Contains(status, []byte("State:\tS")) && bytes.Contains(status, []byte("ShdPnd:\t0000000000000000")) {
				return
			}
		}
	}
	ask(language.setUp(1), 1)
	ask(": "+quote(strings.Repeat("\n: >spilt", 200))+language.ping(2), 2)
	ask(language.ping(3), 3)
	for _, signal := range language.signals(true) {
		awaitIdle()
		_ = cmd.Process.Signal(signal)
	}
	awaitIdle()
	// The signal may cost it what it has read, which is a kilobyte at most.
	ask(strings.Repeat(language.ping(4), 100)+language.ping(5), 5)
	if left, _ := os.ReadDir(cmd.Dir); len(left) > 0 {
		t.Errorf("bash ran a part of an earlier request: %v", left)
	}
}
