package procfs

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/internal/hostproc"
)

// LeakSanitizer's check at exit needs ptrace, and so fails every program. Commands start with a variable that turns it off, but
// a guest can lose that, as under env -i. The sanitizer reads its options from /proc/self/environ, so it finds them again there.

const (
	leakOptions = "LSAN_OPTIONS="
	leakOption  = "detect_leaks="
)

func environment(r *request) ([]byte, unix.Errno) {
	content, errno := verbatim(r)
	if errno != 0 || r.caller == nil || r.caller.Process != r.task.process() || bytes.Contains(content, []byte(leakOption)) || !checksForLeaks(r.task.tid) {
		return content, errno
	}
	const off = leakOptions + leakOption + "0"
	at := bytes.Index(append([]byte{0}, content...), []byte("\x00"+leakOptions))
	if at < 0 {
		return append(content, off+"\x00"...), 0
	}
	return slices.Concat(content[:at], []byte(off+":"), content[at+len(leakOptions):]), 0
}

// checksForLeaks reports whether a task has loaded a library with LeakSanitizer in it.
func checksForLeaks(tid int) (found bool) {
	hostproc.Of(tid).EachMapping(func(m *hostproc.Mapping) {
		name := path.Base(m.Path)
		found = found || strings.HasPrefix(name, "libasan.") || strings.HasPrefix(name, "liblsan.") || strings.HasPrefix(name, "libclang_rt.asan")
	})
	return found
}
