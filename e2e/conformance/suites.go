package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// A group is the files that share a score.
type group struct {
	name, suite string
	threshold   float64
	// lenient leaves out of the score the cases that miss only because the policy blocks a call.
	lenient bool
	files   string
}

var groups = []group{
	{"cpython-1", "cpython", 99.5, false, "os posix shutil tempfile pathlib glob fileio fcntl mmap pty select tarfile subprocess"},
	{"cpython-2", "cpython", 98, false, "signal threading socket asyncio multiprocessing_fork multiprocessing_forkserver"},
	{"go", "go", 99, false, "os os/exec os/signal syscall path/filepath io/fs net"},
	{"gvisor-1", "gvisor", 99, false, `read write open open_create creat stat lseek dup fcntl pipe mkdir unlink rename link
		symlink getdents chdir chmod access truncate utimes fork wait exit kill processes poll select epoll eventfd brk uname`},
	{"gvisor-2", "gvisor", 95, true, `exec ioctl pty inotify xattr statfs mmap futex proc splice fallocate aio
		socket tcp_socket socket_inet_loopback socket_ip_tcp_generic_loopback socket_stream_local socket_unix_pair
		socket_unix_stream socket_unix_seqpacket_local socket_unix_dgram_local socket_unix_unbound_abstract
		socket_unix_unbound_filesystem socket_unix_unbound_dgram socket_unix_unbound_seqpacket socket_unix_unbound_stream`},
}

// A program runs the cases of one file.
type program struct {
	dir      string
	contents []string // the files whose change makes a saved native result stale
	list     []string // the command that names the cases
	names    func(listing string) []string
	command  func(cases []string) []string
	parse    parser
}

// prepare finds or builds the program for a file.
func (r *runner) prepare(suite, file string) (*program, error) {
	switch suite {
	case "cpython":
		return preparePython(r.scratch, "test.test_"+file, r.python)
	case "go":
		return prepareGo(r.scratch, file)
	}
	return prepareGtest(filepath.Join(r.gvisor, file+"_test"))
}

//go:embed driver.py
var driver []byte

func preparePython(scratch, module, python string) (*program, error) {
	script := filepath.Join(scratch, module+"-driver.py")
	if err := os.WriteFile(script, driver, 0o644); err != nil {
		return nil, err
	}
	return &program{
		dir:      "/tmp",
		contents: []string{python, script},
		list:     []string{python, script, module},
		names: func(listing string) (names []string) {
			for line := range strings.Lines(listing) {
				if e, ok := parsePython(line); ok {
					names = append(names, e.name)
				}
			}
			return names
		},
		command: func(cases []string) []string { return append([]string{python, script, module}, cases...) },
		parse:   parsePython,
	}, nil
}

func prepareGo(scratch, pkg string) (*program, error) {
	binary := filepath.Join(scratch, strings.ReplaceAll(pkg, "/", "_")+".test")
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-o", binary, pkg).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the tests: %w\n%s", err, out)
	}
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", pkg).Output()
	if err != nil {
		return nil, fmt.Errorf("find the package: %w", err)
	}
	// Some cases build programs. Reading this cache spares each run a build of the standard library.
	cache, err := exec.Command("go", "env", "GOCACHE").Output()
	if err != nil {
		return nil, fmt.Errorf("find the build cache: %w", err)
	}
	return &program{
		dir:      strings.TrimSpace(string(dir)),
		contents: []string{binary},
		list:     []string{binary, "-test.list", "."},
		names: func(listing string) []string {
			return regexp.MustCompile(`(?m)^(Test|Example|Fuzz)\w*$`).FindAllString(listing, -1)
		},
		command: func(cases []string) []string {
			argv := []string{
				"env", "GOCACHE=" + strings.TrimSpace(string(cache)),
				binary, "-test.v=test2json", "-test.run", "^(" + strings.Join(cases, "|") + ")$",
			}
			if pkg == "net" {
				argv = append(argv, "-test.short", "-ipv4=false") // The last means no outside network.
			}
			return argv
		},
		parse: parseGo,
	}, nil
}

func prepareGtest(binary string) (*program, error) {
	if _, err := os.Stat(binary); errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s", binary)
	}
	return &program{
		dir:      "/tmp",
		contents: []string{binary},
		list:     []string{binary, "--gtest_list_tests"},
		names:    gtestNames,
		command:  func(cases []string) []string { return []string{binary, "--gtest_filter=" + strings.Join(cases, ":")} },
		parse:    parseGtest,
	}, nil
}

// gtestNames reads a listing, in which each fixture is followed by its cases, indented.
func gtestNames(listing string) (names []string) {
	var fixture string
	for line := range strings.Lines(listing) {
		switch words := strings.Fields(line); {
		case len(words) == 0:
		case !strings.HasPrefix(line, " "):
			fixture = words[0]
		case !strings.Contains(fixture+words[0], "DISABLED_"):
			names = append(names, fixture+words[0])
		}
	}
	return names
}
