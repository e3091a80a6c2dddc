package security

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// lockWitness answers each path that it reads with 1 if another process has a lock on the file.
const lockWitness = `
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
	char path[4096];
	while (scanf("%4095s", path) == 1) {
		int fd = open(path, O_RDONLY);
		struct flock lock = {.l_type = F_WRLCK};
		write(1, fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? "1" : "0", 1);
		close(fd);
	}
}`

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startWitness returns a function that asks another process whether a file is locked.
func startWitness(t *testing.T) func(path string) bool {
	cmd := exec.Command(harness.CompileC(t, lockWitness, "-w"))
	questions, err := cmd.StdinPipe()
	succeeds(t, err)
	answers, err := cmd.StdoutPipe()
	succeeds(t, err)
	succeeds(t, cmd.Start())
	t.Cleanup(func() {
		_ = questions.Close()
		_ = cmd.Wait()
	})
	return func(path string) bool {
		var answer [1]byte
		_, _ = io.WriteString(questions, path+"\n")
		_, err := answers.Read(answer[:])
		return err == nil && answer[0] == '1'
	}
}

func setLock(t *testing.T, file *os.File, kind int16) {
	t.Helper()
	succeeds(t, unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: kind}))
}

// openLocked opens a file for reading, so that nothing but the lock gives away that it is special.
func openLocked(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.Open(path)
	succeeds(t, err)
	setLock(t, file, unix.F_RDLCK)
	return file
}

// descriptorsOn counts this process's descriptors for the files in a directory.
func descriptorsOn(dir string) (count int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir+"/") {
			count++
		}
	}
	return count
}

// letAge waits until the files made so far are no longer treated with care just for being new.
func letAge() { time.Sleep(1300 * time.Millisecond) }

func TestTheEmbedderKeepsItsLocks(t *testing.T) {
	type use func(t *testing.T, sb *bvisor.Sandbox, dir string)
	run := func(script string) use {
		return func(t *testing.T, sb *bvisor.Sandbox, _ string) { check(t, sb, script) }
	}
	truncate := compile(t, `void run(char **arg) { if (truncate("file", 3)) exit(1); }`)
	const (
		content = "#!/bin/sh\necho ran\n"
		reads   = `[ "$(tail -n 1 file)" = "echo ran" ]`
		moves   = `mv file moved; echo other >file`
	)
	readsByAPI := func(t *testing.T, sb *bvisor.Sandbox, _ string) {
		if data, err := sb.ReadFile("file"); err != nil || string(data) != content {
			t.Errorf("read %q, %v", data, err)
		}
	}
	appliesNewFile := func(t *testing.T, sb *bvisor.Sandbox, dir string) {
		check(t, sb, `echo new >new`)
		_, err := sb.Apply(t.Context(), bvisor.ApplyOptions{Dirs: []string{dir}})
		succeeds(t, err)
	}
	cases := []struct {
		name   string
		shared bool
		locked string // instead of "file"
		use    use
	}{
		{name: "read", use: run(reads)},
		{name: "read by another name", use: run(`grep -q ran link`)},
		{name: "reopen", use: run(`exec 3<file; grep -q ran /proc/self/fd/3`)},
		{name: "copy up", use: run(`echo more >>file; grep -q ran file`)},
		{name: "copy up in the background", locked: "large", use: run(`echo more >>large; [ $(tr -d '\0' <large) = endmore ]`)},
		{name: "truncate", use: run(truncate + `; [ $(cat file) = '#!/' ]`)},
		{name: "run a script", use: run(`[ $(./file) = ran ]`)},
		{name: "run a program", locked: "true", use: run(`./true`)},
		{name: "list", locked: "sub", use: run(`[ $(ls sub) = entry ]`)},
		{name: "read shared", shared: true, use: run(reads)},
		{name: "write shared", shared: true, use: run(`echo more >>file; grep -q more file`)},
		{name: "truncate shared", shared: true, use: run(truncate + `; [ $(cat file) = '#!/' ]`)},
		{name: "run shared", shared: true, use: run(`[ $(./file) = ran ]`)},
		{name: "ReadFile", use: readsByAPI},
		{name: "WriteFile", shared: true, use: func(t *testing.T, sb *bvisor.Sandbox, dir string) {
			succeeds(t, sb.WriteFile("file", []byte(content), 0o644))
			readsByAPI(t, sb, dir)
		}},
		{name: "Changes", use: func(t *testing.T, sb *bvisor.Sandbox, dir string) {
			check(t, sb, `printf '#!/bin/sh\necho RAN\n' >file`)
			_, err := sb.Changes(t.Context(), dir)
			succeeds(t, err)
		}},
		{name: "Diff", use: func(t *testing.T, sb *bvisor.Sandbox, dir string) {
			check(t, sb, `echo other >file`)
			var diff strings.Builder
			if succeeds(t, sb.Diff(t.Context(), &diff, dir)); !strings.Contains(diff.String(), "-echo ran") {
				t.Errorf("the diff is %q", &diff)
			}
		}},
		{name: "Export and Import", use: func(t *testing.T, sb *bvisor.Sandbox, dir string) {
			check(t, sb, moves)
			var archive bytes.Buffer
			succeeds(t, sb.Export(t.Context(), &archive, dir))
			check(t, harness.New(t, bvisor.Config{Dir: dir, Import: &archive}), `grep -q ran moved`)
		}},
		{name: "Apply's look at hooks", locked: ".git/hooks", use: appliesNewFile},
		{name: "Apply's look at git's settings", locked: ".git/config", use: appliesNewFile},
		{name: "Apply", use: func(t *testing.T, sb *bvisor.Sandbox, dir string) {
			harness.NotInUserOverlay(t, "the write parts the file from its other name, so Apply replaces it")
			check(t, sb, `cp file copy; cat copy >file`) // only its bytes can show that it needs no replacing
			_, err := sb.Apply(t.Context(), bvisor.ApplyOptions{Dirs: []string{dir}})
			succeeds(t, err)
		}},
	}
	isLocked := startWitness(t)
	// Each is tried on a file that the library has had time to notice, and on one that it has not.
	dirs := map[bool][]string{}
	for _, noticed := range []bool{true, false} {
		for range cases {
			dir := harness.Dir(t)
			succeeds(t, os.WriteFile(dir+"/file", []byte(content), 0o755))
			harness.Native(t, dir, `mkdir -p sub .git/{hooks,objects,refs}; touch sub/entry .git/{HEAD,config}
				ln file link; cp /bin/true .; truncate -s 3M large; printf end >>large`)
			dirs[noticed] = append(dirs[noticed], dir)
		}
	}
	lockedPath := func(i int, noticed bool) string {
		if cases[i].locked == "" {
			return dirs[noticed][i] + "/file"
		}
		return dirs[noticed][i] + "/" + cases[i].locked
	}
	for i := range cases {
		defer openLocked(t, lockedPath(i, true)).Close()
	}
	letAge()
	for i, c := range cases {
		for _, noticed := range []bool{true, false} {
			t.Run(c.name+"/noticed="+strconv.FormatBool(noticed), func(t *testing.T) {
				dir := dirs[noticed][i]
				config := bvisor.Config{Dir: dir}
				if c.shared {
					config.Share = []string{dir}
				}
				sb := harness.New(t, config)
				if !noticed {
					defer openLocked(t, lockedPath(i, noticed)).Close()
				}
				c.use(t, sb, dir)
				if succeeds(t, sb.Close()); !isLocked(lockedPath(i, noticed)) {
					t.Error("the lock is gone")
				}
				if count := descriptorsOn(dir); noticed && count != 1 {
					t.Errorf("the embedder has %d descriptors there, in place of its own one", count)
				}
			})
		}
	}
}

