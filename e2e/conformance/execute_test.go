package main

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bvisor/bvisor/e2e/harness"
	"github.com/bvisor/bvisor/e2e/harness/setting"
)

func TestMain(m *testing.M) {
	setting.Enter()
	isolate()
	os.Exit(m.Run())
}

const sampleModule = `
import os, unittest
left_behind = False

class Cases(unittest.TestCase):
    def test_a_passes(self): print("no newline", end="", flush=True)
    def test_b_fails(self): self.fail("the reason")
    def test_c_crashes(self): os.kill(os.getpid(), 9)
    def test_d_spoils(self): globals().update(left_behind=True)
    def test_e_spoilt(self): self.assertFalse(left_behind)
    def test_subtest_fails(self):
        for n in range(3):
            with self.subTest(n=n): self.assertNotEqual(n, 1)
    def test_subtest_skips(self):
        for n in range(3):
            with self.subTest(n=n): n == 1 and self.skipTest("one")
    def test_cleanup_fails(self): self.addCleanup(self.fail)
    def test_skips(self): self.skipTest("no")
    @unittest.expectedFailure
    def test_must_fail(self): self.fail()
    @unittest.expectedFailure
    def test_must_fail_but_passes(self): pass

class Skipped(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("no")
    def test(self): pass

class Broken(unittest.TestCase):
    @classmethod
    def tearDownClass(cls): raise OSError
    def test(self): pass
`

// plainly is a side with no namespaces, for programs that are known to be harmless.
func plainly(t *testing.T, timeout time.Duration) side {
	return side{scratch: t.TempDir(), timeout: timeout, command: func(_, _ string, argv []string) *exec.Cmd {
		return exec.Command(argv[0], argv[1:]...)
	}}
}

func TestPythonCases(t *testing.T) {
	harness.Require(t, "python3")
	s := plainly(t, harness.Patience)
	if err := os.WriteFile(filepath.Join(s.scratch, "sample.py"), []byte(sampleModule), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := preparePython(s.scratch, "sample", "python3")
	if err != nil {
		t.Fatal(err)
	}
	names, err := s.list(t.Context(), p)
	if err != nil {
		t.Fatal(err)
	}
	results, err := s.run(t.Context(), p, names)
	if err != nil {
		t.Fatal(err)
	}
	const c = "sample.Cases.test_"
	want := map[string]status{
		c + "a_passes": passed, c + "b_fails": failed, c + "c_crashes": crashed, c + "d_spoils": passed, c + "e_spoilt": passed,
		c + "subtest_fails": failed, c + "subtest_skips": passed, c + "cleanup_fails": failed, c + "skips": skipped,
		c + "must_fail": passed, c + "must_fail_but_passes": failed, "sample.Skipped.test": skipped, "sample.Broken.test": failed,
	}
	if got := statuses(results); !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	if results[c+"subtest_skips"].SkippedParts != 1 || !results[c+"e_spoilt"].Retried || results[c+"a_passes"].Retried ||
		!strings.Contains(results[c+"b_fails"].Output, "the reason") {
		t.Errorf("wrong details: %+v", results)
	}
}

func TestHangCostsOneCase(t *testing.T) {
	p := &program{parse: parsePython, command: func(cases []string) []string {
		return append([]string{"sh", "-c", `for name; do
			[ $name = unborn ] && exit
			echo "@@case started $name"; [ $name = stuck ] && exec sleep 600; echo "@@case passed $name"
		done`, "sh"}, cases...)
	}}
	results, err := plainly(t, 2*time.Second).run(t.Context(), p, []string{"first", "stuck", "next", "unborn", "last"})
	want := map[string]status{"first": passed, "stuck": hung, "next": passed, "unborn": crashed, "last": passed}
	if got := statuses(results); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestRunsAreKeptFromTheHost(t *testing.T) {
	scratch, err := setting.Scratch()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = setting.RemoveAll(scratch) }()
	if err := setting.Check(setting.Root, scratch); err != nil {
		t.Skipf("the runner needs the root setting: %v", err)
	}
	script := `for path in "$1" /proc/sys/kernel/hostname /sys/kernel /tmp "$HOME"; do /usr/bin/test -w $path; echo -n $?; done
		echo " $(ls /dev | wc -l)"; shift
		for host; do [ "$(readlink /proc/self/ns/${host%%:*})" = "$host" ] && echo "shares $host"; done`
	argv := []string{"sh", "-c", script, "sh", scratch}
	for _, kind := range []string{"pid", "mnt", "ipc", "uts", "net"} {
		host, err := os.Readlink("/proc/self/ns/" + kind)
		if err != nil {
			t.Fatal(err)
		}
		argv = append(argv, host)
	}
	var lines []string
	r := runner{scratch: scratch, timeout: harness.Patience}
	_, err = r.side(setting.Root, natively).watch(t.Context(), "/", argv, func(line string) bool {
		lines = append(lines, line)
		return false
	})
	if err != nil || len(lines) != 1 || !strings.HasPrefix(lines[0], "11100 ") || !strings.HasSuffix(lines[0], " 13") {
		t.Errorf("got %q, %v; want only /tmp and the home writable, 13 names in /dev and no namespace shared", lines, err)
	}
}
