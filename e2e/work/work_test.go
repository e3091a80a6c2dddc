// Package work does in a sandbox what agents do all day. Each job starts from host files, must
// print the right answer, and must leave the host as it was.
package work

import (
	"embed"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A job's directory holds its host files, the script job.sh, and want, which is what that prints.
// If there is a setup.sh, it runs on the host first.
//
//go:embed testdata
var testdata embed.FS

type job struct {
	name           string
	tools, modules string
}

func TestLight(t *testing.T) {
	runAll(t, []job{
		{"cmake", "cmake ctest make gcc", ""},
		{"documents", "python3", "reportlab pypdf docx openpyxl PIL"},
		{"git", "git", ""},
		{"multiprocessing", "python3", ""},
		{"sqlite", "sqlite3 python3", ""},
		{"watcher", "inotifywait python3", "watchdog"},
	})
}

func TestHeavy(t *testing.T) {
	if os.Getenv("BVISOR_HEAVY") == "" {
		t.Skip("these take minutes and large packages: run make conformance")
	}
	runAll(t, []job{
		{"bundle", "npm node esbuild", ""},
		{"cargo", "cargo rustc gcc", ""},
		{"chromium", "chromium python3", "PIL"},
		{"gotest", "go", ""},
		{"java", "javac jar java", ""},
		{"libreoffice", "soffice pdftotext python3", "docx"},
		{"pytest", "python3", "ensurepip pytest setuptools wheel"},
	})
}

func runAll(t *testing.T, jobs []job) {
	for _, j := range jobs {
		t.Run(j.name, func(t *testing.T) {
			t.Parallel()
			harness.Require(t, strings.Fields(j.tools)...)
			for module := range strings.FieldsSeq(j.modules) {
				if exec.Command("python3", "-IS", "-c", findModule, module).Run() != nil {
					harness.Missing(t, "Python's "+module)
				}
			}
			j.run(t)
		})
	}
}

const findModule = `import importlib.util, site, sys
sys.path += site.getsitepackages()
sys.exit(not importlib.util.find_spec(sys.argv[1]))`

func (j job) run(t *testing.T) {
	dir, home := harness.Dir(t), harness.Dir(t)
	entries, err := testdata.ReadDir(path.Join("testdata", j.name))
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if err := os.WriteFile(path.Join(dir, entry.Name()), j.read(t, entry.Name()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	harness.Native(t, dir, "[ ! -e setup.sh ] || . ./setup.sh")
	harness.Unchanged(t, dir, home) // Tools keep caches and profiles in the home directory.

	sb := harness.New(t, bvisor.Config{
		Dir: dir, Env: []string{"HOME=" + home, "LC_ALL=C.UTF-8"}, Timeout: 10 * time.Minute,
		Network: bvisor.Network{Mode: bvisor.NoNetwork},
	})
	res, err := sb.Bash(t.Context(), "set -euo pipefail; . ./job.sh")
	if err != nil {
		t.Fatal(err)
	}
	if want := j.read(t, "want"); res.ExitCode != 0 || string(res.Stdout) != string(want) {
		t.Errorf("status %d (%s), denials %v\nstdout:\n%s\nwant:\n%s\nstderr:\n%s",
			res.ExitCode, res.Reason, res.Denials, res.Stdout, want, res.Stderr)
	}
}

func (j job) read(t *testing.T, name string) []byte {
	data, err := testdata.ReadFile(path.Join("testdata", j.name, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}
