package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func refusedAtNew(t *testing.T, cfg bvisor.Config, want string) {
	t.Helper()
	sb, err := bvisor.New(harness.Context(t), harness.WithEngine(cfg))
	if err == nil {
		must(t, sb.Close())
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("New gave %v, and not %q", err, want)
	}
}

func TestIDAndClosed(t *testing.T) {
	var log bytes.Buffer
	logger := zerolog.New(zerolog.SyncWriter(&log))
	sb := harness.New(t, bvisor.Config{ID: "job-7.a_B", Logger: &logger})
	fork, err := sb.Fork(harness.Context(t))
	must(t, err)
	equal(t, "the chosen id", sb.ID(), "job-7.a_B")
	must(t, fork.Close())
	equal(t, "closed", [2]bool{sb.Closed(), fork.Closed()}, [2]bool{false, true})
	must(t, sb.Close())
	for _, id := range []string{sb.ID(), fork.ID()} {
		equal(t, "log lines of "+id, strings.Count(log.String(), `"sandbox":"`+id+`","message":"sandbox closed"`), 1)
	}

	brief := harness.New(t, bvisor.Config{Lifetime: 200 * time.Millisecond})
	if len(brief.ID()) != 32 || brief.ID() == fork.ID() {
		t.Errorf("the random ids are %q and %q", brief.ID(), fork.ID())
	}
	harness.Eventually(t, "the end of the lifetime", brief.Closed)
	for _, id := range []string{"a b", "a/b", "a\nb", strings.Repeat("a", 129)} {
		refusedAtNew(t, bvisor.Config{ID: id}, "at most 128 letters")
	}
}

func TestFileOptions(t *testing.T) {
	sb := harness.New(t, bvisor.Config{Dir: harness.Fixture(t, "mkdir -p deep/er; ln -s deep/er link; printf 12345 >five")})
	is := func(what string, err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", what, err, want)
		}
	}
	parents := bvisor.WriteOptions{Parents: true}
	is("no parents", sb.WriteFileWith("a/b/c", nil, bvisor.WriteOptions{}), fs.ErrNotExist)
	must(t, sb.WriteFileWith("a/b/c", []byte("one"), parents))
	must(t, sb.WriteFileWith("a/b/c", []byte("two"), bvisor.WriteOptions{Append: true}))
	must(t, sb.WriteFileWith("link/../new/file", nil, bvisor.WriteOptions{Parents: true, Mode: 0o600}))
	is("below a file", sb.WriteFileWith("five/x/y", nil, parents), syscall.ENOTDIR)
	equal(t, "the files", harness.Bash(t, sb, "cat a/b/c; stat -c ' %a' a/b a/b/c deep/new/file; ls"), "onetwo 755\n 644\n 600\na\ndeep\nfive\nlink\n")

	data, err := sb.ReadFileWith("five", bvisor.ReadOptions{MaxSize: 5})
	must(t, err)
	equal(t, "a file at the cap", string(data), "12345")
	for name, want := range map[string]error{"five": syscall.EFBIG, "/proc/meminfo": syscall.EFBIG, "deep": syscall.EISDIR} {
		data, err = sb.ReadFileWith(name, bvisor.ReadOptions{MaxSize: 4})
		is(name, err, want)
		equal(t, "data of "+name, len(data), 0)
	}
	if _, err = sb.ReadFileWith("five", bvisor.ReadOptions{MaxSize: -1}); err == nil || !strings.Contains(err.Error(), "negative") {
		t.Errorf("a negative cap gave %v", err)
	}
}

func TestKeepingTheEndOfOutput(t *testing.T) {
	sb := harness.New(t, bvisor.Config{MaxOutput: 13, KeepOutput: bvisor.KeepEnd})
	res, err := sb.Bash(harness.Context(t), "seq 100000; echo short >&2")
	must(t, err)
	equal(t, "the output", string(res.Stdout)+string(res.Stderr), "99999\n100000\nshort\n")
	equal(t, "truncated", [2]bool{res.StdoutTruncated, res.StderrTruncated}, [2]bool{true, false})
	refusedAtNew(t, bvisor.Config{KeepOutput: "middle"}, "use start or end")
}

func TestMissingDirectoryIsNoMissingProgram(t *testing.T) {
	sb := harness.New(t, bvisor.Config{})
	cmd := sb.Command(harness.Context(t), "true")
	cmd.Dir = "/no/such"
	err := cmd.Run()
	if path, ok := errors.AsType[*fs.PathError](err); !ok || path.Op != "chdir" || errors.Is(err, bvisor.ErrNotFound) {
		t.Errorf("a missing directory gave %v", err)
	}
	if err := sb.Command(harness.Context(t), "/no/such").Run(); !errors.Is(err, bvisor.ErrNotFound) {
		t.Errorf("a missing program gave %v", err)
	}
}

func TestMakeDir(t *testing.T) {
	host := harness.Fixture(t, "touch file")
	for _, cfg := range []bvisor.Config{{Dir: host + "/a/b"}, {Dir: host + "/a/b", Strict: true}, {Dir: "/bvisor-test-work"}, {Dir: "/tmp/a/b"}, {Dir: host}} {
		cfg.MakeDir = true
		sb := harness.New(t, cfg)
		for range 2 {
			equal(t, "the directory", harness.Bash(t, sb, "test ! -e made; touch made; pwd -P"), cfg.Dir+"\n")
			must(t, sb.Reset(harness.Context(t)))
		}
	}
	refusedAtNew(t, bvisor.Config{Dir: host + "/a/b"}, "cannot start in the working directory")
	refusedAtNew(t, bvisor.Config{Dir: host + "/file/a", MakeDir: true}, "not a directory")
	out, err := harness.Command(t, "--cwd", host+"/new", "--make-dir", "pwd").Output()
	must(t, err)
	equal(t, "the CLI's", string(out), host+"/new\n")
}
