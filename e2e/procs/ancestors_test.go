package procs_test

import (
	"testing"

	"github.com/bvisor/bvisor/e2e/harness"
)

func TestAncestorsLeadToProcessOne(t *testing.T) {
	expect(t, sandbox(t), python(t, `
import os, psutil
above = [psutil.Process(psutil.Process().ppid())]
while above[-1].ppid():
    above.append(psutil.Process(above[-1].ppid()))
print(above[0].pid == os.getppid(), above[-1].pid, above[-1].ppid(), {psutil.pid_exists(p.pid) for p in above})
print(above[-1].name(), above[-1].cmdline(), above[-1].status(), above[-1].memory_info().rss, open("/proc/1/cgroup").read().count("::"))
print(len(open("/proc/1/stat").read().split()))
for p in above:
    for name in "environ", "exe", "maps", "mem", "auxv", "fd/0", "cwd/.", "root/.", f"task/{p.pid}/environ":
        try:
            os.close(os.open(f"/proc/{p.pid}/{name}", os.O_RDONLY))
            print("opened", p.pid, name)
        except (PermissionError, FileNotFoundError):
            pass`), "True 1 0 {True}\ninit ['init'] sleeping 0 1\n52")
	harness.Require(t, "ps")
	expect(t, sandbox(t), "ps -q 1 -o user=,comm= | xargs", "root init")
	listed := "init"
	if harness.Engine() == harness.Kernel && harness.Setting() != harness.Root {
		listed = ""
	}
	expect(t, sandbox(t), "ps -eo pid=,comm= | awk '$1 == 1 { print $2 }'", listed)
}
