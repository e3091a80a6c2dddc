package procfs

import (
	"fmt"
	"math"
	"runtime"
	"strconv"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	cpuPeriod  = 100_000 // microseconds

	// cgroupControllers is /proc/cgroups as on a host with only cgroup v2. Java wants to see all of these.
	cgroupControllers = "#subsys_name\thierarchy\tnum_cgroups\tenabled\n" +
		"cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nblkio\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1\n"
)

func (o *Options) limited() bool { return o.MemoryLimit > 0 || o.CPUs > 0 }

// SysFiles returns, by absolute path, the files from which runtimes learn their limits. They are
// those of a container on cgroup v2, however the limits are enforced. With no limits there are none.
func SysFiles(o Options) map[string][]byte {
	if !o.limited() {
		return nil
	}
	memory, swap, quota := "max", "max", "max"
	if o.MemoryLimit > 0 {
		memory, swap = strconv.FormatInt(o.MemoryLimit, 10), "0"
	}
	if o.CPUs > 0 {
		quota = fmt.Sprintf("%.0f", math.Max(1, o.CPUs*cpuPeriod))
	}
	files := map[string][]byte{}
	for name, value := range map[string]string{
		"cgroup.controllers": "cpu memory",
		"cpu.max":            quota + " " + strconv.Itoa(cpuPeriod),
		"cpu.weight":         "100",
		"memory.max":         memory,
		"memory.high":        "max",
		"memory.low":         "0",
		"memory.swap.max":    swap,
	} {
		files[cgroupRoot+"/"+name] = []byte(value + "\n")
	}
	// This is what sysconf counts. "possible" stays the host's: it sizes tables indexed by CPU.
	if cores := o.cores(); cores < runtime.NumCPU() {
		online := "0\n"
		if cores > 1 {
			online = fmt.Sprintf("0-%d\n", cores-1)
		}
		files["/sys/devices/system/cpu/online"] = []byte(online)
	}
	return files
}

// LimitFiles returns, by name, the files at the top of /proc that a limit changes, for an engine whose /proc is
// the kernel's.
func LimitFiles(o Options) map[string][]byte {
	r, files := &request{tree: &tree{Options: o}}, map[string][]byte{}
	if o.MemoryLimit > 0 {
		files["meminfo"], _ = memInfo(r) // a host with no such file leaves it empty
	}
	if o.CPUs > 0 {
		files["cpuinfo"], _ = cpuInfo(r)
	}
	return files
}
