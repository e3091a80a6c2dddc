package procs_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/e2e/harness"
)

// newKey returns a key that no other run on this host is likely to have.
func newKey() string { return strconv.Itoa(1<<30 + rand.IntN(1<<30)) }

func TestIPCMatchesLinux(t *testing.T) {
	harness.Compare(t, "", harness.CompileC(t, source(t, "ipc.c"), "-lrt")+" "+newKey())
}

// onHost returns the mode of each of the host's segment, set and queue with these ids.
func onHost(ids string) (modes []string) {
	for i, id := range strings.Fields(ids) {
		table, _ := os.ReadFile("/proc/sysvipc/" + [...]string{"shm", "sem", "msg"}[i])
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); fields[1] == id {
				modes = append(modes, fields[0]+":"+fields[2])
			}
		}
	}
	return modes
}

func TestIPCIsPrivate(t *testing.T) {
	harness.Require(t, "ipcs")
	const ways = 26
	objects, dir := harness.CompileC(t, source(t, "objects.c"), "-lrt"), harness.Dir(t)
	create := func(key string) string { return objects + " make " + key }
	reach := func(key, ids string) string { return objects + " reach " + key + " " + ids }

	t.Run("from the host's", func(t *testing.T) {
		key, sb := newKey(), sandbox(t)
		ids := harness.Native(t, dir, create(key))
		defer func() {
			if out := harness.Native(t, dir, reach(key, ids)); strings.Count(out, "\n") != ways {
				t.Errorf("the decoys are damaged: natively, only these work:\n%s", out)
			}
		}()
		expect(t, sb, reach(key, ids), "")
		expect(t, sb, "ipcs | awk '/^0x/ { n++ } END { print n + 0 }'", "0")
		expect(t, sb, "ipcs -u | awk '/^(segments allocated|used arrays|allocated queues)/ { print $NF }' | xargs", "0 0 0")
		harness.Bash(t, sb, create(key)) // the key is free here
		expect(t, sb, "ipcs | grep -c ^0x", "3")
	})

	t.Run("from another sandbox's", func(t *testing.T) {
		key, owner := newKey(), sandbox(t)
		ids := harness.Bash(t, owner, create(key))
		expect(t, sandbox(t), reach(key, ids), "")
		expect(t, owner, "ipcs | grep -c ^0x", "3")
	})

	t.Run("and goes with Close", func(t *testing.T) {
		harness.PortableOnly(t, "it always has an IPC namespace")
		sb := harness.New(t, bvisor.Config{Dir: dir, Without: []bvisor.Layer{bvisor.Namespaces}})
		ids := harness.Bash(t, sb, create(newKey()))
		if got := fmt.Sprint(onHost(ids)); got != "[0:600 0:600 0:600]" {
			t.Errorf("the host should see no key and no access for others, but sees %s", got)
		}
		if err := sb.Close(); err != nil || onHost(ids) != nil {
			t.Errorf("Close returned %v and left %v", err, onHost(ids))
		}
	})

	t.Run("and goes with a killed embedder", func(t *testing.T) {
		cmd := exec.CommandContext(harness.Context(t), harness.CLI(t), "--without", "namespaces", "bash", "-c", create(newKey())+"; sleep 600")
		cmd.Dir = dir
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		ids, _ := bufio.NewReader(out).ReadString('\n')
		made := len(onHost(ids))
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if made != 3 {
			t.Fatalf("the host has %d of %q", made, ids)
		}
		harness.Eventually(t, "the objects to go", func() bool { return onHost(ids) == nil })
	})

	t.Run("and takes a bounded share of the host's tables", func(t *testing.T) {
		harness.PortableOnly(t, "it always has an IPC namespace")
		sb := harness.New(t, bvisor.Config{Dir: dir, Without: []bvisor.Layer{bvisor.Namespaces}, Limits: bvisor.Limits{Memory: 256 << 20}})
		for range 2 { // what was released can be had again
			expect(t, sb, objects+" hoard "+newKey()+" | xargs", "256 2 4 128 32")
		}
	})
}

func TestIPCTools(t *testing.T) {
	harness.Require(t, "ipcmk", "ipcs", "ipcrm")
	harness.Compare(t, "", `
		try() {
			id=$(ipcmk -p 0640 "${@:2}" | awk '{ print $NF }')
			ipcs $1 | awk -v id=$id '$2 == id { $1 = $2 = ""; print }'
			ipcrm $1 $id
		}
		try -m -M 8192; try -s -S 3; try -q -Q; ipcs -l >/dev/null`)
}

func TestMultiprocessing(t *testing.T) {
	harness.Compare(t, "", python(t, `
from multiprocessing import Manager, Pool, Process, Value, shared_memory
def work(total, name):
    with total.get_lock():
        total.value += 1
    shared_memory.SharedMemory(name).buf[0] = 7
with Pool(2) as pool, Manager() as manager:
    print(pool.map(abs, range(-3, 0)), manager.list([1])[0])
total, memory = Value("i"), shared_memory.SharedMemory(create=True, size=1)
workers = [Process(target=work, args=(total, memory.name)) for _ in range(3)]
[w.start() for w in workers], [w.join() for w in workers]
print(total.value, memory.buf[0])
memory.unlink()`))
}

func TestPostgreSQL(t *testing.T) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		harness.Missing(t, "PostgreSQL")
	}
	config := bvisor.Config{Dir: "/"}
	if os.Geteuid() == 0 {
		if harness.Setting() == harness.Container {
			t.Skip("PostgreSQL refuses to run as root, and Config.User takes CAP_SYS_PTRACE")
		}
		config.User = "nobody"
	}
	expect(t, harness.New(t, config), "PATH="+filepath.Dir(found[0])+`:$PATH
		export PGDATA=/tmp/data PGHOST=/tmp
		initdb --no-sync --no-locale >/dev/null
		pg_ctl -s -l /tmp/log -o '-k /tmp -c shared_memory_type=sysv -c dynamic_shared_memory_type=sysv' start || { cat /tmp/log >&2; false; }
		psql -qAt postgres -c 'create table t as select generate_series(1, 100) n' -c 'select sum(n) from t'
		ipcs -m | grep -q ^0x
		pg_ctl -s -m fast stop
		ipcs -m | awk '/^0x/ { n++ } END { print n + 0 }'`, "5050\n0")
}
