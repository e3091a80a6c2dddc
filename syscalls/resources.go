package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

// Resources is what the resource calls know of the sandbox's limits.
type Resources struct{}

func resourceRows() []row {
	return []row{
		virtual("fallocate", ByVFS, fallocate).mayContinue("it needs a descriptor that is open for writing, and its size is in registers"),
		virtual("sysinfo", ByThread, sysinfo).noted("the sandbox's own tasks and limits"),
	}
}

// fallocate applies the file size limit, which the kernel does not for FALLOC_FL_KEEP_SIZE.
func fallocate(c *Call) Verdict {
	if limit := c.FS.StoreSize; limit > 0 && c.int(1)&unix.FALLOC_FL_PUNCH_HOLE == 0 && int64(c.Args[3]) > limit {
		return Errno(unix.ENOSPC)
	}
	return proceeds()
}

func sysinfo(c *Call) Verdict {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	info.Procs = uint16(c.Threads.Count())
	return Errno(c.write(c.Args[0], notif.Bytes(&info)))
}
