package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/bvisor/bvisor"
)

// inSandbox times a script in a new sandbox of the first engine.
func inSandbox(script string) (took time.Duration, err error) {
	err = withSandbox(engines[0], func(sb *bvisor.Sandbox) error {
		res, err := sb.Bash(context.Background(), script)
		if err == nil && res.ExitCode != 0 {
			err = fmt.Errorf("status %d: %s", res.ExitCode, res.Stderr)
		}
		if err == nil {
			took, err = readStopwatch(string(res.Stdout), nil)
		}
		return err
	})
	return took, err
}

// python times a program, with n set, after setup.
func python(setup, program string) func(n int) (time.Duration, error) {
	return func(n int) (time.Duration, error) {
		return inSandbox(fmt.Sprintf("python3 - <<'END'\nimport os, subprocess, threading, time\nn = %d\n%s\nbegan = time.monotonic()\n%s\n"+
			"print(int((time.monotonic() - began) * 1e6))\nEND", n, setup, program))
	}
}

var sizes = []struct {
	name  string
	usual int
	run   func(n int) (time.Duration, error)
}{
	{"files in one directory: create, list, remove", 10000, python(`os.mkdir("d")`, `
for i in range(n): os.close(os.open(f"d/{i}", os.O_CREAT))
for name in os.listdir("d"): os.unlink("d/" + name)`)},
	{"host files changed", 1000, python(
		`names = [d + "/" + f for d, _, files in os.walk("repo") if ".git" not in d for f in files][:n]; assert len(names) == n`,
		`for name in names: os.close(os.open(name, os.O_WRONLY | os.O_TRUNC))`)},
	{"path depth: 2,000 stats", 20, python(`path = "/".join("d" * n); os.makedirs(path)`, `for _ in range(2000): os.stat(path)`)},
	{"processes alive at once", 100, python(`ready, out = os.pipe(); never, _ = os.pipe(); children = []`, `
for _ in range(n): children.append(subprocess.Popen(["/bin/sh", "-c", "echo; read x"], stdin=never, stdout=out)); os.read(ready, 1)
for child in children: child.kill(); child.wait()`)},
	{"processes started in one burst", 100, func(n int) (time.Duration, error) {
		return inSandbox(stopwatch(fmt.Sprintf(`for i in $(seq %d); do sleep 60 & done; kill $(jobs -p); wait`, n)))
	}},
	// One is woken at a time: woken together, they fight for Python's global lock even natively.
	{"threads alive at once", 100, python(`threading.stack_size(1 << 16); gates = [threading.Event() for _ in range(n)]`, `
threads = [threading.Thread(target=lambda g: (os.stat("/"), g.wait()), args=[g]) for g in gates]
for t in threads: t.start()
for t, g in zip(threads, gates): g.set(); t.join()`)},
	{"sandboxes alive at once", 30, func(n int) (time.Duration, error) { return timed(func() error { return nest(n) })() }},
}

// nest starts n sandboxes, runs a command in each, and only then closes them.
func nest(n int) error {
	if n == 0 {
		return nil
	}
	return withSandbox(engines[0], func(sb *bvisor.Sandbox) error { return errors.Join(runTrue(sb), nest(n-1)) })
}

func measureScaling() error {
	if !wanted("scaling") {
		return nil
	}
	header("Scaling, "+engines[0], "Usual size", "Time", "At ten times the size", "Growth")
	for _, s := range sizes {
		times, err := medians(3, func() (time.Duration, error) { return s.run(s.usual) },
			func() (time.Duration, error) { return s.run(10 * s.usual) })
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		row(s.name, fmt.Sprint(s.usual), ms(times[0]), ms(times[1]), ratio(times[1], times[0]))
	}
	return nil
}

// measureStalls shows what opening a large host file for writing costs, and whom.
func measureStalls() error {
	if !wanted("copy-up") {
		return nil
	}
	if _, err := (runner{name: "dd"}).run("dd", "if=/dev/zero", "of=large", "bs=1M", "count=1024"); err != nil {
		return err
	}
	defer func() { _ = os.Remove("large") }()
	header("A 1 GB host file, "+engines[0], "Time")
	for _, step := range [][2]string{
		{"open for writing", stopwatch(": >>large")},
		{"open with O_TRUNC", stopwatch(": >large")},
		{"the slowest stat by another process meanwhile", `{ sleep 0.05; : >>large; : >done; } & slowest=0
			for ((last = ${EPOCHREALTIME/./}; ; last = now)); do
				[ -e done ] && break
				now=${EPOCHREALTIME/./}; (( now - last > slowest )) && slowest=$((now - last))
			done; echo $slowest`},
	} {
		times, err := medians(3, func() (time.Duration, error) { return inSandbox(step[1]) })
		if err != nil {
			return err
		}
		row(step[0], ms(times[0]))
	}
	return nil
}
