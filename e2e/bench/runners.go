package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// environment is the same for every runner, and leaves out version managers' wrappers.
var environment = []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/nonexistent", "LANG=C.UTF-8"}

// A runner is what goes in front of a command line to run it in some way.
type runner struct {
	name   string
	prefix []string
}

func (r runner) run(argv ...string) (string, error) {
	argv = slices.Concat(r.prefix, argv)
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w: %s", r.name, err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}

func output(argv ...string) string {
	text, err := exec.Command(argv[0], argv[1:]...).Output()
	if err != nil {
		return "not installed\n"
	}
	return string(text)
}

func bubblewrap() runner {
	here, _ := os.Getwd()
	return runner{"bubblewrap", []string{
		"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp",
		"--overlay-src", here, "--tmp-overlay", here, "--chdir", here,
	}}
}

// runners returns native, bVisor, and the rivals that work in this setting.
func runners() []runner {
	here, _ := os.Getwd()
	all := []runner{{name: "native"}, {"bVisor", []string{*cli, "--"}}}
	if !*rivals {
		return all
	}
	for _, r := range []runner{
		bubblewrap(),
		{"gVisor", []string{*runsc, "--network=none", "--ignore-cgroups", "do", "--cwd", here}},
		{"proot", []string{"proot", "-r", "/", "-w", here}},
	} {
		if _, err := r.run("/bin/true"); err != nil {
			fmt.Printf("left out, %.160q\n", err)
		} else {
			all = append(all, r)
		}
	}
	return all
}