// A file with several links sets off the search of the hidden directories for its other names.
func TestAHiddenDirectoryKeepsItsLock(t *testing.T) {
	dir := harness.Fixture(t, "mkdir -p hidden/sub; touch hidden/sub/key file; ln hidden/sub/key alias; ln file link")
	defer openLocked(t, dir+"/hidden/sub").Close()
	if cfg := (bvisor.Config{Dir: dir, Hide: []string{"hidden"}}); !harness.KernelRefuses(t, cfg, "hard link") {
		check(t, harness.New(t, cfg), "cat link; [ ! -e alias ]")
	}
	if !startWitness(t)(dir + "/hidden/sub") {
		t.Error("the lock is gone")
	}
}

func TestAStreamKeepsItsLock(t *testing.T) {
	path := harness.Fixture(t, "echo data >file") + "/file"
	file := openLocked(t, path)
	defer file.Close()
	cmd := harness.New(t, bvisor.Config{}).Command(harness.Context(t), "cat", "/dev/stdin")
	cmd.Stdin = file
	if out, err := cmd.Output(); err != nil || string(out) != "data\n" || !startWitness(t)(path) {
		t.Errorf("got %q and %v, or the lock is gone", out, err)
	}
}

func TestLocksThatComeAndGo(t *testing.T) {
	isLocked := startWitness(t)
	dir := harness.Dir(t)
	harness.Native(t, dir, "touch held reopened")
	held, err := os.Open(dir + "/held")
	succeeds(t, err)
	defer held.Close()
	letAge()
	// A file that is opened for each lock has no exact protection until it has been seen once.
	sb := harness.New(t, bvisor.Config{Dir: dir})
	first := openLocked(t, dir+"/reopened")
	check(t, sb, "cat reopened")
	succeeds(t, first.Close())

	guest := sb.Shell(harness.Context(t), "echo; while :; do true <held; true <reopened; true <new; done 2>/dev/null")
	output, err := guest.StdoutPipe()
	succeeds(t, err)
	succeeds(t, guest.Start())
	_, err = output.Read(make([]byte, 1))
	succeeds(t, err)
	for name, lock := range map[string]func() (unlock func()){
		"held": func() func() {
			setLock(t, held, unix.F_RDLCK)
			return func() { setLock(t, held, unix.F_UNLCK) }
		},
		"reopened": func() func() {
			file := openLocked(t, dir+"/reopened")
			return func() { _ = file.Close() }
		},
		"new": func() func() {
			file, err := os.Create(dir + "/new")
			succeeds(t, err)
			setLock(t, file, unix.F_WRLCK)
			return func() {
				_ = os.Remove(dir + "/new")
				_ = file.Close()
			}
		},
	} {
		for round, start := 0, time.Now(); round < 100 || time.Since(start) < 300*time.Millisecond; round++ {
			unlock := lock()
			if !isLocked(dir + "/" + name) {
				t.Fatalf("%s: the lock was lost in round %d", name, round)
			}
			unlock()
		}
	}
}
