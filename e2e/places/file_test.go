package places

import (
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

func TestMountedFiles(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir p; echo covered >p/config; echo config >config; : >log; ln config p/config2; ln log p/log2; cp /bin/echo tool")
	cfg := mounted(t, dir, "p:/workspace", "config:/workspace/config:ro", "log:/new/log:rw", "tool:/new/tool:ro")
	sb := harness.New(t, cfg)
	harness.SameLines(t, "log\ntool\nconfig\n", harness.Bash(t, sb, fails+`echo private >>config2; echo private >>log2; ls /new; /new/tool $(<config)
		for change in 'tee config' 'touch config' 'chmod 600 config' 'tee /proc/self/fd/3'; do fails Read-only $change 3<config; done
		for file in config /new/log; do
			fails busy rm -f $file; fails busy mv $file $file.old; : >$file.new; fails busy mv -f $file.new $file; rm $file.new
			fails cross-device ln $file $file.new; fails 'Not a directory' ls $file/
		done
		echo one >>/new/log; chmod 600 /new/log`))
	harness.SameLines(t, "config\none\n600\n", harness.Native(t, dir, "cat config log; stat -c %a log; echo edited >config"))
	harness.SameLines(t, "modified /workspace/config2, modified /workspace/log2", listed(t, sb))

	fork, err := sb.Fork(harness.Context(t))
	if err != nil {
		t.Fatal(err)
	}
	defer fork.Close()
	harness.SameLines(t, "edited\n", harness.Bash(t, fork, "echo two >>/new/log; cat config"))
	cfg.Import = export(t, sb)
	harness.SameLines(t, "edited\none\ntwo\n", harness.Bash(t, harness.New(t, cfg), "cat config /new/log"))
}

func TestApplyLeavesWhatAFileCovers(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir p; echo covered >p/config; echo config >config")
	sb := harness.New(t, mounted(t, dir, "p:/workspace", "config:/workspace/config:ro"))
	harness.Bash(t, sb, "cat config >copy")
	harness.SameLines(t, "added /workspace/copy", spell(apply(t, sb, "/").Applied))
	harness.SameLines(t, "covered\nconfig\n", harness.Native(t, dir, "cat p/config p/copy"))
	harness.SameLines(t, "config\n", harness.Bash(t, sb, "cat config")+listed(t, sb))
}

func TestAFileCoversASymlinkOrTheSandboxsOwnFile(t *testing.T) {
	harness.InOneSetting(t)
	dir := harness.Fixture(t, "echo mine >mine; echo other >other; ln -s other link")
	sb := harness.New(t, bvisor.Config{Dir: dir, Mounts: mounted(t, dir, "mine:/etc/hosts:ro", "mine:"+dir+"/link:ro").Mounts})
	harness.SameLines(t, "mine\nmine\nother\n", harness.Bash(t, sb, "cat /etc/hosts link other"))
}

func TestAMountedFileGainsNoNameOnTheHost(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "mkdir p; : >log")
	harness.Bash(t, harness.New(t, mounted(t, dir, "p:/workspace:rw", "log:/log:rw")), fails+"fails cross-device ln /log log")
}

func TestAHiddenFileCannotBeMounted(t *testing.T) {
	harness.InOneSetting(t)
	dir := harness.Fixture(t, ": >secret; ln secret hard; ln -s secret soft")
	for source, why := range map[string]string{"secret": "it is hidden", "soft": "it is hidden", "hard": "hard link to a hidden file"} {
		cfg := mounted(t, dir, source+":/file:ro")
		cfg.Dir, cfg.Hide = "/", []string{dir + "/secret"}
		refused(t, cfg, why)
	}
}

// A bind mount would go on showing the old file.
func TestAutoFollowsAReplacedFile(t *testing.T) {
	harness.InOneSetting(t)
	dir := hostDir(t, "echo old >config")
	sb, err := bvisor.New(harness.Context(t), bvisor.Config{Engine: bvisor.AutoEngine, Dir: "/", Mounts: mounted(t, dir, "config:/config:ro").Mounts})
	if err != nil {
		t.Fatal(err)
	}
	defer sb.Close()
	harness.Native(t, dir, "echo replaced >new; mv new config")
	harness.SameLines(t, "replaced\n", harness.Bash(t, sb, "cat /config")+listed(t, sb))
}
