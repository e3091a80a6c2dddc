package bvisor

import (
	"context"
	"os/exec"
	"sync"
)

// Bash runs a script with bash, or with sh where there is no bash, and returns what it did.
//
// A command that fails, times out or reaches a limit is data, not an error. If ctx ends, all that
// the script started is killed, and Bash returns the result so far along with ctx's error. The same
// goes if the sandbox ends. Processes left in the background live on; their later output is discarded.
func (s *Sandbox) Bash(ctx context.Context, script string) (*Result, error) {
	cmd := s.Shell(ctx, script)
	_, err := cmd.Output()
	if cmd.Result == nil {
		return nil, err
	}
	return cmd.Result, cmd.interruption
}

// Shell prepares the command that Bash runs, for when its streams or settings are wanted.
func (s *Sandbox) Shell(ctx context.Context, script string) *Cmd {
	return s.Command(ctx, s.shell(), scriptArguments(script)...)
}

func (s *Sandbox) shell() string {
	if !s.tree.Places.HasRoot() {
		return hostShell()
	}
	// Guests may have installed bash by now.
	for _, name := range []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"} {
		if _, err := s.Stat(name); err == nil {
			return name
		}
	}
	return "/bin/sh"
}

var hostShell = sync.OnceValue(func() string {
	for _, name := range []string{"/bin/bash", "bash"} {
		if found, err := exec.LookPath(name); err == nil {
			return found
		}
	}
	return "/bin/sh"
})

// maxArgument is the longest argument that Linux passes to a program.
const maxArgument = 128<<10 - 1

// scriptArguments returns a shell's arguments. A script too long for one goes in pieces.
func scriptArguments(script string) []string {
	if len(script) <= maxArgument {
		return []string{"-c", script}
	}
	args := []string{"-c", `eval "set --; $(printf %s "$@")"`, "bash"}
	for ; len(script) > maxArgument; script = script[maxArgument:] {
		args = append(args, script[:maxArgument])
	}
	return append(args, script)
}
