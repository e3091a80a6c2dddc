package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// fixtureScript makes the host files that the workloads use.
const fixtureScript = `set -e
printf '#include <stdio.h>\nint main(void) { puts("hello"); }\n' >hello.c
cp -rL "$(go env GOROOT)/src" repo
chmod -R u+w repo
find repo -type f | sort | head -1300 | tar cf files.tar -T -
cd repo
git init -q
git add -A
git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm files
sleep 1
git status >/dev/null`

func makeFixtures(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	cmd := exec.Command("bash", "-c", fixtureScript)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	return cmd.Run()
}

var workloads = []struct{ name, goal, script string }{
	{"Python importing seven stdlib packages", "1.5", `python3 -c 'import asyncio, json, argparse, logging, unittest, http.client, decimal'`},
	{"Node starting", "1.1", `node -e 0`},
	{"gcc, one small file", "2.0", `gcc hello.c -o hello && rm hello`},
	{"200 times fork and exec", "1.7", `i=0; while [ $i -lt 200 ]; do /bin/true; i=$((i+1)); done`},
	{"git status, 11,000 files", "7", `git -C repo --no-optional-locks status >/dev/null`},
	{"grep -r over Go's src/cmd", "6", `grep -r 'no such text anywhere' repo/cmd || [ $? = 1 ]`},
	{"untar 1,300 files and remove them", "1.9", `mkdir out && tar xf files.tar -C out && rm -r out`},
	{"100,000 small writes through a pipe", "1.1", `dd if=/dev/zero bs=16 count=100000 status=none | cat >/dev/null`},
}

// stopwatch has the shell time a script, so that no runner's start-up is counted.
func stopwatch(script string) string {
	return "set -e; began=$EPOCHREALTIME\n" + script + "\necho $(( ${EPOCHREALTIME/./} - ${began/./} ))"
}

func readStopwatch(text string, err error) (time.Duration, error) {
	if err != nil {
		return 0, err
	}
	micros, err := strconv.Atoi(strings.TrimSpace(text))
	return time.Duration(micros) * time.Microsecond, err
}

func measureWorkloads() error {
	all := runners()
	titles := []string{"Time over native", "Native", "Goal"}
	for _, r := range all[1:] {
		titles = append(titles, r.name)
	}
	header(titles...)
	for _, w := range workloads {
		if !wanted(w.name) {
			continue
		}
		var trials []trial
		for _, r := range all {
			trials = append(trials, func() (time.Duration, error) { return readStopwatch(r.run("bash", "-c", stopwatch(w.script))) })
		}
		times, err := medians(*rounds, trials...)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		cells := []string{w.name, ms(times[0]), w.goal}
		for _, took := range times[1:] {
			cells = append(cells, ratio(took, times[0]))
		}
		row(cells...)
	}
	return nil
}
