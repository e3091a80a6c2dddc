package e2e

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

func TestOpenFileRefusesSpecialFilesWithAnyFlags(t *testing.T) {
	sb := harness.New(t, harness.Config())
	harness.Bash(t, sb, "mkfifo /tmp/fifo")
	for _, name := range []string{"/tmp/fifo", "/dev/zero"} {
		for _, flag := range []int{os.O_RDONLY, os.O_EXCL, os.O_WRONLY | os.O_EXCL, os.O_RDWR | os.O_CREATE} {
			if _, err := sb.OpenFile(name, flag, 0); err == nil || !strings.Contains(err.Error(), "not a regular file") {
				t.Errorf("%s with the flags %#x: %v", name, flag, err)
			}
		}
		if _, err := sb.OpenFile(name, os.O_CREATE|os.O_EXCL, 0); !os.IsExist(err) {
			t.Errorf("creating %s: %v", name, err)
		}
	}
}

func TestStatOfARemovedFileThatAGuestHolds(t *testing.T) {
	harness.PortableOnly(t, "the API enters no process's directory in /proc")
	sb := harness.New(t, harness.Config())
	harness.Bash(t, sb, "exec 3>/tmp/f; echo hello >&3; rm /tmp/f; sleep 600 >/dev/null 2>&1 & ln -s /proc/$!/fd/3 /tmp/held")
	if info, err := sb.Stat("/tmp/held"); err != nil || info.Size() != 6 {
		t.Errorf("got %+v, %v", info, err)
	}
}

func TestTrustedAttributesOfSpecialFilesSurviveAnArchive(t *testing.T) {
	harness.PortableOnly(t, "guests cannot set trusted attributes")
	harness.Require(t, "setfattr", "getfattr")
	if os.Geteuid() != 0 {
		t.Skip("only root has trusted attributes")
	}
	sb := harness.New(t, harness.Config())
	harness.Bash(t, sb, "cd /tmp; ln -s absent link; mkfifo fifo; setfattr -h -n trusted.a -v 1 link fifo")
	var archive bytes.Buffer
	if err := sb.Export(harness.Context(t), &archive); err != nil {
		t.Fatal(err)
	}
	config := harness.Config()
	config.Import = &archive
	if got := harness.Bash(t, harness.New(t, config), "cd /tmp; getfattr -h --only-values -n trusted.a link fifo"); got != "11" {
		t.Errorf("got %q", got)
	}
}
