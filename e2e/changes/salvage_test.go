package changes

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func threeFiles(t *testing.T) string {
	dir := harness.Dir(t)
	harness.Native(t, dir, `mkdir d; echo 1 >f; echo 2 >d/f; echo 3 >d/g`)
	return dir
}

func TestVanishedDataDoesNotCostTheRestOfARun(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, guest, host, lost, want string }{
		{"a file's source", `mv f g`, `rm f`, "g", "d d/f d/g new"},
		{"the source of a replacement", `mv d/f f`, `rm d/f`, "f", "d d/g f new"},
		{"a directory's source", `mv d e; echo 4 >e/own`, `rm -r d`, "e", "e e/own f new"},
		{"the store", `echo guest >f`, `grep -rlx guest "$stores" | xargs rm`, "f", "d d/f d/g f new"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			needsMovedSource(t, c.name)
			dir, stores, rescue := threeFiles(t), harness.StoreDir(t), harness.Dir(t)
			cmd := harness.Command(t, "--store-dir", stores, "--export", rescue+"/asked.tar", "--apply",
				"sh", "-c", c.guest+"; echo work >new; echo ready; cat")
			var stderr strings.Builder
			cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "TMPDIR="+rescue)
			stdin, err := cmd.StdinPipe()
			must(t, err)
			harness.StartAndAwaitLine(t, cmd)
			harness.Native(t, dir, "stores="+stores+"; "+c.host)
			must(t, stdin.Close())
			_ = cmd.Wait()

			saved := regexp.MustCompile(`except for "` + regexp.QuoteMeta(dir+"/"+c.lost) + `".* --import (\S+)`).FindStringSubmatch(stderr.String())
			if cmd.ProcessState.ExitCode() != 125 || saved == nil {
				t.Fatalf("%v: %s", cmd.ProcessState, &stderr)
			}
			archive, err := os.ReadFile(saved[1])
			must(t, err)
			equal(t, "the files", harness.Bash(t, imported(t, dir, archive), `echo $(find * | sort) $(cat new)`), c.want+" work\n")
		})
	}
}

func TestVanishedDataDoesNotCostTheRestOnExpiry(t *testing.T) {
	harness.PortableOnly(t, "a file that is moved is copied, so it cannot vanish with its source")
	t.Parallel()
	dir, name := threeFiles(t), harness.Dir(t)+"/expired.tar"
	sb := harness.New(t, bvisor.Config{Dir: dir, Lifetime: 4 * time.Second, ExportOnExpiry: name})
	must(t, sb.Rename("f", "g"))
	must(t, sb.WriteFile("new", []byte("work\n"), 0o644))
	must(t, os.Remove(dir+"/f"))
	<-sb.Done()
	wantError(t, sb.Err(), "are saved", `except for "`+dir+`/g"`)
	archive, err := os.ReadFile(name)
	must(t, err)
	equal(t, "the new file", harness.Bash(t, imported(t, dir, archive), "cat new"), "work\n")
}

func TestDataThatIsTransformedOutsideIsSaved(t *testing.T) {
	t.Parallel()
	dir := threeFiles(t)
	cmd := harness.Command(t, "--apply", "sh", "-c", "mv f ../moved; gzip ../moved")
	cmd.Dir, cmd.Env = dir+"/d", append(os.Environ(), "TMPDIR="+harness.Dir(t))
	said, err := cmd.CombinedOutput()
	saved := regexp.MustCompile(`--import (\S+)`).FindSubmatch(said)
	if err != nil || saved == nil {
		t.Fatalf("%v: %s", err, said)
	}
	archive, err := os.ReadFile(string(saved[1]))
	must(t, err)
	equal(t, "the data", harness.Bash(t, imported(t, dir+"/d", archive), "zcat ../moved.gz"), "2\n")
}
