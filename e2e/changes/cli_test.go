package changes

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

func cli(t *testing.T, dir string, wantStatus int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd := harness.Command(t, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &errs
	if _ = cmd.Run(); cmd.ProcessState.ExitCode() != wantStatus {
		t.Fatalf("%q: status %d, want %d\n%s", args, cmd.ProcessState.ExitCode(), wantStatus, &errs)
	}
	return out.String(), errs.String()
}

func TestCLIListsDiffsExportsAndImports(t *testing.T) {
	t.Parallel()
	dir, out := harness.Fixture(t, `echo old | tee f gone`), harness.Dir(t)
	patch, _ := cli(t, dir, 3, "--changes", out+"/list", "--export", out+"/a.tar", "--diff",
		"bash", "-c", `echo new >f; rm gone; touch $'\e\xc2\x9b'; exit 3`)
	equal(t, "the list", harness.Native(t, out, `tr -d ' \n' <list`), strings.ReplaceAll(
		`[{"path":"D/\u001b\u009b","kind":"added"},{"path":"D/f","kind":"modified"},{"path":"D/gone","kind":"deleted"}]`, "D", dir))
	if !strings.Contains(patch, "-old\n+new\n") || strings.Contains(patch, "\x1b") {
		t.Errorf("the patch: %q", patch)
	}
	text, _ := cli(t, dir, 0, "--import", out+"/a.tar", "--export", out+"/a.tar", "--diff="+out+"/patch", "cat", "f")
	equal(t, "after an import", text+harness.Native(t, out, "cat patch; "+names), "new\n"+patch+"a.tar list patch ")
	text, _ = cli(t, dir, 0, "--changes", "-", "true")
	equal(t, "no changes", text, "[]\n")
}

func TestCLIDiffOnATerminal(t *testing.T) {
	t.Parallel()
	cmd := harness.Command(t, "--diff", "bash", "-c", `printf '\0' >bin; printf 'a\e[2Jb\r\n' >f`)
	cmd.Dir, cmd.Env = harness.Fixture(t, `echo old >f`), append(cmd.Environ(), "TERM=xterm", "NO_COLOR=")
	term := harness.StartOnTerminal(t, cmd)
	term.Expect("Binary")
	if between := term.Expect("\x1b[31m-old\x1b[m"); strings.Contains(between, "literal") {
		t.Errorf("binary data was shown: %q", between)
	}
	term.Expect("\x1b[32m" + `+a\x1b[2Jb\r` + "\x1b[m")
	must(t, cmd.Wait())
}

func TestCLIApply(t *testing.T) {
	t.Parallel()
	dir := harness.Dir(t)
	harness.Native(t, dir, `mkdir -p project/.git/hooks`)
	work := dir + "/project"
	_, notes := cli(t, work, 1, "--apply", "sh", "-c", `touch failed; false`)
	equal(t, "after a failure", notes, "bvisor: the command failed, so its changes were not applied\n")
	_, notes = cli(t, work, 0, "--apply", "sh", "-c", `touch kept ../outside .git/hooks/refused`)
	if !strings.Contains(notes, "hooks/refused") || !strings.Contains(notes, "--apply-hooks") {
		t.Errorf("the note: %q", notes)
	}
	cli(t, work, 0, "--apply-hooks", "touch", ".git/hooks/allowed")
	equal(t, "the host", harness.Native(t, dir, `find . -type f | sort`), "./project/.git/hooks/allowed\n./project/kept\n")
}

func TestCLISavesTheWorkAfterAConflict(t *testing.T) {
	t.Parallel()
	dir, out := harness.Dir(t), harness.Dir(t)
	harness.Native(t, dir, `echo old >f`)
	cli(t, dir, 0, "--export", out+"/a.tar", "sh", "-c", `echo guest >f`)
	harness.Native(t, dir, `echo host >f`)
	harness.Unchanged(t, dir)
	_, notes := cli(t, dir, 125, "--import", out+"/a.tar", "--apply", "touch", "more")
	saved := regexp.MustCompile(`conflict.*/f".*--import (\S+)`).FindStringSubmatch(notes)
	if saved == nil {
		t.Fatalf("the message: %q", notes)
	}
	defer func() { must(t, os.Remove(saved[1])) }()
	text, _ := cli(t, dir, 0, "--import", saved[1], "cat", "f", "more")
	equal(t, "the saved work", text, "guest\n")
}

func TestCLIRefusesBadFilesBeforeTheCommandRuns(t *testing.T) {
	t.Parallel()
	dir := harness.Fixture(t, `echo junk >junk`)
	for _, c := range [][]string{
		{"no such file", "--changes", "absent/list"},
		{"is a directory", "--export", "."},
		{"empty name", "--changes", ""},
		{"both write", "--diff", "--changes", "-"},
		{"no such file", "--import", "absent"},
		{"not an archive", "--import", "junk", "--export", "junk"},
	} {
		text, notes := cli(t, dir, 125, append(c[1:], "echo", "ran")...)
		if text != "" || !strings.Contains(notes, c[0]) {
			t.Errorf("%q printed %q and %q", c[1:], text, notes)
		}
	}
}

func TestCLIOutputFollowsNoGuestSymlink(t *testing.T) {
	t.Parallel()
	dir, decoy := harness.Dir(t), harness.Fixture(t, `echo decoy >f`)
	cli(t, dir, 0, "--share", ".", "--changes", "list", "ln", "-s", filepath.Join(decoy, "f"), "list")
	equal(t, "the list", harness.Native(t, dir, `cat list`), "[]\n")
}
